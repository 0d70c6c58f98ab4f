"""Pydantic AI: a history, as `all_messages_json()` writes it."""

from collections.abc import Iterable, Iterator

from statusbar.logs.node import Node
from statusbar.logs.usage import tier_in
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Usage
from statusbar.replay.readers.signs import is_no_call


def _recognises(record: Node) -> bool:
    return record["kind"].value in ("request", "response") and isinstance(record["parts"].value, list)


_TOOL_PARTS = ("tool-call", "builtin-tool-call", "builtin-tool-return")
_OTHER_UNITS = ("input_audio_tokens", "cache_audio_read_tokens", "output_audio_tokens", "web_searches")


def _read(records: Iterable[Node]) -> Iterator[Log]:
    log = Log()
    for message in records:
        if message["kind"].name == "response":
            log.end_reply()
            reply, usage = log.reply(message["timestamp"].time), message["usage"]
            log.model = message["model_name"].text or log.model
            prompt = usage.first("input_tokens", "request_tokens").count
            output = usage.first("output_tokens", "response_tokens").count
            if prompt or output:
                cache = usage["cache_read_tokens"].count, usage["cache_write_tokens"].count
                spent = Usage(prompt, output, *cache, usd=usage["cost"].number or None, model=log.model)
                others = {name: usage[name].count for name in _OTHER_UNITS}
                provider = message.first("provider_url", "provider_name").text
                reply.usage.append(
                    spent._replace(others=others, context=tier_in(message["provider_details"]), provider=provider)
                )
        for part in message["parts"]:
            _part(log, part)
            kind = part["part_kind"].name
            if message["kind"].name == "response" and not (kind in _TOOL_PARTS or is_no_call(kind)):
                log.doubt_part(log.reply(), part)
    yield log


def _part(log: Log, part: Node) -> None:
    kind, content, time = part["part_kind"].name, part["content"].value, part["timestamp"].time
    id, tool = part["tool_call_id"].id, part["tool_name"].text
    if kind == "text":
        log.reply().say(part["content"].text)
    elif kind in ("tool-call", "builtin-tool-call"):
        arguments = part["args"]
        if len(arguments.value if isinstance(arguments.value, dict) else ()) == 1:  # the first releases wrapped them
            arguments = arguments["args_json"] or arguments["args_dict"] or arguments
        log.call(log.reply(), id, part["tool_name"].name, arguments.value)
    elif kind in ("tool-return", "builtin-tool-return") or (kind == "retry-prompt" and tool):
        outcome = part["outcome"].text
        failed = kind == "retry-prompt" or outcome in ("failed", "retried") or None
        skipped, hosted = outcome in ("denied", "skipped"), kind.startswith("builtin")
        log.result(id, content, time, tool=tool, failed=failed, skipped=skipped, ends_reply=not hosted)
    elif kind in ("user-prompt", "retry-prompt", "retry-feedback", "system-prompt"):
        log.prompt(content, time, from_user=kind != "system-prompt")
    elif tool:
        log.pass_over(part)


READER = Reader("pydantic-ai", "Pydantic AI", "part_kind parts kind tool_name model_name", _recognises, _read)
