import asyncio
import json

import pytest

from statusbar import Budget, BudgetExceeded, Prerequisite, Quota, QuotaExceeded, StatusBar
from tests.contract.endpoint import MODEL
from tests.contract.test_contract import ACME, last_bar, phone, said, three_dials, writes

pytest.importorskip("crewai")

from crewai import Crew, Task
from crewai.tools import BaseTool, tool

from statusbar.integrations.crewai import StatusBarAgent


def agent_with(bar, *tools, role="Clerk", **options):
    tools = [*map(tool, tools)]
    return StatusBarAgent(
        role=role, goal="Work.", backstory="New.", llm=f"openai/{MODEL}", tools=tools, statusbar=bar, **options
    )


def crew_for(prompt, *agents, **options):
    return Crew(agents=agents, tasks=[Task(description=prompt, expected_output="News.", agent=agents[0], **options)])


@pytest.mark.parametrize("way", ["alone", "alone, async", "async", "copied", "task's tools"])
async def test_every_way_to_run_stops_at_three(model, way):
    (dial, dialled), prompt = phone(), model.script(*[[ACME]] * 5)
    agent = agent_with(three_dials(), dial)
    await {
        "alone": lambda: asyncio.to_thread(agent.kickoff, prompt),
        "alone, async": lambda: agent.kickoff_async(prompt),
        "async": lambda: crew_for(prompt, agent).akickoff(),
        "copied": lambda: crew_for(prompt, agent).copy().kickoff_async(),
        "task's tools": lambda: crew_for(prompt, agent_with(three_dials()), tools=[tool(dial)]).kickoff_async(),
    }[way]()
    assert len(dialled) == 3 and "3/3" in last_bar(model.requests[prompt][3])


def test_a_model_that_writes_its_calls_as_text(model, monkeypatch):
    def message_for(turn):
        if isinstance(turn, str):
            return {"role": "assistant", "content": f"Thought: I know.\nFinal Answer: {turn}"}
        return {"role": "assistant", "content": f"Thought: Try.\nAction: dial\nAction Input: {json.dumps(turn)}"}

    model.message_for, (dial, dialled) = message_for, phone()
    prompt = model.script(*[{"merchant": f"Shop {n}"} for n in range(5)])
    agent = agent_with(StatusBar([Quota("dial", 3)]), dial)
    monkeypatch.setattr(type(agent.llm), "supports_function_calling", lambda self: False)
    crew_for(prompt, agent).kickoff()
    assert len(dialled) == 3 and "3/3" in last_bar(model.requests[prompt][3])


def test_a_coworker_shares_the_limits_but_not_the_todo_list(model):
    chat, (dial, dialled) = three_dials().conversation(), phone()
    inner = model.script([ACME], [ACME])
    delegate = "delegate_work_to_coworker", {"task": inner, "context": "None.", "coworker": "Helper"}
    outer = model.script([writes("the parent's plan")], [delegate], [ACME], [ACME])
    crew_for(outer, agent_with(chat, dial, allow_delegation=True), agent_with(chat, dial, role="Helper")).kickoff()
    assert len(dialled) == 3 and "the parent's plan" not in said(model.requests[inner][-1])


@pytest.mark.parametrize(
    ("settings", "stop"),
    [({"budget": Budget(steps=2)}, BudgetExceeded), ({"quotas": [Quota("dial", 1, on_limit="raise")]}, QuotaExceeded)],
)
def test_starting_a_task_again_refills_nothing(model, settings, stop):
    dial, dialled = phone()
    with pytest.raises(stop):
        crew_for(model.script(*[[ACME]] * 9), agent_with(StatusBar(**settings), dial)).kickoff()
    assert len(dialled) == 1


def test_a_call_past_crewais_own_usage_limit_spends_nothing(model):
    chat, (dial, dialled) = three_dials().conversation(), phone()
    limited = tool("dial", max_usage_count=1)(dial)
    crew_for(model.script(*[[ACME]] * 3), agent_with(chat), tools=[limited]).kickoff()
    assert len(dialled) == chat.state().calls["dial"] == 1


@pytest.mark.parametrize("own_run", ["none", "calls _run", "goes round _run"])
def test_a_tool_that_is_a_class_is_charged_once_for_each_call(model, own_run):
    dial, dialled = phone()

    class Dial(BaseTool):
        name: str = "dial"
        description: str = "Phone a merchant."

        def _run(self, merchant: str) -> str:
            return dial(merchant)

    class Own(Dial):
        def run(self, **arguments):
            return super().run(**arguments) if own_run == "calls _run" else dial(**arguments)

    tools = [Dial() if own_run == "none" else Own()]
    crew_for(model.script(*[[ACME]] * 5), agent_with(three_dials()), tools=tools).kickoff()
    assert len(dialled) == 3


def test_a_crews_cache_does_not_keep_a_refusal(model):
    def verify() -> str:
        """Check who is calling."""
        return "It is Ann."

    (dial, dialled), prompt = phone(), model.script([ACME], [("verify", {})], [ACME], [ACME])
    agent = agent_with(StatusBar(rules=[Prerequisite("dial", after="verify")]), dial, verify)
    Crew(agents=[agent], tasks=[Task(description=prompt, expected_output="News.", agent=agent)], cache=True).kickoff()
    assert len(dialled) == 1  # the last call is answered from the cache
