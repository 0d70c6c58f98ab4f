"""The counts in a store as an operator sees them: each with its grants, with or without the settings that made it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from statusbar.commands.hooked import short_name
from statusbar.commands.logbook import without_tenant
from statusbar.commands.typed import OWN_NORMALISER, kind_of, typed_target
from statusbar.conversation.agent import Agent
from statusbar.conversation.grants import add_grant, checked_grant, find_limit
from statusbar.conversation.readings import GRANTS, grants_of
from statusbar.journal.editing import ERASED
from statusbar.journal.journal import ACTS, Journal
from statusbar.masking import mask
from statusbar.stores.protocol import Charge, Counter
from statusbar.stores.seals import SEAL, seal
from statusbar.tracker.amounts import amount_of, number_of
from statusbar.tracker.events import Adjusted, Reset
from statusbar.tracker.limits import Limit
from statusbar.tracker.targets import Target, target_of

_BATCH = 500  # how many counters go in one step, so that running workers are not held up
# A quota with no name of its own says in its name when it is a conversation's.
_OWN_COUNT = re.compile(r"(?<!\ds) \(conversation\)(?: #\d+)?$")


class StoredCount(NamedTuple):
    """The count of one quota for one target. Amounts are in billionths."""

    counter: Counter
    quota: str
    tenant: str | None = None
    granted: int = 0
    unguarded: int = 0  # what only a conversation's journal holds

    @property
    def in_journal(self) -> bool:
        return bool(self.counter.conversation) and not self.counter.window


class Counts:
    """The counts of a named conversation. For an agent with no name, these are the shared and tenant counts."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._journal = agent, agent.journal
        self._store, self._limits = agent.runtime.store, agent.runtime.limits
        self.all = sorted(self._read(), key=lambda count: (count.quota, count.tenant or "", count.counter.target))

    def _read(self) -> Iterator[StoredCount]:
        name, tenant = self._journal.name or "", self._journal.tenant
        granted: dict[Counter, int] = {}
        for counter, amount in self._store.counters(name):
            if counter.quota.startswith(GRANTS):
                granted[counter._replace(quota=counter.quota.removeprefix(GRANTS))] = amount_of(amount)
            else:
                granted.setdefault(counter, 0)
        unguarded: dict[Counter, int] = {}
        self._journal.catch_up()
        for (id, target), count in self._journal.totals.counts.items():
            counter, limit = Counter(id, target, name), self._limits.get(id)
            is_own = limit.cap is not None and not limit.live if limit else _OWN_COUNT.search(id)
            if counter in granted or count.granted or (is_own and count.uncharged > 0):
                granted[counter], unguarded[counter] = count.granted, max(count.uncharged, 0)
        for counter, more in granted.items():
            quota, owner = (counter.quota, None) if name else without_tenant(counter.quota)
            if self._is_quota(quota) and (name or tenant in (None, owner)):
                yield StoredCount(counter, quota, owner, more, unguarded.get(counter, 0))

    def _is_quota(self, id: str) -> bool:
        """The store also keeps counters for rules and for its own bookkeeping. Resetting one could pay twice."""
        limit = self._limits.get(id)
        return not limit.role if limit else not (id.startswith("~") or kind_of(id))

    def select(self, quota: str | None, target: str | None) -> list[StoredCount]:
        """`quota` is a name as listed, or a tool's."""
        counts = self.all
        if quota is not None:
            of_tool = {id for id, limit in self._limits.items() if quota in limit.tools}
            named = [count for count in counts if count.quota == quota]
            if named or quota in self._limits:
                counts = named
            else:
                counts = [one for one in counts if one.quota in of_tool or one.quota.partition(" ")[0] == quota]
        if target is not None:
            listed = {count.quota for count in counts if count.counter.target == target}
            keys = {name: target if name in listed else self._key(name, target) for name in {c.quota for c in counts}}
            # A target that is secret or erased has a seal, and an earlier release may have stored it without one.
            seals = {name: key and seal(key) for name, key in keys.items()}
            counts = [count for count in counts if seal(count.counter.target) == seals[count.quota]]
        return counts

    def as_listed(self, typed: str, target: str | None) -> tuple[str, str | None]:
        """`statusbar status` prints a shorter name, with the target after it in quotes."""
        ids = {*self._limits, *[count.quota for count in self.all]}
        own = {short_name(id): id for id in ids if self._is_quota(id) and id != short_name(id)}
        names = {id: id for id in ids} | own if self._journal.name else own | {id: id for id in ids}
        if typed not in names and target is None and (both := re.fullmatch(r'(.*?) "(.*)"', typed)):
            return (names[both[1]], both[2]) if both[1] in names else (typed, None)
        return names.get(typed, typed), target

    def _key(self, quota: str, target: str) -> str | None:
        """The target as the quota would count it."""
        if quota not in self._limits:
            return target_of([target], "exact" if OWN_NORMALISER.search(quota) else "fold").key
        with suppress(ValueError):
            return typed_target(self._limits[quota], target).key
        return None

    def rows(self, counts: Sequence[StoredCount]) -> list[dict[str, Any]]:
        rows = []
        for batch in _batches(counts):
            charges = [Charge(count.counter, self._cap(count)) for count in batch]
            for count, charge, usage in zip(batch, charges, self._store.usage(charges), strict=True):
                row = {"quota": count.quota, "target": count.counter.target, "limit": charge.room, **usage._asdict()}
                if charge.room is not None and self._limits[count.quota].action == "ask" and not count.unguarded:
                    row["limit"] = max(charge.room, usage.used)  # a person has approved each call past the limit
                more = {"granted": number_of(count.granted), "unguarded": number_of(count.unguarded)}
                rows.append(row | {key: value for key, value in {"tenant": count.tenant, **more}.items() if value})
        return rows

    def _cap(self, count: StoredCount) -> Any:
        limit = self._limits.get(count.quota)
        if limit is None or limit.cap is None or limit.window != count.counter.window:
            return None
        return number_of(limit.cap + count.granted)

    def grant(self, quota: str, target: str | None, amount: str, by: str) -> tuple[str, str]:
        """Raise a limit, and return its name and target. Without the settings, it must be a listed count."""
        journal, (quota, target) = self._journal, self.as_listed(quota, target)
        if any(id == quota or quota in limit.tools for id, limit in self._limits.items() if limit.cap is not None):
            limit = find_limit(self._limits, quota)
            if target is None and limit.per:
                raise ValueError(f"the quota {limit.id!r} counts per target, so give --target")
            found = typed_target(limit, target)
        else:
            counts = self.select(quota, target or "")
            if len(counts) != 1:
                raise ValueError(
                    f"the settings have no such quota, and {len(counts)} listed counts fit. "
                    "Give the name and --target as `statusbar quota show` lists them, with --tenant or --conversation "
                    "if they apply. Or give the settings, with --config or --bar."
                )
            limit, found = _stand_in(counts[0]), Target(counts[0].counter.target, target or "")
        if limit.scope == "conversation" and journal.name is None:
            raise ValueError(f"the quota {limit.id!r} counts per conversation, so give --conversation")
        if limit.scope == "tenant" and journal.tenant is None:
            raise ValueError(f"the quota {limit.id!r} counts per tenant, so give --tenant")
        if (journal.name and limit.scope != "conversation") or (journal.tenant and limit.scope == "shared"):
            raise ValueError(
                f"the quota {limit.id!r} has the scope {limit.scope!r}, so others would get this too. "
                f"To grant it to them all, leave out {'--conversation' if journal.name else '--tenant'}"
            )
        add_grant(self._agent, limit, found, checked_grant(limit, amount), by)
        return limit.id, found.key

    def reset(self, counts: Sequence[StoredCount], by: str, *, of_one_target: bool) -> None:
        """Set these counts to zero, and drop their grants."""
        for batch in _batches([count for count in counts if not count.in_journal]):
            self._store.reset([counter for count in batch for counter in (count.counter, grants_of(count.counter))])
        for count in counts:
            if count.in_journal:
                self._reset_own(count.counter)
        # The log has one record for each quota, since there may be a million targets.
        for quota, tenant, key in {(one.quota, one.tenant, one.counter.target * of_one_target): None for one in counts}:
            agent = self._agent if self._journal.name else Agent(Journal(self._agent.runtime, ACTS, tenant))
            event = Reset(quota, key, ERASED if key.startswith(SEAL) else mask(key), mask(by))
            agent.tell(partial(agent.add, event))  # a store that is full can be reset, but takes no record

    def _reset_own(self, counter: Counter) -> None:
        """Subtract what the journal shows instead of clearing it, so that a call admitted meanwhile still counts."""
        agent, key = self._agent, (counter.quota, counter.target)

        def take_back() -> int:
            count = agent.tally.totals.counts[key]
            agent.add(Adjusted(*key, count.label, used=-count.uncharged, granted=-count.granted))
            return count.used - count.uncharged

        if charged := self._journal.transact(take_back):
            event = Adjusted(*key, "", used=-charged, charged=True)
            self._journal.refund([Charge(counter, None, number_of(charged))], "", [(agent.path, event)])
        else:
            self._store.reset([counter])


def _stand_in(count: StoredCount) -> Limit:
    """Make a limit from what a counter tells. The quota may add up amounts, so a grant need not be whole."""
    counter = count.counter
    scope = "conversation" if counter.conversation else "shared" if counter.quota == count.quota else "tenant"
    return Limit(
        count.quota, (), None, "exact", scope=scope, window=counter.window, amount="", live=not count.in_journal
    )


def _batches(counts: Sequence[StoredCount]) -> Iterable[Sequence[StoredCount]]:
    return (counts[start : start + _BATCH] for start in range(0, len(counts), _BATCH))
