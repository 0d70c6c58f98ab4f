"""The steps of the store protocol that erasure is built on."""

from decimal import Decimal

import pytest

from statusbar.stores.protocol import Charge, Counter, Cursor, Entry
from tests.support.stores import url_of


@pytest.fixture(params=["memory", "sqlite", "redis", "postgres"])
def url(request, tmp_path):
    return url_of(request, tmp_path)


@pytest.mark.parametrize("conversation", ["", "a"])
@pytest.mark.parametrize("window", [None, 3600.0])
def test_a_renamed_counter_adds_to_the_new_one(store, conversation, window):
    old, new, other = (Counter("pay", target, conversation, window) for target in ("old", "new", "older"))
    for ticket, (counter, amount) in enumerate([(old, Decimal("2.5")), (new, 4), (old, 1), (other, 9)]):
        store.admit([Charge(counter, None, amount)], str(ticket))
    store.rename(old, new)
    store.rename(old, new)
    assert dict(store.counters(conversation)) == {new: Decimal("7.5"), other: 9}
    store.refund([Charge(new, None, Decimal("2.5"))], "0")
    assert dict(store.counters(conversation)) == {new: 5, other: 9}


def test_renamed_calls_keep_their_expiry(store):
    old, new = (Counter("dial", target, "", 3600.0) for target in ("old", "new"))
    store.admit([Charge(old, 1)], "first")
    (before,) = store.usage([Charge(old, 1)])
    store.rename(old, new)
    (after,) = store.usage([Charge(new, 1)])
    assert 0 < after.opens_in <= before.opens_in


def test_conversations_are_listed_by_their_journals_and_their_counters(store):
    store.append(Entry("a:b 商家*", "text"), "v1")
    store.admit([Charge(Counter("dial", "x", "~unnamed", 3600.0), None), Charge(Counter("dial", "x"), None)], "t")
    assert sorted(store.conversations()) == ["a:b 商家*", "~unnamed"]


def test_a_rewritten_journal_is_read_afresh_and_stops_stale_writers(store):
    store.append(Entry("a", "one", "", {"k": "old", "l": "kept"}), "v1")
    store.append(Entry("a", "two", "v1"), "v2")
    end = store.read("a", Cursor()).cursor
    assert store.rewrite("a", end, {1: "deux"}, {"k": "new"})
    journal = store.read("a", end)
    assert list(journal.entries) == ["one", "deux"]
    assert store.values("a") == {"k": "new", "l": "kept"}
    assert not store.append(Entry("a", "late", "v2"), "v3")
    assert store.append(Entry("a", "three", journal.version), "v3")


def test_a_journal_that_has_moved_on_is_not_rewritten(store):
    store.append(Entry("a", "one"), "v1")
    end = store.read("a", Cursor()).cursor
    store.admit([], "t", Entry("a", "two", "v1"))
    assert not store.rewrite("a", end, {0: "un"}, {})
    assert list(store.read("a", Cursor()).entries) == ["one", "two"]
    assert not store.rewrite("absent", Cursor(), {}, {})
    assert store.values("absent") == {}
