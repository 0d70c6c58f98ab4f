"""What every store does, in the same way."""

import decimal
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from uuid import uuid4

import pytest

from statusbar.stores import MemoryStore, Store
from statusbar.stores.protocol import Admission, Charge, Counter, Cursor, Entry, Usage
from tests.support.stores import Forked, url_of

ACME = Counter("dial per merchant", "acme")
TOTAL = Counter("*", "")
DAILY = ACME._replace(window=86400)
MINE = ACME._replace(conversation="mine")
HOSTILE = ["", " ", "a", "A", "a:b", "a%3Ab", "a\nb", "a\0", "a\0b", "*", "[", '"', "\\", "{a}", "'; DROP TABLE calls;"]
HOSTILE += ["epoch", "version", "商家", "é", "e\u0301", "😀" * 200, "\ud83d", "\udc80", "1", "1.0"]


POOLED = pytest.param("pgbouncer", marks=pytest.mark.slow)


# These add PostgreSQL to the stores that the rest of this folder is tested on.
@pytest.fixture(params=["memory", "sqlite", "redis", "postgres", POOLED])
def url(request, tmp_path):
    return url_of(request, tmp_path)


@pytest.fixture(params=["sqlite", "redis", "postgres", POOLED])
def durable_url(request, tmp_path):
    return url_of(request, tmp_path)


def admit(store, *counters, room=3, ticket=None, entry=None):
    return store.admit([Charge(counter, room) for counter in counters], ticket or uuid4().hex, entry)


def refund(store, counters, ticket, entry=None):
    store.refund([Charge(counter, None) for counter in counters], ticket, entry)


def used(store, *counters):
    return [usage.used for usage in store.usage([Charge(counter, None) for counter in counters])]


def entries(store, conversation):
    return list(store.read(conversation, Cursor()).entries)


def test_only_memory_may_stay_on_the_event_loop(store):
    assert isinstance(store, Store)
    assert store.blocking != isinstance(store, MemoryStore)


@pytest.mark.parametrize("counter", [ACME, DAILY, MINE])
def test_admits_up_to_the_limit_and_refusals_cost_nothing(store, counter):
    answers = [admit(store, counter) for _ in range(5)]
    assert [answer.usage[0].used for answer in answers] == [1, 2, 3, 3, 3]
    assert [answer.refused_by for answer in answers] == [None, None, None, 0, 0]
    assert used(store, counter) == [3]


def test_charges_all_or_none(store):
    admit(store, TOTAL)
    answer = store.admit([Charge(DAILY, 3), Charge(TOTAL, 1), Charge(MINE, 0)], "t", Entry("mine", "ran"))
    assert (answer.refused_by, list(answer.usage)) == (1, [Usage(0), Usage(1), Usage(0)])
    assert used(store, DAILY, TOTAL, MINE) == [0, 1, 0]
    assert entries(store, "mine") == []


def test_no_room_only_counts_and_zero_room_never_opens(store):
    assert [admit(store, DAILY, room=None).usage[0] for _ in range(4)] == [Usage(n) for n in (1, 2, 3, 4)]
    assert admit(store, DAILY, room=0) == Admission([Usage(4)], 0)


@pytest.mark.parametrize("counter", [ACME, DAILY])
def test_two_quotas_on_one_counter_charge_and_refund_it_once(store, counter):
    admit(store, counter)
    answer = store.admit([Charge(counter, 5), Charge(counter, 2)], "t")
    assert [usage.used for usage in answer.usage] == [2, 2]
    refund(store, [counter, counter], "t")
    assert used(store, counter) == [1]


def test_steps_without_counters(store):
    assert admit(store, entry=Entry("c", "ran")) == Admission([])
    refund(store, [], "t")
    store.reset([])
    assert (list(store.usage([])), entries(store, "c")) == ([], ["ran"])


@pytest.mark.parametrize("window", [None, 60])
def test_any_text_is_a_name_of_its_own(store, window):
    shared = [Counter(quota, target, "", window) for quota in HOSTILE for target in HOSTILE]
    named = [Counter("q", "t", name, window) for name in HOSTILE if name]
    assert admit(store, *shared, *named, room=1, ticket="a\n\0:\ud83d").refused_by is None
    assert dict(store.counters()) == dict.fromkeys(shared, 1)
    for counter in named:
        assert list(store.counters(counter.conversation)) == [(counter, 1)]
    refund(store, shared, "a\n\0:\ud83d")
    assert list(store.counters()) == []


def test_journals_keep_any_text_exactly(store):
    texts = [*HOSTILE, "x" * 300_000]
    for name in HOSTILE[1:]:
        assert store.append(Entry(name, name), name)
    for text in texts:
        admit(store, entry=Entry("long", text))
    assert entries(store, "long") == texts
    for name in HOSTILE[1:]:
        journal = store.read(name, Cursor())
        assert (list(journal.entries), journal.version) == ([name], name)
        assert store.append(Entry(name, "next", expects=name), "2")


def test_a_window_is_part_of_a_counters_name(store):
    admit(store, DAILY)
    assert used(store, ACME, DAILY._replace(window=86400.0), DAILY._replace(window=60)) == [0, 1, 0]


@pytest.mark.slow
def test_a_window_slides_and_says_when_it_opens(store):
    counter = ACME._replace(window=1.2)
    assert admit(store, counter, room=2).usage[0] == Usage(1)
    time.sleep(0.6)
    opens_in = admit(store, counter, room=2).usage[0].opens_in
    assert 0 < opens_in <= 0.601
    # With a lower limit, it is the newer call that has to expire.
    assert store.usage([Charge(counter, 1)])[0].opens_in > opens_in
    assert admit(store, counter, room=2).refused_by == 0
    time.sleep(opens_in + 0.01)
    assert list(store.counters()) == [(counter, 1)]
    assert [admit(store, counter, room=2).refused_by for _ in range(2)] == [None, 0]


def test_a_very_long_window_holds(store):
    counter = ACME._replace(window=1e18)
    assert [admit(store, counter, room=1).refused_by for _ in range(2)] == [None, 0]


def test_a_refund_never_goes_below_zero(store):
    admit(store, ACME, ticket="t")
    refund(store, [ACME, TOTAL], "t")
    refund(store, [ACME], "other")
    assert list(store.counters()) == []
    assert admit(store, ACME, TOTAL).usage == [Usage(1), Usage(1)]


def test_a_refund_in_a_window_takes_back_its_own_call_only(store):
    for ticket in "abc":
        admit(store, DAILY, ticket=ticket)
    for ticket in ("b", "b", "unknown"):
        refund(store, [DAILY], ticket)
    assert used(store, DAILY) == [2]


def test_refunding_an_expired_call_leaves_newer_ones(store):
    counter = ACME._replace(window=0.4)
    admit(store, counter, ticket="old")
    time.sleep(0.41)
    admit(store, counter)
    refund(store, [counter], "old")
    assert used(store, counter) == [1]


def test_a_late_refund_does_not_revive_a_forgotten_conversation(store):
    admit(store, ACME, MINE, ticket="t", entry=Entry("mine", "ran"))
    store.forget("mine")
    refund(store, [ACME, MINE], "t", Entry("mine", "refunded"))
    assert (used(store, ACME, MINE), entries(store, "mine")) == ([0, 0], [])


def test_a_journal_is_read_from_a_cursor(store):
    assert store.read("c", Cursor()) == ([], Cursor(), "")
    store.append(Entry("c", "one"), "v1")
    first = store.read("c", Cursor())
    admit(store, MINE, entry=Entry("c", "two", "v1"))
    refund(store, [MINE], "t", Entry("c", "three", "any version"))
    second = store.read("c", first.cursor)
    assert second == (["two", "three"], Cursor(first.cursor.epoch, 3), "v1")
    assert store.read("c", second.cursor) == ([], second.cursor, "v1")


def test_a_stale_writer_changes_nothing(store):
    assert not store.append(Entry("c", "early", "v0"), "v1")
    assert store.append(Entry("c", "one"), "v1")
    assert not store.append(Entry("c", "late"), "v2")
    assert admit(store, ACME, entry=Entry("c", "late")) == Admission(stale=True)
    assert (used(store, ACME), entries(store, "c")) == ([0], ["one"])


def test_forget_removes_one_conversation_and_its_reuse_is_noticed(store):
    others = [ACME, DAILY, MINE._replace(conversation="mine too")]
    mine = [MINE, MINE._replace(window=60)]
    store.append(Entry("mine", "old"), "v1")
    admit(store, *others, *mine)
    cursor = store.read("mine", Cursor()).cursor
    for name in ("mine", "never used", ""):
        store.forget(name)
    assert used(store, *others, *mine) == [1, 1, 1, 0, 0]
    assert store.read("mine", cursor) == ([], Cursor(), "")
    store.append(Entry("mine", "new"), "v1")
    assert list(store.read("mine", cursor).entries) == ["new"]


def test_reset_clears_only_what_it_names(store):
    admit(store, ACME, DAILY, TOTAL, MINE, ticket="before", entry=Entry("mine", "ran"))
    store.reset([ACME, DAILY, MINE, Counter("unknown", "")])
    assert (list(store.counters()), used(store, MINE), entries(store, "mine")) == ([(TOTAL, 1)], [0], ["ran"])
    admit(store, DAILY)
    refund(store, [DAILY], "before")
    assert used(store, DAILY) == [1]


def test_a_listing_spans_many_pages(store):
    counters = [Counter("q", str(n), "", window) for n in range(1100) for window in (None, 60)]
    admit(store, *counters)
    listed = list(store.counters())
    assert (len(listed), dict(listed)) == (2200, dict.fromkeys(counters, 1))


@pytest.mark.slow
def test_retention_removes_an_idle_conversation_whole(url, opened):
    store = opened(url, retention="1s")
    counters = [MINE, MINE._replace(window=3600), ACME, DAILY]
    store.append(Entry("mine", "one"), "v1")
    admit(store, *counters)
    store.append(Entry("idle", "one"), "v1")
    time.sleep(0.55)
    store.append(Entry("mine", "two", "v1"), "v2")
    assert entries(store, "idle") == ["one"]  # reading does not keep it
    time.sleep(0.55)
    assert (entries(store, "idle"), entries(store, "mine")) == ([], ["one", "two"])
    assert used(store, *counters) == [1, 1, 1, 1]
    time.sleep(0.5)
    assert (entries(store, "mine"), list(store.counters("mine"))) == ([], [])
    assert used(store, *counters) == [0, 0, 1, 1]
    assert admit(store, MINE, entry=Entry("mine", "late", "v2")).stale
    assert [usage.used for usage in admit(store, *counters, entry=Entry("mine", "new")).usage] == [1, 1, 2, 2]
    assert (entries(store, "mine"), used(store, *counters)) == (["new"], [1, 1, 2, 2])


def test_the_last_writers_retention_applies(durable_url, opened):
    brief, keeping = opened(durable_url, retention="500ms"), opened(durable_url)
    keeping.append(Entry("old", "one"), "v1")
    windowed = Counter("q", "t", "kept", 60)
    admit(brief, windowed, entry=Entry("kept", "one"))
    keeping.append(Entry("kept", "two"), "v1")
    brief.append(Entry("gone", "one"), "v1")
    time.sleep(0.55)
    admit(brief, ACME)
    assert [entries(keeping, name) for name in ("old", "kept", "gone")] == [["one"], ["one", "two"], []]
    assert used(keeping, windowed) == [1]


def test_threads_get_exactly_the_limit(store):
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda _: admit(store, ACME, DAILY, room=50), range(160)))
        winners = list(pool.map(lambda n: store.append(Entry("c", str(n)), str(n)), range(16)))
    assert sorted(answer.usage[0].used for answer in answers if answer.refused_by is None) == list(range(1, 51))
    assert sum(winners) == 1


def test_sixteen_forked_writers_get_exactly_the_limit(durable_url, opened):
    store = opened(durable_url)
    admit(store, ACME, room=200)  # so that the children inherit a store in use

    def work():
        return sum(admit(store, ACME, room=200).refused_by is None for _ in range(25))

    children = [Forked(work) for _ in range(16)]
    store.close()
    assert sum(child.result() for child in children) == 199
    assert used(store, ACME) == [200]


def test_forking_while_other_threads_are_inside_the_store(store):
    stop = threading.Event()

    def churn():
        while not stop.is_set():
            admit(store, ACME, TOTAL, room=None)

    def child():
        return [usage.used for usage in admit(store, ACME, TOTAL, room=None).usage]

    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(churn) for _ in range(2)]
        try:
            children = [Forked(child) for _ in range(6)]
        finally:
            stop.set()
    for future in busy:
        future.result()
    for forked in children:
        first, second = forked.result()
        assert first == second > 0


def test_everything_outlives_the_store_object(durable_url, opened):
    first = opened(durable_url)
    admit(first, ACME, DAILY, MINE, entry=Entry("mine", "ran"))
    first.close()
    second = opened(durable_url)
    assert (used(second, ACME, DAILY, MINE), entries(second, "mine")) == ([1, 1, 1], ["ran"])


@pytest.mark.parametrize("counter", [ACME, DAILY])
def test_amounts_fill_the_room_to_the_cent(store, counter):
    amounts = ["0.1", "0.2", "0.71", "0.70", "0", "0.000000001"]
    answers = [store.admit([Charge(counter, 1, Decimal(amount))], amount) for amount in amounts]
    assert [answer.refused_by for answer in answers] == [None, None, 0, None, None, 0]
    assert [str(answer.usage[0].used) for answer in answers] == ["0.1", "0.3", "0.3", "1", "1", "1"]
    assert type(answers[-1].usage[0].used) is int


@pytest.mark.parametrize("counter", [ACME, DAILY, MINE])
def test_an_amount_of_zero_fits_unless_the_room_is_passed_and_stores_nothing(store, counter):
    rooms = (0, -1, Decimal("-0.000000001"), 10**40)
    assert [store.admit([Charge(counter, room, 0)], "t").refused_by for room in rooms] == [None, 0, 0, None]
    assert list(store.counters(counter.conversation)) == []


@pytest.mark.parametrize("counter", [ACME, DAILY])
def test_sums_are_exact_past_floats_and_64_bits_in_any_decimal_context(store, counter):
    largest, total = Decimal("999999999999999999.999999999"), Decimal("29999999999999999999.99999997")
    with decimal.localcontext(prec=3):
        assert all(store.admit([Charge(counter, total, largest)], str(n)).refused_by is None for n in range(30))
        assert store.admit([Charge(counter, total, Decimal("1e-9"))], "over").refused_by == 0
        assert list(store.counters()) == [(counter, total)]
        store.refund([Charge(counter, None, largest)], "7")
        assert used(store, counter) == [Decimal("28999999999999999999.999999971")]


def test_a_refund_takes_back_the_given_amount_or_in_a_window_the_tickets(store):
    for ticket, amount in (("a", 5), ("b", Decimal("2.5"))):
        store.admit([Charge(ACME, None, amount), Charge(DAILY, None, amount)], ticket)
    store.refund([Charge(ACME, None, 1), Charge(DAILY, None, 1)], "b")
    assert used(store, ACME, DAILY) == [Decimal("6.5"), 5]
    store.refund([Charge(ACME, None, 100), Charge(DAILY, None, 0)], "a")
    assert list(store.counters()) == []


def test_a_window_opens_when_enough_has_expired_for_the_amount(store):
    counter = ACME._replace(window=1.2)
    store.admit([Charge(counter, 10, Decimal("2.5"))], "a")
    store.admit([Charge(counter, 10)], "b")
    time.sleep(0.6)
    store.admit([Charge(counter, 10, Decimal("5.5"))], "c")
    amounts = (1, Decimal("4.5"), Decimal("4.51"), 10, 11)
    fits, soon, later, whole, never = (u.opens_in for u in store.usage([Charge(counter, 10, a) for a in amounts]))
    assert (fits, never, whole) == (None, None, later)
    assert 0 < soon <= 0.601 and later >= soon + 0.59
    time.sleep(soon + 0.01)
    assert used(store, counter) == [Decimal("5.5")]
    assert store.admit([Charge(counter, 10, Decimal("4.5"))], "d").usage[0].used == 10
    assert used(store, counter) == [10]  # now that the expired calls are deleted


def test_a_backlog_of_expired_amounts_counts_for_nothing_while_it_is_cleared(store):
    counter = ACME._replace(window=1)
    for n in range(200):
        store.admit([Charge(counter, None, Decimal("0.25") if n % 3 else 1)], f"old {n}")
    time.sleep(0.6)
    store.admit([Charge(counter, None, 2)], "live")
    time.sleep(0.41)
    assert [store.admit([Charge(counter, None, 2)], str(n)).usage[0].used for n in range(4)] == [4, 6, 8, 10]


def test_values_are_written_with_their_entry_or_not_at_all(store):
    assert store.append(Entry("c", "one", values={"a": "1", "b": "1"}), "v1")
    assert store.admit([], "t", Entry("c", "two", "v1", {"a": "2", "empty": ""})).refused_by is None
    store.refund([], "t", Entry("c", "three", values={"c": "3"}))
    assert not store.append(Entry("c", "stale", "v0", {"a": "no"}), "v2")
    assert store.admit([], "t", Entry("c", "stale", "v0", {"a": "no"})).stale
    assert admit(store, ACME, room=0, entry=Entry("c", "refused", "v1", {"a": "no"})).refused_by == 0
    assert list(store.lookup("c", ["a", "none", "b", "c", "empty", "a"])) == ["2", None, "1", "3", "", "2"]
    assert (list(store.lookup("other", ["a"])), list(store.lookup("c", []))) == ([None], [])
    assert store.read("c", Cursor()).version == "v1"
    store.forget("c")
    store.refund([], "t", Entry("c", "late", values={"c": "no"}))
    assert list(store.lookup("c", ["a", "c"])) == [None, None]


def test_values_may_be_many_large_and_any_text(store):
    values = {str(n): f"bar {n}" for n in range(20_000)} | {text: text for text in HOSTILE} | {"big": "商" * 2**20}
    store.append(Entry("c", "text", values=values), "v1")
    assert list(store.lookup("c", [*values, "none"])) == [*values.values(), None]


def test_values_expire_with_their_conversation_and_not_before(url, opened):
    store = opened(url, retention="800ms")
    for name in ("idle", "busy"):
        store.append(Entry(name, "one", values={"a": "1"}), "v1")
    time.sleep(0.45)
    admit(store, MINE._replace(conversation="busy"))
    time.sleep(0.45)
    assert [*store.lookup("idle", ["a"]), *store.lookup("busy", ["a"])] == [None, "1"]
    store.append(Entry("idle", "again", values={"b": "2"}), "v1")
    assert list(store.lookup("idle", ["a", "b"])) == [None, "2"]


@pytest.mark.parametrize("seed", range(4))
def test_random_steps_agree_with_a_plain_model(store, seed):
    rng = random.Random(seed)
    pool = [Counter("q", target, name, window) for target in "ab" for name in ("", "x", "y") for window in (None, 900)]
    amounts = [1, 1, 1, 0, 2, Decimal("0.2"), Decimal("0.999999999"), 10**14 - 1, 2**53 + 1]
    rooms = [None, None, -1, 2, Decimal("5.2"), 10**14, 2**54 + 2]
    held = {counter: {} for counter in pool}

    def total(counter):
        return sum(map(Fraction, held[counter].values()))

    for ticket in map(str, range(250)):
        chosen, action = rng.sample(pool, rng.randint(1, 3)), rng.random()
        if action < 0.7:
            charges = [Charge(counter, rng.choice(rooms), rng.choice(amounts)) for counter in chosen]
            fits = [room is None or total(counter) + Fraction(amount) <= room for counter, room, amount in charges]
            assert store.admit(charges, ticket).refused_by == (None if all(fits) else fits.index(False))
            for counter, _, amount in charges if all(fits) else []:
                held[counter][ticket] = amount
        elif action < 0.9 and (calls := held[chosen[0]]):
            earlier = rng.choice(list(calls))
            store.refund([Charge(chosen[0], None, calls.pop(earlier))], earlier)
        elif action < 0.96:
            store.reset(chosen)
            held.update({counter: {} for counter in chosen})
        else:
            store.forget("x")
            held.update({counter: {} for counter in pool if counter.conversation == "x"})
        assert list(map(Fraction, used(store, *pool))) == [total(counter) for counter in pool]
