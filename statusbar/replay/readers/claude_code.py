"""Claude Code: a session's file, or what `--output-format stream-json` prints. The messages are Anthropic's."""

from collections.abc import Iterable, Iterator
from glob import escape
from pathlib import Path

from statusbar.apis import api_named
from statusbar.replay.readers.base import Reader, Session
from statusbar.replay.readers.log import Log, usage_in
from statusbar.replay.readers.node import Node

# These show calls again that messages already hold.
_COPIES = ("progress", "tool_progress", "attachment", "system", "result", "stream_event", "api-request")
# A session that was opened and never used has only these.
_BOOKKEEPING = ("summary", "file-history-snapshot", "queue-operation", "permission-mode", "attachment", "progress")


def _recognises(record: Node) -> bool:
    kind = record["type"].value
    if kind in ("user", "assistant"):
        return "role" in record["message"] and any(key in record for key in ("uuid", "sessionId", "session_id"))
    return kind in _BOOKKEEPING and any(key in record for key in ("sessionId", "leafUuid", "snapshot"))


def _read(records: Iterable[Node]) -> Iterator[Log]:
    logs: dict[str, Log] = {}
    sidechains: dict[str, str] = {}  # early releases tie a subagent's lines together only by parentUuid
    seen: set[str] = set()
    rates: dict[str, float] = {}
    for record in records:
        kind, uuid = record["type"].text, record["uuid"].id
        owner = record.first("agentId", "parent_tool_use_id").id
        if record["isSidechain"].flag and not owner:
            owner = sidechains[uuid] = sidechains.get(record["parentUuid"].id, uuid)
        if kind in ("cost-state", "result"):
            rates.update(_rates(record["modelUsage"]))
        if kind.startswith(_COPIES) or (uuid and uuid in seen):
            continue
        seen.add(uuid)
        log = logs.get(owner) or logs.setdefault(owner, Log(owner, flags_all=True))
        if kind in ("user", "assistant"):
            _message(log, record)
        else:
            log.pass_over(record)
    found = [log for _, log in sorted(logs.items(), key=lambda pair: pair[0] != "") if log.entries or log.unread]
    if found:
        found[0].subagents, found[0].rates = found[1:], rates
        yield found[0]


def _message(log: Log, record: Node) -> None:
    message, time = record["message"], record["timestamp"].time
    model, content = message["model"].text, message["content"]
    if content.value is None:
        raise content.wrong("text or a list of blocks")
    for block in () if isinstance(content.value, str) else content:
        if block["type"].name == "tool_use":
            _ = block["name"].name
        elif not block["type"].text.endswith(("_tool_use", "tool_result")):
            log.pass_over(block)
    item = api_named("anthropic").read({"role": record["type"].text, "content": content.value})
    written_by_client = model == "<synthetic>" or record["isMeta"].flag or record["isCompactSummary"].flag
    if written_by_client and not (item.calls or item.results):
        log.prompt(item.text, time, from_user=False)
        return
    log.add(item, time, message["id"].id)
    if item.role == "model":
        log.model = model or log.model
        if message["usage"]:
            # Each line of a turn repeats its usage, and the last is the most complete.
            log.reply(time, message["id"].id).usage[:] = usage_in("anthropic", message)
    if subagent := record.maybe("toolUseResult", "agentId").id:
        log.started.append(subagent)


def _rates(models: Node) -> Iterator[tuple[str, float]]:
    for model in models.fields:
        kinds = ("input", "output", "cacheReadInput", "cacheCreationInput")
        tokens, usd = sum(models[model][f"{kind}Tokens"].count for kind in kinds), models[model]["costUSD"].number
        if tokens and usd:
            yield model.partition("[")[0], usd / tokens  # a name may end in the window's size, as in [1m]


def _session(path: Path, record: Node) -> Session | None:
    if "parentUuid" not in record or not (session := record["sessionId"].id):
        return None
    if record["isSidechain"].flag:
        return Session(record["agentId"].id or path.stem, parent=session)
    # A resumed session's file begins with the earlier one's lines, so only its name gives its own id.
    own = path.stem if len(path.stem) == len(session) else session
    origin = record["forkedFrom"]["sessionId"].id or session
    nearby = (f"{escape(path.stem)}/subagents/**/*.jsonl", "agent-*.jsonl")
    return Session(own, copy_of=origin if origin != own else "", nearby=nearby)


READER = Reader(
    "claude-code",
    "Claude Code",
    "parentUuid isSidechain sessionId uuid message toolUseResult requestId tool_use_id",
    _recognises,
    _read,
    _session,
)
