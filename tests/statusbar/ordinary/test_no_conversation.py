"""An unbound guard takes its conversation from a block or from the call that it runs inside, and never guesses."""

import asyncio
import inspect

import pytest

from statusbar import Budget, LoopRule, NoConversation, Quota, Refusal, StatusBar
from tests.support.chat import on_a_new_thread
from tests.support.talk import ACME, THREE_DIALS, Talk, every_api, phone

SHARED = Quota("dial", 3, scope="shared")
NEED_ONE = {
    "a quota": {"quotas": [THREE_DIALS]},
    "a quota that raises": {"quotas": [Quota("dial", 3, on_limit="raise")]},
    "a quota on all tools": {"quotas": [Quota("*", 3)]},
    "a window": {"quotas": [Quota("dial", 3, window=60)]},
    "a tenant's quota": {"quotas": [Quota("dial", 3, scope="tenant")]},
    "a condition that holds": {"quotas": [Quota("dial", 3, when={"merchant": "A*"})]},
    "a budget": {"budget": Budget(steps=9)},
    "a blocking loop rule": {"loops": [LoopRule("dial", block=True)]},
}
NEED_NONE = {
    "no rule": {},
    "a shared quota": {"quotas": [SHARED]},
    "a quota that only shows": {"quotas": [Quota("dial", 0, on_limit="show")]},
    "another tool's quota": {"quotas": [Quota("email", 0)]},
    "a condition that does not hold": {"quotas": [Quota("dial", 0, when={"merchant": "B*"})]},
    "a count with no limit": {"targets": {"dial": "merchant"}},
    "steps that are only shown": {"max_steps": 1},
    "a loop rule that only shows": {"loops": [LoopRule("dial", repeats=2)]},
    "another tool's blocking loop rule": {"loops": [LoopRule("poll", block=True)]},
}


@pytest.mark.parametrize("rule", NEED_ONE)
def test_a_rule_that_needs_a_conversation_stops_the_call_and_names_the_cure(rule):
    bar = StatusBar(store="memory://", **NEED_ONE[rule])
    dial, dialled = phone(bar)
    with pytest.raises(NoConversation, match=r"'dial' did not run.*chat\.guard\(tool\).*with chat:"):
        dial("Acme")
    assert dialled == []
    with bar.conversation(tenant="red"):
        assert dial("Acme") == "on hold"


@pytest.mark.parametrize("rule", NEED_NONE)
def test_other_rules_need_none(rule):
    dial, dialled = phone(StatusBar(store="memory://", **NEED_NONE[rule]))
    assert ([dial("Acme") for _ in range(3)], len(dialled)) == (["on hold"] * 3, 3)


@pytest.mark.parametrize("mode", ["show", "observe"])
@pytest.mark.parametrize("rule", NEED_ONE)
def test_a_dry_run_needs_none(rule, mode):
    assert phone(StatusBar(store="memory://", mode=mode, **NEED_ONE[rule]))[0]("Acme") == "on hold"


def test_a_call_that_has_no_conversation_spends_nothing_of_a_shared_quota():
    bar = StatusBar([SHARED, Quota("dial", 9)], "memory://")
    dial, dialled = phone(bar)
    for _ in range(3):
        with pytest.raises(NoConversation):
            dial("Acme")
    with bar.conversation():
        assert [dial("Acme") == "on hold" for _ in range(4)] == [True, True, True, False]
    assert len(dialled) == 3


async def test_every_kind_of_function_is_stopped_before_it_runs():
    bar, ran = StatusBar([Quota("*", 3)]), []

    async def coroutine():
        ran.append(1)

    def generator():
        yield ran.append(1)

    async def async_generator():
        yield ran.append(1)

    for function in (coroutine, generator, async_generator):
        with pytest.raises(NoConversation):
            made = bar.guard(function)()
            next(made) if inspect.isgenerator(made) else await (anext(made) if inspect.isasyncgen(made) else made)
    with pytest.raises(NoConversation):
        bar.guard(lambda name, arguments: ran.append(1), dispatcher=True)(*ACME)
    assert ran == []


@every_api
@pytest.mark.parametrize("name", [None, "ticket-42"])
def test_not_even_the_only_conversation_that_asked_for_the_call_is_guessed(api, name):
    bar = StatusBar([THREE_DIALS])
    Talk(bar.conversation(name) if name else bar, api).ask(ACME)
    with pytest.raises(NoConversation):
        phone(bar)[0]("Acme")


def test_a_block_reaches_neither_another_thread_nor_another_bar():
    bar = StatusBar([THREE_DIALS])
    with bar.conversation() as chat:
        with pytest.raises(NoConversation):
            on_a_new_thread(lambda: phone(bar)[0]("Acme"))
        with pytest.raises(NoConversation):
            phone(StatusBar([THREE_DIALS]))[0]("Acme")
    assert chat.state().calls == {}


async def test_a_block_reaches_its_tasks_and_the_threads_that_copy_its_context():
    bar = StatusBar([THREE_DIALS])
    dial, _ = phone(bar)
    async with bar.conversation() as chat:
        await asyncio.create_task(asyncio.to_thread(dial, "Acme"))
    assert chat.state().calls == {"dial": 1}


def test_a_guard_inside_a_guarded_call_has_that_calls_conversation():
    bar = StatusBar([THREE_DIALS])
    (dial, dialled), ann, bob = phone(bar), bar.conversation("ann"), bar.conversation("bob")
    chase = ann.guard(lambda: [dial("Acme") for _ in range(4)], name="chase")
    with bob:
        assert isinstance(chase()[-1], Refusal)
    assert (len(dialled), ann.state().calls, bob.state().calls) == (3, {"chase": 1, "dial": 3}, {})


def test_a_block_inside_a_guarded_call_comes_first():
    bar = StatusBar([THREE_DIALS])
    (dial, _), ann, bob = phone(bar), bar.conversation("ann"), bar.conversation("bob")

    @ann.guard
    def ask_bob():
        with bob:
            dial("Acme")

    ask_bob()
    assert (ann.state().calls, bob.state().calls) == ({"ask_bob": 1}, {"dial": 1})


@every_api
@pytest.mark.parametrize("requests", ["with no name", "bound"])
def test_with_none_a_shared_quota_is_charged_and_the_history_counts_the_call(api, requests):
    bar = StatusBar([SHARED], "memory://")
    owner = bar.conversation("c") if requests == "bound" else bar
    talk, (dial, dialled) = Talk(owner, api), phone(bar)
    for _ in range(5):
        talk.step(dial, ACME)
    state = owner.state(talk.request, api)
    assert (len(dialled), state.calls, state.refused, state.quotas[0].used) == (3, {"dial": 3}, 2, 3)
    assert "3/3 calls across conversations" in talk.bar


def test_with_none_a_shared_quota_still_gives_back_a_failure():
    bar = StatusBar([Quota("dial", 1, scope="shared", refund_failures=True)], "memory://")
    assert phone(bar, {"error": "no such merchant"})[0]("Acme") == {"error": "no such merchant"}
    assert [phone(bar)[0]("Acme") == "on hold" for _ in range(2)] == [True, False]
