"""What happens in a conversation. Guards, histories, hooks and logs all report it as these events.

Journals store events as they are, so a field may only be added at the end. Apart from the note of a rule's mark, an
event holds no arguments or results. The tracker's modules share these terms:

A *target* is what a limit counts by, such as one merchant. Its *key* is the normalised form that is counted, and its
*label* is the spelling that is shown.

A *ticket* is our own id for one attempt to run a call. The model's id for a call may be missing or used twice.

A *signature* is a digest of a call's tool and arguments. A call's *likeness* is the same digest without the arguments
that loop detection ignores.

A *history* is the list of messages in a request, and a *place* is a digest of a history up to some message. A history
*shows* a call when it holds that call and its result.

A *mark* is what a rule remembers about one target (marks.py).
"""

from typing import Any, NamedTuple

from statusbar.tracker.amounts import ONE
from statusbar.tracker.todos import Task

Key = tuple[str, str]  # a limit's id, and a target's key

# A shell line can hide how one of its commands came out. These values say how much it hides. The empty string means
# that the line's exit code is the command's own.
# A success is the command's own, but a failure may be a later command's, as in `pytest && make`.
HIDES_FAILURE = "failure"
HIDES_CODE = "code"  # The exit code is another command's, but the end of the output can be seen, as in `pytest | tail`.
HIDES_ALL = "all"  # The output may be cut or filtered too, as in `pytest | head`.


class Use(NamedTuple):
    """What one call takes of one limit."""

    key: str
    label: str
    amount: int = ONE
    valid: bool = True  # False when the amount is missing or no number, or the arguments cannot be read
    others: tuple[tuple[str, str], ...] = ()  # the key and label of each further target, as in a patch of many files
    unchecked: bool = False  # True if `valid` is False because one of the user's functions raised.
    hidden: str = ""  # one of the `HIDES_` values, if a rule needs this command's outcome


class CallSummary(NamedTuple):
    """A call, reduced to what counting needs."""

    id: str
    tool: str
    signature: str  # digest of the tool and its arguments
    likeness: str  # the same without the arguments that loops ignore
    uses: dict[str, Use]  # by limit
    # the limits that cover this tool, but whose `when` or `command` this call does not meet
    exempt: tuple[str, ...] = ()

    def each_use(self) -> list[tuple[str, Use]]:
        """One for each limit and target."""
        uses = list(self.uses.items())
        for id, use in self.uses.items():
            for target in use.others:
                uses.append((id, Use(*target, use.amount, use.valid)))
        return uses


class Detail:
    """The whole error and its call's arguments. These are never stored, so only the process that saw them has them."""

    __slots__ = ("arguments", "error")

    def __init__(self, error: Any, arguments: Any) -> None:
        self.error, self.arguments = error, arguments


class Failure(NamedTuple):
    """A result that is an error."""

    kind: str
    excerpt: str
    hint: str
    retryable: bool
    likeness: str  # digest of the message without its changing details
    frame: str = ""
    buried: bool = False  # True if the result is long, so that the bar should quote the line that shows the error.
    detail: Detail | None = None
    # `firm` says how we know that the call did nothing. It is empty if the failure is a guess from the wording, or if
    # the call was cut short, because in both cases the call may have done its work.
    firm: str = ""  # "reported" if the tool said that it failed, or "raised" for an exception


class TurnMark(NamedTuple):
    """Digests by which a turn is recognised after its history has been edited. This is unrelated to a rule's mark."""

    place: str  # of the whole history up to its end
    ids: tuple[str, ...]  # of its calls, as "tool id"
    said: str  # of its calls' arguments, or of the model's text
    end: str  # of its results, or of the user's text


class Guarded(NamedTuple):
    """These tools have a guard, so a history does not count their calls."""

    tools: tuple[str, ...]  # names or patterns


class Ran(NamedTuple):
    """A call has run. Either it was admitted, or it has no ticket and only a history has shown it."""

    ticket: str
    call: CallSummary
    charged: bool = False  # True if the store's counters were charged for it.


class Cancelled(NamedTuple):
    """An admitted call was taken back before its tool started, so it counts for nothing."""

    ticket: str
    call: CallSummary
    charged: bool


class Refused(NamedTuple):
    ticket: str
    call: CallSummary
    times: int = 1
    by: str = ""  # the name of the limit or rule
    verdict: str = ""  # the rule's verdict in one word, if a rule refused the call


class Answered(NamedTuple):
    """How a call came out. Until the turn ends, a result that a history shows replaces the one that the guard saw."""

    ticket: str
    call: CallSummary
    result: str  # This is a digest of the result. It is empty if the result cannot help to detect a loop.
    failure: Failure | None = None
    refused: bool = False
    shown: bool = False  # True if this comes from a history, and False if it comes from a guard or `record`.
    is_counted: bool = True  # False for a call to a guarded tool that never reached its guard


class RefusalRecorded(NamedTuple):
    """The loop has recorded its answer to a refused call, so a later result belongs to another call."""

    ticket: str


class Matched(NamedTuple):
    """A history has shown the calls that have these tickets, whether they ran or were refused."""

    tickets: tuple[str, ...]


class Adjusted(NamedTuple):
    """A change to a count that is no call: a refund, a grant, or use that is known without its calls."""

    limit: str
    key: str
    label: str
    calls: int = 0
    used: int = 0
    charged: bool = False
    granted: int = 0
    by: str = ""  # who has granted it


class Reset(NamedTuple):
    """A person has set counts to zero. Only the log reads this event, and it changes no count itself."""

    limit: str
    key: str  # empty for every target
    label: str
    by: str


class Marked(NamedTuple):
    """A change to a rule's mark on one target.

    With `begins`, a new call puts its mark on top. Without it, the event only updates the mark that has the same
    ticket.
    """

    rule: str  # the id of the limit that picks the rule's calls
    key: str
    label: str
    state: str
    ticket: str = ""
    at: float | None = None
    note: Any = None
    begins: bool = False
    by: str | None = None  # set where a person has settled an unknown outcome
    group: str | None = None  # for a fact, the value under which its target is tallied


class Examined(NamedTuple):
    """A limit that was set up late has caught up with this many earlier calls."""

    limit: str
    calls: int


class TodosWritten(NamedTuple):
    todos: tuple[Task, ...]


class TodoCalled(NamedTuple):
    """A call that succeeded has named this item of the list."""

    position: int
    ticket: str  # the call's ticket, so that it is not matched again when a history shows it


class TurnEnded(NamedTuple):
    model: bool  # True if the model spoke in this turn.
    # This is False for an earlier turn of a history. Results that no history has shown yet then belong to a later turn.
    latest: bool = True


class UserSpoke(NamedTuple):
    # The other kinds are "interruption", which comes while the model is working, and "reminder", which no person wrote.
    kind: str = "turn"
    text: str = ""  # digest


class BarSent(NamedTuple):
    text: str
    full: bool
    verdicts: Any = ()  # For each rule's row, this has a digest of what the row is about and one of what it says.


class HistorySeen(NamedTuple):
    """The latest request's history is the first `keep` turns of the one before, and then `turns`."""

    end: str
    keep: int
    turns: tuple[TurnMark, ...]
    ids_repeat: bool = False
    offers_tools: bool = False


class Branched(NamedTuple):
    """A request does not extend the latest history. It returns to the one that ended at `end`, or starts a new one."""

    end: str = ""


class PastUnknown(NamedTuple):
    """The history has an earlier part that cannot be read."""


class Cost(NamedTuple):
    """An amount of each part of a budget that a request uses up."""

    steps: int = 0
    tokens: int = 0
    usd: int = 0

    def plus(self, other: "Cost", times: int = 1) -> "Cost":
        return Cost(*[mine + times * theirs for mine, theirs in zip(self, other, strict=True)])


class Prompt(NamedTuple):
    """What a request sent, from which the length of the next one is foreseen. Sizes are high estimates in tokens."""

    place: str = ""  # where its history ends
    size: int = 0
    preamble: int = 0  # the part of the size that is not turns: the instructions, the tools and the settings
    growth: int = 0  # what the results and the bar added since the request before
    tokens: int = 0  # This is an estimate until the reply gives the true number.
    output: int = 0
    earlier_bars: str = ""  # a digest of the bars before its last message
    last_bar: str = ""  # a digest of the bar on its last message


class Reserved(NamedTuple):
    """A request is being sent, and the most that it can cost is taken from the budget."""

    id: str
    cost: Cost
    # `room` is what to set aside for the agent's last turn. It is None for a side request, which is outside the agent's
    # loop.
    room: Cost | None = None
    prompt: Prompt = Prompt()
    awaits_reply: bool = True  # If this is False, we will not see the reply, and only `spend` can settle the request.


class TurnedAway(NamedTuple):
    """The budget has refused the agent's first request. As after one that was sent, histories add no more steps."""


class Settled(NamedTuple):
    """This is what a reserved request has cost. A stream may say so more than once, and the latest stands."""

    id: str
    cost: Cost
    estimated: bool = False
    prompt: int = 0  # in tokens; 0 if no reply came
    output: int = 0
    has_calls: bool = False


class Spent(NamedTuple):
    """A cost for which nothing was reserved, or the start of the budget's time."""

    steps: int = 0
    tokens: int = 0
    usd: int = 0
    estimated: bool = False
    at: float | None = None
    # True for a request that a hook read from a coding agent's log. The log may lag, so the step is counted separately.
    is_request: bool = False


class Raised(NamedTuple):
    """A person has added to this conversation's budget."""

    steps: int = 0
    tokens: int = 0
    usd: int = 0
    seconds: float = 0
    at: float = 0
    by: str = ""  # who has added it


class LastTurn(NamedTuple):
    """Whether the model has been told that its budget leaves one turn, for the answer."""

    given: bool


class SentBack(NamedTuple):
    """The model has been sent back to its open TODO items, or to a rule on finishing."""

    times: int
    for_rule: bool = False


TrackerEvent = (
    Guarded
    | Ran
    | Cancelled
    | Refused
    | Answered
    | RefusalRecorded
    | Matched
    | Adjusted
    | Reset
    | Marked
    | Examined
    | TodosWritten
    | TodoCalled
    | TurnEnded
    | UserSpoke
    | BarSent
    | HistorySeen
    | Branched
    | PastUnknown
    | Reserved
    | TurnedAway
    | Settled
    | Spent
    | Raised
    | LastTurn
    | SentBack
)
