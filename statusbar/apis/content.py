"""Content that is a string or a list of typed parts, the form most APIs share. Gemini's parts have no type."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from statusbar.projector.tags import append_bar, split_bar
from statusbar.tracker.digests import digest_value

_CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")


def _has_text(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _is_text(part: Any, text_type: str | None) -> bool:
    return isinstance(part, dict) and part.get("type") == text_type and isinstance(part.get("text"), str)


def _text_part(text: str, text_type: str | None) -> dict[str, str]:
    return {"type": text_type, "text": text} if text_type else {"text": text}


def parts_of(content: Any) -> list[dict[str, Any]]:
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def entries_of(holder: Mapping[str, Any], key: str) -> Sequence[Any]:
    entries = holder.get(key)
    return entries if isinstance(entries, list | tuple) else ()


def field_of(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, Mapping) else None


def carries_text(content: Any) -> bool:
    return content is None or isinstance(content, str | list)


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join([text for part in parts_of(content) if (text := part.get("text")) and isinstance(text, str)])


def result_of(content: Any) -> Any:
    """A result's text, with a fingerprint of its other parts: three different screenshots are not a loop."""
    if isinstance(content, str) or not carries_text(content):
        return content
    text = text_of(content)
    if media := [_unmarked(part) for part in parts_of(content) if "text" not in part]:
        return f"{text}\n[media_{digest_value(media)}]".lstrip()
    return text


def _unmarked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key not in _CACHE_MARKERS}
    return [_unmarked(item) for item in value] if isinstance(value, list) else value


def edit_content(content: Any, edit: Callable[[str], str]) -> Any:
    """Edits the text of parts of any type. Returns the very same object if nothing changed."""
    edited: Any
    if isinstance(content, str):
        edited = edit(content)
    elif isinstance(content, list):
        edited = [{**part, "text": edit(part["text"])} if _has_text(part) else part for part in content]
    else:
        return content
    return content if edited == content else edited


def edit_strings(value: Any, edit: Callable[[str], str]) -> Any:
    """For a structured result, all of which the model reads: keys too."""
    if isinstance(value, str):
        return edit(value)
    if isinstance(value, dict):
        return {edit_strings(key, edit): edit_strings(item, edit) for key, item in value.items()}
    return [edit_strings(item, edit) for item in value] if isinstance(value, list) else value


def with_field(message: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """Returns the very same object if nothing changed."""
    return message if value == message.get(key) else {**message, key: value}


def attach_to_content(content: Any, bar: str, text_type: str | None = "text") -> Any:
    if not isinstance(content, list):
        return append_bar(content or "", bar)
    # Inside the last text part, the bar reads the same when a caller turns a string into a part to mark it for caching.
    if content and _is_text(content[-1], text_type):
        return [*content[:-1], {**content[-1], "text": append_bar(content[-1]["text"], bar)}]
    return [*content, _text_part(bar, text_type)]


def detach_from_content(content: Any, text_type: str | None = "text") -> tuple[Any, str]:
    if isinstance(content, str):
        return split_bar(content)
    if isinstance(content, list) and content and _is_text(content[-1], text_type):
        text, bar = split_bar(content[-1]["text"])
        if bar:
            own_part = content[-1] == _text_part(bar, text_type) and not (
                content[1:] and _is_text(content[-2], text_type)
            )
            return (content[:-1] if own_part else [*content[:-1], {**content[-1], "text": text}]), bar
    return content, ""
