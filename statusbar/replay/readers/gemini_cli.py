"""Gemini CLI: a session as one JSON document, or as lines in which a message is written again whenever it changes."""

from collections.abc import Iterable, Iterator
from glob import escape
from pathlib import Path
from typing import Any

from statusbar.logs.declines import declined_in
from statusbar.logs.node import Node
from statusbar.logs.usage import gemini_messages, gemini_usage
from statusbar.replay.readers.base import Reader, Session
from statusbar.replay.readers.log import Log, Usage, as_text


def _recognises(record: Node) -> bool:
    return ("sessionId" in record and "projectHash" in record) or record["type"].value == "gemini"


def _read(records: Iterable[Node]) -> Iterator[Log]:
    # A rewind or a summary takes messages out of the chat, but their calls did run. So nothing is ever removed here.
    sessions: dict[str, dict[str, Node]] = {}
    session = ""
    for record in records:
        session = record["sessionId"].id or session
        messages = sessions.setdefault(session, {})
        for message in gemini_messages(record):
            key = message["id"].id or message.place
            if key in messages and messages[key]["tokens"] and not message["tokens"]:  # a saved list may lack them
                message.fields["tokens"] = messages[key]["tokens"].value
            if key not in messages or len(list(message["toolCalls"])) >= len(list(messages[key]["toolCalls"])):
                messages[key] = message
    for session, messages in sessions.items():
        log = Log(session)
        for key, message in messages.items():
            _message(log, key, message)
        yield log


def _message(log: Log, key: str, message: Node) -> None:
    kind, time, content = message["type"].name, message["timestamp"].time, message["content"]
    parts = list(content) if isinstance(content.value, list) else [content]
    text = "\n".join(part.text if isinstance(part.value, str) else part["text"].text for part in parts).strip()
    if kind == "user":
        # Results come again as a user's message.
        if not any("functionResponse" in part for part in parts):
            log.prompt(text, time)
    elif kind == "gemini":
        reply = log.reply(time, key)
        reply.say(text)
        log.model = message["model"].text or log.model
        reply.usage += map(Usage.of, gemini_usage(message, log.model))
        # A summarised chat is saved with its calls as parts, and those were counted where they first stood.
        for part in parts if not message["toolCalls"] else ():
            if "functionCall" in part and not log.knows((call := part["functionCall"])["id"].id):
                log.call(reply, call["id"].id, call["name"].name, call["args"].value)
        log.declined.update(report.id for report in declined_in("gemini", message.value))
        for call in message["toolCalls"]:
            log.call(reply, call["id"].id, call["name"].name, call["args"].value)
            log.started += filter(None, [call["agentId"].id])
            status = call["status"].text
            if call["result"] or status in ("success", "error"):
                log.result(call["id"].id, _output(call), call["timestamp"].time, failed=status == "error" or None)
        if not reply.calls and not any("functionCall" in part for part in parts):
            log.pass_over(message)
        else:
            for part in parts:
                if "functionCall" not in part:
                    log.pass_over(part)
        log.doubt(reply, content)
    else:
        log.pass_over(message)
        if kind not in ("info", "warning", "error"):
            log.doubt_role(message)


def _output(call: Node) -> Any:
    result = call["result"]
    for part in result if isinstance(result.value, list) else [result]:
        if response := part.maybe("functionResponse", "response"):
            return (response.maybe("error") or response.maybe("output") or response).value
    return as_text((result or call["resultDisplay"]).value)


def _session(path: Path, record: Node) -> Session | None:
    if "projectHash" not in record:
        return None
    id = record["sessionId"].id
    if record["kind"].value == "subagent":
        return Session(id, parent=path.parent.name)
    return Session(id, nearby=(f"{escape(id)}/*.jsonl",) if id.replace("-", "").isalnum() else ())


READER = Reader(
    "gemini-cli",
    "Gemini CLI",
    "sessionId projectHash startTime toolCalls thoughts resultDisplay",
    _recognises,
    _read,
    _session,
)
