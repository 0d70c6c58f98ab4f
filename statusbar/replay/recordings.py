"""One recorded run: a history that an `Api` can read, with what its log knew beside the messages."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from statusbar.agents import AGENTS, Agent, Workplace, workplace_in
from statusbar.apis import api_named
from statusbar.apis.base import Api, Json
from statusbar.integrations.views import model_view, result_view, user_view
from statusbar.masking import mask
from statusbar.replay.hooked import was_denied, without_bars
from statusbar.replay.readers.log import Log, Outcome, Prompt, Reply, Usage
from statusbar.replay.text import counted, excerpt
from statusbar.turns import Call, Item

_CONTEXT = ("<", "# AGENTS.md")  # how the messages begin that clients send before the user's own
_TASK = 80


@dataclass(slots=True)
class Recording:
    name: str
    api: Api
    request: Json  # the run's last request, which holds all of its history
    line: int = 1
    format: str = "messages"
    converted: bool = False  # the log was in no API's format, and its messages are made from its entries
    agent: str = ""  # this and the folder are as in `Log`
    folder: str = ""
    tenant: str | None = None
    reward: float | None = None
    # These three go by a message's index in `history()`.
    sent_bars: dict[int, str] = field(default_factory=dict)  # a trace's, on the message that carried each
    usage: dict[int, list[Usage]] = field(default_factory=dict)  # on the first message of the model's turn
    times: dict[int, float] = field(default_factory=dict)  # seconds since 1970
    rates: dict[str, float] = field(default_factory=dict)  # dollars a token, for a model with no list price
    subagents: list["Recording"] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # places that may hold calls which were not counted
    # Calls that the log is known to lack. The run is still reported, but no limit can be said to have held in it.
    gaps: list[str] = field(default_factory=list)
    copied: "Recording | None" = None  # the turns with which a resumed or forked session began
    project: str = ""  # the folder from which files are named, if that is above the one where the agent was started

    @property
    def model(self) -> str | None:
        model = self.request.get("model")
        return model if isinstance(model, str) and model else None

    def workplace(self) -> Workplace:
        """A bare request is known for a coding agent's by that agent's own prompt."""
        place = workplace_in(self.request, agent_of(self.agent or self.format))
        started = self.folder or place.project
        return place._replace(project=self.project or started, folder=started if self.project else "")

    def name_files_from(self, project: Path) -> None:
        """Hooks name files from the folder of `statusbar.toml`, wherever below it the agent was started."""
        if (started := self.workplace().project) and Path(started).is_relative_to(project):
            for run in filter(None, [*self.family(), self.copied]):
                run.project = str(project)

    def history(self) -> list[Any]:
        """It begins with None where the provider holds its start."""
        return [*([None] if self.api.parent(self.request) else []), *self.api.messages(self.request)]

    def request_for(self, part: list[Any]) -> Json:
        """A request with only this part of the history. The tools that were on offer at the time are unknown."""
        request = {key: value for key, value in self.request.items() if key != "tools"}
        return self.api.with_messages(request, [message for message in part if message is not None])

    def calls(self) -> Iterator[Call]:
        return (
            call for message in self.history() if isinstance(message, dict) for call in self.api.read(message).calls
        )

    def has_calls(self) -> bool:
        return any(self.calls())

    def task(self) -> str:
        """The start of what the user first asked for, which tells a run from others better than an id does."""
        items = (item_of(self.api, message) for message in self.history())
        texts = (item.text.strip() for item in items if item.role == "user")
        first = next((text for text in texts if text and not text.startswith(_CONTEXT)), "")
        return " ".join(mask(first)[:_TASK].split())  # a secret that is cut first may no longer look like one

    def family(self) -> list["Recording"]:
        """This run and all the subagents below it."""
        return [self, *(member for subagent in self.subagents for member in subagent.family())]


def item_of(api: Api, message: Any) -> Item:
    """The message as it would read had it carried no bar."""
    if type(message) is not dict:
        return Item("other")
    if api.defused(message) is message:
        return api.read(message)
    bare, bar = api.detach(message)
    return Item("bar", bar) if bar and message == api.user_message(bar) else api.read(api.defused(bare))


def agent_of(format: str) -> Agent | None:
    """The coding agent that writes this format, whose name the format's begins with."""
    return next((agent for name, agent in AGENTS.items() if format.startswith(name)), None)


def from_log(log: Log, name: str, format: str) -> Recording:
    log.close()
    agent = agent_of(format)
    messages: list[Json] = []
    request = {"model": log.model, "messages": messages}
    recording = Recording(name, api_named("openai_chat"), request, format=format, converted=True, rates=log.rates)
    recording.notes, recording.unread, recording.tenant = list(log.notes), list(log.unread), log.tenant
    recording.reward, recording.agent, recording.folder = log.reward, log.agent, log.folder
    recording.gaps = list(log.gaps)
    if log.copied:
        earlier = copy(log)
        earlier.entries, earlier.copied, earlier.subagents = log.copied, [], []
        recording.copied = from_log(earlier, name, format)

    def add(message: Json, time: float | None) -> None:
        if time is not None:
            recording.times[len(messages)] = time
        messages.append(message)

    def add_result(id: str, tool: str, outcome: Outcome, declined: bool = False) -> None:
        text, failed, skipped = outcome.text, outcome.failed, outcome.skipped or declined
        if agent:
            text = without_bars(agent, text)
            skipped = skipped or was_denied(agent, text, failed)
            text, failed = agent.without_noise(text), failed or agent.failed(text)
        view = result_view(id, tool, text, failed=bool(failed), skipped=skipped)
        add({**view, "succeeded": not failed and (log.flags_all or failed is False)}, outcome.time)

    for number, entry in enumerate(log.entries):
        if isinstance(entry, Prompt):
            said = without_bars(agent, entry.text)
            add(user_view(said) if entry.from_user else {"role": "system", "content": said}, entry.time)
        elif isinstance(entry, Reply):
            if entry.usage:
                recording.usage[len(messages)] = entry.usage
            # Fresh ids, since a log's own may repeat or be missing, and the pairs are already known.
            calls = {f"{number}.{index}": call for index, call in enumerate(entry.calls)}
            add(model_view(entry.text, [[id, call.tool, call.arguments] for id, call in calls.items()]), entry.time)
            for id, call in calls.items():
                if call.outcome:
                    add_result(id, call.tool, call.outcome, call.id in log.declined)
        else:
            add_result(str(number), entry.tool, entry)
    for number, subagent in enumerate(log.subagents, 1):
        label = subagent.file or f"{name}, subagent {number} ({excerpt(subagent.label, 40)})"
        subagent.rates, subagent.folder = log.rates, recording.workplace().project
        recording.subagents.append(from_log(subagent, label, format))
    if (missing := len(set(log.started)) - len(recording.family()) + 1) > 0:
        recording.notes.append(f"The calls of {counted(missing, 'subagent')} are in another log, and not in this run.")
        recording.gaps.append(f"the log of {counted(missing, 'subagent')} is missing; copy the session's whole folder")
    return recording
