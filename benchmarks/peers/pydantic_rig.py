"""Pydantic AI agents, with pydantic-ai-tool-budget or with ours."""

from collections.abc import Callable
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, Tool, capture_run_messages
from pydantic_ai.capabilities import AbstractCapability, ProcessHistory
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai_tool_budget import budgeted

from benchmarks.peers.rig import LIMIT, RETRIES, SUMMARY, Rig, Scene
from statusbar import write_todos
from statusbar.integrations.pydantic_ai import StatusBarCapability

Limits = tuple[Callable[..., Any], list[Any]]  # the dial tool, and capabilities


def ours(scene: Scene, dial: Callable[..., Any]) -> Limits:
    return dial, [StatusBarCapability(scene.bar())]


def budget(scene: Scene, dial: Callable[..., Any]) -> Limits:
    """Without `on_exhaust` it only reminds."""
    return budgeted(dial, limit=LIMIT, on_exhaust=lambda name, used, limit: f"Budget for {name} is exhausted."), []


class _Retry(AbstractCapability[Any]):
    async def wrap_tool_execute(self, ctx: Any, *, args: Any, handler: Any, **call: Any) -> Any:
        for _ in range(RETRIES + 1):
            try:
                return await handler(args)
            except ConnectionError:
                continue
        raise ModelRetry("the line is down")


def _summarise(messages: list[ModelMessage]) -> list[ModelMessage]:
    return [ModelRequest.user_text_prompt(SUMMARY), *messages[-2:]] if len(messages) >= 6 else messages


class PydanticRig(Rig):
    def __init__(self, limits: Callable[[Scene, Callable[..., Any]], Limits], scene: Scene) -> None:
        super().__init__(scene)
        self._limits = limits
        self._histories: dict[str, list[ModelMessage]] = {}
        self.build()

    def build(self) -> None:
        scene = self.scene
        dial, look = scene.tools()
        limited, capabilities = self._limits(scene, dial)
        if scene.retried:
            capabilities.append(_Retry())
        if scene.summarised:
            capabilities.append(ProcessHistory(_summarise))
        self._agent: Any = Agent(
            FunctionModel(self._reply),
            tools=[Tool(limited, requires_approval=scene.approved), look, write_todos],
            capabilities=capabilities,
            output_type=[str, DeferredToolRequests],
            retries=10,
        )

    def run(self, user: str) -> None:
        output = self._run(user, user_prompt="Get my refunds.")
        while isinstance(output, DeferredToolRequests):
            output = self._run(user, deferred_tool_results=output.build_results(approve_all=True))

    def resume(self, user: str) -> None:
        history = self._histories[user]
        while not isinstance(history[-1], ModelResponse):  # a history that ends in calls has them run again
            history.pop()
        self._run(user)

    def _run(self, user: str, **options: Any) -> Any:
        with capture_run_messages() as messages:
            try:
                history = self._histories.get(user)
                return self._agent.run_sync(message_history=history, conversation_id=user, **options).output
            finally:
                self._histories[user] = list(messages)

    def _reply(self, messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        parts = [part for message in messages for part in message.parts]
        self.scene.last_request = "\n".join(
            f"{getattr(part, 'content', '')}{getattr(part, 'args', '')}" for part in parts
        )
        if not self.scene.script:
            return ModelResponse([TextPart("Done.")])
        return ModelResponse([ToolCallPart(tool, arguments) for tool, arguments in self.scene.script.pop(0)])
