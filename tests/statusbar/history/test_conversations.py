import asyncio
import gc
import itertools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from functools import partial

import pytest

from statusbar import LimitWarning, Quota, Refusal, StatusBar
from statusbar.conversation import directory
from statusbar.stores import MemoryStore
from tests.support.chat import (
    Scripted,
    answer,
    ask,
    asks,
    bar_of,
    body,
    call,
    dials,
    extends,
    last_bar,
    on_a_new_thread,
    phone,
    result,
    run_rounds,
    step,
    user,
)

DIAL = Quota("dial", 3, per="merchant")


def twice(dial):
    return lambda merchant: [dial(merchant), dial(merchant)][0]


def same_every_time(request):
    return asks(call("dial", "call_0", merchant="Acme"))


@pytest.mark.parametrize(("scope", "total"), [("conversation", 6), ("shared", 3)])
def test_a_second_user_with_the_same_words_starts_at_zero_unless_the_quota_is_shared(scope, total):
    bar = StatusBar([Quota("dial", 3, per="merchant", scope=scope)])
    client, (dial, dialled) = bar.wrap(Scripted(same_every_time).client()), phone(bar)
    for _ in range(2):
        run_rounds(client, dial, [user()], 5)
    assert len(dialled) == total


@pytest.mark.parametrize("call_id", ["call_0", None])
def test_one_thread_serving_two_users_in_turn(call_id):
    bar = StatusBar([Quota("dial", 3)])
    model = Scripted(lambda request: asks(call("dial", call_id, merchant=request["messages"][0]["content"][0])))
    client, (dial, dialled) = bar.wrap(model.client()), phone(bar)
    histories = {"A": [user("A")], "B": [user("B")]}
    for _ in range(5):
        for merchant, (made,) in [(merchant, ask(client, messages)) for merchant, messages in histories.items()]:
            histories[merchant].append(result(made, dial(merchant)))
    assert dialled == ["A", "B"] * 3


def test_identical_conversations_on_threads_do_not_mix():
    bar = StatusBar([DIAL])
    client, (dial, dialled) = bar.wrap(Scripted(same_every_time).client()), phone(bar)
    together = threading.Barrier(8)

    def in_step(merchant):
        together.wait(10)
        return dial(merchant)

    with ThreadPoolExecutor(8) as pool:
        histories = list(pool.map(lambda _: run_rounds(client, in_step, [user()], 5), range(8)))
    assert len(dialled) == 24
    assert all([m["content"] == "busy" for m in messages[2::2]] == [1, 1, 1, 0, 0] for messages in histories)


async def test_identical_conversations_in_tasks_do_not_mix():
    bar = StatusBar([DIAL])
    client, (dial, _) = bar.wrap(Scripted(same_every_time).async_client()), phone(bar)
    await client.chat.completions.create(**body([user()]))

    async def converse():
        messages = [user()]
        for _ in range(5):
            message = (await client.chat.completions.create(**body(messages))).choices[0].message
            await asyncio.sleep(0)
            messages += [message, {"role": "tool", "tool_call_id": "call_0", "content": dial("Acme")}]
        return [m["content"] == "busy" for m in messages[2::2]]

    assert await asyncio.gather(*(converse() for _ in range(5))) == [[1, 1, 1, 0, 0]] * 5


@pytest.mark.parametrize("earlier", [0, 3])
def test_a_call_open_in_two_conversations_runs_on_a_foreign_thread_only_if_both_would_allow_it(earlier):
    bar = StatusBar([DIAL])
    client, (dial, dialled) = bar.wrap(Scripted().client()), phone(bar)
    first, second = [user("one"), *dials(*["Acme"] * earlier)], [user("two")]
    ask(client, first)
    (made,) = ask(client, second)
    with pytest.warns(LimitWarning, match="several conversations"):
        outcome = on_a_new_thread(lambda: dial("Acme"))
    assert len(dialled) == (not earlier) and ("bar.conversation" in outcome) == bool(earlier)
    assert bar.state(body([*second, result(made, outcome)])).calls == ({} if earlier else {"dial": 1})


def test_a_conversation_that_hops_threads_keeps_its_retries_and_its_bars():
    ticks = itertools.count()
    bar, model, messages = StatusBar([DIAL], rows=[lambda: ("tick", next(ticks))]), Scripted(), [user()]
    client, (dial, dialled) = bar.wrap(model.client()), phone(bar)
    for _ in range(4):
        on_a_new_thread(lambda: run_rounds(client, twice(dial), messages, 1))
    assert len(dialled) == 3 and "2/3" in last_bar(model.requests[1])
    assert all(extends(later, earlier) for earlier, later in itertools.pairwise(model.requests))


def test_one_user_never_gets_anothers_stored_bar():
    ticks = itertools.count()
    bar, model = StatusBar([DIAL], rows=[lambda: ("tick", next(ticks))]), Scripted(same_every_time)
    client, (dial, _) = bar.wrap(model.client()), phone(bar)
    first = run_rounds(client, twice(dial), [user()], 2)[:3]
    run_rounds(client, dial, [user()], 2)
    assert bar_of(model.requests[3]["messages"][0]) != bar_of(model.requests[1]["messages"][0])
    assert "1/3" in last_bar(model.requests[3])
    assert "1/3" in last_bar(on_a_new_thread(lambda: bar.project(body(deepcopy(first)))))


@pytest.mark.parametrize("ids", [("call_0", "call_1"), ("call_1",)])
def test_a_counted_id_from_another_process_does_not_lead_to_a_strangers_rows(ids):
    serving = "ann"
    bar = StatusBar(rows=[lambda: ("user", serving)])
    client = bar.wrap(Scripted(lambda request: asks(*[call("dial", id, merchant="Acme") for id in ids])).client())
    ann = [user()]
    ann += [result(made, "busy") for made in ask(client, ann)]
    assert "user: ann" in last_bar(bar.project(body(ann)))

    serving = "bob"
    bob = [user(), *step("dial", "connected", "call_1", merchant="Globex")]
    assert "user: ann" not in str(on_a_new_thread(lambda: bar.project(body(bob))))


def test_the_error_of_a_call_that_was_placed_by_a_guess_reaches_no_stranger():
    bar = StatusBar()

    @bar.guard
    def fetch(page):
        return "Traceback (most recent call last):\n" + '  File "app.py", line 1\n' * 40 + f"KeyError: '{page}'"

    ann, bob = [user("Ann here.")], [user("Bob here.")]
    bar.project(body(ann)), bar.project(body(bob))
    fetch("secret-of-ann")
    bob += [answer("I will fetch it."), user("fetch gave nothing.")]
    assert "secret-of-ann" not in str(bar.project(body(bob)))


def test_a_loop_that_posts_its_own_json_with_some_calls_on_a_pool():
    bar, messages = StatusBar([DIAL]), [user()]
    dial, dialled = phone(bar)
    for number in range(6):
        bar.project(body(messages))
        messages += dials("Acme", content=on_a_new_thread(lambda: dial("Acme")) if number % 2 else dial("Acme"))
    assert len(dialled) == 3 and "3/3" in last_bar(bar.project(body(messages)))


def test_without_an_id_trimming_refills_but_kept_calls_keep_their_retries():
    bar, model = StatusBar([DIAL]), Scripted()
    client, (dial, dialled) = bar.wrap(model.client()), phone(bar)
    messages = run_rounds(client, dial, [user()], 1)
    run_rounds(client, twice(dial), messages, 1)
    run_rounds(client, dial, [user("Trimmed"), *messages[3:]], 3)
    assert "2/3" in last_bar(model.requests[2]) and len(dialled) == 4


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
    client = bar.wrap(Scripted().client())
    send(bar, [user(), *dials("Acme")])
    made = []
    for number in range(30):
        ask(client, [user(str(number))])
        made.append(weakref.ref(bar._directory.router.current_trail().agents[0]))
    gc.collect()
    assert sum(ref() is not None for ref in made) == 5
    assert state(bar, [user("Summary")]).calls == {"dial": 1}


def test_a_shared_greeting_does_not_make_two_users_kin():
    bar = StatusBar([Quota("dial", 3, window=3600)])
    client, (dial, dialled) = bar.wrap(Scripted(same_every_time).client()), phone(bar)
    for _ in range(2):
        run_rounds(client, dial, [answer("How can I help?"), user()], 4)
    assert len(dialled) == 6


def test_one_thread_projecting_two_conversations_in_turn_keeps_each_ones_retries():
    bar, histories = StatusBar([DIAL]), [[user("one")], [user("two")]]
    dial, dialled = phone(bar)
    for messages in histories * 3:
        bar.project(body(messages))
        messages += dials("Acme", content=[dial("Acme"), dial("Acme")][0])
    assert len(dialled) == 6


def test_a_retry_is_not_charged_to_a_user_who_left_with_the_same_call_open():
    bar = StatusBar([DIAL])
    client, (dial, dialled) = bar.wrap(Scripted().client()), phone(bar, "connected")
    ask(client, [user("Leaves")])
    run_rounds(client, twice(dial), [user()], 3)
    assert len(dialled) == 3


def test_a_retry_on_a_pool_stays_with_the_call_that_its_thread_took():
    bar = StatusBar([DIAL])
    client, (dial, dialled) = bar.wrap(Scripted().client()), phone(bar)
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            run_rounds(client, twice(dial), [user()], 3, pool.map)
    assert len(dialled) == 6


def test_project_alone_on_a_new_thread_each_step_keeps_retries_and_bars():
    ticks, messages, sent = itertools.count(), [user()], []
    bar = StatusBar([DIAL], rows=[lambda: ("tick", next(ticks))])
    dial, dialled = phone(bar)

    def handle():
        sent.append(bar.project(body(messages)))
        messages.extend(dials("Acme", content=twice(dial)("Acme")))

    for _ in range(4):
        on_a_new_thread(handle)
    assert len(dialled) == 3
    assert all(extends(later, earlier) for earlier, later in itertools.pairwise(sent))


def test_identical_conversations_that_hop_threads_lose_no_retry():
    bar = StatusBar([DIAL])
    client, (dial, dialled) = bar.wrap(Scripted(same_every_time).client()), phone(bar)
    for messages in [[user()], [user()]] * 3:
        on_a_new_thread(partial(run_rounds, client, twice(dial), messages, 1))
    assert len(dialled) == 6


def test_a_stream_left_once_the_arguments_are_whole_still_opens_the_call():
    bar = StatusBar([DIAL])
    with bar.wrap(Scripted().client()).chat.completions.create(
        **body([user(), *dials(*["Acme"] * 3)]), stream=True
    ) as s:
        assert list(itertools.islice(s, 4))[-1].choices[0].finish_reason is None
    assert isinstance(on_a_new_thread(lambda: phone(bar)[0]("Acme")), Refusal)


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
