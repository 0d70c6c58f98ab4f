"""The TODO tool, and reading the lists that models really send."""

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from inspect import Parameter, Signature
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, model_validator

Status = Literal["pending", "in_progress", "completed", "cancelled"]

DESCRIPTION = (
    "Keep a TODO list for a task with several parts. Send the whole list each time; it replaces the last. "
    "Update it as you start and finish each part."
)
PARAMETERS: dict[str, Any] = {
    "type": "object",
    "properties": {
        "todos": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {
                    "content": {"type": "string"},
                    "status": {"type": "string", "enum": ["pending", "in_progress", "completed", "cancelled"]},
                },
                "required": ["content", "status"],
            },
        }
    },
    "required": ["todos"],
}

_SHAPE = '{"todos": [{"content": "...", "status": "pending" | "in_progress" | "completed" | "cancelled"}]}'
_LONGEST_TEXT = 200_000
_LIST_KEYS = ("todos", "todo_list", "todoList", "items", "tasks", "plan")
_CONTENT_KEYS = ("content", "task", "title", "text", "step", "description", "name")
_SPELLINGS: dict[Status, str] = {
    "pending": "pending todo open notstarted new waiting blocked 待办 未开始 待处理",
    "in_progress": "inprogress doing active started working running ongoing 进行中",
    "completed": "completed complete done finished 已完成 完成",
    "cancelled": "cancelled canceled skipped dropped abandoned 已取消 取消",
}
_STATUSES = {spelling: status for status, spellings in _SPELLINGS.items() for spelling in spellings.split()}


class Todo(BaseModel):
    model_config = ConfigDict(frozen=True)

    content: str
    status: Status


def parse_todos(value: Any) -> tuple[Todo, ...]:
    """Read a call's arguments, or just its list. Raises ValueError, in words meant for the model."""
    for _ in range(3):
        if isinstance(value, str):
            value = _decoded(value)
        if isinstance(value, Mapping):
            value = next((value[key] for key in _LIST_KEYS if key in value), [value] if "content" in value else None)
    if not isinstance(value, list | tuple):
        raise ValueError("todos must be a list")
    return tuple(_parse_item(item, number) for number, item in enumerate(value, 1))


def _decoded(text: str) -> Any:
    if len(text) <= _LONGEST_TEXT:
        for decode in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return decode(text)
    return None


def _parse_item(item: Any, number: int) -> Todo:
    if isinstance(item, str):
        item = {"content": item}
    elif isinstance(item, BaseModel):
        item = item.model_dump(mode="json")
    if not isinstance(item, Mapping):
        raise ValueError(f"item {number} must be an object")
    content = next((item[key] for key in _CONTENT_KEYS if isinstance(item.get(key), str) and item[key].strip()), None)
    if content is None:
        raise ValueError(f"item {number} has no content")
    written = item.get("status") or item.get("state")
    if written is None:
        written = "completed" if item.get("completed") is True or item.get("done") is True else "pending"
    status = _STATUSES.get("".join(filter(str.isalpha, str(written).lower())))
    if status is None:
        raise ValueError(f"item {number} has an unknown status")
    return Todo(content=content.strip().encode("utf-8", "replace").decode(), status=status)


def write_todos(todos: Any = None, **other: Any) -> str:
    """Keep a TODO list for a task with several parts. Send the whole list each time; it replaces the last."""
    # The list itself is read from the call in the history, so this only has to answer the model.
    try:
        items = parse_todos(other if todos is None else todos)
    except ValueError as problem:
        return f"Error: invalid arguments: {problem}. The old list is kept. Expected {_SHAPE}"
    return f"TODO list saved: {sum(item.status == 'completed' for item in items)}/{len(items)} completed."


class TodoItem(BaseModel):
    content: str
    status: Status

    @model_validator(mode="before")
    @classmethod
    def _leniently(cls, item: Any) -> Any:
        return _parse_item(item, 1).model_dump()


# SDKs that take a plain function as a tool build its schema from these, and check the model's arguments against them.
write_todos.__annotations__ = {"todos": list[TodoItem], "return": str}
write_todos.__signature__ = Signature(  # type: ignore[attr-defined]
    [Parameter("todos", Parameter.POSITIONAL_OR_KEYWORD, annotation=list[TodoItem])], return_annotation=str
)
