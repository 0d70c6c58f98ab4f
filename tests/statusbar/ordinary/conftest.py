from contextlib import ExitStack, closing

import pytest

from statusbar import StatusBar
from statusbar.stores import open_store


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    return request.getfixturevalue("redis_url") if request.param == "redis" else f"sqlite:///{tmp_path}/state.db"


@pytest.fixture
def worker(url):
    """Makes bars that share nothing but a durable store, as those of separate processes do."""
    with ExitStack() as stores:
        yield lambda *quotas, **settings: StatusBar(quotas, stores.enter_context(closing(open_store(url))), **settings)
