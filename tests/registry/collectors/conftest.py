import pytest

from registry.collectors import endpoint
from tests.support import fixed_nonce


@pytest.fixture(autouse=True)
def one_order():
    with fixed_nonce():
        yield


@pytest.fixture
def quick_and_keyless(monkeypatch):
    monkeypatch.setattr(endpoint, "BACKOFF_S", 0.002)
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
