"""Claude Code: a session's file, or what `--output-format stream-json` prints. The messages are Anthropic's."""

from collections.abc import Iterable, Iterator
from glob import escape
from pathlib import Path

from statusbar.apis import api_named
from statusbar.logs.declines import declined_in
from statusbar.logs.node import Node
from statusbar.logs.usage import claude_totals, claude_usage, tokens_of
from statusbar.replay.readers.base import Reader, Session
from statusbar.replay.readers.log import Log, Usage, shares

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
    stated: list[Usage] = []
    is_stream = False
    for record in records:
        kind, uuid = record["type"].text, record["uuid"].id
        owner = record.first("agentId", "parent_tool_use_id").id
        if record["isSidechain"].flag and not owner:
            owner = sidechains[uuid] = sidechains.get(record["parentUuid"].id, uuid)
        if kind in ("cost-state", "result"):
            totals = claude_totals(record["modelUsage"])
            rates |= {billed.model: usd / tokens_of(billed) for billed, usd in totals if usd and tokens_of(billed)}
        if kind == "result":
            # `modelUsage` is a running total, which after a resume includes runs that this file may not hold.
            since = record["model_usage_since_last_result"]
            own = [Usage.of(billed) for billed, _ in claude_totals(since or record["modelUsage"])]
            whole = {"model": logs[""].model if "" in logs else "", "usage": record["usage"].value}
            own = own or list(map(Usage.of, claude_usage(Node(whole, record.place))))
            stated = own if record["modelUsage"] and not since else stated + own
        is_stream |= kind == "assistant" and "session_id" in record and "sessionId" not in record
        if kind.startswith(_COPIES) or (uuid and uuid in seen):
            continue
        seen.add(uuid)
        log = logs.get(owner) or logs.setdefault(owner, Log(owner, flags_all=True))
        log.folder = log.folder or record["cwd"].text
        if kind in ("user", "assistant"):
            _message(log, record)
        else:
            log.pass_over(record)
    found = [log for _, log in sorted(logs.items(), key=lambda pair: pair[0] != "") if log.entries or log.unread]
    if found:
        found[0].subagents, found[0].rates = found[1:], rates
        if stated:
            _complete(found, stated)
        elif is_stream and any(reply.usage for reply in found[0].replies):
            found[0].notes.append("The output ends before its result, so its output tokens are placeholders, too low.")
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
    log.declined.update(report.id for report in declined_in("claude-code", record.value))
    if item.role == "model":
        log.model = model or log.model
        log.doubt(log.reply(time, message["id"].id), content)
        if message["usage"]:
            # Each line of a turn repeats its usage, and the last is the most complete.
            log.reply(time, message["id"].id).usage[:] = map(Usage.of, claude_usage(message))
    if subagent := record.maybe("toolUseResult", "agentId").id:
        log.started.append(subagent)


def _complete(logs: list[Log], stated: list[Usage]) -> None:
    """In a stream, a message has the usage that was known when it began. Only the result has all of it."""
    replies = [reply for log in logs for reply in log.replies if reply.usage]
    counted = [usage for reply in replies for usage in reply.usage]
    # Where the result has other names for the models than the messages have, all are taken together.
    by_model = {usage.model for usage in counted} <= {usage.model for usage in stated}
    for model in dict.fromkeys(usage.model if by_model else "" for usage in stated) if replies else ():
        total, known = (Usage.sum([one for one in some if model in ("", one.model)]) for some in (stated, counted))
        prompt, output, read, written = (max(a - b, 0) for a, b in zip(total[:4], known[:4], strict=True))
        if output and (own := [reply for reply in replies if model in ("", reply.usage[0].model)]):
            for reply, share in zip(own, shares(output, [reply.length for reply in own]), strict=True):
                reply.usage[0] = reply.usage[0]._replace(output=reply.usage[0].output + share)
            output = 0
            logs[0].notes[:] = ["The log gives only the run's total output, so each step's share of it is an estimate."]
        if prompt or output:  # of requests that have no message, such as a compaction's
            replies[-1].usage.append(Usage(prompt, output, read, written, model=model))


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
