from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Real data and reference values, which are kept beside the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture
def location(tmp_path):
    """Where a new, empty registry can be."""
    return str(tmp_path / "registry")


@pytest.fixture
def registry(location):
    from registry import Registry

    with Registry(location, actor="analyst") as opened:
        yield opened
