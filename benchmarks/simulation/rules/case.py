"""A case as plain data. A step that cannot apply does nothing, so any part of a case is a case too."""

from typing import Literal

from benchmarks.simulation.case import Data

Way = Literal[
    "guard",  # each tool has its own
    "dispatcher",  # one guard on `execute(name, arguments, call_id)`
    "nested",  # the same around tools with guards of their own, and it turns their exceptions into error fields
    "record",  # `admit` and `record`
    "admit",  # `admit`, and only a history has the result
]
Ending = Literal[
    "ok",
    "negative",  # it succeeds, and says "verified": false
    "firm",  # an error field
    "prose",  # a failure that only its wording shows
    "timed out",  # an error field that tells of a timeout
    "raise",
    "timeout",  # it raises TimeoutError
    "cancel",
    "pause",  # a guarded call stops to ask a person
    "lost",  # nobody ever hears of an admitted call again
]
Action = Literal[
    "call",
    "end",  # one of the slow calls comes to its end
    "ask",  # the user's next request, or `next_bar`
    "approve",
    "reject",
    "done",  # settle each `Once` on the call as done
    "not done",
    "wait",
    "dusk",  # day turns to night, or night to day
    "kill",  # the worker dies with its calls, and a new one takes its place
    "down",  # the worker loses the store
    "up",
]


class User(Data):
    way: Way = "guard"
    is_async: bool = False
    tenant: str | None = None
    is_private: bool = False  # its conversation has no id, and lives on a worker that never fails
    has_history: bool = True  # else it uses `next_bar`
    parent: str | None = None  # it is a child of this user, whose other fields it takes


class Step(Data):
    do: Action
    user: str | None = None
    call: str | None = None  # a key of `menu.CALLS`
    ending: Ending = "ok"
    slow: bool = False  # the call is under way until an "end"
    deferred: bool = False  # a guarded call is handed out, and comes to its ending elsewhere
    pick: int = 0  # which slow call or request for approval, from the latest; or how many more times to wait
    trim: bool = False  # the history loses the turns that have been read, apart from its first
    worker: int = 0


class Case(Data):
    rules: tuple[str, ...]  # keys of `menu.RULES`
    users: dict[str, User]
    steps: tuple[Step, ...]
    unguarded: bool = False  # the tools in `menu.CHECKS` have no guard
    lenient: bool = False  # `on_store_error="allow"`, where there is no quota. It must change no verdict.
    refresh_every: int = 10
    checkpoint_every: int = 32

    def cast(self) -> dict[str, User]:
        cast = {}
        for name, user in self.users.items():
            root = self.users[user.parent or name]
            fields = {"parent": user.parent, "has_history": root.has_history or root.way == "admit"}
            cast[name] = root.model_copy(update=fields)
        return cast
