import json

import httpx
import pytest

from tests.contract.endpoint import MODEL
from tests.contract.test_contract import ACME, last_bar, phone, said, three_dials, writes

pytest.importorskip("google.adk")

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models import Gemini
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool
from google.genai import Client, types

from statusbar.integrations.google_adk import StatusBarPlugin


def agent_with(*tools, name="agent"):
    return LlmAgent(name=name, model=LiteLlm(f"openai/{MODEL}"), tools=list(tools))


def runner_for(bar, *tools):
    return InMemoryRunner(app=App(name="app", root_agent=agent_with(*tools), plugins=[StatusBarPlugin(bar)]))


async def say(runner, prompt, user="ann"):
    return await runner.run_debug(prompt, user_id=user, session_id="s", quiet=True)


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
        asked = [call for event in events for call in event.get_function_calls() if call.name != "dial"][-1]
        answer = types.FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": confirmed})
        message = types.UserContent([types.Part(function_response=answer)])
        events = [event async for event in runner.run_async(user_id="ann", session_id="s", new_message=message)]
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
