"""Quotas as users write them, and the `Limit` that each becomes.

The rest of the package works only with `Limit`. Rules, facts and the `targets` setting become limits too, but with no
cap, so that they pick calls and find targets with the same code as a quota.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from statusbar import agents
from statusbar.checks import Checker, is_text, rule
from statusbar.tracker.amounts import read_amount
from statusbar.tracker.targets import Normalize, Per, is_per, name_of

When = Mapping[str, Any] | Callable[[Any], object]
FINISH = "(finish)"  # stands for the model's answer where a tool's name would


@rule
@dataclass(frozen=True)
class Quota:
    """A limit on how often a tool may be called, or on the sum of an amount in its calls.

    A quota is enforced by a guard, a hook or the proxy. For a tool that has none of those, it is only shown.

    In Python, a function for `per`, `when` or `amount` gets the call's arguments as one mapping of JSON values. In
    Python, a call is refused if such a function raises, and a `LimitWarning` tells you why.

    A call whose arguments are not valid JSON is refused if the quota has `when` or `command`. A `LimitWarning` reports
    a call to a named tool that lacks an argument of `when`, and a `tool` that looks like a misspelling of a tool on
    offer.

    Attributes:
        tool: A tool's name, a pattern such as `"search_*"`, or a list of those. All the tools that it matches share one
            count. `"(shell)"` and `"(edit)"` stand for a coding agent's tools of that kind.
        limit: The most calls that may run, as a whole number. With `amount`, it is the largest sum, and may have
            decimals. Zero forbids the tool.
        per: The argument that holds the call's target, such as `"merchant"`. Each target then has a count of its own.
            It may be a dotted path such as `"to.id"`, or a list of several that together make the target. Calls that
            lack the argument share one count. In Python, it may also be a function that returns the target.
        scope: Whose calls share the count. It is those of one conversation, those of all the conversations of one
            tenant, or with `"shared"` those of all conversations. The last two need a `store`.
        on_limit: What happens to a call past the limit. `"refuse"` gives the model a refusal as the result, and
            `"raise"` raises `QuotaExceeded`. `"ask"` makes the call wait for a person's approval. `"show"` lets it run,
            so the limit is only shown.
        normalize: How targets are compared. `"fold"` ignores case, spacing and full-width forms. `"exact"` does not,
            which suits file paths. In Python, it may also be a function that gets the target as text and returns its
            standard form.
        window: For how many seconds a call counts. By default it counts for ever.
        refund_failures: Whether a call is given back if the tool raises, or itself reports that it did nothing. A call
            that ended in a timeout, a lost connection, a crash or a cancellation stays counted, since it may have taken
            effect.
        name: What the bar, events and commands call the quota. A named quota keeps its stored count when you edit it,
            unless you change `scope` or `window`.
        when: Only calls whose arguments match are counted. It maps an argument or a dotted path to a value, to a
            pattern such as `"src/*"`, or to a list of alternatives. In Python, it may also be a function that returns
            whether the call counts.
        command: Only calls that run this shell command are counted, such as `"git push"`.
        amount: The argument whose values are summed, in place of counting calls. Sums are exact to nine decimals. A
            call whose amount is missing, negative or not finite is refused. In Python, it may also be a function that
            returns the amount.
    """

    tool: str | Sequence[str]
    limit: int | float | Decimal
    per: Per | None = None
    scope: Literal["conversation", "tenant", "shared"] = "conversation"
    _: KW_ONLY
    on_limit: Literal["refuse", "raise", "ask", "show"] = "refuse"
    normalize: Normalize = "fold"
    window: float | timedelta | None = None
    refund_failures: bool = False
    name: str | None = None
    when: When | None = field(default=None, hash=False)
    command: str | None = None
    amount: str | Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        check = Checker(self)
        check_picker(check, self)
        check_name(check, self)
        if self.amount is None:
            check.integer("limit", 0)
        check.that("limit", lambda limit: read_amount(limit) is not None, "a number from 0 to below 1e18")
        check.choice("scope", "conversation", "tenant", "shared")
        check.choice("on_limit", "refuse", "raise", "ask", "show")
        check.seconds("window")
        check.flags("refund_failures")
        check.that("amount", lambda how: is_text(how) or callable(how), "an argument or a function", optional=True)
        check.functions("amount", "a call's arguments, as one mapping", [self.amount])


def check_picker(check: Checker, picker: Any) -> None:
    """Check the fields by which a quota or a rule picks its calls and finds their target."""
    for name in ("tool", "per"):
        if isinstance(getattr(picker, name), list):
            check.set(name, tuple(getattr(picker, name)))
    if isinstance(picker.when, Mapping):
        check.set("when", by_path(picker.when))
    check.that("tool", _is_tools, "a tool's name, a pattern such as 'search_*', or a list of those")
    for tool in tools_of(picker):
        if tool.startswith("(") and tool.endswith(")") and tool not in (agents.SHELL, agents.EDIT, FINISH):
            raise check.fail("tool", f"{tool!r} is no kind of tool; the kinds are {agents.SHELL!r} and {agents.EDIT!r}")
    check.that("per", is_per, "an argument's name, a dotted path, a list of those, or a function", optional=True)
    check.that("when", is_when, "a mapping such as {'path': 'src/*'}, or a function", optional=True)
    for wanted in picker.when.values() if isinstance(picker.when, Mapping) else ():
        if isinstance(wanted, str) and wanted[:1] in ("<", ">") and wanted[1:].lstrip("= -$")[:1].isdigit():
            why = f"{wanted!r} would be matched as text and not compared"
            raise check.fail("when", f"{why}; to compare numbers, give a function of the arguments in Python")
    for name in ("per", "when"):
        check.functions(name, "a call's arguments, as one mapping", [getattr(picker, name)])
    check.that("command", is_text, "a command such as 'git push'", optional=True)
    if picker.command is not None:
        from statusbar.tracker.commands import check_command

        try:
            check_command(picker.command)
        except ValueError as error:
            raise check.fail("command", str(error)) from None


def check_name(check: Checker, owner: Any) -> None:
    """Check the two fields that decide what its counts are called: `name` and `normalize`."""
    check.that("name", _is_name, "one line of at most 200 characters, with no '~' in front", optional=True)
    check.that("normalize", lambda how: how in ("fold", "exact") or callable(how), "'fold', 'exact' or a function")
    check.functions("normalize", "the target, as text", [owner.normalize])


def by_path(when: Mapping[str, Any], above: str = "") -> dict[str, Any]:
    """Flatten nested mappings into dotted paths, because TOML reads the key `to.country` as a table within a table."""
    paths: dict[str, Any] = {}
    for key, glob in when.items():
        path = f"{above}.{key}" if above else key
        paths |= by_path(glob, path) if isinstance(glob, Mapping) and glob else {path: glob}
    return paths


def _is_tools(tools: Any) -> bool:
    return is_text(tools) or (isinstance(tools, tuple) and bool(tools) and all(map(is_text, tools)))


def _is_name(name: Any) -> bool:
    return is_text(name) and len(name) <= 200 and name.isprintable() and name.strip()[:1] not in ("", "~")


def is_when(when: Any) -> bool:
    def is_glob(glob: Any) -> bool:
        globs = glob if isinstance(glob, list | tuple) else [glob]
        return bool(globs) and all(isinstance(one, str | int | float) for one in globs)

    if callable(when):
        return True
    return isinstance(when, Mapping) and bool(when) and all(is_text(key) and is_glob(when[key]) for key in when)


class Limit(NamedTuple):
    """Which calls are counted, by which target, and what happens at the cap. Only a quota's limit has a cap."""

    # Stores name the counts by this id. So it leaves out whatever may be edited without restarting them, such as the
    # cap.
    id: str
    tools: tuple[str, ...]
    per: Per | None
    normalize: Normalize
    cap: int | None = None
    action: str = "show"
    scope: str = "conversation"
    window: float | None = None
    refunds: bool = False
    name: str | None = None
    when: When | None = None
    command: str | None = None
    amount: str | Callable[[Any], Any] | None = None
    # True if only the store knows the count, because the limit has a window or is wider than one conversation.
    live: bool = False
    refuses: bool = False
    counts_every_call: bool = True  # True if the limit has no condition, and each call uses exactly one of it.
    # For a limit that picks calls for a rule, this says what those calls are to the rule, such as "after".
    role: str = ""
    by_item: bool = False  # True if each item of a list is a target of its own.

    @property
    def functions(self) -> list[str]:
        """The fields that hold a function of the user's."""
        return [name for name in ("per", "normalize", "when", "amount") if callable(getattr(self, name))]

    @property
    def noun(self) -> str:
        return "fact" if self.role == "kept" else "rule" if self.role else "quota"

    def covers(self, tool: str) -> bool:
        return any(covers(pattern, tool) for pattern in self.tools)

    def names(self, tool: str) -> bool:
        """Whether the limit covers the tool by its name or by a pattern, and not only by a word such as "(shell)"."""
        return any(tool == pattern or fnmatchcase(tool, pattern) for pattern in self.tools)


def covers(pattern: str, tool: str) -> bool:
    return tool == pattern or fnmatchcase(tool, pattern) or agents.stands_for(pattern, tool)


def is_unconditional(picker: Any) -> bool:
    """Whether it picks every call to the tools that it covers. "(edit)" does not, since only some shell calls edit."""
    return picker.when is None and picker.command is None and agents.EDIT not in tools_of(picker)


def condition_of(when: When) -> str:
    if callable(when):
        return name_of(when)
    globs = {path: glob if isinstance(glob, list | tuple) else [glob] for path, glob in when.items()}
    return " and ".join(f"{path} is {' or '.join(map(str, globs[path]))}" for path in sorted(globs))


def tools_of(picker: Any) -> tuple[str, ...]:
    return (picker.tool,) if isinstance(picker.tool, str) else tuple(picker.tool)


def describe(picker: Any) -> str:
    """Describe which calls are picked. Stores name their counts by these words, so the wording must never change."""
    parts = [" or ".join(sorted(tools_of(picker)))]
    parts += [f"running {picker.command}"] if picker.command else []
    parts += [f"when {condition_of(picker.when)}"] if picker.when else []
    parts += [f"sum of {name_of(picker.amount)}"] if getattr(picker, "amount", None) else []
    parts += [f"per {name_of(picker.per)}"] if picker.per else []
    is_respelt = picker.per and getattr(picker, "normalize", "fold") != "fold"
    return " ".join([*parts, f"({name_of(picker.normalize)})"] if is_respelt else parts)


def _limit_of(quota: Quota, enforcing: bool) -> Limit:
    tools, parts = tools_of(quota), [describe(quota)]
    window = quota.window if isinstance(quota.window, int | float) else None
    parts += [f"in {window:.12g}s"] if window else []
    # A shared quota keeps the plain name, which is the one that people type to inspect or reset it.
    parts += [f"({quota.scope})"] if quota.scope != "shared" else []
    return Limit(
        id=quota.name or " ".join(parts),
        tools=tools,
        per=quota.per,
        normalize=quota.normalize,
        cap=read_amount(quota.limit),
        action=quota.on_limit if enforcing else "show",
        scope=quota.scope,
        window=window,
        refunds=quota.refund_failures,
        name=quota.name,
        when=quota.when,
        command=quota.command,
        amount=quota.amount,
        live=quota.scope != "conversation" or window is not None,
        refuses=enforcing and quota.on_limit != "show",
        counts_every_call=is_unconditional(quota) and quota.amount is None,
    )


class Limits(dict[str, Limit]):
    """Every limit by its id, and those that cover a tool."""

    def __init__(self, quotas: Sequence[Quota], targets: Mapping[str, Per], *, enforcing: bool = True) -> None:
        limits = [_limit_of(quota, enforcing) for quota in quotas]
        limits += [Limit(f"{tool} by {name_of(per)}", (tool,), per, "exact") for tool, per in targets.items()]
        pinned = {limit.id for limit in limits if limit.name}
        # These limits have the same description and use functions, so only their order in the settings decides which
        # stored count each gets.
        self.by_order: list[Limit] = []
        for limit in limits:
            unique, copies = limit.id, 1
            while not limit.name and (unique in self or unique in pinned):
                copies += 1
                unique = f"{limit.id} #{copies}"
            self[unique] = limit._replace(id=unique)
            if limit.id in self and unique != limit.id and limit.functions and limit.id not in pinned:
                self.by_order += [self[limit.id], self[unique]]
        self._covering = lru_cache(maxsize=1024)(self._find_covering)
        self.retired: dict[str, Limit] = {}

    def __missing__(self, id: str) -> Limit:
        """Work that began before a reload may still ask for a limit that is gone."""
        return self.retired[id]

    def for_tool(self, tool: str) -> tuple[Limit, ...]:
        agent = agents.workplace().agent
        return self._covering(tool, agent and agent.name)

    def _find_covering(self, tool: str, coding_agent: str | None) -> tuple[Limit, ...]:
        """`coding_agent` is only for the cache's key, since a name may stand for different tools in each agent."""
        return tuple(limit for limit in self.values() if limit.covers(tool))
