"""The tool by which a model keeps its TODO list."""

from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, model_validator

from statusbar.tracker.todos import Status, is_merge, parse_item, parse_todos

NAME = "write_todos"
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


class TodoItem(BaseModel):
    content: str
    status: Status

    @model_validator(mode="before")
    @classmethod
    def _leniently(cls, item: Any) -> Any:
        task = parse_item(item, 1)
        return {"content": task.content, "status": task.status}


if TYPE_CHECKING:
    _Todos = Any
else:
    _Todos = list[TodoItem]


# SDKs that take a plain function as a tool build its schema from its annotations and signature, and check the model's
# arguments against them. So those show only the right form, although the function answers any other
# form with a hint. The docstring is the description that the model reads.
def write_todos(todos: _Todos = None, **other) -> str:  # type: ignore[no-untyped-def]
    """Keep a TODO list for a task with several parts. Send the whole list each time; it replaces the last."""
    # The list itself is read from the call, so this only has to answer the model.
    try:
        items = parse_todos(other if todos is None else {**other, "todos": todos})
    except ValueError as problem:
        return f"Error: invalid arguments: {problem}. The old list is kept. Expected {_SHAPE}"
    if is_merge(other):
        return "TODO list updated."  # only the bar knows the rest of the list
    saved = f"TODO list saved: {sum(item.status == 'completed' for item in items)}/{len(items)} completed."
    # A small model takes a bare acknowledgement for the end of its task. If an item is named, it may do it twice.
    return f"{saved} Go on with what is not done yet." if any(item.is_open for item in items) else saved


write_todos.__signature__ = Signature(  # type: ignore[attr-defined]
    [Parameter("todos", Parameter.POSITIONAL_OR_KEYWORD, annotation=list[TodoItem])], return_annotation=str
)
