"""A PostgreSQL cluster of the tests' own, on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


def find_binaries():
    """On the PATH, or where Debian keeps them."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max((path.parent for path in found), key=lambda folder: float(folder.parent.name), default=None)


class Cluster:
    def __init__(self, *, fsync=False):
        """Without `fsync` a commit survives the end of the database's processes, though not the machine's."""
        self._binaries, self._fsync = find_binaries(), fsync
        self._folder = Path(tempfile.mkdtemp(prefix="lookseal-postgres-"))
        self._password = secrets.token_hex(16)
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        (self._folder / "password").write_text(self._password)
        if self._user:
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, self._user)
        options = "--username=lookseal --pwfile=password --auth=password --encoding=UTF8 --locale=C --no-sync"
        self._run("initdb", *options.split())
        self.start()
        return self

    def __exit__(self, *_):
        try:
            self.crash()
        finally:
            shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c fsync={'on' if self._fsync else 'off'}"
        self._run("pg_ctl", "start", "--wait", "--log=log", f"--options={options}")

    def crash(self):
        """No checkpoint is written, so the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, schema=None):
        path = f"?options=-csearch_path%3D{schema}" if schema else ""
        return f"postgresql://lookseal:{self._password}@127.0.0.1:{self.port}/postgres{path}"

    def new_location(self):
        """An empty schema, which is made much faster than a database."""
        schema = "registry_" + secrets.token_hex(8)
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return self.url(schema)

    def _run(self, program, *words):
        done = subprocess.run(
            [self._binaries / program, *words],
            cwd=self._folder,
            env={"PGDATA": str(self._folder / "data"), "PATH": os.defpath},
            user=self._user,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}")
