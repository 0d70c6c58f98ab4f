"""What every reader fills in: one agent's conversation, in the terms of no log format.

Logs split a turn over many records, repeat records and put results wherever they finished. A `Log` takes them in the
file's order and keeps each result with its call.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, takewhile
from types import MappingProxyType
from typing import Any, NamedTuple

from statusbar.apis import api_named
from statusbar.apis.base import parse_arguments
from statusbar.apis.content import result_of
from statusbar.logs.node import Node
from statusbar.prices import Billed
from statusbar.replay.readers.signs import UNKNOWN_PART, UNKNOWN_ROLE, calls_in, unread_parts
from statusbar.tracker.digests import digest_value
from statusbar.turns import Item

_UNITS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens")


class Usage(NamedTuple):
    """The usage of one request to a model."""

    input: int  # the whole prompt, with what was read from the cache and written to it
    output: int  # with reasoning
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour, at a higher price
    usd: float | None = None  # where the log itself gives the cost
    model: str = ""
    others: Mapping[str, int | float] = MappingProxyType({})  # further units of `Billed`, such as searches and audio
    context: Mapping[str, str] = MappingProxyType({})  # selects a price, as a service tier does
    provider: str = ""  # its name or URL

    @classmethod
    def of(cls, billed: Billed, provider: str = "") -> "Usage":
        others = dict(billed.units)
        prompt, output, read, written, for_an_hour = (int(others.pop(name, 0)) for name in _UNITS)
        return cls(prompt, output, read, written, for_an_hour, None, billed.model, others, billed.context, provider)

    @classmethod
    def sum(cls, parts: "Sequence[Usage]") -> "Usage":
        """Add up the tokens. Costs and other units are left out."""
        prompt, output, read, written = (sum(part[:4][column] for part in parts) for column in range(4))
        return cls(prompt, output, read, written)

    def billed_as(self, model: str) -> Billed:
        return Billed(model, {**dict(zip(_UNITS, self[:5], strict=True)), **self.others}, self.context)


def usage_in(api: str, response: Node) -> list[Usage]:
    """For a log that keeps the provider's own response. It is read as a live budget would read it."""
    return [Usage.of(part) for part in api_named(api).billing.billed({}, response.fields)]


@dataclass(slots=True)
class Outcome:
    tool: str
    text: str
    failed: bool | None  # the log's own flag
    skipped: bool  # the log says that the tool never ran
    time: float | None


@dataclass(slots=True)
class ToolCall:
    id: str
    tool: str
    arguments: Any
    outcome: Outcome | None = None


@dataclass(slots=True)
class Reply:
    """A turn of the model."""

    time: float | None
    id: str = ""
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)

    @property
    def identity(self) -> str:
        """The same in every file that holds a copy of this turn."""
        return self.id or digest_value([self.text, [[call.id, call.arguments] for call in self.calls]])

    @property
    def length(self) -> int:
        """The length of what the model wrote. It is never zero, so that it can be a weight."""
        return 1 + len(self.text) + sum(len(str(call.arguments)) for call in self.calls)

    def say(self, text: str) -> None:
        if text:
            self.text += f"\n{text}" if self.text else text


class Prompt(NamedTuple):
    text: str
    time: float | None
    from_user: bool  # else it is the program's own


def as_text(content: Any) -> str:
    """Text, typed parts or any JSON value."""
    if isinstance(content, str | None):
        return content or ""
    if isinstance(content, list) and all(_is_part(part) for part in content):
        return str(result_of(content))
    return json.dumps(content, ensure_ascii=False)


def _is_part(part: Any) -> bool:
    return isinstance(part, dict) and (
        isinstance(part.get("text"), str) or part.get("type") in ("image", "input_image", "image_url", "document")
    )


class Log:
    def __init__(self, label: str = "", *, flags_all: bool = False) -> None:
        self.label = label  # tells it from the others in its file
        self.flags_all = flags_all  # the writer flags every failure, so a result with no flag is a success
        self.file = ""  # of a subagent that has one to itself
        self.model = ""
        self.agent = ""  # the coding agent, where the format is not its own
        self.folder = ""  # where a coding agent was started, if its prompts do not say
        self.tenant: str | None = None
        self.trial = ""  # a benchmark's name for the run, which counts as one even if it is empty or like another
        self.reward: float | None = None
        self.entries: list[Prompt | Reply | Outcome] = []  # an Outcome here is a result whose call the log lacks
        self.subagents: list[Log] = []
        self.started: list[str] = []  # the ids of subagents whose turns are in other files
        self.declined: set[str] = set()  # the ids of the calls that the agent says it did not run
        self.rates: dict[str, float] = {}  # dollars a token for each model, where the log has only a total cost
        self.notes: list[str] = []
        self.gaps: list[str] = []  # see `Recording.gaps`
        self.copied: list[Prompt | Reply | Outcome] = []  # the first entries, if they repeat an earlier session's
        self._suspects: list[tuple[str, list[str]]] = []  # the place of what looks like a call, and the ids in it
        self._doubted: list[tuple[Reply, str]] = []
        self._open: Reply | None = None
        self._latest: Reply | None = None
        self._replies: dict[str, Reply] = {}
        self._calls: dict[str, tuple[Reply, ToolCall]] = {}
        self._early_usage: list[Usage] = []

    @property
    def replies(self) -> Iterator[Reply]:
        return (entry for entry in self.entries if isinstance(entry, Reply))

    def prompt(self, content: Any, time: float | None = None, *, from_user: bool = True) -> None:
        self.entries.append(Prompt(as_text(content), time, from_user))
        if from_user:
            self._open = None

    def reply(self, time: float | None = None, id: str = "") -> Reply:
        """The turn with this id. With no id, the turn goes on until a result, a user or `end_reply` ends it."""
        reply = self._replies.get(id) if id else self._open
        if reply is None:
            reply = self._latest = self._replies[id] = Reply(time, id, usage=self._early_usage)
            self._early_usage = []
            self.entries.append(reply)
        self._open = reply
        return reply

    def end_reply(self) -> None:
        self._open = None

    def call(self, reply: Reply, id: str, tool: str, arguments: Any) -> None:
        """A call that is written again in the same turn is one call."""
        if id in self._calls and self._calls[id][0] is reply:
            self._calls[id][1].arguments = parse_arguments(arguments)
            return
        reply.calls.append(ToolCall(id, tool, parse_arguments(arguments)))
        if id:
            self._calls[id] = reply, reply.calls[-1]

    def call_within(self, outer_id: str, id: str, tool: str, arguments: Any) -> None:
        """A call that another tool made. It belongs to that tool's turn."""
        self.call(self._calls[outer_id][0], id, tool, arguments)

    def knows(self, call_id: str) -> bool:
        return call_id in self._calls

    def result(
        self,
        call_id: str,
        content: Any,
        time: float | None = None,
        *,
        tool: str = "",
        failed: bool | None = None,
        skipped: bool = False,
        ends_reply: bool = True,
    ) -> None:
        """With no id, it answers the latest turn's first open call."""
        outcome = Outcome(tool, as_text(content), failed, skipped, time)
        unanswered = (call for call in (self._latest.calls if self._latest else ()) if call.outcome is None)
        if call_id in self._calls:
            self._calls[call_id][1].outcome = outcome
        elif not call_id and (call := next(unanswered, None)):
            call.outcome = outcome
        else:
            self.entries.append(outcome)
        if ends_reply:
            self._open = None

    def add(self, item: Item, time: float | None = None, reply_id: str = "") -> None:
        """A message that an API's own module has read."""
        if item.role == "model":
            reply = self.reply(time, reply_id)
            reply.say(item.text)
            for call in item.calls:
                self.call(reply, *call)
        for result in item.results:
            self.result(result.call_id, result.value, time, tool=result.tool, failed=result.failed)
        if item.role == "user":
            self.prompt(item.text, time)

    def spend(self, usage: Usage) -> None:
        """Take usage from a record of its own, which may come before its turn or after it."""
        if self._latest and not self._latest.usage:
            self._latest.usage.append(usage)
        else:
            self._early_usage.append(usage)

    def spend_in_all(self, total: Usage) -> None:
        """Shares a run's total out over its turns, by the length of the text that each one read and wrote."""
        replies = list(self.replies)
        if not (replies and (total.input or total.output)) or any(reply.usage for reply in replies):
            return
        lengths = accumulate(map(_length, self.entries), initial=1)
        read = [length for length, entry in zip(lengths, self.entries, strict=False) if isinstance(entry, Reply)]
        written = [reply.length for reply in replies]
        columns = zip(total[:4], (read, written, read, read), strict=True)
        parts = zip(*(shares(count, weights) for count, weights in columns), strict=True)
        for reply, (prompt, output, *cache) in zip(replies, parts, strict=True):
            usd = total.usd and total.usd * (prompt + output) / (total.input + total.output)
            reply.usage.append(Usage(prompt, output, cache[0], cache[1], usd=usd))
        self.notes.append("The log gives only the run's total usage, so each step's share of it is an estimate.")

    def pass_over(self, record: Node) -> None:
        """Skip a record of an unknown kind, but remember anything in it that looks like a call."""
        for found in calls_in(record):
            self._suspects.append((found.place, [found[key].id for key in found.fields if _is_id(key, found)]))

    def doubt(self, reply: Reply, parts: Node) -> None:
        """Remember the parts of a model's turn that are of an unknown kind. Call this after reading its calls."""
        for part in unread_parts(parts, bool(reply.calls)):
            self.doubt_part(reply, part)

    def doubt_part(self, reply: Reply, part: Node) -> None:
        self._doubted.append((reply, part.place))
        self._note_gap(part, UNKNOWN_PART)

    def doubt_role(self, message: Node) -> None:
        self._note_gap(message, UNKNOWN_ROLE)

    def _note_gap(self, node: Node, why: str) -> None:
        """One place of each kind is enough to name."""
        if not any(gap.endswith(why) for gap in self.gaps):
            self.gaps.append(f"{node.place}: {why}")

    @property
    def unread(self) -> list[str]:
        """Places that may hold calls which were not counted. A record that names a counted call only repeats it."""
        places = (place for place, ids in self._suspects if not any(map(self.knows, ids)))
        return [
            *(f"{place}: this looks like a tool call, in a kind of record that is not known" for place in places),
            *(f"{place}: {UNKNOWN_PART}" for reply, place in self._doubted if not (reply.calls or reply.text)),
        ]

    def drop_copied(self, earlier: set[str]) -> int:
        """Move the first turns to `copied` if they have one of the `earlier` identities, and return how many."""
        turns = [(index, entry) for index, entry in enumerate(self.entries) if isinstance(entry, Reply)]
        copied = list(takewhile(lambda turn: turn[1].identity in earlier, turns))
        if copied:
            end = copied[-1][0] + 1
            self.copied, self.entries = self.entries[:end], self.entries[end:]
        return len(copied)

    def close(self) -> None:
        if self._latest:
            self._latest.usage += self._early_usage
        self._early_usage = []


def _is_id(key: str, holder: Node) -> bool:
    return key.lower().endswith("id") and isinstance(holder[key].value, str)


def _length(entry: Prompt | Reply | Outcome) -> int:
    calls = entry.calls if isinstance(entry, Reply) else ()
    return len(entry.text) + sum(
        len(str(call.arguments)) + len(call.outcome.text if call.outcome else "") for call in calls
    )


def shares(total: int, weights: list[int]) -> list[int]:
    """Whole numbers that add up to the total."""
    whole = sum(weights)
    marks = [total * so_far // whole for so_far in accumulate(weights, initial=0)]
    return [after - before for before, after in pairwise(marks)]
