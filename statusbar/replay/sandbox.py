"""The real ledger, cut off from the configured store and from the clock."""

from collections.abc import Sequence

from statusbar.apis.base import Api
from statusbar.history.turns import Result, Turn, pair_results
from statusbar.ledger.admission import Ticket, admit
from statusbar.ledger.services import Services
from statusbar.ledger.unnamed import UnnamedConversation
from statusbar.projector.counts import Key
from statusbar.replay.report import Violation
from statusbar.settings import Settings
from statusbar.stores import MemoryStore
from statusbar.tracker.facts import Note
from statusbar.tracker.refusals import QuotaExceeded, Refusal, over_limit, reason_of
from statusbar.tracker.state import Readings
from statusbar.tracker.tally import Tally


class _StoppedStore(MemoryStore):
    """A recording has no times, so no window reopens, however long the replay itself takes."""

    def _expire(self) -> float:
        return 0.0


class Sandbox(Services):
    """For one run, which is taken to have had the bar from its first request."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.model_copy(update={"rows": (), "backfill": True, "on_event": None}), _StoppedStore())

    def read_live(self, keys: Sequence[Key], tally: Tally, owner: str) -> Readings:
        return {key: (tally.tab(*key).used, None) for key in keys if self.catalogue.series[key[0]].live}


def guards_anything(settings: Settings) -> bool:
    return bool(settings.quotas) or any(rule.block for rule in settings.loops)


class GuardedRun(UnnamedConversation):
    """The run as it would have gone behind the guard, had the model asked for the same calls."""

    def __init__(self, settings: Settings, api: Api) -> None:
        super().__init__(Sandbox(settings), api)

    def play(self, turn: Turn, step: int, already_refused: Sequence[bool]) -> list[Violation | None]:
        notes = self.notes(turn)
        violations: list[Violation | None] = []
        calls, results = [], []
        for index, (note, result) in enumerate(zip(notes, pair_results(turn.calls, turn.results), strict=True)):
            violation = None
            if not already_refused[index]:
                verdict = self._admit(note)
                if isinstance(verdict, Refusal):
                    violation = _violation(step, note, verdict, refused=True)
                    result = Result("", verdict)
                else:
                    violation = self._past_a_shown_limit(step, note)
                    if result:
                        verdict.finish(RuntimeError(result.value) if result.failed else result.value)
            violations.append(violation)
            # Recorded ids may repeat or be missing, and these pairs are already known.
            calls.append(turn.calls[index]._replace(id=str(index)))
            if result:
                results.append(result._replace(call_id=str(index)))
        self.books.settle(turn._replace(calls=calls, results=results), notes, last=True)
        self.books.take_changes()
        self._in_flight.clear()
        return violations

    def _admit(self, note: Note) -> Ticket | Refusal:
        try:
            return admit(self, None, note, None)
        except QuotaExceeded as error:
            return Refusal(error)

    def _past_a_shown_limit(self, step: int, note: Note) -> Violation | None:
        for series in self.services.catalogue.for_tool(note.tool):
            quota = series.quota
            if (
                quota
                and quota.on_limit == "show"
                and self.local_use(series.id, note.targets[series.id].key) > quota.limit
            ):
                return _violation(step, note, over_limit(series), refused=False)
        return None


def _violation(step: int, note: Note, refusal: Refusal, refused: bool) -> Violation:
    target = ", ".join({target.label: None for target in note.targets.values() if target.label})
    return Violation(step, note.tool, target, reason_of(refusal), refused)
