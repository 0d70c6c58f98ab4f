"""One execution is one charge, however many guards it passes. The model is scripted."""

import asyncio

import pytest

from statusbar import Quota, Refusal, StatusBar
from tests.support.chat import body, on_a_new_thread, user
from tests.support.talk import ACME, THREE_DIALS, Talk, phone

SCHEMA = {"type": "object", "properties": {"merchant": {"type": "string", "default": "Acme"}, "loud": True}}


@pytest.fixture(params=[None, "ticket-42"], ids=["private", "named"])
def chat(request):
    chat = StatusBar([THREE_DIALS]).conversation(request.param)
    chat.project({**body([user()]), "tools": [{"type": "function", "function": {"name": "dial"}}]})
    return chat


def used(chat):
    return {use.target: use.used for use in chat.state().quotas}


def assert_three_run(chat, dial):
    assert [dial("Acme") == "on hold" for _ in range(4)] == [True, True, True, False]
    assert (chat.state().calls, chat.state().refused, used(chat)) == ({"dial": 3}, 1, {"Acme": 3})


@pytest.mark.parametrize("depth", [2, 3, 4])
def test_a_guard_round_a_guard(chat, depth):
    dial = phone(chat)[0]
    for _ in range(depth - 1):
        dial = chat.guard(dial)
    assert_three_run(chat, dial)


@pytest.mark.parametrize("call_id", [None, "c1"])
def test_a_guarded_tool_that_asks_admit(chat, call_id):
    @chat.guard
    def dial(merchant):
        return chat.admit("dial", {"merchant": merchant}, call_id=call_id).refusal or "on hold"

    assert_three_run(chat, dial)


def test_a_guarded_tool_that_asks_admit_and_records_itself(chat):
    @chat.guard
    def dial(merchant):
        output = chat.admit("dial", {"merchant": merchant}).refusal or "on hold"
        chat.record("dial", {"merchant": merchant}, output)
        return output

    assert_three_run(chat, dial)


def test_a_guarded_tool_that_asks_admit_under_a_dispatcher(chat):
    dial = chat.guard(lambda merchant: chat.admit("dial", {"merchant": merchant}).refusal or "on hold", name="dial")
    run = chat.guard(lambda name, arguments: dial(**arguments), dispatcher=True)
    assert_three_run(chat, lambda merchant: run("dial", {"merchant": merchant}))


@pytest.mark.parametrize("with_ids", [False, True])
def test_a_loop_that_records_what_a_guard_returned(chat, with_ids):
    (guarded, _), ids = phone(chat), iter(range(1, 9))

    def dial(merchant):
        output = guarded(merchant)
        chat.record("dial", {"merchant": merchant}, output, call_id=f"c{next(ids)}" if with_ids else None)
        return output

    assert_three_run(chat, dial)


def test_a_failure_that_is_recorded_too_is_one_failure_and_one_refund():
    chat = StatusBar([Quota("dial", 3, refund_failures=True)]).conversation("c")
    phone(chat)[0]("Bolt")
    chat.record(*ACME, phone(chat, {"error": "no such merchant"})[0]("Acme"))
    state = chat.state()
    assert (state.calls, state.tools["dial"].failures, state.quotas[0].used) == ({"dial": 2}, 1, 1)


def test_record_counts_a_call_only_if_the_tool_has_no_guard(chat):
    phone(chat)
    for _ in range(2):
        chat.record(*ACME, "on hold")
        chat.record("look", {}, "found")
    assert chat.state().calls == {"look": 2}


def test_each_further_admit_inside_a_guard_is_a_retry(chat):
    dial = chat.guard(lambda merchant: [chat.admit(*ACME).allowed for _ in range(4)], name="dial")
    assert dial("Acme") == [True, True, True, False]


def test_a_tool_that_calls_itself_pays_each_time(chat):
    @chat.guard
    def dial(merchant):
        return dial(merchant)

    assert isinstance(dial("Acme"), Refusal)
    assert chat.state().calls == {"dial": 3}


@pytest.mark.parametrize(("inner", "calls"), [("c1", 1), ("c2", 2), (None, 1)])
def test_calls_whose_ids_differ_are_two(chat, inner, calls):
    run = chat.guard(lambda name, arguments, call_id: chat.admit(name, arguments, call_id=inner), dispatcher=True)
    assert run(*ACME, call_id="c1").allowed
    assert chat.state().calls == {"dial": calls}


@pytest.mark.parametrize(("tools", "calls"), [([{"type": "function", "function": {"name": "dial"}}], 2), ([], 1)])
def test_a_call_after_a_request_that_offers_tools_is_a_subagents(chat, tools, calls):
    dial, _ = phone(chat)

    def run(name, arguments):
        chat.project({**body([user("Is it safe to dial Acme?")]), "tools": tools})
        return dial(**arguments)

    chat.guard(run, dispatcher=True)(*ACME)
    assert chat.state().calls == {"dial": calls}


def test_a_call_inside_another_conversations_call_is_its_own():
    bar = StatusBar([THREE_DIALS])
    ann, bob = bar.conversation("ann"), bar.conversation("bob")
    ann.guard(phone(bob)[0])("Acme")
    assert ann.state().calls == bob.state().calls == {"dial": 1}


def test_what_the_tool_receives_replaces_what_a_dispatcher_was_given(chat):
    dial, dialled = phone(chat)
    run = chat.guard(lambda name, arguments: dial(arguments["merchant"].removesuffix(" Ltd")), dispatcher=True)
    outputs = [run("dial", {"merchant": merchant}) for merchant in ["Acme Ltd", "Acme"] * 2 + ["Acme Ltd"]]
    assert [isinstance(output, Refusal) for output in outputs] == [False, False, False, True, True]
    assert (len(dialled), chat.state().calls, chat.state().refused, used(chat)) == (3, {"dial": 3}, 2, {"Acme": 3})


@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_the_amount_that_the_tool_receives_is_the_one_charged(worker, scope):
    quota = Quota("refund", 100, amount="usd", scope=scope)
    chat = worker(quota).conversation("c")
    refund = chat.guard(lambda usd: "paid", name="refund")
    run = chat.guard(lambda name, arguments: refund(arguments["usd"] + 5), dispatcher=True)
    assert [run("refund", {"usd": usd}) == "paid" for usd in (45, 48, 45)] == [True, False, True]
    state = worker(quota).conversation("c").state()
    assert (state.calls, state.quotas[0].used) == ({"refund": 2}, 100)


async def test_nested_calls_that_run_at_once_are_each_charged_once(chat):
    @chat.guard
    async def dial(merchant):
        return await asyncio.sleep(0, "on hold")

    @chat.guard(dispatcher=True)
    async def run(name, arguments):
        await asyncio.sleep(0)
        return await asyncio.create_task(dial(**arguments))

    assert (await asyncio.gather(*(run(*ACME) for _ in range(5)))).count("on hold") == 3
    assert (chat.state().calls, chat.state().refused) == ({"dial": 3}, 2)


async def test_a_task_that_outlives_a_call_pays_for_its_own_call(chat):
    later, (redial, dialled) = [], phone(chat)

    async def dial_again():
        return redial("Acme")

    @chat.guard
    def dial(merchant):
        dialled.append(merchant)
        later.append(asyncio.create_task(dial_again()))
        return "on hold"

    dial("Acme")
    await later[0]
    assert (len(dialled), chat.state().calls) == (2, {"dial": 2})


def execute(name, arguments):
    return "on hold"


def test_a_schemas_defaults_are_filled_in_before_a_call_is_counted(chat):
    run = chat.guard(execute, dispatcher=True, tools={"dial": SCHEMA})
    outputs = [run("dial", arguments) for arguments in ({}, "{}", {"merchant": "acme"}, None, {"merchant": "Bolt"})]
    assert [isinstance(output, Refusal) for output in outputs] == [False, False, False, True, False]
    assert used(chat) == {"Acme": 3, "Bolt": 1}


def test_a_dispatcher_hands_on_the_arguments_as_they_came(chat):
    arguments = {}
    assert (
        chat.guard(lambda name, given: given, dispatcher=True, tools={"dial": SCHEMA})("dial", arguments) is arguments
    )
    assert arguments == {}


def test_a_call_that_leaves_its_target_to_a_schema_gets_its_result_from_the_history(chat):
    talk, run = Talk(chat), chat.guard(lambda name, given: "Error: busy", dispatcher=True, tools={"dial": SCHEMA})
    for _ in range(2):
        talk.step(lambda: run("dial", {}), ("dial", {}))
    talk.ask("It is busy.")
    assert [(one.target, one.calls, one.failures) for one in chat.state().targets] == [("Acme", 2, 2)]


@pytest.mark.parametrize(
    "fields", [{"per": "shop"}, {"per": ("merchant", "shop.id")}, {"amount": "shop"}, {"when": {"shop": "A*"}}]
)
def test_a_quota_on_an_argument_that_a_schema_lacks_is_an_error_at_once(fields):
    chat = StatusBar([Quota("dial", 3, **fields)]).conversation()
    with pytest.raises(ValueError, match=r"'shop.*dial\(merchant, loud\)"):
        chat.guard(execute, dispatcher=True, tools={"dial": SCHEMA})
    for schema in (None, {}, {**SCHEMA, "additionalProperties": True}):
        assert chat.guard(execute, dispatcher=True, tools={"dial": schema})("look", {}) == "on hold"


@pytest.mark.parametrize(
    "options",
    [
        {"tools": {"dial": None}},
        {"dispatcher": True, "tools": ["dial"]},
        {"dispatcher": True, "tools": {"dial": "object"}},
    ],
)
def test_tools_of_the_wrong_shape_are_an_error_at_once(chat, options):
    with pytest.raises(TypeError, match="tools="):
        chat.guard(execute, **options)


@pytest.mark.parametrize(
    ("tools", "counted"),
    [(None, {"search", "look"}), ({"look": None}, {"dial", "search"}), ({}, {"dial", "search", "look"})],
)
def test_a_history_counts_the_tools_that_a_dispatcher_has_not_claimed(tools, counted):
    chat = StatusBar([THREE_DIALS, Quota("search", 3, on_limit="show")]).conversation()
    chat.guard(execute, dispatcher=True, tools=tools)
    talk = Talk(chat)
    talk.step(lambda **arguments: "done elsewhere", ACME, ("search", {}), ("look", {}))
    talk.ask("Done.")
    assert set(chat.state().calls) == counted


def test_a_dispatcher_claims_any_other_tool_when_it_first_runs_it(chat):
    talk, run = Talk(chat), chat.guard(execute, dispatcher=True)
    talk.step(lambda: run("look", {}), ("look", {}))
    talk.step(lambda: "Cancelled by user.", ("look", {}))
    talk.ask("Done.")
    assert chat.state().calls == {"look": 1}


def test_a_tool_that_calls_itself_through_a_new_guard_pays_each_time(chat):
    ran = []

    def dial(merchant):
        ran.append(merchant)
        return chat.guard(dial)(merchant) if len(ran) < 9 else "on hold"

    assert isinstance(chat.guard(dial)("Acme"), Refusal)
    assert len(ran) == 3


def test_a_guarded_tool_that_asks_admit_without_its_defaults(chat):
    dial = chat.guard(lambda merchant="Acme": chat.admit("dial", {}).refusal or "on hold", name="dial")
    assert_three_run(chat, lambda merchant: dial())


@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_a_failure_that_a_guarded_tool_records_itself_is_refunded_once(worker, scope):
    chat = worker(Quota("dial", 3, scope=scope, refund_failures=True)).conversation("c")

    @chat.guard
    def dial(merchant):
        chat.record("dial", {"merchant": merchant}, output := {"error": "no such merchant"})
        return output

    phone(chat)[0]("Bolt")
    dial("Acme")
    assert chat.state().quotas[0].used == 1


def test_a_recorded_failure_does_not_refund_a_like_call_that_is_still_running(worker):
    one, other = (worker(Quota("dial", 3, refund_failures=True)).conversation("c") for _ in range(2))

    def dial(merchant):
        other.record(*ACME, on_a_new_thread(lambda: phone(other, {"error": "no such merchant"})[0]("Acme")))
        return "on hold"

    one.guard(dial)("Acme")
    assert one.state().quotas[0].used == 1
