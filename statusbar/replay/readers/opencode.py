"""opencode: what `opencode export` writes, or the events that `opencode run --format json` prints."""

from collections.abc import Iterable, Iterator

from statusbar.logs.node import Node
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Usage

_NOT_CALLS = ("reasoning", "file", "snapshot", "patch", "agent", "retry", "compaction", "subtask")


def _recognises(record: Node) -> bool:
    return ("role" in record["info"] and "parts" in record) or ("sessionID" in record and "part" in record)


def _read(records: Iterable[Node]) -> Iterator[Log]:
    logs: dict[str, Log] = {}
    for record in records:
        info = record["info"]
        session = (info or record)["sessionID"].id
        log = logs.get(session) or logs.setdefault(session, Log(session, flags_all=True))
        if not info:
            _part(log, record["part"], record["timestamp"].time)
            continue
        time, parts = info["time"]["created"].time, list(record["parts"])
        if info["role"].name == "user":
            texts = [part["text"].text for part in parts if part["type"].value == "text"]
            log.prompt("\n".join(texts), time, from_user=not all(part["synthetic"].flag for part in parts))
            continue
        log.folder = log.folder or info.maybe("path", "cwd").text
        log.model = info["modelID"].text or log.model
        log.end_reply()
        for part in parts:
            _part(log, part, time)
        if info["tokens"] and not any(part["type"].value == "step-finish" for part in parts):
            log.spend(_usage(info, log.model))
    yield from logs.values()


def _part(log: Log, part: Node, time: float | None) -> None:
    """One message may hold several turns, each from a step-start to a step-finish."""
    kind = part["type"].text
    if kind == "step-start":
        log.end_reply()
        log.reply(time)
    elif kind == "step-finish":
        log.spend(_usage(part, log.model))
    elif kind == "text":
        log.reply(time).say(part["text"].text)
    elif kind == "tool":
        state, id = part["state"], part["callID"].id
        log.call(log.reply(time), id, part["tool"].name, state["input"].value)
        log.started += filter(None, [state.maybe("metadata", "sessionId").id])
        if state["status"].text in ("completed", "error"):
            failed = state["status"].text == "error" or bool(state.maybe("metadata", "exit")) or None
            output = state.first("error", "output").value
            log.result(id, output, state["time"]["end"].time, failed=failed, ends_reply=False)
    else:
        log.pass_over(part)
        if kind not in _NOT_CALLS:
            log.doubt_part(log.reply(time), part)


def _usage(holder: Node, model: str) -> Usage:
    tokens = holder["tokens"]
    read, written = tokens["cache"]["read"].count, tokens["cache"]["write"].count
    prompt, output = tokens["input"].count + read + written, tokens["output"].count
    # Earlier releases count reasoning inside the output, which the total shows.
    if tokens["total"].count != prompt + output:
        output += tokens["reasoning"].count
    return Usage(prompt, output, read, written, usd=holder["cost"].number or None, model=model)


READER = Reader("opencode", "opencode", "sessionID messageID callID modelID providerID info part", _recognises, _read)
