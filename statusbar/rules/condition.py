"""A call that runs only if a function of the application's allows it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, NamedTuple

from statusbar.checks import Checker, is_text, rule
from statusbar.rules.base import Rule, Sentences, Verdict
from statusbar.rules.fact import Reading
from statusbar.rules.results import check_of
from statusbar.tracker.digests import canonical
from statusbar.tracker.limits import condition_of, tools_of
from statusbar.tracker.uses import fits_all


class Call(NamedTuple):
    """The call that the `check` of a `Condition` is asked about.

    Attributes:
        tool: The tool's name.
        arguments: The call's arguments, as a mapping.
        conversation: The id of the conversation, if it has one.
        tenant: The conversation's tenant, if it has one.
        facts: The fields that each `Fact` has kept, as `facts[name][target][field]`. Reading one that is not known
            refuses the call, and the refusal tells the model which call would supply it.
    """

    tool: str
    arguments: Any
    conversation: str | None
    tenant: str | None
    facts: Mapping[str, Mapping[Any, Any]]


class NotYetKnown(BaseException):
    """A check has read an argument of a call that has not been made. No `except Exception` may catch this."""


class Foreseen(Mapping[str, Any]):
    """The arguments of a call that the model may make next, of which at most the target is known."""

    def __init__(self, known: Mapping[str, Any]) -> None:
        self._known = known

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            raise NotYetKnown
        return self._known[name]

    def __iter__(self) -> Iterator[str]:
        raise NotYetKnown

    def __len__(self) -> int:
        raise NotYetKnown

    def __repr__(self) -> str:
        raise NotYetKnown

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A careful check first asks whether the arguments are a dict, as the real ones will be."""
        return dict


@rule
@dataclass(frozen=True)
class Condition(Rule):
    """A rule that lets a call run only if your own check allows it.

    A function that is not async is also asked before each request, so that the bar can show its verdict. It must
    therefore be quick and change nothing. If it raises, the call is refused.

    Attributes:
        check: A mapping that the call's arguments must fit, as in `when`, or a function that is named as
            `"module:function"`. In Python, you can give the function itself. The function gets a `Call`, may be async,
            and allows the call only by returning `True`. A string that it returns is the reason for the refusal.
        reason: What the model is told when the check refuses and gives no reason of its own.
    """

    KIND = "condition"
    ASKS_THE_APPLICATION = True
    SENTENCES: ClassVar[Mapping[str, Sentences]] = {
        "unmet": Sentences(
            "{own} is not allowed{told}; do not repeat this call until that has changed, and tell the user",
            "{own}: not allowed{told}",
            "{own}: 不允许{told}",
        ),
        "missing": Sentences(
            "{own} is not allowed until a fact that the rule needs is known{told}",
            "{own}: not allowed until a fact is known{told}",
            "{own}: 所需事实未知，暂不允许{told}",
        ),
        # A small model that reads a bare "allowed" is likelier to say no all the same.
        "met by facts": Sentences("", "{own}: allowed, the conditions are met", "{own}: 允许"),
        "depends": Sentences("", "{own}: may be allowed now, depending on the call", "{own}: 现在视具体调用而定", True),
        "met": Sentences("", "{own}: allowed now", "{own}: 现在允许", only_as_news=True),
    }

    check: Callable[[Call], Any] | Mapping[str, Any] | str = field(hash=False)
    _: KW_ONLY
    reason: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check = Checker(self)
        check.set("check", check_of(check, self.check))
        check.functions("check", "the call", [self.check], may_await=True)
        check.that("reason", is_text, "a sentence", optional=True)

    @property
    def reach(self) -> tuple[str, float | None]:
        return "shared", None  # it keeps nothing, so it needs no conversation

    def ask(self, call: Call) -> Any:
        """The check's answer, which may have to be awaited."""
        return self.check(call) if callable(self.check) else fits_all(self.check, call.arguments)  # type: ignore[arg-type]

    def verdict_on(self, answer: Any, reading: Reading) -> Verdict:
        if answer is True:
            return Verdict("met by facts" if reading.has_read else "met")
        if reading.missed:
            fact, target = reading.missed
            call = tools_of(fact)[0] + (f" for {canonical(target.label)}" if target.key else "")
            return Verdict("missing", told=f"; call {call} first", from_facts=True)
        wanted = isinstance(self.check, Mapping) and f"it runs only where {condition_of(self.check)}"
        reason = (isinstance(answer, str) and answer.strip()) or self.reason or wanted
        return Verdict("unmet", told=f": {reason}" if reason else "", from_facts=reading.has_read)
