"""The one way in for tool calls, whether from `guard`, a framework, MCP or the proxy."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from statusbar.apis.base import parse_arguments
from statusbar.history.turns import Call
from statusbar.ledger.admission import Ticket, admit, turn_away
from statusbar.ledger.context import current_requester
from statusbar.ledger.conversation import Conversation
from statusbar.ledger.ledger import Ledger
from statusbar.ledger.open_calls import Ambiguous
from statusbar.plain import plain_arguments
from statusbar.tracker.facts import Note
from statusbar.tracker.refusals import Refusal

_Result = TypeVar("_Result")


@dataclass(slots=True)
class _Running:
    gate: "Gate"
    note: Note
    passed: list["Gate"]  # the gates inside it that have let this call through once


_RUNNING: ContextVar[_Running | None] = ContextVar("statusbar_running", default=None)


class Gate:
    """Make one for each guarded function or integration.

    A call that passes several gates on its way in, such as a dispatcher's and then the tool's own, is charged once.
    A second entry through the same gate is a retry, and is charged again.
    """

    def __init__(
        self, ledger: Ledger, tool: str | None = None, defaults: Mapping[str, Any] | None = None, *, exact: bool = False
    ) -> None:
        """`exact` says that the caller binds `ledger.latest` round each call, so no other conversation is sought."""
        self._exact = exact
        self._ledger = ledger
        self._defaults = defaults
        catalogue = ledger.services.catalogue
        ledger.services.guarded.update(catalogue.series if tool is None else (s.id for s in catalogue.for_tool(tool)))

    def call(self, tool: str, arguments: Any, run: Callable[[], _Result]) -> _Result | Refusal:
        note = self._note(tool, arguments)
        if self._already_charged(note):
            return run()
        ticket = self._locate(note)()
        if isinstance(ticket, Refusal):
            return ticket
        token = _RUNNING.set(_Running(self, note, []))
        try:
            result = run()
        except Exception as error:
            ticket.finish(error)
            raise
        finally:
            _RUNNING.reset(token)
        ticket.finish(result)
        return result

    async def acall(self, tool: str, arguments: Any, run: Callable[[], Awaitable[_Result]]) -> _Result | Refusal:
        note = self._note(tool, arguments)
        if self._already_charged(note):
            return await run()
        ticket = await self._off_loop(self._locate(note))
        if isinstance(ticket, Refusal):
            return ticket
        token = _RUNNING.set(_Running(self, note, []))
        try:
            result = await run()
        except Exception as error:
            await self._afinish(ticket, error)
            raise
        finally:
            _RUNNING.reset(token)
        await self._afinish(ticket, result)
        return result

    async def aadmit(self, tool: str, arguments: Any) -> Ticket | Refusal:
        """Charge a call that someone else will run."""
        return await self._off_loop(self._locate(self._note(tool, arguments)))

    async def aadmit_in(self, conversation: Conversation, tool: str, arguments: Any) -> Ticket | Refusal:
        """The same, for a call whose conversation is known, so that it can never be taken for another's."""
        ledger, note = self._ledger, self._note(tool, arguments)
        call = ledger.directory.open_calls.take(note, conversation, None, only_own=True)
        return await self._off_loop(partial(admit, conversation, call, note, ledger.services.latest_store_error))

    async def _afinish(self, ticket: Ticket, outcome: Any) -> None:
        if ticket.refundable:
            await self._off_loop(partial(ticket.finish, outcome))
        else:
            ticket.finish(outcome)

    async def _off_loop(self, work: Callable[[], _Result]) -> _Result:
        return await asyncio.to_thread(work) if self._ledger.services.store.blocking else work()

    def _note(self, tool: str, arguments: Any) -> Note:
        arguments = plain_arguments(parse_arguments(arguments))
        return self._ledger.services.rules.note(Call("", tool, arguments), self._defaults)

    def _already_charged(self, note: Note) -> bool:
        outer = _RUNNING.get()
        if outer is None or outer.gate is self or outer.gate._ledger is not self._ledger or self in outer.passed:
            return False
        if outer.note.tool != note.tool:
            return False
        # The inner function's defaults may fill in a target that the outer gate saw as missing.
        if any(target.key not in ("", note.targets[series].key) for series, target in outer.note.targets.items()):
            return False
        outer.passed.append(self)
        return True

    def _locate(self, note: Note) -> Callable[[], Ticket | Refusal]:
        """Find the conversation, in the caller's own thread or task. What is returned may wait for the store."""
        ledger = self._ledger
        directory, name = ledger.directory, ledger.name.get()
        own = ledger.latest.get() if name is None else directory.named(name, ledger.default.history.dialect)
        if name is None and own and own.name is not None:
            own = directory.named(own.name, own.history.dialect)  # it may have been forgotten since
        try:
            call = directory.open_calls.take(note, own, current_requester(), only_own=self._exact or name is not None)
        except Ambiguous:
            reason = "this call is open in several conversations; name each with bar.conversation(id)"
            return partial(turn_away, ledger.services, note, None, reason)
        conversation = call.conversation if call else own or ledger.default
        return partial(admit, conversation, call, note, ledger.services.latest_store_error)
