"""The requests that one run sends under each way of showing its status, and the tokens in them."""

from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from statusbar import StatusBar
from statusbar.apis import api_named
from statusbar.apis.base import Json
from statusbar.replay.spending import message_text, preamble_text

ARMS = {"none": "no bar", "bar": "our bar", "newest": "only the newest bar", "system": "bar in the system prompt"}

_CHAT = api_named("openai_chat")


class Piece(NamedTuple):
    """A stretch of a prompt, which a cache holds whole or not at all."""

    identity: Hashable
    tokens: int
    bar: bool = False


Prompt = tuple[Piece, ...]


def model_turns(run: Json) -> list[int]:
    return [index for index, message in enumerate(run["messages"]) if message.get("role") == "assistant" and index]


def without_bars(run: Json) -> Json:
    """A run may have been recorded with the bar on."""
    messages = []
    for message in run["messages"]:
        bare, bar = _CHAT.detach(message)
        if not (bar and message == _CHAT.user_message(bar)):
            messages.append(bare)
    return {**run, "messages": messages}


def requests_of(run: Json, arm: str, settings: Json) -> Iterator[Json]:
    """One for each turn of the model. Every bar comes from the real middleware."""
    # A bar that replaces the one before has to say everything each time.
    bar = StatusBar(**{**settings, "placement": "tail", **({} if arm == "bar" else {"refresh_every": 1})})
    for turn in model_turns(run):
        messages = run["messages"][:turn]
        request = {**run, "messages": messages}
        if arm != "none":
            request = bar.project(request)
        if arm == "newest":
            request = {**run, "messages": [*messages[:-1], request["messages"][-1]]}
        elif arm == "system":
            request = {**run, "messages": _in_system_prompt(messages, bar.state({**run, "messages": messages}).bar)}
        yield request


def _in_system_prompt(messages: list[Json], bar: str) -> list[Json]:
    if not bar:
        return messages
    if messages[0].get("role") not in ("system", "developer"):
        messages = [{"role": "system", "content": ""}, *messages]
    return [_CHAT.attach(messages[0], bar), *messages[1:]]


def prompt_of(request: Json, count: Callable[[str], int]) -> Prompt:
    tools = preamble_text(request)
    pieces = [Piece(tools, count(tools))]
    for message in request["messages"]:
        bare, bar = _CHAT.detach(message)
        text = text_of(bare)
        pieces.append(Piece((message.get("role"), text), count(text)))
        if bar:
            pieces.append(Piece(bar, count(f"\n\n{bar}"), bar=True))
    return tuple(pieces)


def text_of(message: Json) -> str:
    return message_text(message, _CHAT.read(message))
