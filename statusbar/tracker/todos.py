"""Reading the TODO lists that models really send."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

Status = Literal["pending", "in_progress", "completed", "cancelled"]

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


class Task(NamedTuple):
    """One item of the list."""

    content: str
    status: Status
    id: str = ""  # where a coding agent's tools change one item at a time

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "in_progress")


def open_tasks(todos: Sequence[Task]) -> list[Task]:
    """What is under way comes first."""
    return [todo for status in ("in_progress", "pending") for todo in todos if todo.status == status]


def parse_todos(value: Any) -> tuple[Task, ...]:
    """Read a call's arguments, or just its list. Raises ValueError, in words meant for the model."""
    for _ in range(3):
        if isinstance(value, str):
            value = _decoded(value)
        if isinstance(value, Mapping):
            value = next((value[key] for key in _LIST_KEYS if key in value), [value] if "content" in value else None)
    if not isinstance(value, list | tuple):
        raise ValueError("todos must be a list")
    return tuple(parse_item(item, number) for number, item in enumerate(value, 1))


def _decoded(text: str) -> Any:
    if len(text) <= _LONGEST_TEXT:
        for decode in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return decode(text)
    return None


def parse_item(item: Any, number: int) -> Task:
    if isinstance(item, str):
        item = {"content": item}
    elif hasattr(item, "model_dump"):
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
    return Task(content=content.strip().encode("utf-8", "replace").decode(), status=status)
