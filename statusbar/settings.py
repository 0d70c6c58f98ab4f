"""A bar's settings, checked once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from statusbar.checks import Checker, is_text
from statusbar.event_kinds import KINDS
from statusbar.reporting import OnEvent
from statusbar.rows import OwnRow, cwd_row, time_row
from statusbar.tracker.budget import Budget
from statusbar.tracker.limits import Quota
from statusbar.tracker.loops import LoopRule
from statusbar.tracker.targets import Per, is_per

if TYPE_CHECKING:
    from statusbar.rules.base import Rule
    from statusbar.rules.fact import Fact
    from statusbar.tracker.errors import ErrorRule

Mode = Literal["enforce", "show", "observe"]

_NAMED_ROWS = {"time": time_row, "cwd": cwd_row}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Settings:
    quotas: Sequence[Quota] = ()
    rules: Sequence["Rule"] = ()
    facts: Sequence["Fact"] = ()
    budget: Budget | None = None
    mode: Mode = "enforce"
    guarded: Sequence[str] = ()
    targets: Mapping[str, Per] = field(default_factory=dict)
    max_steps: int | None = None
    loops: Sequence[LoopRule] = ()
    error_rules: Sequence["ErrorRule"] = ()
    todo_tools: Sequence[str] = ("write_todos",)
    rows: Sequence[OwnRow] = ()
    language: Literal["en", "zh"] = "en"
    placement: Literal["tail", "message"] = "tail"
    backfill: bool = True
    defuse: bool = True
    quiet: bool | Literal["alerts"] = False
    max_tokens: int = 200
    refresh_every: int = 10
    on_store_error: Literal["refuse", "allow"] = "refuse"
    on_event: OnEvent | None = None
    event_content: bool = False

    def __post_init__(self) -> None:
        check = Checker(self, "StatusBar")
        for one in self.quotas if isinstance(self.quotas, list | tuple) else ():
            if kind := getattr(one, "KIND", None):
                raise check.fail("quotas", f"put the {kind.title()} in {'facts' if kind == 'fact' else 'rules'}=[...]")
        check.rules("quotas", Quota)
        names = [quota.name for quota in self.quotas if quota.name]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise check.fail("quotas", f"two quotas have the name {twice!r}; give each its own")
        if self.rules != () or self.facts != ():
            from statusbar.rules.book import check_rules

            check_rules(check, self)
        if isinstance(self.budget, Mapping):
            check.set("budget", Budget(**self.budget))
        check.that("budget", lambda budget: isinstance(budget, Budget), "a Budget", optional=True)
        check.choice("mode", "enforce", "show", "observe")
        check.items("guarded", is_text, "tool names or patterns")
        check.that("targets", lambda targets: isinstance(targets, Mapping), "a mapping of tool to target")
        check.set("targets", {tool: tuple(per) if isinstance(per, list) else per for tool, per in self.targets.items()})
        check.that(
            "targets",
            lambda targets: all(is_text(tool) and is_per(per) for tool, per in targets.items()),
            "for each tool an argument's name, a dotted path, a list of those, or a function",
        )
        check.functions("targets", "a call's arguments, as one mapping", self.targets.values())
        check.integer("max_steps", 1, optional=True)
        check.rules("loops", LoopRule)
        if self.error_rules != ():
            from statusbar.tracker.errors import ErrorRule

            check.rules("error_rules", ErrorRule)
        check.items("todo_tools", lambda tool: isinstance(tool, str), "tool names")
        check.items("rows", lambda row: callable(row) or row in tuple(_NAMED_ROWS), "functions, 'time' or 'cwd'")
        check.functions("rows", None, self.rows)
        check.set("rows", tuple(_NAMED_ROWS[row] if isinstance(row, str) else row for row in self.rows))
        check.choice("language", "en", "zh")
        check.choice("placement", "tail", "message")
        check.flags("backfill", "defuse", "event_content")
        check.that("quiet", lambda quiet: isinstance(quiet, bool) or quiet == "alerts", "True, False or 'alerts'")
        check.integer("max_tokens", 60)
        check.integer("refresh_every", 1)
        check.choice("on_store_error", "refuse", "allow")
        by_kind = self.on_event if isinstance(self.on_event, Mapping) else {}
        check.that("on_event", lambda _: set(by_kind) <= set(KINDS), f"only the kinds {', '.join(KINDS)}")
        callbacks: list[object] = [*by_kind.values()] or [self.on_event]
        check.that("on_event", lambda _: all(map(callable, callbacks)), "a function", optional=True)
        check.functions("on_event", "the event", callbacks)

    def check_store(self, store: object) -> None:
        for noun, group in (("quota", self.quotas), ("rule", self.rules)) if store is None else ():
            for one in group:
                if (scope := getattr(one, "scope", "conversation")) != "conversation":
                    raise ValueError(
                        f"The {noun} on {one.tool!r} has scope={scope!r}, but the bar has no store, so each worker "
                        'and each restart would count from zero. Name a store, such as "sqlite:///state.db" or a '
                        'PostgreSQL or Redis URL. If one process is all that you mean, name the store "memory://".'
                    )

    @property
    def enforces(self) -> bool:
        """Whether any call can be refused."""
        refusing = any(quota.on_limit != "show" for quota in self.quotas) or any(rule.block for rule in self.loops)
        return self.mode == "enforce" and (refusing or bool(self.rules) or self.budget is not None)
