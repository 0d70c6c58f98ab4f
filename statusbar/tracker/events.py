"""What happens in a conversation. Guards, histories, hooks and logs all say it in these words.

Journals store events as they are, so a field may only be added at the end. Apart from the note of a rule's mark, they
hold no arguments or results.
"""

from typing import Any, NamedTuple

from statusbar.tracker.amounts import ONE
from statusbar.tracker.todos import Task

Key = tuple[str, str]  # a limit's id, and a target's key

# What the rest of a shell line keeps from us about one of its commands. It is empty where the exit code is its own.
HIDES_FAILURE = "failure"  # a success is the command's, but a failure may be a later one's, as in `pytest && make`
HIDES_CODE = "code"  # the exit code is another's, and the end of the output is in sight, as in `pytest | tail`
HIDES_ALL = "all"  # the output may be cut or sifted too, as in `pytest | head`


class Use(NamedTuple):
    """What one call takes of one limit."""

    key: str
    label: str
    amount: int = ONE
    valid: bool = True  # False when the amount is missing or no number, or the arguments cannot be read
    others: tuple[tuple[str, str], ...] = ()  # the key and label of each further target, as in a patch of many files
    unchecked: bool = False  # it is not valid because a function of the user's failed
    hidden: str = ""  # what the rest of a shell line keeps from a rule about its command


class CallSummary(NamedTuple):
    """A call, reduced to what counting needs."""

    id: str
    tool: str
    signature: str  # digest of the tool and its arguments
    likeness: str  # the same without the arguments that loops ignore
    uses: dict[str, Use]  # by limit
    exempt: tuple[str, ...] = ()  # the limits on this tool whose condition it does not meet

    def each_use(self) -> list[tuple[str, Use]]:
        """One for each limit and target."""
        uses = list(self.uses.items())
        for id, use in self.uses.items():
            for target in use.others:
                uses.append((id, Use(*target, use.amount, use.valid)))
        return uses


class Detail:
    """All of an error, and its call's arguments. Only the process that saw them has these."""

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
    buried: bool = False  # the result is long, so the bar points out its telling line
    detail: Detail | None = None
    # Empty for a guess from the wording, and for a call that was cut short, since either may have done its work.
    firm: str = ""  # "reported" by the tool as having done nothing, or "raised"


class TurnMark(NamedTuple):
    """Digests by which a turn is known again after its history has been edited."""

    place: str  # of the whole history up to its end
    ids: tuple[str, ...]  # of its calls, as "tool id"
    said: str  # of its calls' arguments, or of the model's text
    end: str  # of its results, or of the user's text


class Guarded(NamedTuple):
    """These tools have a guard, so a history does not count their calls."""

    tools: tuple[str, ...]  # names or patterns


class Ran(NamedTuple):
    """An execution that was admitted, or a call that a history counts, which has no ticket."""

    ticket: str
    call: CallSummary
    charged: bool = False  # the store's counters hold it


class Cancelled(NamedTuple):
    """An admitted call has been given back whole, before its tool started."""

    ticket: str
    call: CallSummary
    charged: bool


class Refused(NamedTuple):
    ticket: str
    call: CallSummary
    times: int = 1
    by: str = ""  # the name of the limit or rule
    verdict: str = ""  # a rule's, in a word


class Answered(NamedTuple):
    """How a call came out. Until the turn ends, a history's word replaces the guard's."""

    ticket: str
    call: CallSummary
    result: str  # digest; empty if it says nothing about loops
    failure: Failure | None = None
    refused: bool = False
    shown: bool = False  # by a history
    is_counted: bool = True  # False for a call to a guarded tool that never reached its guard


class Matched(NamedTuple):
    """A history has shown the calls of these executions and refusals."""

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
    """A person has set counts to zero. Only the log reads this, since the counts themselves change as ever."""

    limit: str
    key: str  # empty for every target
    label: str
    by: str


class Marked(NamedTuple):
    """A rule's mark on one target. Unless it `begins` anew, it only updates the mark that has its ticket."""

    rule: str  # the id of the limit that picks the rule's calls
    key: str
    label: str
    state: str
    ticket: str = ""
    at: float | None = None
    note: Any = None
    begins: bool = False
    by: str | None = None  # set where a person has settled an unknown outcome
    group: str | None = None  # set for a fact


class Examined(NamedTuple):
    """A limit that was set up late has caught up with this many earlier calls."""

    limit: str
    calls: int


class TodosWritten(NamedTuple):
    todos: tuple[Task, ...]


class TodoCalled(NamedTuple):
    """A call that succeeded has named this item of the list."""

    position: int
    ticket: str  # of the execution, which a history may tell of again


class TurnEnded(NamedTuple):
    model: bool  # the model spoke in it
    latest: bool = True  # else it is an earlier turn of a history, and what no history has shown belongs to a later one


class UserSpoke(NamedTuple):
    kind: str = "turn"  # or "interruption" in mid-work, or "reminder" for what no person wrote
    text: str = ""  # digest


class BarSent(NamedTuple):
    text: str
    full: bool
    verdicts: Any = ()  # of each rule's row: the digests of what it is about and of what it says


class HistorySeen(NamedTuple):
    """The latest request's history is the first `keep` turns of the one before, and then `turns`."""

    end: str
    keep: int
    turns: tuple[TurnMark, ...]
    ids_repeat: bool = False
    offers_tools: bool = False


class Branched(NamedTuple):
    """A request has left the latest history: for the earlier one that ended at `end`, or for one not seen before."""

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
    growth: int = 0  # what the results and the bar have added to the request before it
    tokens: int = 0  # foreseen, until the reply says
    output: int = 0


class Reserved(NamedTuple):
    """A request is being sent, and the most that it can cost is taken from the budget."""

    id: str
    cost: Cost
    room: Cost | None = None  # to keep for the agent's last turn; None for a request beside the agent's loop
    prompt: Prompt = Prompt()
    awaits_reply: bool = True  # else only `spend` can settle it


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
    is_request: bool = False  # it is read from the agent's log, which may be late, so its step is counted apart


class Raised(NamedTuple):
    """A person has added to this conversation's budget."""

    steps: int = 0
    tokens: int = 0
    usd: int = 0
    seconds: float = 0
    at: float = 0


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
    | Settled
    | Spent
    | Raised
    | LastTurn
    | SentBack
)
