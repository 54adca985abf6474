import pytest

from tests.support import fixed_nonce


@pytest.fixture(autouse=True)
def one_order():
    with fixed_nonce():
        yield
