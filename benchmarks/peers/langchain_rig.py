"""LangChain agents, with its own limiter or with ours."""

from collections.abc import Callable
from typing import Any
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    SummarizationMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from benchmarks.peers.rig import LIMIT, RETRIES, SUMMARY, Rig, Scene, Turn
from statusbar.integrations.langchain import StatusBarMiddleware


class ScriptedModel(BaseChatModel):
    reply: Callable[[list[BaseMessage]], Turn | str]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> Any:
        """Converts the schemas on every step, as the providers' classes do."""
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        turn = self.reply(messages)
        if isinstance(turn, str):
            message = AIMessage(turn)
        else:
            message = AIMessage("", tool_calls=[{"id": uuid4().hex, "name": tool, "args": args} for tool, args in turn])
        return ChatResult(generations=[ChatGeneration(message=message)])


def ours(scene: Scene) -> list[Any]:
    return [StatusBarMiddleware(scene.bar())]


def limiter(scene: Scene) -> list[Any]:
    """The thread limit is the stronger of its two: a run limit starts again at every resumption."""
    return [TodoListMiddleware(), ToolCallLimitMiddleware(tool_name="dial", thread_limit=LIMIT)]


class LangChainRig(Rig):
    def __init__(self, limits: Callable[[Scene], list[Any]], scene: Scene) -> None:
        super().__init__(scene)
        self._limits, self._saver = limits, InMemorySaver()
        self.build()

    def build(self) -> None:
        scene = self.scene
        others: list[Any] = []
        if scene.retried:
            others.append(ToolRetryMiddleware(max_retries=RETRIES, initial_delay=0))
        if scene.approved:
            others.append(HumanInTheLoopMiddleware({"dial": True}))
        if scene.summarised:
            summariser = ScriptedModel(reply=lambda messages: SUMMARY)
            others.append(SummarizationMiddleware(summariser, trigger=("messages", 6), keep=("messages", 2)))
        model, middleware = ScriptedModel(reply=self._reply), [*others, *self._limits(scene)]
        self._agent: Any = create_agent(model, scene.tools(), middleware=middleware, checkpointer=self._saver)

    def run(self, user: str) -> None:
        config = {"configurable": {"thread_id": user}}
        state = self._agent.invoke({"messages": [("user", "Get my refunds.")]}, config)
        while waiting := state.get("__interrupt__"):
            decisions = [{"type": "approve"} for _ in waiting[0].value["action_requests"]]
            state = self._agent.invoke(Command(resume={"decisions": decisions}), config)

    def resume(self, user: str) -> None:
        self._agent.invoke(None, {"configurable": {"thread_id": user}})

    def _reply(self, messages: list[BaseMessage]) -> Turn | str:
        self.scene.last_request = "\n".join(f"{one.text}{getattr(one, 'tool_calls', '')}" for one in messages)
        return self.scene.script.pop(0) if self.scene.script else "Done."
