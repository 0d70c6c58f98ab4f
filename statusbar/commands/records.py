"""Reading one journal's events as the log's records: one for each call, and one for each act of a person.

The store keeps no separate log. A call's admission, its result and its marks are separate events, which carry the same
ticket. So the first of them makes a record, and the later ones find that record by its ticket and fill it in.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from statusbar.commands.typed import is_called, kind_of
from statusbar.journal import format
from statusbar.journal.journal import Journal
from statusbar.rules.book import class_of
from statusbar.rules.fact import Fact
from statusbar.rules.once import Once
from statusbar.runtime import Runtime
from statusbar.tracker import events
from statusbar.tracker.amounts import ONE
from statusbar.tracker.events import CallSummary, Use
from statusbar.tracker.marks import APPROVAL, OPEN

_OUTCOMES = {"done": "succeeded", "free": "failed", "unknown": "unknown"}  # by the mark that a Once rule leaves


@dataclass(slots=True)
class Record:
    time: float | None  # earlier releases stored none
    kind: str
    conversation: str | None
    tenant: str | None
    uses: list[tuple[str, Use]] = field(default_factory=list)  # one for each quota and rule that picks the call
    rules: list[str] = field(default_factory=list)  # their ids; for a refusal, only those that stopped the call
    tool: str = ""
    call_id: str = ""
    amount: int | None = None
    outcome: str = ""
    reason: str = ""
    approval: str = ""
    by: str = ""
    signature: str = ""


@dataclass
class _Request:
    """A request for approval, with the record of each time that its call was made to wait."""

    records: list[Record]
    expires: float
    state: str = "waiting"
    by: str = ""
    used_by: str = ""  # the ticket of the call that has run on it


class Records:
    """Give it a journal's entries in their order, and then call `listed`."""

    def __init__(self, runtime: Runtime, conversation: str | None, tenant: str | None) -> None:
        self._runtime, self._whose = runtime, (conversation, tenant)
        self._journal = Journal(runtime)  # it turns the entries of earlier formats into today's events
        self._time: float | None = None
        self._records: list[Record] = []
        self._calls: dict[str, Record] = {}  # by ticket
        self._shown: dict[str, Record] = {}  # the latest call with each signature that only a history has shown
        self._shown_marks: dict[events.Key, str] = {}  # such a call's marks are stored before the call itself
        self._requests: dict[str, _Request] = {}  # by id
        self._asked: dict[str, _Request] = {}  # the latest for each signature
        self._claims: dict[events.Key, Record] = {}  # the latest call for each target of a Once rule

    def read(self, texts: Iterable[str]) -> None:
        try:
            for entry in map(format.loads, texts):
                self._time = entry[3] if len(entry) > 3 else None
                for agent, event in self._journal.events_of(entry):
                    if entry[0] == 2:  # its events are read in the light of those before them
                        self._journal.add(agent, event)
                    self._take(event)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise format.damaged() from error

    def open_claims(self) -> list[tuple[events.Key, Record]]:
        """The calls under a Once rule that have no outcome, and so may still be running."""
        return [
            (key, one) for key, one in self._claims.items() if one.kind and (one.outcome, one.reason) == ("unknown", "")
        ]

    def listed(self) -> list[Record]:
        now = self._runtime.clock()
        for request in self._requests.values():
            has_lapsed = request.state != "rejected" and now >= request.expires
            for record in request.records:
                record.outcome = "used" if request.used_by else "expired" if has_lapsed else request.state
        return [record for record in self._records if record.kind]

    def _take(self, event: events.TrackerEvent) -> None:
        match event:
            case events.Ran(ticket, call) if ticket not in self._calls:
                self._ran(ticket, call)
            case events.Refused(times=times) if times < 0:
                self._take_back(event.ticket, event.call, "refused")
            case events.Refused(ticket) if ticket not in self._calls:
                self._refused(event)
            case events.Cancelled(ticket, call):
                self._take_back(ticket, call, "ran")
            case events.Answered(refused=False, is_counted=True):
                self._answered(event)
            case events.Marked(rule) if rule == APPROVAL:
                self._request_marked(event)
            case events.Marked(rule) if kind_of(rule) == Once.KIND:
                self._claim_marked(event)
            case events.Adjusted(limit, key, label, granted=granted) if granted > 0:
                self._act("granted", limit, Use(key, label, granted), event.by).amount = granted
            case events.Reset(limit, key, label, by):
                self._act("reset", limit, Use(key, label, 0), by)
            case events.Raised(steps, tokens, usd, seconds):
                parts = {"steps": steps * ONE, "tokens": tokens * ONE, "usd": usd, "seconds": round(seconds * ONE)}
                for part, amount in parts.items():
                    if amount:
                        self._act("granted", "budget", Use(part, part, amount), event.by).amount = amount

    def _add(self, kind: str) -> Record:
        self._records.append(record := Record(self._time, kind, *self._whose))
        return record

    def _act(self, kind: str, limit: str, use: Use, by: str) -> Record:
        record = self._add(kind)
        record.uses, record.rules, record.by = [(limit, use)], [limit], by
        return record

    def _describe(self, record: Record, ticket: str, call: CallSummary, rules: Iterable[str]) -> Record:
        record.tool, record.call_id, record.signature = call.tool, call.id, call.signature
        record.uses, record.rules = call.each_use(), list(rules)
        record.uses.sort(key=lambda pair: pair[0] not in record.rules)
        record.amount = next((use.amount for id, use in record.uses if use.valid and self._sums(id, use)), None)
        if ticket:
            self._calls[ticket] = record
        return record

    def _sums(self, id: str, use: Use) -> bool:
        """Whether the quota adds up an amount. Without its settings, only its name or the figure can tell."""
        limit = self._runtime.limits.get(id)
        return limit.amount is not None if limit else not kind_of(id) and (" sum of " in id or use.amount != ONE)

    def _ran(self, ticket: str, call: CallSummary) -> None:
        rules = [id for id in call.uses if not id.startswith(f"{Fact.KIND}: ")]  # a fact decides nothing
        record = self._describe(self._add("ran"), ticket, call, rules)
        if not ticket:
            self._shown[call.signature] = record
            for id, use in record.uses:
                if state := self._shown_marks.pop((id, use.key), None):
                    record.outcome = _OUTCOMES.get(state, "unknown")

    def _refused(self, event: events.Refused) -> None:
        ticket, call, verdict = event.ticket, event.call, event.verdict
        request = self._asked.get(call.signature) if verdict in ("waiting", "rejected") else None
        if request and verdict == "waiting":
            first = request.records[0]
            record = self._add("waiting") if first.signature else first
            request.records += [] if record is first else [record]
        else:
            record = self._add("refused")
            record.reason = verdict
        self._describe(record, ticket, call, request.records[0].rules if request else self._stopping(event))
        record.approval = request.records[0].approval if request else ""

    def _stopping(self, event: events.Refused) -> list[str]:
        """A refusal has its rule's name, which several rules on one tool may share. Its verdict tells them apart."""
        ids = [
            id
            for id in event.call.uses
            if (kind := kind_of(id))
            and event.verdict in class_of(kind).SENTENCES
            and is_called(self._runtime, id, event.by)
        ]
        return ids if len(ids) == 1 else [event.by] if event.by else []

    def _take_back(self, ticket: str, call: CallSummary, kind: str) -> None:
        """Earlier formats also took back calls that had no ticket."""
        alike = (one for one in reversed(self._records) if (one.kind, one.signature) == (kind, call.signature))
        if record := self._calls.get(ticket) if ticket else next(alike, None):
            record.kind = ""
            if record.approval and kind == "ran":
                self._requests[record.approval].used_by = ""

    def _answered(self, answer: events.Answered) -> None:
        record = self._calls.get(answer.ticket) if answer.ticket else self._shown.pop(answer.call.signature, None)
        if record is None or record.kind != "ran":
            return
        record.call_id = record.call_id or answer.call.id
        # The guard has seen the tool's own result, so a history's later word does not replace it.
        if answer.failure and not record.reason and record.outcome != "succeeded":
            record.reason = answer.failure.kind
        record.outcome = record.outcome or ("failed" if answer.failure else "succeeded")

    def _claim_marked(self, mark: events.Marked) -> None:
        key = mark.rule, mark.key
        if mark.by is not None:
            record = self._act("settled", mark.rule, Use(mark.key, mark.label, 0), mark.by)
            record.outcome = "done" if mark.state == "done" else "not done"
            if call := self._claims.pop(key, None):
                record.tool, record.call_id, record.amount = call.tool, call.call_id, call.amount
        elif not mark.ticket:
            self._shown_marks[key] = mark.state
        elif call := self._calls.get(mark.ticket):
            # Whatever has cut a call short has left no mark, so it is unknown until one says otherwise.
            call.outcome = "unknown" if mark.state in OPEN else _OUTCOMES[mark.state]
            self._claims[key] = call if mark.begins else self._claims.get(key, call)

    def _request_marked(self, mark: events.Marked) -> None:
        note = mark.note
        if mark.state == "waiting":
            record = self._add("waiting")
            record.tool, record.rules, record.approval = note["tool"], note["rules"], mark.ticket
            self._requests[mark.ticket] = self._asked[mark.key] = _Request([record], (mark.at or 0) + note["lasts"])
        elif mark.state == "used":
            request, call = self._asked[mark.key], self._calls[mark.ticket]
            request.used_by, call.approval, call.by = mark.ticket, request.records[0].approval, request.by
        else:
            request = self._requests[mark.ticket]
            request.state, request.by, request.expires = mark.state, note["by"], (mark.at or 0) + note["lasts"]
            answer = replace(request.records[0], time=self._time, kind=mark.state, by=request.by, reason=note["why"])
            self._records.append(replace(answer, outcome=""))
