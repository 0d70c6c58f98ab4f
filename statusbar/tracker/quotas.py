"""Quotas, and the series of counts that they and `targets` define."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ConfigDict, Field, field_validator
from pydantic.dataclasses import dataclass

from statusbar.tracker.targets import NO_TARGET, Normalize, Per, Target, find_target, name_of, paths_of

ToolPattern = Annotated[str, Field(min_length=1)]


def check_per(per: Any) -> Any:
    if isinstance(per, list):
        per = tuple(per)
    paths = paths_of(per)
    if not (per is None or callable(per) or (paths and all(isinstance(path, str) and path for path in paths))):
        raise ValueError("expected an argument's name, a dotted path, a list of those, or a function")
    return per


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Quota:
    """At most `limit` calls to `tool`, which may be a pattern such as "search_*", or "*" for all tools together."""

    tool: ToolPattern
    limit: Annotated[int, Field(ge=0, strict=True)]
    per: Per | None = None
    scope: Literal["conversation", "shared"] = "conversation"
    _: KW_ONLY
    on_limit: Literal["refuse", "raise", "show"] = "refuse"
    normalize: Normalize = "fold"
    window: Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)] | timedelta | None = None
    refund_failures: Annotated[bool, Field(strict=True)] = False

    _check_per = field_validator("per", mode="before")(check_per)

    @field_validator("window", mode="before")
    @classmethod
    def _in_seconds(cls, window: Any) -> Any:
        if isinstance(window, timedelta):
            window = window.total_seconds()
        if window is not None and (type(window) not in (int, float) or not 0 < window < float("inf")):
            raise ValueError("expected a positive number of seconds, or a timedelta")
        return window


class Series(NamedTuple):
    """One way of counting calls."""

    id: str  # names the counts in stores, so it leaves out whatever may change without restarting them
    tool: str
    per: Per | None
    normalize: Normalize
    quota: Quota | None
    window: float | None
    live: bool  # only the store knows the number

    def target(self, arguments: Any) -> Target:
        return NO_TARGET if self.per is None else find_target(self.per, self.normalize, arguments)


class Catalogue:
    """Every series, and those that apply to a tool."""

    def __init__(self, quotas: Sequence[Quota], targets: Mapping[str, Per]) -> None:
        self.series: dict[str, Series] = {}
        for quota in quotas:
            window = quota.window if isinstance(quota.window, int | float) else None
            name = quota.tool if quota.per is None else f"{quota.tool} per {name_of(quota.per)}"
            if quota.per is not None and quota.normalize != "fold":
                name += f" ({name_of(quota.normalize)})"
            if window:
                name += f" in {window:.12g}s"
            live = quota.scope == "shared" or window is not None
            self._add(Series(name, quota.tool, quota.per, quota.normalize, quota, window, live))
        for tool, per in targets.items():
            self._add(Series(f"{tool} by {name_of(per)}", tool, per, "exact", None, None, False))
        self.for_tool = lru_cache(maxsize=1024)(self._for_tool)

    def _add(self, series: Series) -> None:
        # A shared quota keeps the plain name, which is the one that people type to inspect or reset it.
        shared = series.quota is None or series.quota.scope == "shared"
        name = unique = series.id if shared else f"{series.id} (conversation)"
        copies = 1
        while unique in self.series:
            copies += 1
            unique = f"{name} #{copies}"
        self.series[unique] = series._replace(id=unique)

    def _for_tool(self, tool: str) -> tuple[Series, ...]:
        return tuple(series for series in self.series.values() if series.tool == tool or fnmatchcase(tool, series.tool))

    def targets(self, tool: str, arguments: Any) -> dict[str, Target]:
        return {series.id: series.target(arguments) for series in self.for_tool(tool)}
