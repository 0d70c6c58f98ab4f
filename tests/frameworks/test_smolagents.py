import pytest

from tests.contract.endpoint import MODEL
from tests.contract.stacks import smolagents as tool_calling
from tests.contract.stacks import smolagents_code
from tests.contract.test_contract import ACME, last_bar, phone, said, three_dials

pytest.importorskip("smolagents")

from smolagents import CodeAgent, OpenAIModel, ToolCallingAgent, tool

from statusbar.integrations.smolagents import add_statusbar


def agent_with(kind, *tools, **options):
    return kind([*map(tool, tools)], OpenAIModel(MODEL), verbosity_level=-1, **options)


def test_a_refusal_stops_the_code_and_reaches_the_model(model):
    model.message_for = lambda code: {"role": "assistant", "content": f"<code>\n{code}\n</code>"}
    (dial, dialled), prompt = phone(), model.script("for _ in range(8):\n    dial('Acme')", "final_answer('no')")
    add_statusbar(agent_with(CodeAgent, dial), three_dials()).run(prompt)
    request = model.requests[prompt][-1]
    assert len(dialled) == 3 and "Not run" in said(request) and '"Acme": 3/3' in last_bar(request)


def test_counts_last_as_long_as_the_agents_memory(model):
    model.message_for, (dial, dialled) = tool_calling.message_for, phone()
    agent = add_statusbar(agent_with(ToolCallingAgent, dial), three_dials())
    for reset, total in (True, 2), (False, 3), (True, 5):
        agent.run(model.script([ACME], [ACME]), reset=reset)
        assert len(dialled) == total


@pytest.mark.parametrize(("kind", "stack"), [(ToolCallingAgent, tool_calling), (CodeAgent, smolagents_code)])
def test_a_managed_agent_shares_the_limits(model, kind, stack):
    model.message_for, (dial, dialled) = stack.message_for, phone()
    inner = model.script([ACME], [ACME])
    outer = model.script([ACME], [ACME], [("helper", {"task": inner})])
    helper = agent_with(kind, dial, name="helper", description="Phones.", provide_run_summary=False)
    reply = model.reply
    # The parent's history quotes the helper's prompt, which must not pass for its own.
    model.reply = lambda request: reply(request) if "3/3" not in said(request) else stack.message_for("Done.")
    add_statusbar(agent_with(kind, dial, managed_agents=[helper]), three_dials()).run(outer)
    assert len(dialled) == 3 and len(model.requests[inner]) == 1


def test_a_loop_of_failures_is_seen_and_its_steps_are_counted(model):
    model.message_for, prompt = tool_calling.message_for, model.script(*[[ACME]] * 3)
    chat = three_dials(max_steps=10).conversation()
    add_statusbar(agent_with(ToolCallingAgent, phone(ConnectionError("line down"))[0]), chat).run(prompt)
    assert "loop" in last_bar(model.requests[prompt][-1])
    assert chat.state().tools["dial"].streak == 3


def test_a_remote_executor_is_refused(model):
    agent = agent_with(CodeAgent)
    agent.executor_type = "docker"
    with pytest.raises(ValueError, match="remote executor"):
        add_statusbar(agent, three_dials())
