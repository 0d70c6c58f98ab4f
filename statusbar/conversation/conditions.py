"""Asking the application's own checks. They may be slow, so a call asks them outside its conversation's lock."""

from collections.abc import Awaitable, Coroutine, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from statusbar.journal.journal import Journal
from statusbar.masking import mask
from statusbar.rules.base import Verdict
from statusbar.rules.condition import Call, Condition, Foreseen, NotYetKnown
from statusbar.tracker.digests import canonical


def ask(journal: Journal, rule: Condition, tool: str, arguments: Any) -> Verdict | None:
    """None if the check has raised."""
    try:
        answer = rule.ask(_call(journal, tool, deepcopy(arguments)))
        if isinstance(answer, Awaitable):
            import asyncio
            from concurrent.futures import ThreadPoolExecutor
            from contextvars import copy_context

            with ThreadPoolExecutor(1) as pool:  # this thread may be running a loop already
                answer = pool.submit(copy_context().run, asyncio.run, _awaited(answer)).result()
        return rule.verdict_on(answer)
    except Exception as error:
        _report(journal, rule, error)
    return None


async def aask(journal: Journal, rule: Condition, tool: str, arguments: Any) -> Verdict | None:
    try:
        # A plain check may block. An async one only makes its coroutine there, which then runs on the caller's loop.
        answer = await journal.runtime.threads.run(lambda: rule.ask(_call(journal, tool, deepcopy(arguments))), _drop)
        return rule.verdict_on(await answer if isinstance(answer, Awaitable) else answer)
    except Exception as error:
        _report(journal, rule, error)
    return None


def foresee(journal: Journal, rule: Condition, tool: str, known: Mapping[str, Any]) -> Verdict | None:
    """The verdict on any call that has these arguments, or None if only the call itself can tell."""
    with suppress(Exception, NotYetKnown):
        answer = rule.ask(_call(journal, tool, Foreseen(known)))
        if not isinstance(answer, Awaitable):
            return rule.verdict_on(answer)
        _drop(answer)
    return None


def _call(journal: Journal, tool: str, arguments: Any) -> Call:
    return Call(tool, arguments, journal.id, journal.tenant, {})


async def _awaited(answer: Awaitable[Any]) -> Any:
    return await answer


def _drop(answer: Any) -> None:
    if isinstance(answer, Coroutine):
        answer.close()


def _report(journal: Journal, rule: Condition, error: Exception) -> None:
    journal.warn(
        (rule.title, "check"),
        f"The check of the rule {rule.title!r} raised {mask(canonical(error)):.200}, so the call is not allowed. "
        "Make it accept any arguments that a model may send.",
    )
