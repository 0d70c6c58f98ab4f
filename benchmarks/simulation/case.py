"""A case as plain data. A step that cannot apply does nothing, so any part of a case is a case too."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal[
    "bound",  # the methods of `bar.conversation(id)`
    "named",  # `with bar.conversation(id):` around the bar's own methods
    "private",  # the methods of `bar.conversation()`
    "events",  # `admit`, `record` and `next_bar`, with no history
    "unnamed",  # the bar's own methods, with no conversation at all
    "adapter",  # `bar.begin` with no name, and guards on the conversation that it gives
]
Guards = Literal[
    "early",  # each tool is guarded before the first request
    "late",  # each is guarded just before its first call
    "dispatcher",  # one guard on `execute(name, arguments, call_id)`
    "listed",  # the same, with `tools=`
    "nested",  # the same, around tools that have guards of their own
    "admit",  # `admit` and `record`
]
Role = Literal[
    "child",  # `chat.child(name)`
    "borrower",  # a child whose tools go through its parent's guards
    "tab",  # a second history in the very same conversation
]
Via = Literal["project", "begin", "wrap"]
Ids = Literal[
    "unique",
    "missing",
    "repeated",  # every reply starts again from call_0
    "renumbered",  # the loop numbers the calls by their place in the history, again after each trim
]
BudgetKind = Literal["steps", "tokens", "usd", "seconds"]
Fate = Literal[
    "rejected",  # the provider answers 503, and bills nothing
    "timeout",  # the model works, and bills, but its reply never comes
    "lost",  # the same, and nobody tells the bar, as when a worker dies
]
Action = Literal[
    "ask",  # send the history; the model replies with `calls`, or with text. Calls still open are skipped first.
    "resend",  # the same, but the first attempt meets its `fate`, and the request is sent again
    "double",  # a tab sends its parent's last request once more, and goes on from a reply of its own
    "unseen",  # the request goes to the model without passing the bar
    "run",  # the next open call, through its guard if it has one
    "fail",  # the same, and the result has an error field, which makes the failure firm
    "raise",  # the same, and the tool raises something that is no timeout, which is firm too
    "cancel",  # the same, and an async call is cancelled while it runs
    "retry",  # the same, twice: the first attempt fails, and no history shows it
    "bypass",  # the next open call runs without its guard
    "skip",  # it is turned down, and never runs
    "queue",  # it is answered with "queued"
    "work",  # the oldest queued call goes through its guard
    "abandon",  # the last reply and its results are thrown away, so the next request is the last one again
    "side",  # an unrelated question through the same client
    "look",  # read the state
    "grant",  # allow one more of each named limit on the first of `calls`
    "add",  # add `keep` units, and at least one, to the tightest part of the budget
    "wait",  # the clock moves on
    "restart",  # a new bar takes the worker's place
    "down",
    "up",
]
Edit = Literal[
    "trim",  # keep the first question and the last `keep` turns
    "slide",  # keep only the last `keep` turns
    "summary",  # put a summary before the last `keep` turns
    "clear",  # blank the arguments and results of all but the last `keep` turns
    "restore",  # undo all of those
]


class Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.model_dump(exclude_defaults=True).items())


class User(Data):
    kind: Kind = "bound"
    guards: Guards = "early"  # the bar's own guards serve "named" and "unnamed", and "events" always admits
    tenant: str | None = None
    parent: str | None = None  # whose conversation this user is part of, and whose three fields above it takes
    role: Role = "child"
    via: Via = "project"
    ids: Ids = "unique"
    is_async: bool = False
    twin: bool = False  # writes the same words as every other twin
    rebuilds: bool = False  # makes new message objects, and a new conversation object, each time
    results_as_text: bool = False
    adds_argument: bool = False  # passes the tool an argument that the model did not write
    reports: bool = True  # calls `spend` after a reply to `project`
    cap: int | None = None  # its requests' own `max_tokens`

    @property
    def has_no_name(self) -> bool:
        return self.kind in ("unnamed", "adapter")

    @property
    def is_stored(self) -> bool:
        return self.kind in ("bound", "named", "events")


class Step(Data):
    do: Action
    user: str | None = None
    calls: tuple[str, ...] = ()  # keys of `limits.CALLS`
    edit: Edit | None = None
    keep: int = 0
    fate: Fate = "rejected"  # `project` takes a second attempt for the first, so there it is always this
    rambles: bool = False  # the model reasons until its cap stops it, unless nothing will report that
    slow: bool = False  # an async call, or a request through `begin`, is under way until its user's next step
    worker: int = 0  # which of two bars on the store; a conversation that is not stored stays with the first


class Case(Data):
    limits: dict[str, int]  # keys of `limits.KINDS`
    users: dict[str, User]
    steps: tuple[Step, ...]
    mode: Literal["enforce", "show", "observe"] = "enforce"
    unguarded: tuple[str, ...] = ()  # tools that have no guard anywhere
    declares: bool = False  # the other tools are listed in `StatusBar(guarded=...)`
    names: bool = False  # each quota has its key as `name=`, and every other bar has edited settings
    budget: dict[BudgetKind, int] = {}  # the size of each part, in `limits.BUDGET_UNITS`
    own_row: bool = False  # each bar shows the marker of the user who is being served
    on_store_error: Literal["refuse", "allow"] = "refuse"
    refresh_every: int = 10

    def cast(self) -> dict[str, User]:
        """The users, each with what its parent and its kind decide for it."""
        cast = {}
        for name, user in self.users.items():
            root = self.users[user.parent or name]
            fields: dict[str, object] = {"kind": root.kind, "guards": root.guards, "tenant": root.tenant}
            if root.kind == "events":
                fields |= {"guards": "admit", "via": "project", "reports": True}
            elif root.kind in ("named", "unnamed"):
                fields["guards"] = "late"
            if root.has_no_name:
                fields |= {"tenant": None, "reports": False}
            if root.kind == "adapter":
                fields["via"] = "begin"
            cast[name] = user.model_copy(update=fields)
        return cast
