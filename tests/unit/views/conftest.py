import pytest

from tests.support.reader import Reader
from tests.support.site import served_without_temporal


@pytest.fixture
def site(sim):
    with served_without_temporal(sim) as client:
        yield client


@pytest.fixture
def command(tmp_path):
    return Reader(tmp_path)
