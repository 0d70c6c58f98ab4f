"""What a tool call looks like in any format. It tells a log that was not understood from a file with no calls."""

import re
from collections.abc import Iterator

from statusbar.logs.node import Node
from statusbar.turns import Item

_CALL = r"(tool|function)[-_. ]?(call|use|invocation|request|execution|result)s?"
_CALL_KEY = re.compile(rf"{_CALL}|(tool|function)[-_.]?(name|input|args|arguments)|tool_call_id", re.IGNORECASE)
_CALL_TYPE = re.compile(rf"(\w+[-_.])?{_CALL}([-_.]?\w+)?|tool|execute_tool|command_execution|\w+_call", re.IGNORECASE)
_TYPE_KEYS = ("type", "kind", "event", "event_type", "part_kind", "run_type", "role", "sessionUpdate")
_PAIRS = (
    ("tool", "input"),
    ("tool", "args"),
    ("tool", "arguments"),
    ("name", "arguments"),
    ("name", "input"),
    ("action", "observation"),
)
# How prompts ask for calls from a model that is offered no tools.
_CALL_IN_TEXT = re.compile(
    r"<(function=|function_calls>|tool_call>|tool_use>|invoke name=|execute_(bash|ipython|command)>)"
    r"|\[TOOL_CALLS\]|^Action( \d+)?: *\w+(\[|.*\nAction Input:)",
    re.MULTILINE,
)
_RESULT_IN_TEXT = re.compile(r"\s*(<returncode>|<tool_response>|observation:|execution result of)", re.IGNORECASE)
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
# The kinds of part, by their type or else by their keys, that are known to be no call.
_NO_CALL = re.compile(
    r"(\w+[-_])?(text|thinking|reasoning|image|audio|video|speech|result|citation)|(inline|file)_?data|image_url|file"
    r"|document|refusal|compaction|fallback|container_upload|mcp_tool_listing|code_?execution_?result|tool_?response"
    r"|(reasoning|citations)_?content|cache_?point|step-start|source-(url|document)|blob|uri",
    re.IGNORECASE,
)
# The kinds of part that the readers take calls from.
_READ_CALL = re.compile(r"(\w+_)?(tool_use|call|call_chunk)|(function|tool)Call|executable_?code", re.IGNORECASE)
# The keys that Gemini puts beside a part's content.
_ABOUT_A_PART = re.compile(r"thought(_?signature)?|\w+_?metadata|media_?resolution", re.IGNORECASE)
UNKNOWN_PART = "the model's turn has a part of a kind that is not known, which may be a call"
UNKNOWN_ROLE = "the message has a role or type that is not known, so it may hold a call"
_SPEAKER_KEYS = ("role", "from", "speaker", "sender", "author", "source", "type")
_MODELS = ("assistant", "model", "ai", "gpt", "agent", "bot")


def calls_in(root: Node) -> Iterator[Node]:
    return filter(_is_call, _objects(root))


def find_call(root: Node) -> str | None:
    """The place of the first thing that looks like a call."""
    return next((node.place for node in calls_in(root)), None)


def unread_parts(parts: Node, has_calls: bool) -> Iterator[Node]:
    """The parts of a model's turn that may be calls. `has_calls` says whether any call was read from that turn."""
    for part in parts if isinstance(parts.value, list) else [parts]:
        if isinstance(fields := part.value, dict):
            keys = (key for key in fields if fields[key] and not _ABOUT_A_PART.fullmatch(key))
            kinds = [str(fields["type"])] if "type" in fields else keys
            if not all(is_no_call(kind) or (has_calls and _READ_CALL.fullmatch(kind)) for kind in kinds):
                yield part


def is_no_call(kind: str) -> bool:
    return bool(_NO_CALL.fullmatch(kind))


def find_model_turn(root: Node) -> str | None:
    turns = (node for node in _objects(root) if any(node.value.get(key) in _MODELS for key in _SPEAKER_KEYS))
    return next((node.place for node in turns), None)


def call_in_text(item: Item) -> str | None:
    """The words that show a call in a model's text, or its result in a user's."""
    found = _CALL_IN_TEXT.search(item.text) if item.role == "model" else _RESULT_IN_TEXT.match(item.text)
    return found[0].strip()[:40] if found else None


def answered_call_in_text(item: Item, following: Item) -> str | None:
    """In a run that has real calls, a model may merely quote such words, or write them beside a real call.

    So they count only outside code, and only if the program answered them with a message that is no real call's result.
    """
    if item.role != "model" or item.calls or following.role != "user" or following.results:
        return None
    return call_in_text(item._replace(text=_CODE.sub("", item.text)))


def _is_call(node: Node) -> bool:
    fields = node.fields
    return (
        any(
            value and isinstance(value, str | list | dict) and _CALL_KEY.fullmatch(key) for key, value in fields.items()
        )
        or any(isinstance(kind := fields.get(key), str) and _CALL_TYPE.fullmatch(kind[:60]) for key in _TYPE_KEYS)
        or any(_is_name(fields.get(first)) and second in fields for first, second in _PAIRS)
    )


def _is_name(value: object) -> bool:
    """Counts of tokens also have keys such as "tool" and "input"."""
    return bool(value) and isinstance(value, str | dict) and not str(value)[:1].isdigit()


def _objects(node: Node) -> Iterator[Node]:
    if isinstance(node.value, dict):
        yield node
        children = (node[key] for key, value in node.value.items() if isinstance(value, dict | list))
    elif isinstance(node.value, list):
        children = (child for child in node)
    else:
        return
    for child in children:
        yield from _objects(child)
