"""Reconciling the calls in a history with the executions that the guard recorded."""

from collections.abc import Callable, Container, Hashable, Sequence

from statusbar.history.turns import Call, Result, Turn, pair_results
from statusbar.tracker.digests import digest_value
from statusbar.tracker.facts import (
    MODEL_TURN,
    USER_TURN,
    Adjusted,
    Answered,
    Fact,
    Note,
    Run,
    TodosWritten,
    Unrecorded,
)
from statusbar.tracker.refusals import Claim, read_refusal, subject_of
from statusbar.tracker.rules import Rules
from statusbar.tracker.tally import Tally

_KEPT_STRAYS = 1000

# A loop may change a call's arguments before running it, so a call looks for its execution ever more loosely.
LIKENESSES: tuple[Callable[[Note | Run], Hashable], ...] = (
    lambda call: call.signature,
    lambda call: (call.tool, *(target.key for target in call.targets.values())),
    lambda call: call.tool,
)


class Books:
    """Every execution counts. A call in the history counts only if no execution is its own and it was not refused."""

    def __init__(self, rules: Rules, turned_away: Container[str] = ()) -> None:
        self.rules = rules
        self.tally = Tally(rules)
        self.pending: dict[str, Run] = {}  # by ticket: admitted, not yet in the tally
        self.strays: dict[str, Run] = {}  # in the tally, but their calls have not been seen
        self._turned_away = turned_away  # signatures that this process refused for a reason other than a limit
        # What changed since `take_changes`.
        self.facts: list[Fact] = []
        self.matched: list[str] = []

    def copy(self) -> "Books":
        twin = Books(self.rules, self._turned_away)
        twin.tally, twin.pending, twin.strays = self.tally.copy(), self.pending.copy(), self.strays.copy()
        return twin

    def take_changes(self) -> tuple[list[Fact], list[str]]:
        changes = self.facts, self.matched
        self.facts, self.matched = [], []
        return changes

    def record(self, fact: Fact) -> None:
        self.tally.apply(fact)
        self.facts.append(fact)
        if type(fact) is Run:
            self.pending.pop(fact.ticket, None)
            if not fact.refund:
                self.strays[fact.ticket] = fact
                if len(self.strays) > _KEPT_STRAYS:
                    del self.strays[next(iter(self.strays))]

    def match(self, ticket: str) -> None:
        self.strays.pop(ticket, None)
        self.matched.append(ticket)

    def count_pending(self) -> None:
        for run in list(self.pending.values()):
            self.record(run)

    def settle(
        self,
        turn: Turn,
        notes: Sequence[Note],
        *,
        last: bool,
        known: Container[int] = (),
        denied: Sequence[Note] = (),
        alone: bool = True,
    ) -> None:
        """Enter one turn. The `last` takes in all other executions too.

        `known` calls were entered before. `denied` ones were refused by the guard, however the loop then worded that.
        Unless the history is `alone` in its conversation, a spare execution may be another's rather than a retry.
        """
        if turn.model:
            self.record(MODEL_TURN)
        entries = [
            (call, note, result, read_refusal(result.value) if result else None)
            for index, (call, note, result) in enumerate(
                zip(turn.calls, notes, pair_results(turn.calls, turn.results), strict=True)
            )
            if index not in known
        ]
        runs: dict[int, Run] = {}
        if self.pending or self.strays:
            answered: dict[int, Note] = {}
            not_run: dict[int, Note] = {}
            for index, (_, note, result, claim) in enumerate(entries):
                (not_run if claim or (result and result.skipped) else answered)[index] = note
            self._claim_runs(answered, runs, LIKENESSES)
            self._claim_runs(not_run, runs, LIKENESSES[:2])
        refusals = []
        unexplained = [LIKENESSES[1](note) for note in denied]
        for index, (call, note, result, claim) in enumerate(entries):
            # In its call's place, so that a process which saw no executions builds the same bar.
            if run := runs.get(index):
                if run.ticket in self.pending:
                    self._count_run(run, note)
                self.match(run.ticket)
            if run is None and unexplained and LIKENESSES[1](note) in unexplained:
                unexplained.remove(LIKENESSES[1](note))
                outcome = "" if claim and claim.limit is None else "refused"
                self.record(Answered(note.tool, note.targets, note.likeness, outcome, refused=True))
            elif claim and self._can_be_refused(note, claim):
                refusals.append((note, claim, index in runs))
                # A blocked loop must stay blocked, so its refusals do not count as a change.
                outcome = "refused" if claim.limit is not None else ""
                self.record(Answered(note.tool, note.targets, note.likeness, outcome, refused=True))
            elif result and result.skipped:
                self.record(Answered(note.tool, note.targets, note.likeness, digest_value(result.value), refused=True))
            else:
                self._enter(call, note, result, runs.get(index))
        if last:
            self.count_pending()
            if self.strays and runs and alone:
                self._match_retries({run.signature for run in runs.values()})
        for note, claim, ran in refusals:
            if claim.limit is not None and not ran:
                self._honour(note, claim)
        if turn.user:
            self.record(USER_TURN)

    def _count_run(self, run: Run, note: Note) -> None:
        self.record(run)
        for series in self.rules.catalogue.for_tool(note.tool):
            if series.per is not None and series.id not in run.targets and series.id in note.targets:
                self.record(Adjusted(series.id, note.targets[series.id], 1, 1))  # set up since the call ran

    def answer(self, call: Call, note: Note, result: Result) -> None:
        """Enter the outcome of a call that was counted earlier."""
        before = self.tally.streak_tab(note.tool, note.targets)
        failure = self.rules.failure(call, result, before.last_kind, before.kind_streak)
        self.record(Answered(note.tool, note.targets, note.likeness, digest_value(result.value), failure))

    def _claim_runs(
        self, notes: dict[int, Note], runs: dict[int, Run], likenesses: Sequence[Callable[[Note | Run], Hashable]]
    ) -> None:
        for strictness, likeness in enumerate(likenesses):
            if not notes:
                return
            # An old stray is never claimed by its tool's name alone.
            pool = [*self.pending.values(), *(self.strays.values() if strictness < 2 else ())]
            alike: dict[Hashable, list[Run]] = {}
            claimed = {run.ticket for run in runs.values()}
            for run in reversed(pool):
                if not run.refund and run.ticket not in claimed:
                    alike.setdefault(likeness(run), []).append(run)
            for index, note in list(notes.items()):
                if found := alike.get(likeness(note)):
                    runs[index] = found.pop()
                    del notes[index]

    def _match_retries(self, signatures: set[str]) -> None:
        for run in list(self.strays.values()):
            if run.signature in signatures:
                self.match(run.ticket)

    def _enter(self, call: Call, note: Note, result: Result | None, run: Run | None) -> None:
        targets = {**note.targets, **run.targets} if run else note.targets
        failure = None
        if result:
            before = self.tally.streak_tab(note.tool, targets)
            failure = self.rules.failure(call, result, before.last_kind, before.kind_streak)
        if run is None:
            self.record(Unrecorded(note.tool, targets, failure is not None))
        if result:
            self.record(Answered(note.tool, targets, note.likeness, digest_value(result.value), failure))
        if note.todos is not None and failure is None:
            self.record(TodosWritten(note.todos))

    def _can_be_refused(self, note: Note, claim: Claim) -> bool:
        if claim.limit is not None:
            return any(series.quota for series in self.rules.catalogue.for_tool(note.tool))
        blocked = self.rules.loop_rule(note.tool).block and self.tally.watch.would_continue(note.likeness)
        return blocked or note.signature in self._turned_away

    def _honour(self, note: Note, claim: Claim) -> None:
        """A refusal says that a limit was reached, so believing a forged one can only take calls away."""
        limited = [series for series in self.rules.catalogue.for_tool(note.tool) if series.quota]
        named = [series for series in limited if subject_of(series) == claim.subject and series.quota]
        named = [series for series in named if series.quota and series.quota.limit == claim.limit]
        for series in named[:1] or limited:
            target = note.targets.get(series.id)
            if series.quota is None or series.live or target is None:
                continue
            left = series.quota.limit - self.tally.tab(series.id, target.key).used
            # Refunds may have made room since. A refusal that fits no quota cannot be checked, so it costs one call.
            if left > 0 and not (named and series.quota.refund_failures):
                self.record(Adjusted(series.id, target, 0, left if named else 1))
