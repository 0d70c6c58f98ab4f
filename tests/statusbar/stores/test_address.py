import subprocess
import sys
import traceback

import pytest

from statusbar.stores import MemoryStore, open_store
from statusbar.stores.address import Address
from statusbar.stores.protocol import Entry


def test_none_is_a_new_memory_store_and_a_store_is_itself():
    store = open_store(None)
    assert isinstance(store, MemoryStore)
    assert open_store(store) is store is not open_store(None)


def test_a_path_is_not_a_url(tmp_path):
    with pytest.raises(TypeError, match="sqlite:///"):
        open_store(tmp_path)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "starts with"),
        ("state.db", "starts with"),
        ("mysql://me:hunter2@127.0.0.1/x", "starts with"),
        ("postgres://me:hunter2/x@127.0.0.1/app", "percent-encode"),
        ("postgres://me:12/hunter2@127.0.0.1", "percent-encode"),
        ("postgresql://me:hunter2?x@127.0.0.1", "percent-encode"),
        ("postgresql://me:12?hunter2@127.0.0.1", "unknown option"),
        ("postgresql://me:hunter2@127.0.0.1,127.0.0.2/app", "one host"),
        ("postgresql://me:hunter2@127.0.0.1?prefix=a'b", "names its schema"),
        ("postgresql://me:hunter2@127.0.0.1?prefix=" + "a" * 64, "names its schema"),
        (":hunter2@127.0.0.1", "starts with"),
        ("sqlite://state.db", "sqlite:///relative.db"),
        ("sqlite:///", "names a file"),
        ("sqlite:///:memory:", "memory://"),
        ("sqlite:///a.db?prefix=x", "takes timeout, retention"),
        ("sqlite:///a.db?retension=1d", "did you mean retention"),
        ("sqlite:///a.db?timeout=0", "above zero"),
        ("sqlite:///a.db?timeout=nan", "above zero"),
        ("sqlite:///a.db?timeout=2h", "at most 1h"),
        ("sqlite:///a.db?retention=-1", "above zero"),
        ("sqlite:///a.db?retention=", "exactly one value"),
        ("sqlite:///a.db?timeout=1&timeout=2", "exactly one value"),
        ("memory://shared", "no host"),
        ("redis://", "A Redis URL is"),
        ("redis://me:hunter2/x@127.0.0.1", "percent-encode"),
        ("redis://me:hunter2?x@127.0.0.1", "percent-encode"),
        ("redis://me:12?hunter2@127.0.0.1", "unknown option"),
        ("redis://me:hunter2#x@127.0.0.1", "%23"),
        ("redis://me:[hunter2]@127.0.0.1:port", "percent-encode"),
        ("redis://:hunter2@127.0.0.1/zero", "A Redis URL is"),
        ("redis://:hunter2@127.0.0.1?db=zero", "'db'"),
        ("redis://:hunter2@127.0.0.1?ssl_ca_certs=ca.pem", "unknown option"),
        ("rediss://:hunter2@127.0.0.1?ssl_cert_reqs=maybe", "bad option"),
        ("unix://relative.sock", "unix:///path"),
    ],
)
def test_a_bad_url_names_the_cause_and_never_the_password(url, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        open_store(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_options():
    address = Address.parse(" REDIS://me:hunter2@[::1]:7000/2?timeout=250ms&retention=1.5d&prefix=a+b%3A\n")
    assert (address.server, address.timeout, address.retention, address.prefix) == ("[::1]:7000", 0.25, 129600, "a+b:")
    assert "hunter2" not in repr(address)


def test_a_relative_file_stays_where_it_was_opened(tmp_path, monkeypatch, opened):
    monkeypatch.chdir(tmp_path)
    store = opened("sqlite:///my 状态%3F.db")
    assert list(tmp_path.iterdir()) == []
    monkeypatch.chdir(tmp_path.parent)
    store.append(Entry("c", "text"), "v1")
    assert (tmp_path / "my 状态?.db").is_file()


def test_redis_is_imported_only_for_a_redis_url_and_its_extra_is_named():
    program = """
import sys
from statusbar.stores import open_store
open_store("sqlite:///never-made.db")
assert "redis" not in sys.modules
sys.modules["redis"] = None
open_store("redis://127.0.0.1")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ImportError: A Redis store needs the redis extra" in result.stderr and "'.[redis]'" in result.stderr
