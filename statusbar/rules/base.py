"""What every kind of rule has in common.

A rule watches calls in one or more roles: its own calls, on which it decides, and others such as `after` and `since`. A
call in a role leaves a mark for its target when it begins or ends. The rule's verdict on a new call is a pure function
of those marks, so the bar and the guard always give the same one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, NamedTuple

from statusbar.checks import Checker, rule
from statusbar.tracker.events import Key
from statusbar.tracker.limits import When, check_name, check_picker
from statusbar.tracker.marks import Marks
from statusbar.tracker.targets import Normalize, Per

OWN = "own"  # the role of the calls that a rule decides on
KEPT = "kept"  # the role of the calls that a fact reads, and the state of its marks


@rule
@dataclass(frozen=True)
class Calls:
    """Picks the calls for the `after` or `since` of a `Prerequisite`, where a tool's name is not enough.

    Attributes:
        tool: A tool's name, a pattern, or a list of those.
        when: Only calls whose arguments match are picked, as in a quota.
        command: Only calls that run this shell command are picked, such as `"pytest"`.
        per: The argument that holds the target in these calls, if it is not the one that the rule's own `per` names.
        failed: For `since` only. With `True`, the rule allows every call until one of these calls has failed. It then
            refuses until an `after` call has succeeded.
    """

    tool: str | Sequence[str]
    _: KW_ONLY
    when: When | None = field(default=None, hash=False)
    command: str | None = None
    per: Per | None = None
    failed: bool = False

    def __post_init__(self) -> None:
        check_picker(check := Checker(self), self)
        check.flags("failed")


class Sentences(NamedTuple):
    """How one verdict is put to the model. `{own}` and the other roles stand for their calls, with the target."""

    refusal: str  # empty if the call may run
    en: str  # the bar's row, or empty for none
    zh: str
    only_as_news: bool = False  # the row is shown only to replace another verdict that a bar has shown


class Verdict(NamedTuple):
    state: str  # a key of the rule's sentences
    quoted: str = ""  # text from a tool or a person
    told: str = ""  # the application's own words
    from_facts: bool = False  # whether `told` was built from facts, and so may hold a tool's text


class Outcome(NamedTuple):
    """How a call came out."""

    value: Any
    failed: bool  # whether anything suggests a failure, even a guess from its wording
    did_nothing: bool  # whether the tool itself has reported a firm failure
    may_be_data: bool = False  # whether only the result's content suggests the failure, so that it may just be data
    # For a shell command, what its line or its agent hides of the outcome, as in `Use.hidden`.
    hidden: str | None = None


class View(NamedTuple):
    """All that a verdict may depend on, apart from the call."""

    marks: Marks
    now: float | None  # None for a bar that is rebuilt for an earlier turn
    claims: Mapping[Key, str]  # what the store says of the targets that may run only once
    # Whether the call being judged would hide its exit code, which is assumed before it is made.
    hides_outcome: bool = True
    earlier: tuple[str, ...] = ()  # the roles that commands further up the call's own shell line have in the rule


@dataclass(frozen=True, init=False, repr=False, eq=False)  # each kind generates these methods for its own fields
class Rule:
    """What all kinds of rule share: the fields by which they pick their calls, exactly as a quota does.

    Attributes:
        tool: The tool whose calls the rule decides on. It is a name, a pattern such as `"pay_*"`, or a list of those.
        when: The rule applies only to calls whose arguments match, as in a quota.
        command: The rule applies only to calls that run this shell command, such as `"git push"`.
        per: The argument that holds the call's target, such as `"order"`. It takes the same forms as in a quota.
        normalize: How targets are compared, as in a quota.
        name: What events and commands call the rule. The default is its tool's name. A named rule keeps what it has
            stored when you edit it.
    """

    KIND: ClassVar[str]
    SENTENCES: ClassVar[Mapping[str, Sentences]]
    QUOTES: ClassVar[str] = "Its result was"  # the words that introduce quoted outside text in a refusal
    MARKS_AT_START: ClassVar[tuple[str, ...]] = ()  # the roles whose calls leave a mark as they are admitted
    NEEDS_GUARD: ClassVar[tuple[str, ...]] = (OWN,)  # the roles whose calls must be seen before they run
    CLAIMS: ClassVar[bool] = False  # whether a call claims its target in the store, which all conversations can see
    IN_ORDER: ClassVar[bool] = False  # whether an admission must have read the marks of all earlier admissions
    ASKS_A_PERSON: ClassVar[bool] = False
    ASKS_THE_APPLICATION: ClassVar[bool] = False  # whether its verdict comes from a check, and not from its marks
    TARGETS_DIFFER: ClassVar[bool] = False  # whether one target may be allowed while its general verdict refuses
    NOT_YET: ClassVar[tuple[str, ...]] = ()  # the verdicts that the model can lift with another call

    tool: str | Sequence[str]
    _: KW_ONLY
    when: When | None = field(default=None, hash=False)
    command: str | None = None
    per: Per | None = None
    normalize: Normalize = "fold"
    name: str | None = None

    def __post_init__(self) -> None:
        check = Checker(self)
        check_picker(check, self)
        check_name(check, self)

    @property
    def title(self) -> str:
        """What events, commands and `settle` call it."""
        return self.name or (self.tool if isinstance(self.tool, str) else " or ".join(self.tool))

    @property
    def reach(self) -> tuple[str, float | None]:
        """The scope in which it holds, and for how many seconds a call counts."""
        return "conversation", None

    def details(self) -> list[str]:
        """The other settings that give its stored marks their meaning. They are part of its id, so an edit starts
        afresh.
        """
        return []

    def other_calls(self) -> dict[str, Calls]:
        """The calls that it watches but does not decide on, by their role."""
        return {}

    def ended(self, role: str, outcome: Outcome) -> tuple[str, Any] | None:
        """The state and the note of the mark that a call leaves once it has come out."""
        return None

    def verdict(self, ids: Mapping[str, str], key: str, view: View) -> Verdict | None:
        """The verdict on a call for the target `key`, if it does not depend on other arguments. `ids` are by role."""
        return None

    def foresee(self, ids: Mapping[str, str], key: str, view: View, has_call: bool) -> Verdict | None:
        """The verdict that the bar shows before any call is made. With no key, it is the one for all targets."""
        return self.verdict(ids, key, view) if key or self.per is None or has_call else None
