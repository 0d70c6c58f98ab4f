"""The TODO list, in a bar and in the message that sends a model back to it."""

from statusbar.projector.layout import Need, Row
from statusbar.projector.tags import REMINDER_CLOSE, REMINDER_OPEN
from statusbar.projector.text import quote
from statusbar.projector.wording import Wording
from statusbar.tracker.tally import Tally
from statusbar.tracker.todos import Task, open_tasks

_BRIEF_TODOS = 3


def todo_rows(tally: Tally, full: bool, most_rows: int, wording: Wording, *, quiet: bool) -> list[Row]:
    statuses = [todo.status for todo in tally.plan.todos]
    if not (open_tasks(tally.plan.todos) or tally.news.todos_changed or (full and not quiet)):
        return []
    summary = wording.todo.format(completed=statuses.count("completed"), total=len(statuses))
    if "cancelled" in statuses:
        summary += wording.cancelled.format(cancelled=statuses.count("cancelled"))
    waiting, width = _uncalled(tally), 90 if full else 54
    called = [tally.plan.todos[position] for position in tally.plan.called]
    # Models often do the work without updating the list, so the row also says which items have matching calls.
    if called:
        summary += wording.todo_called.format(count=len(called))
    elif waiting and (age := tally.plan.calls_since):
        summary += wording.todo_age if age == 1 else wording.todo_ages.format(calls=age)
    rows = [Row(summary, Need.URGENT)]
    # One call need not finish an item, so the latest stays in view while it is in progress or no other is waiting.
    if called and called[-1].status == "in_progress":
        rows.append(Row(f"in_progress: {quote(called.pop().content, width)}", Need.URGENT, continues=True))
    elif called and not waiting:
        rows.append(Row(wording.called.format(item=quote(called.pop().content, width)), Need.URGENT, continues=True))
    shown = waiting[: most_rows if full else 1 if tally.plan.called else _BRIEF_TODOS]
    for position, todo in enumerate(shown):
        need = Need.URGENT if position == 0 else Need.JUST_SPENT if position < _BRIEF_TODOS else Need.LATER_TODO
        item = quote(todo.content, width)
        text = wording.not_called.format(item=item) if tally.plan.called else f"{todo.status}: {item}"
        rows.append(Row(text, need, continues=True))
    if len(waiting) > len(shown) and (full or not tally.plan.called):
        rows.append(Row(wording.more_open.format(count=len(waiting) - len(shown)), Need.URGENT, continues=True))
    if full:
        rest = [wording.called.format(item=quote(todo.content, 54)) for todo in called]
        rest += [f"completed: {quote(todo.content, 54)}" for todo in tally.plan.todos if todo.status == "completed"]
        rows += [Row(text, Need.REST, continues=True) for text in rest]
    return rows


def reminder(tally: Tally, wording: Wording) -> str:
    """The message that sends a model back to its list. Its tag keeps it from being taken for the user's words."""
    waiting = _uncalled(tally)
    if tally.plan.called:
        # Shown an item that it has done but not ticked off, a model does it again.
        text = wording.uncalled_reminder if waiting else wording.called_reminder
    else:
        text = wording.stale_reminder if tally.plan.calls_since else wording.reminder
    items = [quote(task.content, 90) for task in waiting[:_BRIEF_TODOS]]
    if len(waiting) > len(items):
        items.append(wording.more_open.format(count=len(waiting) - len(items)))
    # A model that has only written that an item is done skips it, unless it is told which one to call a tool for.
    return f"{REMINDER_OPEN}{text.format(items='; '.join(items), first=''.join(items[:1]))}{REMINDER_CLOSE}"


def _uncalled(tally: Tally) -> list[Task]:
    called = set(tally.plan.called)
    return open_tasks([todo for position, todo in enumerate(tally.plan.todos) if position not in called])
