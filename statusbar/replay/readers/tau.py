"""τ-bench: a list of runs, each with its reward and the agent's own messages."""

import json
from collections.abc import Iterable, Iterator

from statusbar.apis import api_named
from statusbar.logs.node import Mismatch, Node
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log
from statusbar.replay.shapes import detect_api, is_unknown, slips
from statusbar.replay.text import excerpt

_OUTPUT = "API output: "  # how the "act" and "react" agents, which write their calls as text, are given a result


def log_of(run: Node, reward: Node) -> Log:
    """An empty log for one trial of a task, in either benchmark."""
    log = Log()
    parts = {"task": run["task_id"].id, "trial": run["trial"].id}
    log.trial = ", ".join(f"{word} {excerpt(id, 200)}" for word, id in parts.items() if id) or "no task"
    log.reward = None if reward.value is None else reward.number
    return log


def _recognises(record: Node) -> bool:
    return "traj" in record and "task_id" in record


def _read(records: Iterable[Node]) -> Iterator[Log]:
    for run in records:
        if not isinstance(run["traj"].value, list):
            raise run["traj"].wrong("a list of messages")
        log = log_of(run, run["reward"])
        if error := run.maybe("info", "error").value:
            log.notes.append(f"The benchmark ended the run with an error: {excerpt(error, 120)}")
        api = api_named(detect_api(run["traj"].value) or "openai_chat")
        for message in run["traj"]:
            for inside, why in slips(message.value, api.name):
                raise Mismatch(f"{message.place}{inside}: {why}")
            item = api.read(message.value)
            if item.role == "model":
                log.end_reply()
            elif item.role == "other" and is_unknown(message.fields):
                log.doubt_role(message)
            if message["role"].value == "system":
                log.prompt(message["content"].value, from_user=False)
            elif item.role == "user" and item.text.startswith(_OUTPUT):
                _add_action(log, message)
                log.result("", item.text.removeprefix(_OUTPUT))
            else:
                log.add(item)
            if item.role == "model":
                log.doubt(log.reply(), message.first("content", "parts"))
        yield log


def _add_action(log: Log, output: Node) -> None:
    """The call is found in the model's text as the benchmark itself finds it."""
    reply = log.reply()
    thought, _, written = reply.text.rpartition("Action:")
    try:
        action = json.loads(written)
        tool, arguments = action["name"], action["arguments"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Mismatch(f"{output.place}: no action comes before this output of a tool") from None
    reply.text = thought.strip()
    log.call(reply, "", str(tool), arguments)


READER = Reader("tau-bench", "τ-bench", "traj task_id reward trial", _recognises, _read)
