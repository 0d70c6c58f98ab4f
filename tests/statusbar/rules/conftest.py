import pytest

from statusbar import StatusBar


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
def url(request, tmp_path):
    if request.param in ("memory", "sqlite"):
        return {"memory": "memory://", "sqlite": f"sqlite:///{tmp_path}/state.db"}[request.param]
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def worker(url):
    """Makes bars that share one store, each standing for a process of its own."""
    bars = []

    def make(*rules, quotas=(), **settings):
        shared = bars[0]._runtime.store if bars and url == "memory://" else url
        bars.append(StatusBar(quotas, shared, rules=rules, **settings))
        return bars[-1]

    yield make
    for bar in bars:
        bar._runtime.store.close()
