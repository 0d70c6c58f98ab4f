"""Reading a TODO list in any of the shapes that models really send."""

import ast
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from statusbar.masking import mask
from statusbar.tracker.targets import as_text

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
    id: str = ""  # Only a tool that changes one item at a time gives ids.

    @property
    def is_open(self) -> bool:
        return self.status in ("pending", "in_progress")


def open_tasks(todos: Sequence[Task]) -> list[Task]:
    """The open items, with those in progress first."""
    return [todo for status in ("in_progress", "pending") for todo in todos if todo.status == status]


def parse_todos(value: Any, before: Sequence[Task] = ()) -> tuple[Task, ...]:
    """The list after a write, from its arguments or just its items. Raises ValueError, in words meant for the model."""
    merges = False
    for _ in range(3):
        if isinstance(value, str):
            value = _decoded(value)
        if isinstance(value, Mapping):
            merges |= is_merge(value)
            value = next((value[key] for key in _LIST_KEYS if key in value), [value] if "content" in value else None)
    if not isinstance(value, list | tuple):
        raise ValueError("todos must be a list")
    if merges:
        return _merged(list(before), value)
    return tuple(parse_item(item, number) for number, item in enumerate(value, 1))


def is_merge(arguments: Mapping[str, Any]) -> bool:
    return arguments.get("merge") in (True, "true", "True")


def _merged(todos: list[Task], items: Sequence[Any]) -> tuple[Task, ...]:
    """Each item changes the task that has its id, or its content where ids are lacking. Any other is added."""
    for number, item in enumerate(items, 1):
        content, status, id = _read_item(item, number)
        same = (at for at, old in enumerate(todos) if (old.id == id if old.id and id else old.content == content))
        if (at := next(same, None)) is not None:
            todos[at] = Task(content or todos[at].content, status or todos[at].status, id or todos[at].id)
        elif content:
            todos.append(Task(content, status or "pending", id))
    return tuple(todos)


def _decoded(text: str) -> Any:
    if len(text) <= _LONGEST_TEXT:
        for decode in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return decode(text)
    return None


def parse_item(item: Any, number: int) -> Task:
    content, status, id = _read_item(item, number)
    if not content:
        raise ValueError(f"item {number} has no content")
    return Task(content, status or "pending", id)


def _read_item(item: Any, number: int) -> tuple[str, Status | None, str]:
    """Its content, status and id, any of which it may lack."""
    if isinstance(item, str):
        item = {"content": item}
    elif hasattr(item, "model_dump"):
        item = item.model_dump(mode="json")
    if not isinstance(item, Mapping):
        raise ValueError(f"item {number} must be an object")
    content = next((item[key] for key in _CONTENT_KEYS if isinstance(item.get(key), str) and item[key].strip()), "")
    written = item.get("status") or item.get("state")
    if written is None and (ticks := [item[key] for key in ("completed", "done") if isinstance(item.get(key), bool)]):
        written = "completed" if any(ticks) else "pending"
    status = _STATUSES.get("".join(filter(str.isalpha, str(written).lower())))
    if status is None and written is not None:
        raise ValueError(f"item {number} has an unknown status")
    return mask(content).strip().encode("utf-8", "replace").decode(), status, as_text(item.get("id"))
