"""What all the conversations of one bar share."""

import time
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from statusbar.masking import mask_all
from statusbar.projector.render import Projector
from statusbar.reporting import Reporter, Whose
from statusbar.settings import Settings
from statusbar.stores import Store
from statusbar.threads import Threads
from statusbar.tracker.limits import Limit, Limits
from statusbar.tracker.rules import Rules

_Result = TypeVar("_Result")
MOST_TOOLS = 10_000


class Runtime:
    def __init__(
        self, settings: Settings, store: Store, clock: Callable[[], float] | None = None, *, silent: bool = False
    ) -> None:
        self.store, self.clock = store, clock or time.time
        self.reporter = Reporter(settings.on_event, settings.event_content, self.clock)
        self.reporter.silent = silent
        self.threads = Threads()
        # The tools that have a guard with no conversation, although they cannot run without one.
        self.unbound_guards: set[str] = set()
        self.tools: set[str] = set()  # every tool that a request has offered or a model has asked for
        # Each guarded tool's parameters, against which a reloaded limit is checked.
        self.parameters: dict[str, list[str]] = {}
        self.handing_on: dict[Any, None] = {}  # the executions that may hand their call to a guard on another thread
        # By the id of a request for approval: its conversation, if that has no name and so is not in the store.
        self.unstored_requests: WeakValueDictionary[str, Any] = WeakValueDictionary()
        # The model that answered, by the provider and the name in the request, which may be an alias.
        self.models: dict[tuple[str, str], str] = {}
        self.limits = Limits((), {})
        self.rules = Rules()
        self.charged_limits: set[str] = set()  # the ids of the limits that some guard charges
        self.edition = 0  # this goes up whenever the limits are loaded
        self.load(settings)

    def load(self, settings: Settings) -> None:
        """Put the settings in force. Calls may be under way on other threads, so each part is built whole first."""
        enforcing, old = settings.mode == "enforce", self.limits
        limits, rulebook = Limits(settings.quotas, settings.targets, enforcing=enforcing), None
        asking = {id for id, limit in limits.items() if limit.action == "ask"}
        if settings.rules or settings.facts or asking:  # a bar with no rules loads none of their code
            from statusbar.rules.book import Rulebook

            rulebook = Rulebook(settings.rules, settings.facts, limits, enforcing=enforcing)
            asking |= rulebook.asking
        limits.retired = old.retired | old
        guarded = [*settings.guarded, *self.parameters, *[tool for id in self.charged_limits for tool in old[id].tools]]
        self.charged_limits = {
            id
            for id, limit in limits.items()
            for tool in guarded
            if limit.covers(tool) or any(fnmatchcase(own, tool) for own in limit.tools)
        }
        self.settings, self.limits, self.rulebook, self.asking = settings, limits, rulebook, asking
        # The ids of the limits whose calls need a `Ruling`.
        self.ruled = asking | {id for id, limit in limits.items() if limit.role}
        self.rules.load(limits, settings.loops, settings.error_rules, settings.todo_tools, settings.language)
        self.projector = Projector(settings)
        # A bar or a verdict may then call a function of the application's, which could take any time.
        self.has_checks = any(callable(getattr(rule, "check", None)) for rule in settings.rules)
        has_live = any(one.live for one in limits.values())
        self.changes_with_time = bool(settings.rows or settings.budget or rulebook) or has_live
        self.needs_usage = bool(settings.budget and (settings.budget.tokens or settings.budget.usd))
        # Even a conversation with no name has these counts in the store.
        self.has_own_counters = any((one.window or one.role) and one.scope == "conversation" for one in limits.values())
        # The named quotas that `pins.py` has yet to check against the store.
        self.unchecked_names = {limit.id for limit in limits.values() if limit.name}
        self._spelt: set[tuple[str, bool]] = set()  # the tools that have been compared with the unmatched patterns
        self.unmatched = {
            (id, tool) for id, limit in limits.items() for tool in limit.tools if limit.cap is not None or limit.role
        }
        self.edition += 1
        if clashing := list(dict.fromkeys(limit.id for limit in self.limits.by_order)):
            names = " and ".join(f"name={name!r}" for name in clashing)
            self.reporter.warn(
                "order",
                "Some quotas differ only in a function, so changing their order would swap their stored counts. "
                f"Give each a name: in their present order, {names} keep the counts.",
            )

    async def off_loop(
        self, work: Callable[[], _Result], *, is_slow: bool = False, undo: Callable[[_Result], object] | None = None
    ) -> _Result:
        """Work that may use the store or a rule's check, or that `is_slow` for another reason, runs on a thread."""
        return await self.threads.run(work, undo) if is_slow or self.store.blocking or self.has_checks else work()

    def rule_needing_a_conversation(self, tool: str, limits: Iterable[Limit]) -> str:
        """The rule, in words, that cannot be enforced on a call of unknown origin. Empty if there is none."""
        if self.settings.mode != "enforce":
            return ""
        for limit in limits:
            if limit.refuses and limit.scope != "shared":
                return f"the {limit.noun} {limit.id!r}"
        return "the budget" if self.settings.budget else "its loop rule" if self.rules.loop_rule(tool).block else ""

    def own_rows(self) -> list[tuple[str, str]]:
        rows = []
        for make_row in self.settings.rows:
            if (row := make_row()) is not None:
                if not (isinstance(row, tuple) and len(row) == 2):
                    raise TypeError(f"a row must return (key, value) or None, but {make_row!r} returned {row!r}")
                rows.extend(mask_all({str(row[0]): str(row[1])}).items())
        return rows

    def saw_tools(self, tools: Collection[str], whose: Whose, *, offered: bool = False, by_model: bool = True) -> None:
        """Note tools that exist, and report a limit whose tool seems misspelt. `offered` means all the tools of a
        request.
        """
        new = [tool for tool in tools if tool not in self.tools]
        if by_model and len(self.tools) < MOST_TOOLS:
            self.tools.update(new)
        if self.unmatched and (unspelt := [tool for tool in tools if (tool, offered) not in self._spelt]):
            from statusbar.spelling import report_unmatched

            self._spelt.update([(tool, offered) for tool in unspelt if len(self._spelt) < MOST_TOOLS])
            report_unmatched(self.unmatched, self.limits, unspelt, self.reporter, whose, certain=offered)

    def saw_model(self, provider: str, asked: str, answered: str) -> None:
        if answered and len(self.models) < MOST_TOOLS:
            self.models[provider, asked] = answered

    def warn_of(self, whose: Whose, limit: Limit, field: str, message: str) -> None:
        self.reporter.warn((limit.id, field), message, limit=limit.id, **whose)

    def warn_if_unguarded(self, whose: Whose, limit: Limit, field: str, message: str) -> None:
        """Warn about a history's call only if no guard charges the limit.

        A guard counts what its tool receives, while the model's raw arguments may lack a default or have another type.
        """
        if limit.id not in self.charged_limits:
            self.warn_of(whose, limit, field, message)
