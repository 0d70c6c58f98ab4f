"""Deciding whether one call may run, and charging every quota that applies or none."""

from collections import Counter
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from statusbar.ledger.conversation import Conversation, OpenCall
from statusbar.ledger.journal import encode
from statusbar.ledger.named import NamedConversation
from statusbar.ledger.services import Services, counter_of
from statusbar.stores import StoreError
from statusbar.stores.protocol import Charge, Entry
from statusbar.tracker.facts import Note, Run
from statusbar.tracker.quotas import Quota, Series
from statusbar.tracker.refusals import QuotaExceeded, Refusal, not_run, over_limit

_ATTEMPTS = 50
_KEPT_REFUSALS = 10_000

Key = tuple[str, str]


@dataclass(slots=True)
class Ticket:
    """An admitted call."""

    conversation: Conversation
    run: Run
    in_store: bool

    @property
    def refundable(self) -> bool:
        return any(quota.refund_failures for _, quota in _quotas(self.conversation.services, self.run.tool))

    def finish(self, outcome: Any) -> None:
        """`outcome` is the tool's result or its exception."""
        conversation, run = self.conversation, self.run
        services = conversation.services
        if not self.refundable or services.rules.error(run.tool, outcome) is None:
            return
        given_back = [series for series, quota in _quotas(services, run.tool) if quota.refund_failures]
        targets = {series.id: run.targets[series.id] for series in given_back}
        refund = Run(f"{run.ticket}-", run.tool, run.signature, targets, refund=True)
        counters = [
            counter_of(series, targets[series.id].key, conversation.owner)
            for series in given_back
            if _in_store(series, conversation)
        ]
        with conversation.lock:
            conversation.ran(refund)
        if counters and self.in_store:
            entry = None if conversation.name is None else Entry(conversation.name, encode(refund))
            try:
                services.store.refund([Charge(counter, None) for counter in counters], run.ticket, entry)
            except StoreError as error:  # the call stays spent, which is the safe side
                services.reporter.report("store_error", run.tool, conversation.name, str(error))


def _quotas(services: Services, tool: str) -> list[tuple[Series, Quota]]:
    return [(series, series.quota) for series in services.catalogue.for_tool(tool) if series.quota]


def _in_store(series: Series, conversation: Conversation) -> bool:
    return series.live or conversation.name is not None


def turn_away(services: Services, note: Note, name: str | None, reason: str) -> Refusal:
    """Refuse for a reason other than a limit. Only this memory lets the history count such a call as not run."""
    services.turned_away[note.signature] = None
    if len(services.turned_away) > _KEPT_REFUSALS:
        services.turned_away.pop(next(iter(services.turned_away)), None)
    refusal = not_run(reason)
    services.reporter.report("refused", note.tool, name, reason, _labels(note))
    return refusal


def _labels(note: Note) -> str:
    return ", ".join({target.label: None for target in note.targets.values() if target.label})


def admit(
    conversation: Conversation, call: OpenCall | None, note: Note, error_before: StoreError | None
) -> Ticket | Refusal:
    """`error_before` is the store's latest error from before the call began to wait for a thread or a lock."""
    services, name = conversation.services, conversation.name
    run = Run(token_hex(8), note.tool, note.signature, note.targets)
    fault = None
    with conversation.lock:
        try:
            # Calls queued behind one that has just timed out would otherwise each wait as long again.
            if services.latest_store_error is not error_before and services.latest_store_error:
                raise StoreError(str(services.latest_store_error))
            verdict = _decide(conversation, call, note, run, use_store=True)
        except StoreError as error:
            if services.latest_store_error is error_before:
                services.latest_store_error = error
            fault = str(error)
            if services.settings.on_store_error == "allow":
                verdict = _decide(conversation, call, note, run, use_store=False)
            else:
                verdict = f"its limit could not be checked: {fault}"
        if verdict is None:
            conversation.ran(run)
        else:
            conversation.denied.append(note)
        if call:
            call.decided = True
        elif conversation.awaits_reply:
            conversation.ran_early.append(note.signature)
    if fault:
        services.reporter.report("store_error", note.tool, name, fault)
    if verdict is None:
        services.reporter.report("admitted", note.tool, name, content=_labels(note))
        return Ticket(conversation, run, in_store=fault is None)
    if isinstance(verdict, str):
        return turn_away(services, note, name, verdict)
    refusal = over_limit(verdict)
    services.reporter.report("refused", note.tool, name, str(refusal), _labels(note))
    if verdict.quota and verdict.quota.on_limit == "raise":
        raise QuotaExceeded(refusal)
    return refusal


def _decide(
    conversation: Conversation, call: OpenCall | None, note: Note, run: Run, use_store: bool
) -> Series | str | None:
    """The full quota or another reason to refuse; or None, once the store is charged."""
    services = conversation.services
    named = conversation if use_store and isinstance(conversation, NamedConversation) else None
    if services.rules.loop_rule(note.tool).block:
        if named:
            named.catch_up()
        if conversation.books.tally.watch.would_continue(note.likeness):
            return "this call would continue a loop"
    for _ in range(_ATTEMPTS):
        reserved = _reserved(conversation, call) if use_store and call and not call.decided else {}
        charged, charges = [], []
        for series, quota in _quotas(services, note.tool):
            key = (series.id, note.targets[series.id].key)
            room = None if quota.on_limit == "show" else max(_room(conversation, series, key) - reserved.get(key, 0), 0)
            if use_store and _in_store(series, conversation):
                charged.append(series)
                charges.append(Charge(counter_of(series, key[1], conversation.owner), room))
            elif room == 0:
                return series
        if not charges and not named:
            return None
        text = encode(run) if named else ""
        entry = Entry(named.name, text, named.replica.version) if named else None
        admission = services.store.admit(charges, run.ticket, entry)
        if named:
            named.replica.admitted = {text: run}
        if not (admission.stale and named):
            return None if admission.refused_by is None else charged[admission.refused_by]
        named.catch_up()
    raise StoreError("too many workers are writing to this conversation at once")


def _room(conversation: Conversation, series: Series, key: Key) -> int:
    """What the limit leaves, before the store's own counter is taken off."""
    assert series.quota
    return series.quota.limit - (0 if series.live else conversation.local_use(*key))


def _reserved(conversation: Conversation, call: OpenCall) -> dict[Key, int]:
    """The room that earlier calls of the batch will take, so that the first calls run, whichever thread is quickest."""
    batch = conversation.open_calls
    waiting = [earlier.note for earlier in batch[: batch.index(call)] if not earlier.decided] if call in batch else []
    if not waiting:
        return {}
    services = conversation.services
    needs = [
        {
            (series.id, note.targets[series.id].key): series
            for series, quota in _quotas(services, note.tool)
            if quota.on_limit != "show"
        }
        for note in waiting
    ]
    involved = {key: series for need in needs for key, series in need.items()}
    if not any(key[0] in call.note.targets and call.note.targets[key[0]].key == key[1] for key in involved):
        return {}
    room = {key: _room(conversation, series, key) for key, series in involved.items()}
    stored = {key: series for key, series in involved.items() if _in_store(series, conversation)}
    if stored:
        charges = [Charge(counter_of(series, key[1], conversation.owner), None) for key, series in stored.items()]
        for key, usage in zip(stored, services.store.usage(charges), strict=True):
            room[key] -= int(usage.used)
    reserved: Counter[Key] = Counter()
    for need in needs:
        if all(reserved[key] < room[key] for key in need):
            reserved.update(need.keys())
    return reserved
