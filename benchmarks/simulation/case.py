"""A case as plain data. A step that cannot apply does nothing, so any part of a case is a case too."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal[
    "named",  # `with bar.conversation(id):` around the bar's own methods
    "unnamed",
    "bound",  # the methods of `bar.conversation(id)`
    "private",  # the methods of `bar.conversation()`
    "events",  # `admit`, `record` and `next_bar`, with no history
]
Ids = Literal[
    "unique",
    "missing",
    "repeated",  # every reply starts again from call_0
    "renumbered",  # the loop numbers the calls by their place in the history, again after each trim
]
Threads = Literal[
    "own",
    "shared",  # one thread serves all such users
    "pool",  # requests on the user's own thread, tools on a common one
]
BudgetKind = Literal["steps", "tokens", "usd"]
Action = Literal[
    "ask",  # send the history; the model replies with `calls`, or with text. Calls still open are skipped first.
    "run",  # the next open call, through the guard
    "fail",  # the same, and the result is an error
    "retry",  # the same, twice: the first attempt fails, and no history shows it
    "unguarded",  # the next open call runs with no guard
    "skip",  # it is turned down
    "queue",  # it is answered with "queued"
    "work",  # the turn ends, and then the oldest queued call goes through the guard
    "abandon",  # the last reply and its results are thrown away, so the next request is sent again
    "side",  # an unrelated question through the same client
    "look",  # read the state
    "grant",  # allow one more of each named limit on the first of `calls`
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


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.model_dump(exclude_defaults=True).items())


class User(_Data):
    kind: Kind = "named"
    parent: str | None = None  # a subagent: `child` of that user's object, or under the same id if "named"
    tenant: str | None = None  # a subagent has its parent's, and an unnamed user has none
    wrapped: bool = False  # a wrapped SDK client, in place of `project`
    ids: Ids = "unique"
    threads: Threads = "own"
    twin: bool = False  # writes the same words as every other twin
    rebuilds: bool = False  # makes new message objects, and a new conversation object, each time
    results_as_text: bool = False
    adds_argument: bool = False  # passes the tool an argument that the model did not write


class Step(_Data):
    do: Action
    user: str | None = None
    calls: tuple[str, ...] = ()  # keys of `limits.CALLS`
    edit: Edit | None = None
    keep: int = 0
    worker: int = 0  # which of two bars on the store; unnamed and private conversations stay with theirs


class Case(_Data):
    limits: dict[str, int]  # keys of `limits.KINDS`
    users: dict[str, User]
    steps: tuple[Step, ...]
    mode: Literal["enforce", "show", "observe"] = "enforce"
    names: bool = False  # each quota has its key as `name=`, and every other bar has edited settings
    budget: tuple[BudgetKind, int] | None = None  # and how many replies it pays for; only with no unnamed user
    own_row: bool = False  # each bar shows the marker of the user who is being served
    on_store_error: Literal["refuse", "allow"] = "refuse"
    refresh_every: int = 10
