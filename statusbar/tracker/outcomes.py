"""How an agent's calls came out: failures in a row, the latest errors, and loops.

A whole batch is one attempt as far as streaks and loops go. So each answer waits in `batch` until the model's turn
ends. Until then, the result that a history shows replaces the one that the guard saw, since the model reads the former.
"""

from typing import NamedTuple

from statusbar import agents
from statusbar.tracker.events import Answered, CallSummary, Failure, Key, UserSpoke
from statusbar.tracker.loops import LoopWatch
from statusbar.tracker.rules import Rules
from statusbar.tracker.table import Table

KEPT_ERRORS = 1000
_KEPT_ATTEMPTS = 1000
_KEPT_AWAITED = 50


class Streak(NamedTuple):
    """The failures of one tool, or of one target."""

    failures: int = 0
    turns: int = 0  # how many turns in a row have failed
    kind: str = ""
    kind_turns: int = 0
    call: str = ""  # the likeness of the latest that failed
    result: str = ""
    useful_turns: int = 0  # the value of `Outcomes.useful_turns` at the latest failure


class Attempt(NamedTuple):
    """A call that was admitted or refused, and that no history has shown yet. It is kept to be given its result."""

    call: CallSummary
    ran: bool
    charged: bool = False
    answered: bool = False
    old: bool = False  # True once its turn has ended.
    taken: bool = False  # True once its outcome has been added to the streaks.
    has_todo: bool = False  # it was matched with a TODO item
    is_recorded: bool = False  # it was refused, and the loop has recorded its answer to the model


class Failed(NamedTuple):
    tool: str
    failure: Failure
    streak: int


NO_STREAK = Streak()


def streak_key(call: CallSummary, rules: Rules) -> Key:
    """Failures in a row are counted for each target if a quota has one, so that a new merchant is a fresh start."""
    for limit in rules.limits.for_tool(call.tool):
        if limit.cap is not None and limit.per is not None and limit.id in call.uses:
            return limit.id, call.uses[limit.id].key
    return "", call.tool


def _is_edit(call: CallSummary, rules: Rules) -> bool:
    """Whether the call edits a file. A shell command is known to do so only if some limit on "(edit)" picked it."""
    limits = [rules.limits[id] for id in call.uses if id in rules.limits]
    return call.tool in agents.EDIT_TOOLS or any(limit.tools == (agents.EDIT,) for limit in limits)


class Outcomes:
    def __init__(self) -> None:
        self.attempts: dict[str, Attempt] = {}  # by ticket
        self.awaited: dict[str, CallSummary] = {}  # shown by a history while they were still running
        self.batch: dict[str, Answered] = {}
        self.streaks = Table(Streak)  # a tool's own has the key ("", tool)
        self.useful_turns = 0  # This counts the turns in which a call succeeded, from the first failure on.
        self.errors: list[Failed] = []
        self.open_errors: dict[str, Failed] = {}  # the latest of each kind, in each tool's latest batch
        self.watch = LoopWatch()
        self.stuck: list[str] = []  # the likenesses of the failing tests that have looped since the latest edit
        self.interruption = ""  # the user's latest words in mid-work
        # This is what `watch` would be if those words turn out to be only a client's reminder.
        self.uninterrupted: LoopWatch | None = None
        # These are the answers of ended turns that have not been reported yet. They are not stored.
        self.unreported: list[Answered] = []

    def this_turn(self) -> dict[str, Attempt]:
        """The attempts of the turn under way, the latest first."""
        found = {}
        for ticket in reversed(self.attempts):
            if self.attempts[ticket].old:
                break
            found[ticket] = self.attempts[ticket]
        return found

    def is_latest(self, ticket: str) -> bool:
        return next(reversed(self.attempts), None) == ticket and not self.attempts[ticket].old

    def attempted(self, ticket: str, attempt: Attempt) -> None:
        self.attempts[ticket] = attempt
        if len(self.attempts) > 2 * _KEPT_ATTEMPTS:
            self.attempts = dict(list(self.attempts.items())[-_KEPT_ATTEMPTS:])

    def answered(self, answer: Answered) -> None:
        ticket = answer.ticket
        if not ticket:
            self.batch[f"#{len(self.batch)}"] = answer
        elif (attempt := self.attempts.get(ticket)) is None:
            self.awaited.pop(ticket, None)
        else:
            if not attempt.taken:
                self.batch.pop(ticket, None)
                self.batch[ticket] = answer
            if not answer.shown:
                self.attempts[ticket] = Attempt(*attempt[:3], True, *attempt[4:])

    def matched(self, tickets: tuple[str, ...]) -> None:
        for ticket in tickets:
            if (attempt := self.attempts.pop(ticket, None)) and not attempt.answered:
                self.awaited[ticket] = attempt.call
            if len(self.awaited) > _KEPT_AWAITED:
                del self.awaited[next(iter(self.awaited))]
            if ticket in self.batch and not self.batch[ticket].shown:
                del self.batch[ticket]

    def end_turn(self, latest: bool, step: int, rules: Rules) -> list[Answered]:
        """Add the turn's answers to the streaks and to loop detection, and return them.

        An answer that no history has shown waits for the `latest` turn.
        """
        batch, self.batch = self.batch, {}
        shown = {one.call.signature for one in batch.values() if one.shown} if len(batch) > 1 else ()
        answers = []
        for ticket, answer in batch.items():
            if not (answer.shown or latest):
                self.batch[ticket] = answer
            # Of several tries of one call, the model has seen only the one that the history shows.
            elif answer.shown or answer.call.signature not in shown:
                answers.append(answer)
                if ticket in self.attempts:
                    self.attempts[ticket] = self.attempts[ticket]._replace(taken=True)
        for ticket, attempt in self.this_turn().items() if latest and self.attempts else ():
            self.attempts[ticket] = attempt._replace(old=True)
        if self.open_errors:
            tools = {answer.call.tool for answer in answers}
            self.open_errors = {key: one for key, one in self.open_errors.items() if one.tool not in tools}
        counted: set[Key] = set()
        for answer in answers:
            if answer.failure or (self.errors and not answer.refused):
                self._take(answer, counted, rules)
        if self.errors and not all(answer.failure or answer.refused for answer in answers):
            self.useful_turns += 1
        if telling := [answer for answer in answers if answer.result]:
            self.watch = self.watch.after(telling, step, rules.loop_rule)
            if self.uninterrupted is not None:
                self.uninterrupted = self.uninterrupted.after(telling, step, rules.loop_rule)
        if self.stuck or self.watch.loop:
            self._note_stuck(answers, rules)
        self.unreported += answers
        return answers

    def _note_stuck(self, answers: list[Answered], rules: Rules) -> None:
        looping = self.watch.loop.calls if self.watch.loop else ()
        for _, call, _, failure, *_ in (answer for answer in answers if not answer.refused):
            if failure is None and _is_edit(call, rules):
                self.stuck = []
            elif failure and failure.kind == "test_failure" and call.likeness in looping:
                self.stuck = [*dict.fromkeys([*self.stuck, call.likeness])][-_KEPT_AWAITED:]

    def is_stuck(self, call: CallSummary, rules: Rules) -> bool:
        """Whether this call reruns tests that were looping, with no edit since.

        Reading a file ends a loop, but it cannot change what a test does. This applies only to coding agents, since we
        know which of their calls are edits.
        """
        if call.likeness not in self.stuck or agents.workplace().agent is None:
            return False
        failed = {ticket for ticket, answer in self.batch.items() if answer.failure}
        return not any(
            one.ran and _is_edit(one.call, rules) for at, one in self.this_turn().items() if at not in failed
        )

    def streak_before(self, key: Key, call: CallSummary, result: str) -> tuple[str, int]:
        """The kind of failure that this result would be one more of, and how many of those have come in a row."""
        before = self.streaks[key]
        # A test or a repeated call may fail in a new way after other work, such as an edit. That is progress, so the
        # streak starts again.
        is_check = call.likeness == before.call or before.kind == "test_failure"
        has_moved = is_check and result != before.result and self.useful_turns > before.useful_turns
        return ("", 0) if has_moved else (before.kind, before.kind_turns)

    def _take(self, answer: Answered, counted: set[Key], rules: Rules) -> None:
        """`counted` holds the streaks that this turn has already added to."""
        call, failure = answer.call, answer.failure
        for key in (("", call.tool), *[(limit, use.key) for limit, use in call.each_use()]):
            before = self.streaks[key]
            if failure:
                another = key not in counted
                kind, earlier = self.streak_before(key, call, answer.result)
                kind_turns = earlier + another if failure.kind == kind else 1
                failures = before.failures + answer.is_counted
                self.streaks[key] = Streak(
                    failures,
                    before.turns + another,
                    failure.kind,
                    kind_turns,
                    call.likeness,
                    answer.result,
                    self.useful_turns,
                )
                counted.add(key)
            elif before.turns:
                self.streaks[key] = Streak(before.failures)
                counted.discard(key)
        if failure:
            self.open_errors.pop(cause := f"{failure.kind} {call.tool}", None)  # the latest comes last
            failed = Failed(call.tool, failure, self.streaks[streak_key(call, rules)].kind_turns)
            self.open_errors[cause] = failed
            self.errors.append(failed)
            del self.errors[:-KEPT_ERRORS]

    def user_spoke(self, event: UserSpoke) -> bool:
        """A message from a person ends a loop. Returns False if the message was not from a person."""
        if event.kind == "reminder":
            return False
        # No person interrupts twice running in the very same words, so both were a client's reminders.
        if event.kind == "interruption" and event.text == self.interruption:
            self.watch, self.uninterrupted = self.uninterrupted or self.watch, None
            return False
        self.uninterrupted = self.watch if event.kind == "interruption" else None
        self.watch, self.interruption, self.stuck = LoopWatch(), event.text, []
        return True
