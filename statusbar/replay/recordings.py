"""One recorded run: a history that an `Api` can read, with what its log knew beside the messages."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from statusbar.agents import AGENTS, Agent
from statusbar.apis.base import Api, Json
from statusbar.apis.openai_chat.messages import OpenAIChat
from statusbar.history.transcript import Unseen
from statusbar.integrations.views import model_view, result_view, user_view
from statusbar.projector.tags import split_bar
from statusbar.replay.readers.log import Log, Outcome, Prompt, Reply, Usage
from statusbar.replay.text import counted, excerpt
from statusbar.turns import Call, Item


class _Logged(OpenAIChat):
    name = "log"

    def read(self, message: Json) -> Item:
        item = super().read(message)
        if message.get("flags_all") and not message["failed"]:
            return item._replace(results=(item.results[0]._replace(failed=False),))
        return item


_LOGGED = _Logged()
_CONTEXT = ("<", "# AGENTS.md")  # how the messages begin that clients send before the user's own
_TASK = 80


@dataclass(slots=True)
class Recording:
    name: str
    api: Api
    request: Json  # the run's last request, which holds all of its history
    line: int = 1
    format: str = "messages"
    tenant: str | None = None
    # These three go by a message's index in `history()`.
    sent_bars: dict[int, str] = field(default_factory=dict)  # a trace's, on the message that carried each
    usage: dict[int, list[Usage]] = field(default_factory=dict)  # on the first message of the model's turn
    times: dict[int, float] = field(default_factory=dict)  # seconds since 1970
    rates: dict[str, float] = field(default_factory=dict)  # dollars a token, for a model with no list price
    subagents: list["Recording"] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # places that may hold calls which were not counted

    @property
    def model(self) -> str | None:
        model = self.request.get("model")
        return model if isinstance(model, str) and model else None

    def history(self) -> list[Any]:
        parent = self.api.parent(self.request)
        return [*([Unseen(parent)] if parent else []), *self.api.messages(self.request)]

    def calls(self) -> Iterator[Call]:
        return (
            call for message in self.history() if isinstance(message, dict) for call in self.api.read(message).calls
        )

    def has_calls(self) -> bool:
        return any(self.calls())

    def task(self) -> str:
        """The start of what the user first asked for, which tells a run from others better than an id does."""
        items = (self.api.read(message) for message in self.history() if isinstance(message, dict))
        texts = (split_bar(item.text)[0].strip() for item in items if item.role == "user")
        return " ".join(next((text for text in texts if text and not text.startswith(_CONTEXT)), "")[:_TASK].split())

    def family(self) -> list["Recording"]:
        """This run and all the subagents below it."""
        return [self, *(member for subagent in self.subagents for member in subagent.family())]


def agent_of(format: str) -> Agent | None:
    """The coding agent that writes this format, whose name the format's begins with."""
    return next((agent for name, agent in AGENTS.items() if format.startswith(name)), None)


def from_log(log: Log, name: str, format: str) -> Recording:
    log.close()
    agent = agent_of(format)
    messages: list[Json] = []
    recording = Recording(name, _LOGGED, {"model": log.model, "messages": messages}, format=format, rates=log.rates)
    recording.notes, recording.unread, recording.tenant = list(log.notes), list(log.unread), log.tenant

    def add(message: Json, time: float | None) -> None:
        if time is not None:
            recording.times[len(messages)] = time
        messages.append(message)

    def add_result(id: str, tool: str, outcome: Outcome) -> None:
        text, failed = outcome.text, outcome.failed
        if agent:
            text, failed = agent.without_noise(text), failed or agent.failed(text)
        view = result_view(id, tool, text, failed=bool(failed), skipped=outcome.skipped)
        add({**view, "flags_all": log.flags_all or failed is False}, outcome.time)

    for number, entry in enumerate(log.entries):
        if isinstance(entry, Prompt):
            add(user_view(entry.text) if entry.from_user else {"role": "system", "content": entry.text}, entry.time)
        elif isinstance(entry, Reply):
            if entry.usage:
                recording.usage[len(messages)] = entry.usage
            # Fresh ids, since a log's own may repeat or be missing, and the pairs are already known.
            calls = {f"{number}.{index}": call for index, call in enumerate(entry.calls)}
            add(model_view(entry.text, [[id, call.tool, call.arguments] for id, call in calls.items()]), entry.time)
            for id, call in calls.items():
                if call.outcome:
                    add_result(id, call.tool, call.outcome)
        else:
            add_result(str(number), entry.tool, entry)
    for number, subagent in enumerate(log.subagents, 1):
        label = subagent.file or f"{name}, subagent {number} ({excerpt(subagent.label, 40)})"
        subagent.rates = log.rates
        recording.subagents.append(from_log(subagent, label, format))
    if (missing := len(set(log.started)) - len(recording.family()) + 1) > 0:
        recording.notes.append(f"The calls of {counted(missing, 'subagent')} are in another log, and not in this run.")
    return recording
