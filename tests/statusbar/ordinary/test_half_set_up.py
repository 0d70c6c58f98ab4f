"""A guard with no bar, or a bar with no guard, is reported once. A whole set-up never is."""

import warnings

import pytest

from statusbar import LimitWarning, Quota, StatusBar
from tests.support.agents import bare_phone
from tests.support.chat import body, dials, step, user

pytestmark = pytest.mark.filterwarnings("error::statusbar.LimitWarning")


def told(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", LimitWarning)
        work()
    return [str(one.message) for one in caught]


def dial_often(source, times=12):
    dial = source.guard(bare_phone()[0])
    return [dial("Acme") for _ in range(times)]


def show(source, turns):
    messages = [user()]
    for turn in ([], *turns):
        source.project(body(messages := messages + turn))


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize(("limit", "times"), [(3, 4), (99, 12)])
def test_a_guard_with_no_bar(bound, limit, times):
    bar = StatusBar([Quota("dial", limit)])
    with bar.conversation("ann") as chat:
        [message] = told(lambda: dial_often(chat if bound else bar, times))
    assert "no request has carried" in message


@pytest.mark.parametrize("bound", [False, True])
def test_a_bar_with_no_guard(bound):
    bar = StatusBar([Quota("dial", 3)])
    [message] = told(lambda: show(bar.conversation("ann") if bound else bar, [dials("Acme") for _ in range(5)]))
    assert "ran with no guard" in message


@pytest.mark.parametrize(("on_limit", "mode"), [("show", "enforce"), ("refuse", "show"), ("refuse", "observe")])
def test_a_quota_that_refuses_nothing_needs_no_guard(on_limit, mode):
    bar = StatusBar([Quota("dial", 3, on_limit=on_limit)], mode=mode)
    assert not told(lambda: show(bar.conversation("ann"), [dials("Acme"), step("look")]))


def test_observing_and_admitting_need_no_bar():
    assert not told(lambda: dial_often(StatusBar([Quota("dial", 3)], mode="observe")))
    chat = StatusBar([Quota("dial", 3)]).conversation()
    assert not told(lambda: [chat.admit("dial") for _ in range(12)])


def test_a_loop_that_asks_for_the_bar_after_each_batch():
    chat = StatusBar([Quota("dial", 3)]).conversation()
    assert not told(lambda: [(dial_often(chat, 2), chat.next_bar()) for _ in range(9)])


def test_a_worker_for_a_conversation_whose_requests_another_process_sends(tmp_path):
    sender, worker = (StatusBar([Quota("dial", 3)], f"sqlite:///{tmp_path}/state.db") for _ in range(2))
    show(sender.conversation("ann"), [])
    assert not told(lambda: dial_often(worker.conversation("ann")))


def test_a_refusal_in_the_batch_before_the_first_bar_is_no_mistake():
    bar = StatusBar([Quota("dial", 1, scope="shared")], "memory://")

    def first_batch(chat):
        dial = chat.guard(bare_phone()[0])
        return [dial("Acme"), dial("Globex"), chat.next_bar()]

    assert not told(lambda: [first_batch(bar.conversation(name)) for name in ("ann", "bob")])


def test_a_quota_on_a_guarded_tool_is_not_a_misspelling_of_one_that_is_offered_first():
    chat = StatusBar([Quota("get_order", 1)]).conversation("ann")
    chat.guard(lambda: "ok", name="get_order")
    offer = [{"type": "function", "function": {"name": "get_orders"}}]
    assert not told(lambda: chat.project({**body([user()]), "tools": offer}))


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("rule", [{"when": {"fast": "true"}}, {"amount": lambda arguments: arguments["usd"] + 1}])
def test_raw_arguments_are_reported_only_where_no_guard_sees_the_real_ones(rule, guarded):
    chat = StatusBar([Quota("pay", 100, on_limit="show", **rule)]).conversation("ann")
    chat.project(body([user()]))
    if guarded:
        chat.guard(lambda usd, fast=False: "paid", name="pay")(5)
    assert len(told(lambda: chat.project(body([user(), *step("pay", "paid", usd="5")])))) == (not guarded)
