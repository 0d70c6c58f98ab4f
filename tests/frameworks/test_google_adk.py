import json

import httpx
import pytest
from pydantic import BaseModel

from statusbar import Approval, Budget, Condition, Once, Prerequisite, Quota, StatusBar
from tests.contract.endpoint import MODEL
from tests.contract.test_contract import ACME, last_bar, phone, said, three_dials, writes

pytest.importorskip("google.adk")

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import Gemini
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool, LongRunningFunctionTool, ToolContext, google_search
from google.genai import Client, types

from statusbar.integrations.google_adk import StatusBarPlugin


def agent_with(*tools, name="agent"):
    return LlmAgent(name=name, model=LiteLlm(f"openai/{MODEL}"), tools=list(tools))


def runner_for(bar, *tools):
    return InMemoryRunner(app=App(name="app", root_agent=agent_with(*tools), plugins=[StatusBarPlugin(bar)]))


async def say(runner, prompt, user="ann"):
    return await runner.run_debug(prompt, user_id=user, session_id="s", quiet=True)


async def confirm(runner, events, confirmed=True):
    asked = [call for event in events for call in event.get_function_calls() if call.name != "dial"][-1]
    answer = types.FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": confirmed})
    message = types.UserContent([types.Part(function_response=answer)])
    return [event async for event in runner.run_async(user_id="ann", session_id="s", new_message=message)]


async def test_two_users_with_one_session_id_do_not_mix(model):
    dial, dialled = phone()
    runner = runner_for(three_dials(), dial)
    for user, total in ("ann", 2), ("bob", 4), ("ann", 5):
        events = await say(runner, model.script([ACME], [ACME]), user)
        assert len(dialled) == total and "agent_status" not in str(events)


async def test_an_agent_tool_shares_the_limits_but_not_the_todo_list(model):
    dial, dialled = phone()
    inner = model.script([ACME], [ACME])
    outer = model.script([writes("the parent's plan")], [("helper", {"request": inner})], [ACME], [ACME])
    await say(runner_for(three_dials(), dial, AgentTool(agent_with(dial, name="helper"))), outer)
    assert len(dialled) == 3 and "2/3" in last_bar(model.requests[outer][2])
    assert "the parent's plan" not in said(model.requests[inner][-1])


async def test_a_call_is_charged_once_it_is_confirmed(model):
    bar, (dial, dialled) = three_dials(), phone()
    runner = runner_for(bar, FunctionTool(dial, require_confirmation=True))
    events = await say(runner, model.script(*[[ACME]] * 5))
    for confirmed, total in (True, 1), (False, 1), (True, 2), (True, 3), (True, 3):
        events = await confirm(runner, events, confirmed)
        assert len(dialled) == total
    assert bar.conversation("s", tenant="ann").state().calls == {"dial": 3}


async def test_gemini_whose_calls_have_no_ids_counts_each_once_and_gets_its_signatures_back():
    requests, (dial, dialled) = [], phone()

    def reply(request):
        requests.append(json.loads(request.content)["contents"])
        call = {"functionCall": {"name": "dial", "args": {"merchant": "Acme"}}, "thoughtSignature": "c2lnbmVk"}
        parts = [call] if len(requests) < 6 else [{"text": "Done."}]
        return httpx.Response(200, json={"candidates": [{"content": {"role": "model", "parts": parts}}]})

    options = types.HttpOptions(httpx_async_client=httpx.AsyncClient(transport=httpx.MockTransport(reply)))
    gemini = Gemini(model="gemini-2.5-flash", client=Client(api_key="scripted", http_options=options))
    app = App(name="app", root_agent=LlmAgent(name="agent", model=gemini, tools=[dial]))
    app.plugins.append(StatusBarPlugin(three_dials()))
    await say(InMemoryRunner(app=app), "Phone Acme.")
    assert len(dialled) == 3
    assert all(f"{n}/3" in str(requests[n][-1]) for n in (1, 2, 3))
    assert requests[-1][: len(requests[-2])] == requests[-2] and str(requests[-1]).count("c2lnbmVk") == 5


async def test_a_confirmed_call_is_counted_with_its_defaults_and_has_a_conversation(model):
    bar, dialled = StatusBar([Quota("dial", 1, per="merchant")]), []

    @bar.guard
    def dial(merchant: str = "Acme") -> None:
        dialled.append(merchant)

    runner = runner_for(bar, FunctionTool(dial, require_confirmation=True))
    await confirm(runner, await confirm(runner, await say(runner, model.script([("dial", {})], [ACME]))))
    assert dialled == ["Acme"]


async def test_a_tool_that_asks_for_a_confirmation_itself_is_charged_once(model):
    def dial(merchant: str, tool_context: ToolContext) -> str:
        if not tool_context.tool_confirmation:
            tool_context.request_confirmation(hint="May I?")
            tool_context.actions.skip_summarization = True
        return "connected" if tool_context.tool_confirmation else "waiting"

    bar = StatusBar([Quota("dial", 1)])
    runner = runner_for(bar, dial)
    assert "connected" in str(await confirm(runner, await say(runner, model.script([ACME]))))
    assert bar.conversation("s", tenant="ann").state().calls == {"dial": 1}


async def test_a_call_that_a_callback_turns_down_spends_nothing(model):
    verdicts, (dial, dialled) = iter([{"result": "No."}] * 2), phone()
    runner = runner_for(three_dials(), dial)
    runner.agent.before_tool_callback = lambda tool, args, tool_context: next(verdicts, None)
    await say(runner, model.script(*[[ACME]] * 6))
    assert len(dialled) == 3


async def test_an_invalid_call_to_an_agent_spends_nothing(model):
    class Job(BaseModel):
        text: str

    helper, inner = agent_with(name="helper"), model.script()
    helper.input_schema = Job
    outer = model.script([("helper", {})], *[[("helper", {"text": inner})]] * 2)
    await say(runner_for(StatusBar([Quota("helper", 1)]), AgentTool(helper)), outer)
    assert len(model.requests[inner]) == 1


@pytest.mark.parametrize("kind", ["generator", "own run_async", "own run_async that calls ADK's"])
async def test_every_kind_of_function_tool_stops_at_three(model, kind):
    plain, dialled = phone()

    async def dial(merchant: str):
        yield plain(merchant)

    class Own(FunctionTool):
        async def run_async(self, *, args, tool_context):
            return (
                plain(**args)
                if kind == "own run_async"
                else await super().run_async(args=args, tool_context=tool_context)
            )

    await say(runner_for(three_dials(), dial if kind == "generator" else Own(plain)), model.script(*[[ACME]] * 5))
    assert len(dialled) == 3


async def test_a_tool_is_not_limited_in_an_app_without_the_plugin(model):
    dial, dialled = phone()
    tool = FunctionTool(dial)
    await say(runner_for(three_dials(), tool), model.script(*[[ACME]] * 4))
    await say(InMemoryRunner(agent_with(tool)), model.script(*[[ACME]] * 4))
    assert len(dialled) == 7


def asked_in(events):
    return [call for event in events for call in event.get_function_calls() if call.name == "adk_request_confirmation"]


@pytest.mark.parametrize("confirmed", [True, False])
async def test_an_approval_goes_through_adks_confirmation(model, confirmed):
    bar, (dial, dialled) = StatusBar([Quota("dial", 3)], rules=[Approval("dial")]), phone()
    runner, chat, prompt = runner_for(bar, dial), bar.conversation("s", tenant="ann"), model.script([ACME])
    events = await say(runner, prompt)
    (request,), (asked,) = bar.approvals(), asked_in(events)
    assert asked.args["toolConfirmation"]["payload"] == {"statusbar_approval": request.id}
    assert (dialled, chat.state().calls, len(model.requests[prompt])) == ([], {}, 1)
    assert not asked_in(await confirm(runner, events, confirmed))
    assert (len(dialled), chat.state().calls.get("dial", 0), bar.approvals()) == (confirmed, confirmed, [])
    assert ("rejected" in said(model.requests[prompt][-1])) != confirmed


async def test_a_confirmation_does_not_undo_a_rejection_or_pass_another_rule(model):
    is_open, (dial, dialled) = [True], phone()
    bar = StatusBar(rules=[Approval("dial"), Condition("dial", lambda call: is_open[0])])
    runner = runner_for(bar, dial)
    events = await say(runner, model.script([ACME], [("dial", {"merchant": "Bolt"})]))
    bar.reject(bar.approvals()[0].id)
    events = await confirm(runner, events)
    is_open[0] = False
    assert "not allowed" in str(await confirm(runner, events)) and not dialled


async def test_a_tools_own_confirmation_is_no_approval(model):
    bar, (dial, dialled), prompt = StatusBar(rules=[Approval("dial"), Once("dial")]), phone(), model.script([ACME])
    runner = runner_for(bar, FunctionTool(dial, require_confirmation=True))
    await confirm(runner, await say(runner, prompt))
    assert "waiting for a person's approval" in said(model.requests[prompt][-1]) and not dialled
    bar.approve(bar.approvals()[0].id)
    await confirm(runner, await say(runner, model.script([ACME])))
    assert dialled == ["Acme"]


@pytest.mark.parametrize("first", [None, {"status": "pending"}])
@pytest.mark.parametrize(("result", "verdict"), [({"result": "connected"}, "done"), ({"error": "No such shop."}, "")])
async def test_a_long_running_call_stays_charged_until_its_result_is_sent(model, first, result, verdict):
    def dial(merchant: str, tries: int = 1):
        return first

    bar = StatusBar([Quota("dial", 3)], rules=[Once("dial"), Prerequisite("pay", after="dial")], guarded=["pay"])
    runner, chat = runner_for(bar, LongRunningFunctionTool(dial)), bar.conversation("s", tenant="ann")
    call = (await say(runner, model.script([ACME])))[0].get_function_calls()[0]
    assert chat.state().calls == {"dial": 1} and not chat.admit("pay").allowed
    assert "already running" in chat.admit(*ACME).refusal
    answer = types.Part(function_response=types.FunctionResponse(id=call.id, name="dial", response=result))
    assert [
        one async for one in runner.run_async(user_id="ann", session_id="s", new_message=types.UserContent([answer]))
    ]
    assert chat.state().calls == {"dial": 1} and chat.admit("pay").allowed == bool(verdict)
    again = chat.admit(*ACME)
    assert "already done" in again.refusal if verdict else again.allowed


@pytest.mark.parametrize("budget", [None, Budget(steps=5)])
async def test_a_rule_on_googles_search_stops_the_request(budget):
    requests = []
    options = types.HttpOptions(httpx_async_client=httpx.AsyncClient(transport=httpx.MockTransport(requests.append)))
    gemini = Gemini(model="gemini-2.5-flash", client=Client(api_key="scripted", http_options=options))
    plugin = StatusBarPlugin(StatusBar(rules=[Approval("google_search")], budget=budget))
    app = App(name="app", root_agent=LlmAgent(name="agent", model=gemini, tools=[google_search]), plugins=[plugin])
    with pytest.raises(RuntimeError, match="the provider would run 'google_search'"):
        await say(InMemoryRunner(app=app), "Look it up.")
    assert not requests
