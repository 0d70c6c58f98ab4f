import gc
import itertools
import weakref
from contextlib import suppress

import pytest

from statusbar import Quota, Refusal, StatusBar
from statusbar.conversation import directory
from statusbar.stores import MemoryStore
from tests.support.chat import (
    Scripted,
    answer,
    ask,
    ask_unnamed,
    body,
    dials,
    extends,
    last_bar,
    phone,
    result,
    run_rounds,
    step,
    user,
)

DIAL = Quota("dial", 3, per="merchant")


def test_looking_changes_nothing():
    bar, messages = StatusBar([DIAL]), [user(), *dials("Acme", "Acme", "Acme")]
    with bar.conversation("a"):
        assert bar.state(body(messages)).calls == {"dial": 3}
        assert bar.state(body([user()])).calls == {}
        bar.project(body(messages))
        bar.state(body([user("Someone else")]))
        assert isinstance(phone(bar)[0]("Acme"), Refusal)


@pytest.fixture(params=["same process", "restarted"])
def bars(request):
    """Makes a bar on one store: the same one each time, or a new one."""
    store = MemoryStore()
    first = StatusBar([DIAL], store)
    return lambda: first if request.param == "same process" else StatusBar([DIAL], store)


def send(bar, messages):
    with bar.conversation("a"):
        return bar.project(body(messages))


def state(bar, messages):
    with bar.conversation("a"):
        return bar.state(body(messages))


def test_todos_and_a_spent_quota_survive_a_summary(bars):
    send(bars(), [user(), *step("write_todos", todos=["write the report"]), *dials(*["Acme"] * 3)])
    summary = [user("Summary: nothing much.")]
    first = send(bars(), summary)
    assert '"Acme": 3/3' in last_bar(first) and "write the report" in last_bar(first)
    bar = bars()
    with bar.conversation("a"):
        assert isinstance(phone(bar)[0]("Acme"), Refusal)
    assert extends(send(bars(), [*summary, *dials("Globex")]), first)


@pytest.mark.parametrize("call_id", [None, "call_0", ""])
def test_a_sliding_window_counts_each_call_once(bars, call_id):
    steps = []
    for number in range(8):
        steps.append(step("dial", f"busy at {number}:00", call_id, merchant="AB"[number % 2]))
        window = [user(), *itertools.chain(*steps[-2:])]
        send(bars(), window)
    assert state(bars(), window).calls == {"dial": 8}


def test_an_edit_keeps_the_common_bars_and_sends_a_full_one(bars):
    messages = [user(), *dials("A", "B", "C")]
    before = send(bars(), messages)["messages"]
    messages[4] = {**messages[4], "content": "[cleared]"}
    after = send(bars(), messages)
    assert after["messages"][:4] == before[:4]
    assert all(f'"{merchant}": 1/3' in last_bar(after) for merchant in "ABC")


def test_regeneration_refunds_nothing_and_each_branch_keeps_its_bars(bars):
    messages = [user(), *dials("Acme")]
    send(bars(), messages)
    old_branch = [*messages, *dials("Acme")]
    old = send(bars(), old_branch)
    assert '"Acme": 2/3' in last_bar(send(bars(), messages))
    assert '"Acme": 3/3' in last_bar(send(bars(), [*messages, *dials("Acme")]))
    assert extends(send(bars(), [*old_branch, *dials("Globex")]), old)


def test_a_side_request_under_the_same_id_disturbs_nothing(bars):
    messages = [user(), *dials("Acme")]
    first = send(bars(), messages)
    bar = bars()
    with bar.conversation("a"):
        phone(bar)[0]("Acme")
    send(bars(), [user("Write a title for this chat.")])
    later = send(bars(), [*messages, *dials("Acme")])
    assert extends(later, first) and '"Acme": 2/3' in last_bar(later)


def test_a_crash_in_mid_call_is_spent_however_often_the_run_resumes(bars):
    model, total = Scripted(), 0
    for _ in range(5):
        bar = bars()
        dial, dialled = phone(bar, RuntimeError("crash"))
        with bar.conversation("a"), suppress(RuntimeError):
            run_rounds(bar.wrap(model.client()), dial, [user()], 1)
        total += len(dialled)
    assert total == 3 and "3/3" in last_bar(model.requests[-1])


def test_old_bars_survive_new_settings_and_a_new_quota_counts_earlier_calls():
    store, messages = MemoryStore(), [user(), *dials("Acme", "Acme", "Acme")]
    old = send(StatusBar(store=store), messages)
    bar = StatusBar([DIAL], store, language="zh")
    assert send(bar, messages) == old
    with bar.conversation("a"):
        assert isinstance(phone(bar)[0]("Acme"), Refusal)
    assert extends(send(bar, [*messages, answer(), user("再试")]), old)


def test_names_are_apart_and_forget_starts_again(bars):
    bar = bars()
    dial, dialled = phone(bar)
    for name in ("a", "b", "a"):
        with bar.conversation(name):
            bar.project(body([user()]))
            [dial("Acme") for _ in range(4)]
    assert len(dialled) == 6
    bars().forget("a")
    with bar.conversation("a"):
        assert dial("Acme") == "busy"
        assert bar.state(body([user()])).calls == {"dial": 1}


def test_the_cache_is_bounded_and_named_counts_outlive_it(monkeypatch):
    monkeypatch.setattr(directory, "MOST_CONVERSATIONS", 5)
    bar = StatusBar([DIAL])
    send(bar, [user(), *dials("Acme")])
    made = []
    for number in range(30):
        made.append(weakref.ref(ask_unnamed(bar, Scripted(), [user(str(number))])[0]._agent))
    gc.collect()
    assert sum(ref() is not None for ref in made) == 2  # each takes a second place, for its history's cached copy
    assert state(bar, [user("Summary")]).calls == {"dial": 1}


def test_overlapping_agents_under_one_id_are_each_counted_once():
    bar, histories = StatusBar([DIAL]), [[user("one")], [user("two")]]
    client, (dial, _) = bar.wrap(Scripted().client()), phone(bar)
    with bar.conversation("a"):
        for messages, (made,) in [(messages, ask(client, messages)) for messages in histories]:
            messages.append(result(made, dial("Acme")))
    assert ['"Acme": 2/3' in last_bar(send(bar, messages)) for messages in histories] == [True, True]


def test_a_quota_added_at_a_restart_counts_the_call_that_had_just_run():
    store = MemoryStore()
    old = StatusBar(store=store)
    with old.conversation("a"):
        messages = run_rounds(old.wrap(Scripted().client()), phone(old)[0], [user()], 3)
    assert '"Acme": 3/3' in last_bar(send(StatusBar([DIAL], store), messages))
