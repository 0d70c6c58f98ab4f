"""Fields of a tool's results that are kept for each target, shown in the bar and given to rules."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from statusbar.checks import Checker, is_text, rule
from statusbar.masking import mask_all
from statusbar.rules.base import Outcome, Rule
from statusbar.rules.results import data_of
from statusbar.tracker.digests import canonical
from statusbar.tracker.marks import Marks
from statusbar.tracker.targets import Per, Target, find_target, paths_of, target_of

_LARGEST_FIELD = 20_000  # characters as JSON
_LONGEST_GROUP = 60
_ABSENT: Any = object()


@rule
@dataclass(frozen=True)
class Fact(Rule):
    """Keeps fields of a tool's latest successful result for each target, for the bar to show and for rules to use.

    A field that the latest result lacks, or that is longer than 20,000 characters, is unknown.

    Attributes:
        tool: The tool whose results are read. It is a name, a pattern, or a list of those. In a list, put the tool that
            only looks things up first, because a refusal tells the model to call that one.
        per: The field that holds the target, such as `"id"`. It is looked for in the call's arguments, and else in the
            result. `count` and `records` need it.
        when: Only the results of calls whose arguments match are read, as in a quota.
        command: Only the results of calls that run this shell command are read.
        name: What the bar and rules call the fact. The default is its tool's name.
        keep: The fields to keep. Each is a name or a dotted path, in which a number picks one item of a list and `*`
            picks all, as in `"flights.*.date"`. Give this, `count` or both.
        count: A field by whose values the targets are counted, so that the bar can say how many have each value.
        records: The dotted path of a list of records in the result, each of which is about one target. A result that is
            itself such a list needs no path.
    """

    KIND = "fact"
    NEEDS_GUARD = ()

    per: Per | None = None
    _: KW_ONLY
    keep: Sequence[str] = ()
    count: str | None = None
    records: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check = Checker(self)
        check.items("keep", is_text, "fields, such as ['cabin', 'passenger.name']")
        for name in ("count", "records"):
            check.that(name, is_text, "a field's name or a dotted path", optional=True)
        if not self.fields:
            raise check.fail("keep", "name the fields to keep, or give count= a field to tally")
        if self.per is None and (self.count or self.records):
            raise check.fail("per", "say which field tells one target from another, since each is counted once")

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*self.keep, *filter(None, [self.count])]))

    def details(self) -> list[str]:
        return [f"by {self.count}"] if self.count else []

    def read(self, asked: Target, outcome: Outcome) -> Iterator[tuple[Target, dict[str, Any]]]:
        """Each target that a result tells of, with the fields that it has. `asked` is the one in the arguments."""
        data = None if issubclass(type(outcome.value), BaseException) else data_of(outcome.value)
        if outcome.failed and not (outcome.may_be_data and self._only_its_data_sounds_bad(data)):
            return
        listed = _at(self.records, data) if self.records else data
        records = list(_records_in(listed))
        named: list[tuple[Target, Any]] = [(find_target(self.per, self.normalize, one), one) for one in records]
        if not any(target.key for target, _ in named):
            named = (
                [] if self.records else [(asked if asked.key else find_target(self.per, self.normalize, data), data)]
            )
        for target, record in named:
            if target.key or self.per is None:
                values = {path: _at(path, record) for path in self.fields}
                yield target, {path: _masked(path, one) for path, one in values.items() if _can_be_kept(one)}

    def group_of(self, kept: Mapping[str, Any]) -> str:
        """What a target is tallied under: its value as JSON, or nothing if that is unknown."""
        value = kept.get(self.count or "", _ABSENT)
        if isinstance(value, str) and len(value) > _LONGEST_GROUP:
            value = f"{value[:_LONGEST_GROUP]}…"
        return (
            "" if value is _ABSENT else canonical(int(value) if isinstance(value, float) and value % 1 == 0 else value)
        )

    def _only_its_data_sounds_bad(self, data: Any) -> bool:
        """Whether only the kept fields make the result look like a failure.

        For example, a device whose status is "failed" has been inspected successfully.
        """
        from statusbar.tracker.errors.verdict import examine

        if not isinstance(data, dict) or not examine(data, "", False):
            return False
        own = {path.partition(".")[0] for path in self.fields}
        return not examine({key: value for key, value in data.items() if key not in own}, "", False)


def _records_in(listed: Any) -> Iterator[dict[str, Any]]:
    """The records in a list, and in any lists inside it, such as the legs of each journey."""
    for one in listed if isinstance(listed, list) else ():
        yield from [one] if isinstance(one, dict) else _records_in(one)


def _at(path: str, value: Any) -> Any:
    if not path or (isinstance(value, dict) and path in value):
        return value[path] if path else value
    step, _, rest = path.partition(".")
    if isinstance(value, list) and step == "*":
        items = [_at(rest, item) for item in value]
        return _ABSENT if any(item is _ABSENT for item in items) else items
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        return _at(rest, value[int(step)])
    return _at(rest, value[step]) if isinstance(value, dict) and step in value else _ABSENT


def _can_be_kept(value: Any) -> bool:
    try:
        return len(json.dumps(value, ensure_ascii=False, separators=(",", ":"))) <= _LARGEST_FIELD
    except (TypeError, ValueError):  # it is absent, or a number with more digits than Python will write
        return False


def _masked(path: str, value: Any) -> Any:
    # A field's name may be the only sign that it holds a secret, even for the items of a list.
    name = path.rpartition(".")[2]
    return [_masked(path, one) for one in value] if isinstance(value, list) else mask_all(value, name=name)


class Missing(KeyError):
    """A check has asked for a target or a field that no result has given."""


class Reading:
    """Notes what one check has read, so that its refusal can name the call that would supply a missing fact."""

    def __init__(self) -> None:
        self.has_read = False
        self.missed: tuple[Fact, Target] | None = None


class _Fields(dict[str, Any]):
    def __init__(self, kept: Mapping[str, Any], miss: tuple[Fact, Target], reading: Reading) -> None:
        super().__init__(mask_all(dict(kept)))  # a copy, since a check may change what it is given
        self._miss, self._reading = miss, reading

    def __missing__(self, path: str) -> Any:
        if path not in self._miss[0].fields:
            raise KeyError(f"the fact {self._miss[0].title!r} does not keep {path!r}")
        self._reading.missed = self._miss
        raise Missing(path)

    def get(self, path: str, default: Any = None) -> Any:
        try:
            return self[path]
        except Missing:
            return default


class Known(Mapping[Any, Mapping[str, Any]]):
    """One fact's fields by target, in any spelling of it that the fact counts as the same."""

    def __init__(self, fact: Fact, id: str, marks: Marks, reading: Reading) -> None:
        self._fact, self._id, self._marks, self._reading = fact, id, marks, reading

    def __getitem__(self, given: Any) -> Mapping[str, Any]:
        fact, self._reading.has_read = self._fact, True
        parts = list(given) if len(paths_of(fact.per)) > 1 and isinstance(given, tuple | list) else [given]
        target = target_of(parts, fact.normalize)
        if not (mark := self._marks[self._id, target.key]).state:
            self._reading.missed = fact, target
            raise Missing(given)
        return _Fields(mark.note, (fact, target), self._reading)

    def _all(self) -> dict[str, Mapping[str, Any]]:
        self._reading.has_read = True
        marks = [(key[1], mark) for key, mark in self._marks.whole().items() if key[0] == self._id]
        return {one.label: _Fields(one.note, (self._fact, Target(key, one.label)), self._reading) for key, one in marks}

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def items(self) -> Any:
        return self._all().items()  # a label that is masked or cut would not find its target again

    def values(self) -> Any:
        return self._all().values()
