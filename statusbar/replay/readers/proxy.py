"""What `statusbar proxy --record` writes: a line for each turn of the model."""

from collections.abc import Iterable, Iterator

from statusbar.logs.node import Node
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Outcome, Usage, usage_in

_VERSION = 1


def _read(records: Iterable[Node]) -> Iterator[Log]:
    logs = {"": Log()}
    for line in records:
        if line["version"].value != _VERSION:
            raise line["version"].wrong(f"{_VERSION}; a later version needs a later agent-statusbar")
        name = line["subagent"].text
        log = logs.setdefault(name, Log(name))
        log.tenant = line["tenant"].text or None
        log.agent, log.folder = log.agent or line["agent"].text, log.folder or line["folder"].text
        spent = _spent(line)
        if not line["aside"].value:
            _turn(log, line, spent)
        else:
            for usage in spent:
                log.spend(usage)
    main, *subagents = logs.values()
    main.subagents = subagents
    yield main


def _spent(line: Node) -> list[Usage]:
    """Earlier releases wrote only the totals."""
    tokens = (line["usage"][key].count for key in ("input", "output", "cached", "cache_write"))
    totals = Usage(next(tokens), next(tokens), next(tokens), next(tokens), model=line["model"].text)
    spent = usage_in("openai_chat", line) or [totals]
    return [usage._replace(provider=line["provider"].text) for usage in spent if usage.input or usage.output]


def _turn(log: Log, line: Node, spent: list[Usage]) -> None:
    time = line["time"].time
    for message in line["told"]:
        _message(log, message, time)
    log.end_reply()
    reply, log.model = log.reply(time), line["model"].text or log.model
    for message in line["reply"]:
        _message(log, message, time)
    for call, refusal in zip(reply.calls, line["refused"], strict=False):
        if refusal.text:
            call.outcome = Outcome(call.tool, refusal.text, None, True, time)
    reply.usage += spent
    log.end_reply()


def _message(log: Log, message: Node, time: float | None) -> None:
    role = message["role"].text
    if role == "model":
        reply = log.reply(time)
        reply.say(message["text"].text)
        for call in message["calls"]:
            log.call(reply, call["id"].id, call["tool"].name, call["arguments"].value)
    for result in message["results"]:
        id = result["id"].id if log.knows(result["id"].id) else ""  # a client may have made one up
        failed = None if result["failed"].value is None else bool(result["failed"].value)
        log.result(id, result["value"].value, time, failed=failed, ends_reply=role != "model")
    if role == "user":
        log.prompt(message["text"].text, time)


READER = Reader(
    "statusbar-proxy",
    "statusbar's proxy",
    "format told reply refused subagent aside",
    lambda record: record["format"].value == "statusbar-proxy-log",
    _read,
)
