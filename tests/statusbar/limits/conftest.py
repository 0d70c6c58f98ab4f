from contextlib import ExitStack, closing

import pytest

from statusbar import StatusBar
from statusbar.stores import open_store


@pytest.fixture(params=["memory", "sqlite", "redis"])
def worker(request, tmp_path):
    """Makes bars that share nothing but a store, as separate workers or runs of one program do."""
    if request.param == "memory":
        store = open_store(None)
        yield lambda *quotas, **settings: StatusBar(quotas, store, **settings)
        return
    url = request.getfixturevalue("redis_url") if request.param == "redis" else f"sqlite:///{tmp_path}/state.db"
    with ExitStack() as stores:
        yield lambda *quotas, **settings: StatusBar(quotas, stores.enter_context(closing(open_store(url))), **settings)
