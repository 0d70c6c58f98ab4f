import pytest

from statusbar.stores import open_store
from tests.support.stores import with_options


def _url(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return {"memory": "memory://", "sqlite": f"sqlite:///{tmp_path}/state.db"}[request.param]


@pytest.fixture(params=["memory", "sqlite", "redis"])
def url(request, tmp_path):
    return _url(request, tmp_path)


@pytest.fixture(params=["sqlite", "redis"])
def durable_url(request, tmp_path):
    return _url(request, tmp_path)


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
