"""Content that is a string or a list of typed parts, the form most APIs share."""

from collections.abc import Callable
from typing import Any

from statusbar.projector.tags import append_bar, split_bar


def _is_text(part: Any, text_type: str) -> bool:
    return isinstance(part, dict) and part.get("type") == text_type and isinstance(part.get("text"), str)


def carries_text(content: Any) -> bool:
    return content is None or isinstance(content, str | list)


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(
            part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str)
        )
    return ""


def edit_content(content: Any, edit: Callable[[str], str], text_type: str = "text") -> Any:
    """Returns the very same object if nothing changed."""
    if isinstance(content, str):
        edited = edit(content)
    elif isinstance(content, list):
        edited = [{**part, "text": edit(part["text"])} if _is_text(part, text_type) else part for part in content]  # type: ignore[assignment]
    else:
        return content
    return content if edited == content else edited


def attach_to_content(content: Any, bar: str, text_type: str = "text") -> Any:
    if not isinstance(content, list):
        return append_bar(content or "", bar)
    # Inside the last text part, the bar reads the same when a caller turns a string into a part to mark it for caching.
    if content and _is_text(content[-1], text_type):
        return [*content[:-1], {**content[-1], "text": append_bar(content[-1]["text"], bar)}]
    return [*content, {"type": text_type, "text": bar}]


def detach_from_content(content: Any, text_type: str = "text") -> tuple[Any, str]:
    if isinstance(content, str):
        return split_bar(content)
    if isinstance(content, list) and content and _is_text(content[-1], text_type):
        text, bar = split_bar(content[-1]["text"])
        if bar:
            own_part = not text and len(content[-1]) == 2 and not (content[1:] and _is_text(content[-2], text_type))
            return (content[:-1] if own_part else [*content[:-1], {**content[-1], "text": text}]), bar
    return content, ""
