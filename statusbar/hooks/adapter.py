"""Telling a `Conversation` what the agent did. `Adapter` has one method for each moment in `dialects.Moment`.

A process serves one event, so each method imports the modules that it alone needs.
"""

from typing import Any

from statusbar import BudgetExceeded, Conversation, StoreError
from statusbar.agents import PATCH_TOOLS, working_in, workplace
from statusbar.hooks import codex_results
from statusbar.hooks.answers import Answer
from statusbar.hooks.event import Call, HookEvent, bare_error, result_of
from statusbar.hooks.notes import Notes
from statusbar.hooks.rules import holds_finishing
from statusbar.projector.tags import REMINDER_OPEN


class Adapter:
    def __init__(self, chat: Conversation, event: HookEvent, notes: Notes, rules: list[dict[str, Any]]) -> None:
        self._chat = chat.child(event.subagent) if event.subagent else chat
        self._event, self._notes, self._rules = event, notes, rules

    def start(self) -> Answer:
        """Only a compaction needs a bar here. After any other start, the user's prompt comes next and brings one."""
        return self._bar(full=True) if self._event.fields.get("source") == "compact" else Answer()

    def prompt(self) -> Answer:
        prompt = str(self._event.fields.get("prompt"))
        if prompt.startswith(REMINDER_OPEN) or self._event.dialect.agent.is_reminder(prompt):
            return Answer()
        from statusbar.hooks.declines import give_back_declined

        self._notes.take(self._event.speaker, "open")
        give_back_declined(self._chat._agent, self._event, self._notes)
        self._chat.user_spoke()
        return self._bar()

    def before(self) -> Answer:
        from statusbar.hooks.admitting import admit
        from statusbar.hooks.declines import give_back_declined

        event, (call,) = self._event, self._event.calls
        if follows_patches := bool(self._rules) and not event.dialect.has_exit_codes:
            self._record_failed_patch()
        give_back_declined(self._chat._agent, event, self._notes)
        if (answer := admit(self._chat, event, self._notes)).deny:
            return answer
        if follows_patches and call.tool in PATCH_TOOLS:
            self._notes.add(event.speaker, "patch", call.key)
        if not event.dialect.has_batches and call.tool not in event.dialect.unawaited:
            self._notes.call_started(event.speaker, call.key)
        return answer

    def after(self) -> Answer:
        """Codex and Gemini CLI have no event for the end of a batch, so the batch's last result carries the bar."""
        event, (call,) = self._event, self._event.calls
        self._record(call)
        if call.tool in PATCH_TOOLS:
            self._notes.take(event.speaker, "patch")
        answer = self._bar() if self._notes.call_ended(event.speaker, call.key) else Answer()
        if answer.bar and (error := bare_error(event.dialect, call.response)):
            return Answer(deny=f"{error}\n\n{answer.bar}")  # the reason takes the place of the result
        return answer

    def batch(self) -> Answer:
        """Claude Code lists a batch's results here. Earlier events have left notes of which calls ran and failed."""
        event = self._event
        flags = {
            key: flag == "failure" for flag in ("success", "failure") for key in self._notes.take(event.speaker, flag)
        }
        interrupted = self._notes.take(event.speaker, "interrupt")
        declined: set[str] = set()
        if unheard := [call for call in event.calls if call.key not in flags]:
            from statusbar.hooks.declines import give_back_declined, reads_as_declined

            said = [call.key for call in unheard if reads_as_declined(call.response)]
            declined = give_back_declined(self._chat._agent, event, self._notes, said)
        for call in event.calls:  # a call that the agent found invalid is listed too; it gets a hint and costs nothing
            if call.key not in declined:
                self._record(call, flags.get(call.key), interrupted=call.key in interrupted)
        return self._bar()

    def _record(self, call: Call, flag: bool | None = None, *, interrupted: bool = False) -> None:
        """Record a result. A call that was cut short has no outcome, so it must not meet a rule or free a `Once`."""
        dialect = self._event.dialect
        result, marked = result_of(dialect, call.response)
        if self._rules and (interrupted or dialect.agent.has_no_outcome(call.tool, result)):
            return
        failed, is_known = marked if flag is None else flag, True
        if not dialect.has_exit_codes and call.tool == dialect.shell:
            code = codex_results.exit_code(self._event.fields.get("transcript_path"), call.id)
            result, failed = f"Exit code {code}\n{result}" if code else result, None if code is None else code != 0
            is_known = code is not None
        with working_in(workplace()._replace(has_exit_codes=is_known)):
            self._chat.record(call.tool, call.arguments, result, call_id=call.id, failed=failed)

    def _record_failed_patch(self) -> None:
        """Codex sends no event for a patch that did not apply, which a rule would otherwise take for an edit."""
        event = self._event
        unanswered = self._notes.take(event.speaker, "patch")
        if unanswered and codex_results.has_failed_patch(event.fields.get("transcript_path")):
            self._chat.record("apply_patch", {}, codex_results.PATCH_FAILED, call_id=min(unanswered), failed=True)

    def stop(self) -> Answer:
        """Send the model back to unfinished work, unless it is waiting for a task in the background.

        Open TODO items send it back once in a turn. A rule on finishing may do so again.
        """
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
            if isinstance(error, StoreError):
                return Answer(halt=f"{error}.")
            from statusbar.hooks.admitting import Denial, note_denial

            note_denial(self._event, self._notes, Denial(["budget"], budget=True))
            return Answer(halt=f"{error}. To add to it, run this in a terminal: statusbar allow")
