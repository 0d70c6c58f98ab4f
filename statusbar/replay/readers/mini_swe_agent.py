"""mini-swe-agent: a `.traj.json` file. Its one tool is bash, which the model calls or writes as a block of code."""

import re
from collections.abc import Iterable, Iterator

from statusbar.logs.node import Mismatch, Node
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, as_text, usage_in

_BLOCK = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\n((?:(?!```bash).)*?)\n```", re.DOTALL)
_FAILED = re.compile(r"\s*<returncode>-?[1-9]")


def _recognises(record: Node) -> bool:
    named = str(record["trajectory_format"].value).startswith("mini-swe-agent")
    return named or ("messages" in record and "model_stats" in record["info"]) or _is_result(record)


def _is_result(message: Node) -> bool:
    """Whether this is the result of a command written as text. Nothing else marks a bare list as this format."""
    return message["role"].value == "user" and as_text(message["content"].value).lstrip().startswith("<returncode>")


def _read(records: Iterable[Node]) -> Iterator[Log]:
    records = list(records)
    is_bare = all("role" in record for record in records)
    for record in [Node({}, "")] if is_bare else records:
        log = Log()
        log.model = record["info"].maybe("config", "model", "model_name").text
        waiting = 0
        for message in records if is_bare else record["messages"]:
            extra, role = message["extra"], message["role"].text
            content, time = message.first("content", "output").value, extra["timestamp"].time
            if role == "assistant" or message["object"].value == "response":
                waiting = _reply(log, message, time)
            elif waiting and role != "exit":
                failed = extra["returncode"].number or _FAILED.match(as_text(content))
                log.result("", content, time, failed=bool(failed) or None)
                waiting -= 1
            elif _is_result(message):
                raise Mismatch(f"{message.place}: this is the result of a command that could not be read")
            else:
                log.prompt(content, time, from_user=role == "user")
                if role and role not in ("user", "system", "exit"):
                    log.doubt_role(message)
        yield log


def _reply(log: Log, message: Node, time: float | None) -> int:
    """Returns the number of commands."""
    log.end_reply()
    reply, extra = log.reply(time), message["extra"]
    reply.say(as_text(message["content"].value))
    if "actions" in extra:
        commands = [action["command"].text for action in extra["actions"]]
    else:  # version 1 runs a reply's block only if there is just one
        blocks = _BLOCK.findall(reply.text)
        commands = blocks if len(blocks) == 1 else []
        log.pass_over(message["tool_calls"])
    for command in commands:
        log.call(reply, "", "bash", {"command": command.strip()})
    response = extra.maybe("response") if extra.maybe("response", "usage") else message
    api = "openai_chat" if "prompt_tokens" in response["usage"] else "openai_responses"
    usd = extra["cost"].number or None
    reply.usage += [usage._replace(usd=usd, model="") for usage in usage_in(api, response)[:1]]
    return len(commands)


READER = Reader("mini-swe-agent", "mini-swe-agent", "trajectory_format exit_status model_stats", _recognises, _read)
