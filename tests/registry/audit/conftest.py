import pytest

from tests import specimen as specimens


@pytest.fixture(scope="session")
def specimen(tmp_path_factory):
    return specimens.specimen(tmp_path_factory.mktemp("specimen"))
