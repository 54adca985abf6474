import gc
import os
import random
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# With JAX and the harnesses loaded, frequent collections take much of the time.
gc.set_threshold(200_000)

PROTOCOL_TESTS = Path(__file__).parent / "registry" / "protocol"


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*backends): run on these of sqlite, postgresql and server")


def pytest_collection_finish():
    gc.freeze()  # what was imported stays, so no collection need look through it


def pytest_generate_tests(metafunc):
    """The protocol's tests run on every backend, and others on SQLite, unless they are marked."""
    if "location" in metafunc.fixturenames:
        if marker := metafunc.definition.get_closest_marker("on"):
            metafunc.parametrize("location", marker.args, indirect=True)
        elif metafunc.definition.path.is_relative_to(PROTOCOL_TESTS):
            metafunc.parametrize("location", ["sqlite", "postgresql", "server"], indirect=True)


@pytest.fixture(autouse=True)
def seeded_nonces(monkeypatch):
    """Each test sees the same orders on every run."""
    stream = random.Random(0)
    monkeypatch.setattr("registry.protocol.registration.draw_nonce", lambda: stream.randbytes(32))


@pytest.fixture(scope="session")
def shared():
    """Real data and reference values, which are kept beside the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres import Cluster, find_binaries

    if find_binaries() is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("PostgreSQL's initdb is neither on the PATH nor under /usr/lib/postgresql")
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def location(request, tmp_path, monkeypatch):
    """Where a new, empty registry can be. A server's comes with the token of an admin named `analyst`."""
    backend, folder = getattr(request, "param", "sqlite"), str(tmp_path / "registry")
    if backend == "sqlite":
        yield folder
    elif backend == "postgresql":
        monkeypatch.setenv("LOOKSEAL_KEY_FILE", str(tmp_path / "registry.key"))
        yield request.getfixturevalue("postgres").new_location()
    else:
        from lookseal import Registry
        from registry.server import create_app
        from tests.servers import serving

        with Registry(folder) as own:
            monkeypatch.setenv("LOOKSEAL_TOKEN", own.create_token("analyst", "admin").secret)
        with serving(create_app(folder)) as url:
            yield url


@pytest.fixture
def registry(location):
    from lookseal import Registry

    with Registry(location, actor="analyst") as opened:
        yield opened
