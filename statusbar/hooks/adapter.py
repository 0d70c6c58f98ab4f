"""Each moment of an agent's loop, told to a `Conversation`."""

from typing import Any

from statusbar import BudgetExceeded, Conversation, QuotaExceeded, StoreError
from statusbar.hooks.answers import Answer
from statusbar.hooks.event import Call, HookEvent, result_of
from statusbar.hooks.notes import Notes
from statusbar.hooks.rules import holds_finishing
from statusbar.projector.tags import REMINDER_OPEN


class Adapter:
    def __init__(self, chat: Conversation, event: HookEvent, notes: Notes, rules: list[dict[str, Any]]) -> None:
        self._chat = chat.child(event.subagent) if event.subagent else chat
        self._event, self._notes, self._rules = event, notes, rules

    def start(self) -> Answer:
        """After any other start, the user's prompt comes next and brings its own bar."""
        return self._bar(full=True) if self._event.fields.get("source") == "compact" else Answer()

    def prompt(self) -> Answer:
        prompt = str(self._event.fields.get("prompt"))
        if prompt.startswith(REMINDER_OPEN) or self._event.dialect.agent.is_reminder(prompt):
            return Answer()
        self._notes.take(self._event.speaker, "open")
        self._chat.user_spoke()
        return self._bar()

    def before(self) -> Answer:
        event, (call,) = self._event, self._event.calls
        try:
            decision = self._chat.admit(call.tool, call.arguments, call_id=call.id)
        except QuotaExceeded as error:
            return Answer(deny=str(error), halt=str(error))
        if not decision.allowed:
            return Answer(deny=str(decision.refusal), approval=decision.approval or "")
        if not event.dialect.has_batches and call.tool not in event.dialect.unawaited:
            self._notes.call_started(event.speaker, call.key)
        return Answer()

    def after(self) -> Answer:
        """Where no event ends a batch, its last result carries the bar."""
        event, (call,) = self._event, self._event.calls
        self._record(call)
        return self._bar() if self._notes.call_ended(event.speaker, call.key) else Answer()

    def batch(self) -> Answer:
        event = self._event
        flags = {
            key: flag == "failure" for flag in ("success", "failure") for key in self._notes.take(event.speaker, flag)
        }
        interrupted = self._notes.take(event.speaker, "interrupt")
        for call in event.calls:  # also those that the client found invalid before asking us, which count nothing
            self._record(call, flags.get(call.key), interrupted=call.key in interrupted)
        return self._bar()

    def _record(self, call: Call, flag: bool | None = None, *, interrupted: bool = False) -> None:
        """The client's word on a call that has not run to its end must neither meet a rule nor free a `Once`."""
        dialect = self._event.dialect
        result, marked = result_of(dialect, call.response)
        if not (self._rules and (interrupted or dialect.agent.has_no_outcome(call.tool, result))):
            failed = marked if flag is None else flag
            self._chat.record(call.tool, call.arguments, result, call_id=call.id, failed=failed)

    def stop(self) -> Answer:
        """Only once, unless a rule holds the finishing, and not while the model waits for work in the background."""
        fields = self._event.fields
        if (fields.get("stop_hook_active") and not holds_finishing(self._rules)) or fields.get("background_tasks"):
            return Answer()
        last_words = str(fields.get("last_assistant_message") or fields.get("prompt_response") or "")
        return Answer(go_back=self._chat.unfinished(last_words) or "")

    def _bar(self, full: bool = False) -> Answer:
        try:
            # The agent gives a hook's text more authority than a tool's, so none of a tool's may be in it.
            return Answer(bar=self._chat.next_bar(full=full or self._event.dialect.full_bars, excerpts=False))
        except BudgetExceeded as error:
            advice = " Raise it in statusbar.toml, or start a new conversation."
            return Answer(halt=f"{error}." if isinstance(error, StoreError) else f"{error}.{advice}")
