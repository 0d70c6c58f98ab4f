"""Each moment of an agent's loop, told to a `Conversation`."""

from statusbar import BudgetExceeded, Conversation, QuotaExceeded, StoreError
from statusbar.hooks.answers import Answer
from statusbar.hooks.event import HookEvent, result_of
from statusbar.hooks.notes import Notes
from statusbar.projector.tags import REMINDER_OPEN


class Adapter:
    def __init__(self, chat: Conversation, event: HookEvent, notes: Notes) -> None:
        self._chat = chat.child(event.subagent) if event.subagent else chat
        self._event, self._notes = event, notes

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
            return Answer(deny=str(decision.refusal))
        if not event.dialect.has_batches and call.tool not in event.dialect.unawaited:
            self._notes.call_started(event.speaker, call.key)
        return Answer()

    def after(self) -> Answer:
        """Where no event ends a batch, its last result carries the bar."""
        event, (call,) = self._event, self._event.calls
        result, failed = result_of(event.dialect, call.response)
        self._chat.record(call.tool, call.arguments, result, call_id=call.id, failed=failed)
        return self._bar() if self._notes.call_ended(event.speaker, call.key) else Answer()

    def batch(self) -> Answer:
        event = self._event
        flags = {
            key: flag == "failure" for flag in ("success", "failure") for key in self._notes.take(event.speaker, flag)
        }
        for call in event.calls:  # also those that the client found invalid before asking us, which count nothing
            result, marked = result_of(event.dialect, call.response)
            self._chat.record(call.tool, call.arguments, result, call_id=call.id, failed=flags.get(call.key, marked))
        return self._bar()

    def stop(self) -> Answer:
        """Only once, and not while the model waits for work in the background."""
        fields = self._event.fields
        if fields.get("stop_hook_active") or fields.get("background_tasks"):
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
