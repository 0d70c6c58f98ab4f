"""Putting a framework's tools through a conversation's guard, with the arguments that they receive."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from statusbar import Conversation, ModelCall, StatusBar
from statusbar.integrations.views import Json

Schema = Json | None  # the JSON Schema of a tool's parameters, where it is known


def _execute(name: str, arguments: Any, call_id: str | None, run: Callable[[], Any]) -> Any:
    return run()


async def _aexecute(name: str, arguments: Any, call_id: str | None, run: Callable[[], Awaitable[Any]]) -> Any:
    return await run()


def claim(chat: Conversation, tools: Mapping[str, Schema]) -> None:
    """Say that only the guard counts these tools, and raise if a quota names an argument that one of them lacks."""
    chat.guard(_execute, dispatcher=True, tools=tools)


def begin(chat: StatusBar | Conversation, request: Json, tools: Mapping[str, Schema], provider: str = "") -> ModelCall:
    """Begin a request whose `tools` we run. With a bar, only the request shows which conversation is to claim them."""
    if isinstance(chat, Conversation):
        claim(chat, tools)
    call = chat.begin(request, provider=provider)
    if isinstance(chat, StatusBar):
        claim(call.conversation, tools)
    return call


async def abegin(
    chat: StatusBar | Conversation,
    request: Json,
    tools: Mapping[str, Schema],
    provider: str = "",
    api: str = "openai_chat",
) -> ModelCall:
    if isinstance(chat, Conversation):
        claim(chat, tools)
    call = await chat.abegin(request, api, provider=provider)
    if isinstance(chat, StatusBar):
        claim(call.conversation, tools)
    return call


@dataclass(frozen=True, slots=True)
class Guard:
    """The guard of one tool. `call` and `acall` return what `run` returns, or a `Refusal` without running it."""

    chat: StatusBar | Conversation
    tool: str
    schema: Schema
    pauses: tuple[type[Exception], ...] = ()
    defers: tuple[type[Exception], ...] = ()

    def call(self, arguments: Any, call_id: str | None, run: Callable[[], Any]) -> Any:
        return self.around(_execute)(self.tool, arguments, call_id, run)

    async def acall(self, arguments: Any, call_id: str | None, run: Callable[[], Awaitable[Any]]) -> Any:
        return await self.around(_aexecute)(self.tool, arguments, call_id, run)

    def around(self, execute: Callable[..., Any]) -> Any:
        """`execute(name, arguments, call_id, ...)` with the guard in front of it."""
        tools = {self.tool: self.schema}
        return self.chat.guard(execute, dispatcher=True, tools=tools, pauses=self.pauses, defers=self.defers)


class Answer(NamedTuple):
    """A person's decision on one of our approval requests, as a framework reports it.

    It has no effect if that request has expired, has been used or was rejected. The guard then judges the call anew.
    """

    approval: str
    is_yes: bool
    reason: str = ""
    by: str = ""

    def give(self, chat: StatusBar | Conversation) -> None:
        with suppress(ValueError):
            if self.is_yes:
                chat.approve(self.approval, by=self.by)
            else:
                chat.reject(self.approval, self.reason, by=self.by)

    async def agive(self, chat: StatusBar | Conversation) -> None:
        with suppress(ValueError):
            if self.is_yes:
                await chat.aapprove(self.approval, by=self.by)
            else:
                await chat.areject(self.approval, self.reason, by=self.by)


def properties_of(schema: Schema) -> Json:
    return (schema or {}).get("properties") or {}


def by_alias(validated: Json, schema: Schema, sent: Iterable[str] = ()) -> Json:
    """Validated arguments under the names that the model and the rules know.

    Validation puts an argument with an alias under its Python name, and keeps the order of the schema. A name that the
    model itself `sent` has not been changed.
    """
    known = properties_of(schema)
    renamed = [name for name in validated if name not in known and name not in sent]
    aliases = dict(zip(renamed, (name for name in known if name not in validated), strict=False))
    return {aliases.get(name, name): value for name, value in validated.items()}


def is_defined_by(package: str, cls: type, *methods: str) -> bool:
    """Whether a tool's class still has the framework's own methods, which are known to reach the tool's function."""
    return all(getattr(cls, method).__module__.startswith(f"{package}.") for method in methods)
