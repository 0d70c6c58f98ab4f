import importlib
import sys

import pytest

from tests.statusbar.commands.service import SOURCE


@pytest.fixture(params=["sqlite", "redis", "postgres"])
def url(request):
    return "sqlite:///state.db" if request.param == "sqlite" else request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder. Whatever is imported from it is forgotten after the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("LOGNAME", "kim")
    yield tmp_path
    sys.modules.pop("shop", None)


@pytest.fixture
def shop(folder, url):
    """An application in the current folder, whose bar is `shop:bar`."""
    (folder / "shop.py").write_text(SOURCE.replace("URL", repr(url)))
    sys.path.insert(0, str(folder))
    shop = importlib.import_module("shop")
    sys.path.pop(0)
    yield shop
    shop.bar._runtime.store.close()


@pytest.fixture(params=["--bar", "--store"])
def where(request, shop, url):
    """The flags that lead a command to the application's store, with its rules and without them."""
    return request.param, "shop:bar" if request.param == "--bar" else url
