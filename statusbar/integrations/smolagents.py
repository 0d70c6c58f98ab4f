"""smolagents' tool-calling and code agents, with any of its models: `add_statusbar(agent, bar)`."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any, TypeVar

from statusbar import BudgetExceeded, Conversation, ModelCall, Refusal, StatusBar, write_todos
from statusbar.integrations.costs import FILE, billed, capped, own_cap, terms_view, url_of
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.guards import Schema, begin
from statusbar.integrations.runs import Bound, Run, bound
from statusbar.integrations.views import (
    OTHER,
    Json,
    changes,
    model_view,
    request_view,
    response_view,
    result_view,
    user_view,
)

with needing_extra("smolagents"):
    from smolagents import ActionStep, AmazonBedrockModel, ChatMessage, CodeAgent, MessageRole, MultiStepAgent, Tool
    from smolagents.models import agglomerate_stream_deltas, get_tool_json_schema

__all__ = ["add_statusbar"]

_Agent = TypeVar("_Agent")
_FIRST_PLAN = "Here are the facts I know and the plan of action"
_PLAN_ENDS = ["<end_plan>"]  # the stop sequences of a request for a plan


def add_statusbar(agent: _Agent, bar: StatusBar | Conversation, *, finish_todos: bool = False) -> _Agent:
    """Give a smolagents agent, and those that it manages, the bar, the guard, the budget and the TODO tool.

    Args:
        agent: A `ToolCallingAgent`, or a `CodeAgent` with a local executor.
        bar: A bar, or one conversation.
        finish_todos: Whether a model that stops early is sent back to its open TODO items.

    Returns:
        The same agent.
    """
    if not isinstance(agent, MultiStepAgent):
        raise TypeError(f"expected a ToolCallingAgent or a CodeAgent, not {type(agent).__name__}")
    _equip(agent, bar, finish_todos)
    return agent


def _equip(agent: Any, bar: StatusBar | Conversation, finish_todos: bool) -> None:
    if getattr(agent, "executor_type", "local") != "local":
        raise ValueError(
            "a remote executor runs tools where no guard sees them, so limits cannot hold; use executor_type='local'"
        )
    run = _AgentRun(bar, agent)
    if bar.needs_todo_tool(agent.tools):
        agent.tools["write_todos"] = _TodoTool(bar.todo_schema("anthropic"))
    agent.model = bound(agent.model, _WithBar, run)
    for managed in agent.managed_agents.values():
        _equip(managed, bar, finish_todos)
    for tools in agent.tools, agent.managed_agents:
        tools.update({name: bound(tool, _Guarded, run) for name, tool in tools.items() if name != "final_answer"})
    # The agent wraps or swallows what a model or a tool raises, but not what a callback does.
    agent.step_callbacks.register(ActionStep, lambda step: run.raise_if_stopped())
    if finish_todos:
        agent.final_answer_checks = [*agent.final_answer_checks, run.todos_are_finished]


class _TodoTool(Tool):  # type: ignore[misc]
    output_type = "string"
    skip_forward_signature_validation = True

    def __init__(self, schema: Json) -> None:
        self.name, self.description = schema["name"], schema["description"]
        todos = schema["input_schema"]["properties"]["todos"]
        # A code agent's model is shown only this description of the items.
        statuses = ", ".join(todos["items"]["properties"]["status"]["enum"])
        self.inputs = {"todos": {**todos, "description": f"Objects with a content and a status ({statuses})."}}
        super().__init__()

    def forward(self, todos: Any) -> str:
        return write_todos(todos)


class _AgentRun(Run):
    def __init__(self, bar: StatusBar | Conversation, agent: Any) -> None:
        super().__init__(bar)
        self.agent = agent

    def begin_plan(self, messages: list[Any], terms: Json, provider: str) -> ModelCall | None:
        """None if the budget cannot pay for it. The agent then goes on with no plan, and may have its last turn."""
        self.start(resumed=len(self.agent.memory.steps) > 1)
        with suppress(BudgetExceeded):
            return self.chat.begin({"messages": list(map(_text, messages)), **terms}, provider=provider, aside=True)
        return None

    def begin(self, messages: list[Any], terms: Json, provider: str) -> tuple[ModelCall, list[Any]]:
        """Results are plain text in this history, so only the guard tells the conversation of calls."""
        agent = self.agent
        self.start(resumed=len(agent.memory.steps) > 1)
        paired = list(_with_views(messages))
        views = [view for _, view in paired]
        tools = {**agent.tools, **agent.managed_agents}
        guarded = {name: _schema(tool) for name, tool in tools.items() if isinstance(tool, _Guarded)}
        with self.noting_stop():
            call = begin(self.chat, request_view(views, tools) | terms, guarded, provider)
        sent = []
        for (message, _), (text, bar) in zip(paired, changes(views, call.request["messages"]), strict=True):
            if message:
                sent.append(message if text is None else _with_text(message, text))
            if bar:
                sent.append(ChatMessage(MessageRole.USER, [{"type": "text", "text": bar}]))
        return call, sent

    def todos_are_finished(self, answer: Any, memory: Any, agent: Any) -> bool:
        if reminder := self.chat.unfinished(str(answer)):
            # It reaches the model as an observation, where the tag would be escaped like any tool's.
            raise ValueError(reminder.removeprefix("<todo_reminder>").removesuffix("</todo_reminder>"))
        return True


def _text(message: Any) -> str:
    content = message.content or ""
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content if "text" in part)


def _with_text(message: Any, text: str) -> Any:
    others = [part for part in message.content if "text" not in part] if isinstance(message.content, list) else []
    return replace(message, content=[{"type": "text", "text": text}, *others])


def _with_views(messages: list[Any]) -> Iterator[tuple[Any, Json]]:
    """A step is up to two messages from the model, or none if a call failed, and up to three in answer."""
    before = None
    for message in messages:
        role = message.role
        if role == MessageRole.SYSTEM or (role == MessageRole.TOOL_CALL and before == MessageRole.ASSISTANT):
            yield message, OTHER
        elif role == MessageRole.ASSISTANT and _text(message).startswith(_FIRST_PLAN):
            yield message, OTHER  # as a turn that came before the first request, it would take a step
        elif role in (MessageRole.ASSISTANT, MessageRole.TOOL_CALL):
            yield message, model_view(_text(message), ())
        else:
            if role == MessageRole.TOOL_RESPONSE and before in (MessageRole.USER, MessageRole.TOOL_RESPONSE):
                yield None, model_view("", ())
            # An observation is sent as the user's, but is no turn of theirs.
            view = partial(result_view, "", "") if role == MessageRole.TOOL_RESPONSE else user_view
            yield message, view(_text(message)) if _text(message) else OTHER
        before = role if _text(message) else before


class _WithBar(Bound):
    def generate(self, messages: list[Any], *args: Any, **kwargs: Any) -> Any:
        call, sent = self._begin(messages, kwargs)
        if call is None:
            return ChatMessage(MessageRole.ASSISTANT, "")
        with self.statusbar_run.noting_stop(), call:
            model, kwargs = self._with_cap(call, kwargs)
            reply = super(_WithBar, model).generate(sent, *args, **kwargs)  # type: ignore[misc]
            call.complete(_response(reply, call))
        return reply

    @property
    def generate_stream(self) -> Any:
        """Absent if the model has no such method, since that is how an agent tells whether a model can stream."""
        return super().generate_stream and self._stream  # type: ignore[misc]

    def _stream(self, messages: list[Any], *args: Any, **kwargs: Any) -> Iterator[Any]:
        call, sent = self._begin(messages, kwargs)
        if call is None:
            return
        with self.statusbar_run.noting_stop(), call:
            (model, kwargs), deltas = self._with_cap(call, kwargs), []
            for delta in super(_WithBar, model).generate_stream(sent, *args, **kwargs):  # type: ignore[misc]
                deltas.append(delta)
                yield delta
            call.complete(_response(agglomerate_stream_deltas(deltas), call))

    def _begin(self, messages: list[Any], given: Json) -> tuple[ModelCall | None, list[Any]]:
        run, terms, provider = self.statusbar_run, dict[str, Any](), ""
        messages = [ChatMessage.from_dict(one) if isinstance(one, dict) else one for one in messages]
        is_plan = given.get("stop_sequences") == _PLAN_ENDS
        if run.bar.has_budget:
            texts = [] if is_plan else [_text(one) for one, view in _with_views(messages) if view is OTHER]
            parts = [part for one in messages if isinstance(one.content, list) for part in one.content]
            files = [FILE for part in parts if "text" not in part]
            tools = list(map(get_tool_json_schema, given.get("tools_to_call_from") or ()))
            own, name = {**given, **getattr(self, "kwargs", {})}, getattr(self, "model_id", "")
            terms = terms_view(name, own, texts, files, tools, given.get("response_format"))
            provider = url_of(getattr(self, "client", None), self)
        return (
            (run.begin_plan(messages, terms, provider), messages) if is_plan else run.begin(messages, terms, provider)
        )

    def _with_cap(self, call: ModelCall, given: Json) -> tuple[Any, Json]:
        """A model's own settings override those of a call, so one that has a cap is copied."""
        if call.output_cap is None:
            return self, given
        own = getattr(self, "kwargs", {})
        if own_cap(own):
            model: Any = copy(self)
            model.kwargs = {**own, **capped(own, call)}
            return model, given
        if isinstance(self, AmazonBedrockModel):
            model = copy(self)
            model.kwargs = {**own, "inferenceConfig": {**own.get("inferenceConfig", {}), "maxTokens": call.output_cap}}
            return model, given
        return self, {**given, **capped(given, call)}


def _response(reply: Any, call: ModelCall) -> Json:
    """smolagents keeps two counts. The provider's own response has the rest, unless it was streamed."""
    view, usage = model_view(_text(reply), ()), reply.token_usage
    if not call.conversation.has_budget:
        return response_view(view)
    if hasattr(getattr(reply.raw, "usage", None), "model_dump"):
        fields = {key: getattr(reply.raw, key, None) for key in ("model", "service_tier")}
        return response_view(view, {**fields, "usage": reply.raw.usage.model_dump(warnings=False)})
    return response_view(
        view, usage and billed("", {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens})
    )


class Refused(Exception):
    """Stops a code agent's code, which would otherwise go on as if the call had run."""


class _Guarded(Bound):
    inputs: Json

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        run = partial(super().__call__, *args, **kwargs)  # type: ignore[misc]
        result = self.statusbar_run.call(self.name, _schema(self), _received(self, args, kwargs), run)
        if isinstance(result, Refusal) and isinstance(self.statusbar_run.agent, CodeAgent):
            raise Refused(result)
        return result


def _schema(tool: Any) -> Schema:
    return None if isinstance(tool, _TodoTool) else {"properties": tool.inputs}


def _received(tool: Any, args: tuple[Any, ...], kwargs: Json) -> Json:
    """The arguments with the function's defaults. A code agent validates nothing, so a call that cannot run raises."""
    kwargs = {name: value for name, value in kwargs.items() if name != "sanitize_inputs_outputs"}
    if len(args) == 1 and not kwargs and isinstance(only := args[0], dict) and only.keys() <= tool.inputs.keys():
        args, kwargs = (), only
    arguments = {**dict(zip(tool.inputs, args, strict=False)), **kwargs}
    # The others take any arguments, and pass them on to a server, a model or an agent.
    if not isinstance(tool, Tool) or getattr(tool, "skip_forward_signature_validation", False):
        return arguments
    whole = signature(tool.forward)  # the `tool` decorator gives a plain function a `self` here
    own = whole.replace(parameters=[one for one in whole.parameters.values() if one.name != "self"])
    bound_arguments = own.bind(*args, **kwargs)
    bound_arguments.apply_defaults()
    return dict(bound_arguments.arguments)
