"""A registry works through PgBouncer in transaction mode, where each transaction may get another session."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

from lookseal import Registry
from tests.support import EXP, b_wins, collect, items, plan


@pytest.fixture
def pooled(postgres):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PgBouncer is not installed")
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute("CREATE DATABASE pooled")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = sa.make_url(postgres.url()).set(port=probe.getsockname()[1], database="pooled")
    user = "nobody" if os.geteuid() == 0 else None  # PgBouncer refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users").write_text(f'"{url.username}" "{url.password}"\n')
        Path(folder, "pooler.ini").write_text(
            f"[databases]\npooled = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {url.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        if user:
            shutil.chown(folder, user)
        with subprocess.Popen([program, "-q", "pooler.ini"], cwd=folder, user=user) as pooler:
            try:
                while pooler.poll() is None and not listens(url.port):
                    time.sleep(0.05)
                yield url.render_as_string(hide_password=False)
            finally:
                pooler.kill()


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_two_clients_share_the_poolers_sessions(pooled, tmp_path):
    with (
        Registry(pooled, key_file=tmp_path / "key") as one,
        Registry(pooled, key_file=tmp_path / "key") as other,
    ):
        one.register(plan(), items())
        for _ in range(10):  # the driver would prepare a statement after its fifth use
            assert one.status(EXP) == other.status(EXP)
        assert collect(other, b_wins).state == "SEALED"
        assert one.audit().ok
