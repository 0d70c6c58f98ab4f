"""What only one framework can do to a rule. The models are scripted, and tests/contract has the common cases."""

import asyncio
import json

import pytest

from statusbar import Approval, Once, Prerequisite, Quota, StatusBar
from tests.contract.endpoint import MODEL, Endpoint
from tests.contract.pausing import YES, LangChain
from tests.contract.test_rules import heard, refunds, shown, till

ONCE = Once("refund", per="order")
VERIFIED = Prerequisite("refund", after="verify", per="order", check={"verified": True})
VERIFY = [("verify", {"order": "A1"})]
CURE = "runs where no guard sees it, so the rule .* cannot stop it. Make it a function tool"


@pytest.fixture
def model():
    with Endpoint() as endpoint:
        yield endpoint


class TestLangChain:
    @pytest.fixture
    def llm(self, model):
        return pytest.importorskip("langchain_openai").ChatOpenAI(model=MODEL, base_url=model.url, api_key="scripted")

    @pytest.fixture
    def run(self, llm):
        from langchain.agents import create_agent

        from statusbar.integrations.langchain import StatusBarMiddleware

        def run(bar, prompt, tools, *later):
            agent = create_agent(llm, tools, middleware=[StatusBarMiddleware(bar), *later])
            return agent.invoke({"messages": [("user", prompt)]}, {"configurable": {"thread_id": "ann"}})

        return run

    @pytest.mark.parametrize("is_supplied_later", [False, True])
    def test_an_exception_that_becomes_an_error_message_frees_nothing(self, run, model, is_supplied_later):
        from langchain.agents.middleware import wrap_tool_call
        from langchain_core.tools import StructuredTool, ToolException

        refund, tried = till(ToolException("the bank said no"))
        tool = StructuredTool.from_function(refund, handle_tool_error=True)
        supply = wrap_tool_call(lambda request, handler: handler(request.override(tool=tool)))
        prompt = model.script(refunds(), refunds())
        run(StatusBar(rules=[ONCE]), prompt, *([[], supply] if is_supplied_later else [[tool]]))
        assert len(tried) == 1 and "is unknown, so it may have taken effect" in heard(model, prompt)

    def test_a_check_reads_the_message_in_a_command(self, run, model):
        from langchain.tools import ToolRuntime
        from langchain_core.messages import ToolMessage
        from langgraph.types import Command

        def verify(order: str, runtime: ToolRuntime):
            """Check who is calling."""
            return Command(update={"messages": [ToolMessage('{"verified": true}', tool_call_id=runtime.tool_call_id)]})

        refund, tried = till()
        run(StatusBar(rules=[VERIFIED]), model.script(VERIFY, refunds()), [verify, refund])
        assert len(tried) == 1

    @pytest.mark.parametrize(
        "said", [True, "approve", {"decisions": [{"type": "edit", "edited_action": {"name": "refund", "args": {}}}]}]
    )
    def test_what_is_no_decision_of_ours_leaves_the_call_waiting(self, llm, model, said):
        from langgraph.types import Command

        bar, (refund, tried) = StatusBar(rules=[Approval("refund")]), till()
        run = LangChain(lambda: bar, model.url, refund, "ann").start(model.script(refunds()))
        run.send(Command(resume=said))
        assert run.waiting and not tried
        assert not run.resume(YES).waiting and len(tried) == 1

    @pytest.mark.parametrize("tool", [{"type": "web_search"}, {"type": "web_search_20250305", "name": "web_search"}])
    def test_a_rule_on_a_providers_tool_is_an_error(self, run, model, tool):
        prompt = model.script()
        with pytest.raises(ValueError, match=r"'web_search'.* cannot stop it"):
            run(StatusBar(rules=[Approval("web_search")]), prompt, [tool])
        assert not model.requests[prompt]

    def test_a_rule_on_a_tool_outside_our_node_is_an_error_unless_it_is_declared_as_guarded(self, llm, model):
        from statusbar.integrations.langchain import StatusBarMiddleware

        def ask(**settings):
            status = StatusBarMiddleware(StatusBar(rules=[ONCE], **settings))
            return status.bind_tools(llm, [till()[0]]).invoke(model.script()).text

        with pytest.raises(ValueError, match=CURE):
            ask()
        assert ask(guarded=["refund"]) == ask(mode="show") == "Done."


class TestPydanticAI:
    @pytest.fixture
    def run(self, model):
        pytest.importorskip("pydantic_ai")
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        from statusbar.integrations.pydantic_ai import StatusBarCapability

        async def run(bar, prompt, capabilities=(), given=None, **settings):
            llm = OpenAIChatModel(MODEL, provider=OpenAIProvider(model.url, "scripted"))
            async with Agent(llm, capabilities=[StatusBarCapability(bar), *capabilities], **settings) as agent:
                return await agent.run(prompt, conversation_id="ann", **given or {})

        return lambda *arguments, **options: asyncio.run(run(*arguments, **options))

    def test_a_check_reads_the_value_in_a_tool_return(self, run, model):
        from pydantic_ai import ToolReturn

        def verify(order: str):
            return ToolReturn({"verified": True}, metadata="for the application")

        refund, tried = till()
        run(StatusBar(rules=[VERIFIED]), model.script(VERIFY, refunds()), tools=[verify, refund])
        assert len(tried) == 1

    @pytest.mark.parametrize("is_external", [False, True])
    @pytest.mark.parametrize(("result", "is_done"), [("Paid", True), ({"error": "card declined"}, False)])
    def test_a_deferred_call_stays_charged_until_its_result(self, run, model, tmp_path, is_external, result, is_done):
        from pydantic_ai import CallDeferred, DeferredToolRequests, ExternalToolset, Tool

        def worker():
            rules = [Once("refund", per="order", scope="shared")]
            return StatusBar([Quota("refund", 5)], f"sqlite:///{tmp_path}/bar.db", rules=rules)

        refund = till(CallDeferred())[0]
        tools = {"toolsets": [ExternalToolset([Tool(refund).tool_def])]} if is_external else {"tools": [refund]}
        settings, prompt = {**tools, "output_type": [str, DeferredToolRequests]}, model.script(refunds())
        first = run(worker(), prompt, **settings)
        assert worker().conversation("ann").state().quotas[0].used == 1
        assert "already running" in worker().conversation("bob").admit(*refunds()[0]).refusal
        results = first.output.build_results(calls={first.output.calls[0].tool_call_id: result})
        given = {"message_history": first.all_messages(), "deferred_tool_results": results}
        run(worker(), None, given=given, **settings)
        again = worker().conversation("bob").admit(*refunds()[0])
        assert "already done" in again.refusal if is_done else again
        assert ('refund "A1": done' in shown(model, prompt)) == is_done

    @pytest.mark.parametrize("answers_too", [False, True])
    def test_a_deferred_call_whose_result_never_comes_is_unknown(self, run, model, answers_too):
        from pydantic_ai import CallDeferred, DeferredToolRequests

        bar, (refund, tried) = StatusBar(rules=[ONCE]), till(CallDeferred())
        settings = {"tools": [refund], "output_type": [str, int, DeferredToolRequests], "end_strategy": "exhaustive"}
        first = run(bar, model.script(refunds() + [("final_result", {"response": 1})] * answers_too), **settings)
        history = first.all_messages()
        if not answers_too:  # as Pydantic AI leaves a run that was cancelled
            history[-1].state = "interrupted"
        run(bar, prompt := model.script(refunds()), given={"message_history": history}, **settings)
        assert len(tried) == 1 and "is unknown, so it may have taken effect" in heard(model, prompt)

    @pytest.mark.parametrize("is_yes", [True, False])
    def test_a_handler_answers_within_the_run(self, run, model, is_yes):
        from pydantic_ai.capabilities import HandleDeferredToolCalls

        def decide(ctx, requests):
            (id,), (request,) = requests.metadata, bar.approvals()
            assert requests.metadata[id] == {"statusbar_approval": request.id}
            return requests.build_results(approvals={id: is_yes})

        bar, (refund, tried) = StatusBar(rules=[Approval("refund")]), till()
        run(bar, model.script(refunds()), [HandleDeferredToolCalls(decide)], tools=[refund])
        assert len(tried) == is_yes and not bar.approvals()

    def test_a_yes_with_an_edit_approves_neither_call(self, run, model):
        from pydantic_ai import DeferredToolRequests, ToolApproved

        bar, (refund, tried) = StatusBar(rules=[Approval("refund")]), till()
        settings = {"tools": [refund], "output_type": [str, DeferredToolRequests]}
        result = run(bar, model.script(refunds(usd=250)), **settings)
        edit = {result.output.approvals[0].tool_call_id: ToolApproved(override_args={"order": "A1", "usd": 950})}
        for waiting, paid in ([250, 950], []), ([250], [("A1", 950)]):
            results = result.output.build_results(approvals=edit)
            given = {"message_history": result.all_messages(), "deferred_tool_results": results}
            result = run(bar, None, given=given, **settings)
            assert [one.arguments["usd"] for one in bar.approvals()] == waiting and tried == paid

    def test_a_rule_on_a_providers_tool_is_an_error(self):
        pytest.importorskip("pydantic_ai")
        from pydantic_ai import Agent, MCPServerTool, WebSearchTool
        from pydantic_ai.capabilities import NativeTool
        from pydantic_ai.messages import ModelResponse, TextPart
        from pydantic_ai.models.function import FunctionModel

        from statusbar.integrations.pydantic_ai import StatusBarCapability

        def ask(rule, native, *tools):
            llm = FunctionModel(lambda messages, info: ModelResponse([TextPart("Done.")]))
            ours = StatusBarCapability(StatusBar(rules=[rule]))
            return asyncio.run(Agent(llm, tools=tools, capabilities=[ours, NativeTool(native)]).run("Go.")).output

        server = MCPServerTool(id="shop", url="https://shop.example")
        for rule, native in (Approval("web_search"), WebSearchTool()), (ONCE, server):
            with pytest.raises(ValueError, match=CURE):
                ask(rule, native)
        assert ask(ONCE, server, till()[0]) == "Done."


class TestOpenAIAgents:
    @pytest.fixture
    def agent(self, model):
        agents = pytest.importorskip("agents")
        from openai import AsyncOpenAI

        def agent(*tools, name="clerk", **settings):
            client = AsyncOpenAI(base_url=model.url, api_key="scripted", default_headers={"connection": "close"})
            llm = agents.OpenAIChatCompletionsModel(MODEL, client)
            return agents.Agent(name, model=llm, tools=list(tools), **settings)

        return agent

    @staticmethod
    def run(bar, agent, input):
        from agents import RunConfig

        from statusbar.integrations.openai_agents import StatusBarRunner

        return asyncio.run(StatusBarRunner(bar).run(agent, input, run_config=RunConfig(tracing_disabled=True)))

    def test_an_exception_that_becomes_an_error_field_frees_nothing(self, agent, model):
        from agents import function_tool

        (refund, tried), prompt = till(OSError("no")), model.script(refunds(), refunds())
        tool = function_tool(refund, failure_error_function=lambda ctx, error: json.dumps({"error": "declined"}))
        self.run(StatusBar(rules=[ONCE]), agent(tool), prompt)
        assert len(tried) == 1 and '{"error": "declined"}' in heard(model, prompt, 1)
        assert "is unknown, so it may have taken effect" in heard(model, prompt)

    def test_a_tool_that_the_sdk_times_out_is_unknown(self, agent, model):
        from agents import function_tool

        @function_tool(timeout=0.01)
        async def refund(order: str, usd: int):
            tried.append(order)
            await asyncio.Event().wait()

        tried, prompt = [], model.script(refunds(), refunds())
        self.run(StatusBar(rules=[ONCE]), agent(refund), prompt)
        assert len(tried) == 1 and 'refund "A1": outcome unknown' in heard(model, prompt)

    def test_a_check_reads_the_text_of_a_block(self, agent, model):
        from agents import ToolOutputText, function_tool

        def verify(order: str):
            return ToolOutputText(text='{"verified": true}')

        refund, tried = till()
        self.run(
            StatusBar(rules=[VERIFIED]), agent(*map(function_tool, (verify, refund))), model.script(VERIFY, refunds())
        )
        assert len(tried) == 1

    @pytest.mark.parametrize("is_saved", [False, True])
    def test_a_subagents_call_pauses_the_whole_run_and_its_parents_call_holds_no_charge(self, agent, model, is_saved):
        from agents import RunState, function_tool

        refund, tried = till()
        chat = StatusBar([Quota("billing", 1)], rules=[Approval("refund"), Once("billing")]).conversation("ann")
        parent = agent(agent(function_tool(refund), name="billing").as_tool("billing", "Pays."))
        state = self.run(chat, parent, model.script([("billing", {"input": model.script(refunds())})])).to_state()
        assert not tried and not chat.state().calls and len(chat.approvals()) == 1
        state = asyncio.run(RunState.from_string(parent, state.to_string())) if is_saved else state
        state.approve(*state.get_interruptions())
        assert self.run(chat, parent, state).final_output == "Done."
        assert len(tried) == 1 and chat.state().calls == {"billing": 1} and not chat.approvals()

    def test_a_run_with_no_id_pauses_and_goes_on(self, agent, model):
        from agents import function_tool

        bar, (refund, tried) = StatusBar(rules=[Approval("refund")]), till()
        state = self.run(bar, clerk := agent(function_tool(refund)), model.script(refunds())).to_state()
        state.approve(*state.get_interruptions())
        assert self.run(bar, clerk, state).final_output == "Done." and len(tried) == 1

    def test_a_rule_on_what_no_guard_sees_is_an_error(self, agent, model):
        from agents import HostedMCPTool, ShellTool, WebSearchTool

        server = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.example"}
        cases = [
            ("web_search", agent(WebSearchTool())),
            ("shell", agent(ShellTool(executor=lambda request: ""))),
            ("refund", agent(HostedMCPTool(server))),
            ("refund", agent(HostedMCPTool({**server, "allowed_tools": ["refund"]}))),
            ("transfer_to_billing", agent(handoffs=[agent(name="billing")])),
        ]
        for tool, unguarded in cases:
            with pytest.raises(ValueError, match=CURE):
                self.run(StatusBar(rules=[Approval(tool)]), unguarded, model.script())
        assert not model.requests
