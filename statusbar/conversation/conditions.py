"""Asking the application's own checks. They may be slow, so a call asks them outside its conversation's lock."""

from collections.abc import Awaitable, Coroutine, Mapping, Sequence
from copy import deepcopy
from typing import Any, cast

from statusbar.journal.journal import Journal
from statusbar.masking import mask
from statusbar.rules.base import KEPT, Verdict
from statusbar.rules.condition import Call, Condition, Foreseen, NotYetKnown
from statusbar.rules.fact import Fact, Known, Missing, Reading
from statusbar.stores import StoreError
from statusbar.tracker.digests import canonical
from statusbar.tracker.marks import Marks


def ask(journal: Journal, rule: Condition, tool: str, arguments: Any) -> Verdict | None:
    """The check's verdict on a call, or None if the check has raised or the facts cannot be read."""
    reading = Reading()
    try:
        answer = _answer(journal, rule, tool, arguments, reading)
        if isinstance(answer, Awaitable):
            import asyncio
            from concurrent.futures import ThreadPoolExecutor
            from contextvars import copy_context

            with ThreadPoolExecutor(1) as pool:  # this thread may be running a loop already
                answer = pool.submit(copy_context().run, asyncio.run, _awaited(answer)).result()
    except Exception as error:
        return _verdict_after(journal, rule, error, reading)
    return rule.verdict_on(answer, reading)


async def aask(journal: Journal, rule: Condition, tool: str, arguments: Any) -> Verdict | None:
    reading = Reading()
    try:
        # A plain check may block. An async one only makes its coroutine there, which then runs on the caller's loop.
        answer = await journal.runtime.threads.run(lambda: _answer(journal, rule, tool, arguments, reading), _drop)
        answer = await answer if isinstance(answer, Awaitable) else answer
    except Exception as error:
        return _verdict_after(journal, rule, error, reading)
    return rule.verdict_on(answer, reading)


def foresee(journal: Journal, rule: Condition, tools: Sequence[str], known: Mapping[str, Any]) -> Verdict | None:
    """The verdict on any call to these tools that has these arguments, or None if only the call itself can tell."""
    verdicts = {None if set(tool) & set("*?[") else _foresee(journal, rule, tool, known) for tool in tools}
    return verdicts.pop() if len(verdicts) == 1 else None


def _foresee(journal: Journal, rule: Condition, tool: str, known: Mapping[str, Any]) -> Verdict | None:
    reading, answer = Reading(), None
    try:
        answer = rule.ask(_call(journal, tool, Foreseen(known), journal.totals.marks, reading))
    except (Exception, NotYetKnown) as error:
        if not isinstance(error, Missing):
            return None
    _drop(answer)
    # The bar knows a target only by its label, which is text. That is enough to look up a fact, but a check that
    # compares the argument itself might be misled, so its answer is not shown.
    return (
        None if isinstance(answer, Awaitable) or (known and not reading.has_read) else rule.verdict_on(answer, reading)
    )


def _answer(journal: Journal, rule: Condition, tool: str, arguments: Any, reading: Reading) -> Any:
    marks = journal.totals.marks
    if journal.runtime.settings.facts:
        with journal.lock:
            journal.catch_up()
            marks = journal.totals.marks.copy()
    return rule.ask(_call(journal, tool, deepcopy(arguments), marks, reading))


def _call(journal: Journal, tool: str, arguments: Any, marks: Marks, reading: Reading) -> Call:
    entries = journal.runtime.rulebook.facts if journal.runtime.rulebook else {}
    facts = {name: Known(cast(Fact, one.rule), one.ids[KEPT], marks, reading) for name, one in entries.items()}
    return Call(tool, arguments, journal.id, journal.tenant, facts)


async def _awaited(answer: Awaitable[Any]) -> Any:
    return await answer


def _drop(answer: Any) -> None:
    if isinstance(answer, Coroutine):
        answer.close()


def _verdict_after(journal: Journal, rule: Condition, error: Exception, reading: Reading) -> Verdict | None:
    # With `get`, a check may stumble over the None that stands for a missing fact.
    if reading.missed and isinstance(error, Missing | TypeError | AttributeError):
        return rule.verdict_on(False, reading)
    if isinstance(error, StoreError):
        journal.store_failed(error)
    else:
        journal.warn(
            (rule.title, "check"),
            f"The check of the rule {rule.title!r} raised {mask(canonical(error)):.200}, so the call is not allowed. "
            "Make it accept any arguments that a model may send.",
        )
    return None
