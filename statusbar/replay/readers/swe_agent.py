"""SWE-agent: a `.traj` file. Where the model wrote its actions as text, an action's first word is the tool."""

from collections.abc import Iterable, Iterator

from statusbar.apis.base import parse_arguments
from statusbar.logs.node import Node
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Usage, as_text


def _recognises(record: Node) -> bool:
    steps = record["trajectory"].value
    if not isinstance(steps, list):
        return "environment" in record and "history" in record
    return all(isinstance(step, dict) and "action" in step and "observation" in step for step in steps[:1]) and (
        bool(steps) or "history" in record
    )


def _read(records: Iterable[Node]) -> Iterator[Log]:
    for record in records:
        # A retrying agent keeps each attempt, and repeats the best at the top.
        for run in record["attempts"] or [record]:
            log = Log()
            config = Node(parse_arguments(run["replay_config"].value), run["replay_config"].place)
            log.model = config.maybe("agent", "model", "name").text
            history = [message for message in run["history"] if not message["is_demo"].flag]
            if any(message["tool_calls"] for message in history) or not run["trajectory"]:
                _from_history(log, history)
            else:
                _from_trajectory(log, history, run["trajectory"])
            stats = run["info"]["model_stats"]
            usd = stats["instance_cost"].number or None
            log.spend_in_all(Usage(stats["tokens_sent"].count, stats["tokens_received"].count, usd=usd))
            yield log


def _from_history(log: Log, history: list[Node]) -> None:
    acted = False
    for message in history:
        role, content = message["role"].name, message["content"].value
        if role == "assistant":
            log.end_reply()
            reply = log.reply()
            reply.say(message["thought"].text or as_text(content))
            for call in message["tool_calls"]:
                log.call(reply, call["id"].id, call["function"]["name"].name, call["function"]["arguments"].value)
            acted = not reply.calls and _act(log, message["action"].text)
        elif role == "tool" or acted:
            log.result(next((id.id for id in message["tool_call_ids"]), message["tool_call_id"].id), content)
            acted = False
        else:
            log.prompt(content, from_user=role == "user")
            if role not in ("user", "system"):
                log.doubt_role(message)


def _from_trajectory(log: Log, history: list[Node], steps: Node) -> None:
    for message in history:
        if message["role"].text == "assistant":
            break
        log.prompt(message["content"].value, from_user=message["role"].text == "user")
    for step in steps:
        log.end_reply()
        log.reply().say(step["thought"].text)
        if "action" not in step:
            raise step["action"].wrong("text")
        if _act(log, step["action"].text):
            log.result("", step["observation"].value)


def _act(log: Log, action: str) -> bool:
    if words := action.split(maxsplit=1):
        log.call(log.reply(), "", words[0], {"command": action.strip()})
    return bool(words)


READER = Reader(
    "swe-agent", "SWE-agent", "trajectory history thought action observation model_stats", _recognises, _read
)
