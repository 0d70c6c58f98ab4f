"""`statusbar unknown` and `settle`: the calls under a Once rule that may or may not have taken effect.

A Once rule holds each target by a claim, which is a few counters in the store (see `conversation/claims.py`). A claim
that is open but no longer running has an unknown outcome. So the claims say which targets to list, and the log's
records supply the details of each call.
"""

from dataclasses import replace
from typing import Annotated, NamedTuple

import typer
from typer import Argument, Option

from statusbar.commands.listing import print_records
from statusbar.commands.log import matching
from statusbar.commands.logbook import Logbook, Place, marked, places_of, without_tenant
from statusbar.commands.records import Record
from statusbar.commands.stored import (
    BarFlag,
    ByFlag,
    ConfigFlag,
    JsonFlag,
    OnlyConversationFlag,
    OnlyTenantFlag,
    StoreFlag,
    fail,
    opened,
    person,
    quoted,
    stored_agent,
    whose_text,
)
from statusbar.commands.typed import kind_of
from statusbar.conversation.agent import Agent
from statusbar.conversation.claims import FOR_EVER, OPEN, RUNNING, is_alive
from statusbar.conversation.grants import target_for
from statusbar.conversation.settling import find_once, settle_target
from statusbar.journal.editing import ERASED
from statusbar.journal.journal import Journal
from statusbar.rules.base import OWN
from statusbar.rules.book import Entry
from statusbar.rules.once import Once
from statusbar.runtime import Runtime
from statusbar.stores.protocol import Counter
from statusbar.stores.seals import SEAL, seal
from statusbar.tracker.events import Use
from statusbar.tracker.limits import Limit
from statusbar.tracker.targets import Target

_HAS_ONCE = f'"{Once.KIND}: '  # every journal entry that involves a Once rule holds this text


class _Case(NamedTuple):
    call: Record  # its `uses` begin with the rule and the target in question
    counter: Counter | None  # the claim's "open" counter; a call that only a history has shown has no claim


def unknown(
    conversation: OnlyConversationFlag = None,
    tenant: OnlyTenantFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List the calls under a Once rule whose outcome is unknown, and that nobody has settled.

    Such a call timed out, raised an exception or was cut short, so it may have taken effect. It cannot be made again
    until someone has checked and has run `statusbar settle`.
    """
    with opened(store, config, bar) as runtime:
        cases, faults = _cases(runtime, conversation, tenant)
    print_records([case.call for case in cases], "unknown", as_json=as_json, none="No outcome is unknown.")
    if faults:
        fail("\n".join(faults), 1)


def settle(
    rule: Annotated[
        str, Argument(help="This is the Once rule's name as `statusbar unknown` lists it, or its tool's name.")
    ],
    target: Annotated[
        str | None,
        Argument(help="This is the call's target, such as an order's id. Leave it out if the rule has no targets."),
    ] = None,
    done: Annotated[
        bool | None,
        Option("--done/--not-done", help="Say whether the call took effect. After --not-done, it may be made again."),
    ] = None,
    override: Annotated[
        bool,
        Option(
            "--override",
            help="Settle a target that counts as done, as when a failure was taken for a success. "
            "It needs the rule's settings, from --config or --bar.",
        ),
    ] = False,
    by: ByFlag = None,
    conversation: OnlyConversationFlag = None,
    tenant: OnlyTenantFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    bar: BarFlag = None,
) -> None:
    """Record whether a call with an unknown outcome took effect.

    Check first with the system that the tool calls, because a wrong --not-done lets the effect happen twice.
    """
    if done is None:
        fail("Say whether the call took effect, with --done or --not-done.", 2)
    with opened(store, config, bar) as runtime:
        try:
            if override:
                entry = find_once(runtime, rule)
                call = _latest_call(runtime, entry, target, conversation, tenant)
            else:
                call, counter = _only_case(runtime, _cases(runtime, conversation, tenant)[0], rule, target)
                entry = _entry(runtime, call.uses[0][0], counter)
            (id, use), agent = call.uses[0], Agent(Journal(runtime, call.conversation, call.tenant))
            settle_target(agent, entry, Target(use.key, use.label), done, person(by), override=override)
        except ValueError as error:
            fail(str(error), 1)
    subject = (
        f"{quoted(id)}{f' for {quoted(use.label)}' if use.key else ''}{whose_text(call.conversation, call.tenant)}"
    )
    typer.echo(f"Settled {subject} as {'done' if done else 'not done, so the call may be made again'}.")


def _latest_call(
    runtime: Runtime, entry: Entry, target: str | None, conversation: str | None, tenant: str | None
) -> Record:
    """The latest call for a target. Its conversation remembers the outcome too, so it must hear of the settlement."""
    stored_agent(runtime, conversation, tenant)
    book, id, limit = Logbook(runtime, conversation, tenant), entry.ids[OWN], entry.limits[OWN]
    wanted = Use(*target_for(limit, target))
    calls = [
        _about(call, id, use)
        for name in book.names()
        for call in book.records(name, _HAS_ONCE)
        for its_id, use in call.uses
        if call.kind == "ran" and its_id == id and seal(use.key) == seal(wanted.key)
    ]
    owners = {(one.conversation if limit.scope == "conversation" else None, one.tenant) for one in calls}
    if limit.scope != "shared" and len(owners) > 1:
        fail(f"Nothing was settled: that target has calls in more than one {limit.scope}. Add --{limit.scope}.", 1)
    unlisted = Record(None, "ran", conversation, tenant, [(id, wanted)], [id])  # as if its conversation had no id
    return max(calls, key=lambda one: one.time or 0, default=unlisted)


def _only_case(runtime: Runtime, cases: list[_Case], rule: str, target: str | None) -> _Case:
    fitting = [
        case
        for case in cases
        if (target is not None or not case.call.uses[0][1].key)
        and any(matching(runtime, [replace(case.call, uses=case.call.uses[:1])], rule, target))
    ]
    subject = f"{quoted(rule)}{'' if target is None else f' for {quoted(target)}'}"
    if not fitting and target is None and any(matching(runtime, [case.call for case in cases], rule, None)):
        fail(f"Nothing was settled: give the target after {subject}. `statusbar unknown` lists the targets.", 1)
    if not fitting:
        cure = "`statusbar unknown` lists those that are. For a target that wrongly counts as done, add --override."
        fail(f"Nothing was settled: no outcome of {subject} is unknown. {cure}", 1)
    if len(fitting) > 1:
        calls = [f"  {quoted(call.rules[0])}{whose_text(call.conversation, call.tenant)}" for call, _ in fitting]
        cure = "Give the rule's name as it is here, and --conversation or --tenant."
        fail("\n".join([f"Nothing was settled: {len(calls)} outcomes of {subject} are unknown. {cure}", *calls]), 1)
    return fitting[0]


def _cases(runtime: Runtime, conversation: str | None, tenant: str | None) -> tuple[list[_Case], list[str]]:
    stored_agent(runtime, conversation, tenant)
    book, claims = Logbook(runtime, conversation, tenant), _unknown_claims(runtime, "")
    latest: dict[Place, Record] = {}  # the latest word on each of those claims, in whichever conversation
    cases = []
    for name in book.names():
        records = [one for one in book.records(name, _HAS_ONCE) if one.kind in ("ran", "settled")]
        calls = {(id, use.key): _about(one, id, use) for one in records for id, use in one.uses if _is_once(id)}
        claims |= _unknown_claims(runtime, name) if calls else {}
        for key, call in calls.items():
            if place := next((one for one in places_of(call, *key) if one in claims), None):
                latest[place] = max(call, latest.get(place, call), key=lambda one: one.time or 0)
            elif call.outcome == "unknown" and _is_unknown_by_history(runtime, call):
                cases.append(_Case(call, None))
    for place, counter in claims.items():
        id, owner = without_tenant(place[1])
        if (found := latest.get(place)) and found.outcome == "unknown":
            cases.append(_Case(found, counter))
        elif conversation is None and not place[0] and tenant in (None, owner):
            # Its conversation had no id, or has been forgotten.
            use = Use(counter.target, ERASED if counter.target.startswith(SEAL) else counter.target)
            cases.append(_Case(Record(None, "ran", None, owner, [(id, use)], [id], outcome="unknown"), counter))
        elif found and place[0]:
            cases.append(_Case(replace(found, outcome="unknown"), counter))
    return cases, book.faults


def _is_once(id: str) -> bool:
    return kind_of(id) == Once.KIND


def _about(record: Record, id: str, use: Use) -> Record:
    return replace(record, rules=[id], uses=[(id, use), *[other for other in record.uses if other != (id, use)]])


def _unknown_claims(runtime: Runtime, owner: str) -> dict[Place, Counter]:
    """Find the claims that are open but not running.

    A listing is not atomic. The open claims are read both before and after the running ones, so that a call which
    begins or ends meanwhile is not mistaken for one that was cut short.
    """
    if not (before := marked(runtime.store, owner, OPEN)):
        return {}
    running = {place for place, (_, process) in marked(runtime.store, owner, RUNNING).items() if is_alive(process)}
    after = marked(runtime.store, owner, OPEN)
    return {place: counter for place, (counter, _) in after.items() if place in before and place not in running}


def _is_unknown_by_history(runtime: Runtime, call: Record) -> bool:
    """A call that only a history has shown has no claim, so its conversation's mark says whether it is unknown."""
    (journal := Journal(runtime, call.conversation, call.tenant)).catch_up()
    (id, use), limit = call.uses[0], runtime.limits.get(call.rules[0])
    mark = journal.totals.marks[id, use.key]
    has_lapsed = limit and limit.window and runtime.clock() >= (mark.at or 0) + limit.window
    return mark.state == "unknown" and not mark.ticket and not has_lapsed


def _entry(runtime: Runtime, id: str, counter: Counter | None) -> Entry:
    """Rebuild the rule from its claim. This works without the settings, and after the rule was edited or removed."""
    entries = runtime.rulebook.entries if runtime.rulebook else []
    title = next((entry.rule.title for entry in entries if entry.ids[OWN] == id), id.partition(": ")[2])
    scope, window = "conversation", None
    if counter:
        scope = scope if counter.conversation else "shared" if counter.quota == OPEN + id else "tenant"
        window = None if counter.window == FOR_EVER else counter.window
    # A retry may have begun since the claim was read, and its "running" counter is named by the rule's timeout.
    running = marked(runtime.store, counter.conversation, RUNNING) if counter else {}
    place = counter and (counter.conversation, counter.quota.removeprefix(OPEN), seal(counter.target))
    timeout = running[place][0].window if place in running else None
    rule = Once(title, window=window, timeout=timeout or Once.timeout)
    return Entry(rule, {OWN: Limit(id, (), None, "exact", scope=scope, window=window, role=OWN)}, {OWN: id})
