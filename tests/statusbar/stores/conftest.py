import pytest

from statusbar.stores import open_store
from tests.support.stores import url_of, with_options


@pytest.fixture(params=["memory", "sqlite", "redis"])
def url(request, tmp_path):
    return url_of(request, tmp_path)


@pytest.fixture(params=["sqlite", "redis"])
def durable_url(request, tmp_path):
    return url_of(request, tmp_path)


@pytest.fixture
def opened():
    """Opens stores, with URL options as keywords, and closes them after the test."""
    stores = []

    def open_one(url, **options):
        stores.append(open_store(with_options(url, **options)))
        return stores[-1]

    yield open_one
    for store in stores:
        store.close()


@pytest.fixture
def store(url, opened):
    return opened(url)
