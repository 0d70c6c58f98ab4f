"""LangChain messages, from `model_dump`, `messages_to_dict` or `dumpd`, and the LangGraph states that hold them."""

from collections.abc import Iterable, Iterator

from statusbar.apis.content import text_of
from statusbar.logs.node import Node
from statusbar.logs.usage import tier_in
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Usage

_ROLES = {"user": "human", "assistant": "ai", "developer": "system"}


def _recognises(record: Node) -> bool:
    if "values" in record:
        messages = record.maybe("values", "messages")
        return isinstance(messages.value, list) and any(isinstance(m.value, dict) and _recognises(m) for m in messages)
    if "lc" in record:
        return "kwargs" in record and "messages" in str(record["id"].value)
    kind = record["type"].value
    return kind in ("human", "ai", "AIMessageChunk") and ("content" in record or "content" in record["data"])


def _read(records: Iterable[Node]) -> Iterator[Log]:
    loose: list[Node] = []
    threads: dict[str, list[Node]] = {}
    for record in records:
        if "values" in record:
            holders = record["checkpoint"], record.maybe("config", "configurable"), record["metadata"], record
            thread = next(filter(None, (holder.maybe("thread_id").id for holder in holders)), record.place)
            threads.setdefault(thread, []).append(record)
        else:
            loose.append(record)
    if loose:
        yield _log("", loose)
    for name, states in threads.items():
        # A thread's history comes newest first, and its early states hold turns that a summary has since replaced.
        states.sort(key=lambda state: state["created_at"].time or 0)
        messages = {
            _unwrap(message)[1]["id"].id or str(index): message
            for state in states
            for index, message in enumerate(state["values"]["messages"])
        }
        yield _log(name, messages.values())


def _unwrap(message: Node) -> tuple[str, Node]:
    """The message's kind, such as "ai", and its fields."""
    if "lc" in message:
        kind, fields = "".join([part.text for part in message["id"]][-1:]), message["kwargs"]
    else:
        kind, fields = message.first("type", "role").name, message["data"] or message
    kind = kind.removesuffix("Chunk").removesuffix("Message").lower()
    kind = fields["role"].text if kind in ("chat", "generic") else kind
    return _ROLES.get(kind, kind), fields


def _log(label: str, messages: Iterable[Node]) -> Log:
    log = Log(label)
    for message in messages:
        kind, fields = _unwrap(message)
        content = fields["content"].value
        if kind == "ai":
            _reply(log, fields)
        elif kind in ("tool", "function"):
            failed = fields["status"].value == "error" or None
            log.result(fields["tool_call_id"].id, content, tool=fields["name"].text, failed=failed)
        elif kind in ("human", "system"):
            log.prompt(text_of(content), from_user=kind == "human")
        else:
            log.pass_over(message)
            if kind != "remove":
                log.doubt_role(message)
    return log


def _reply(log: Log, message: Node) -> None:
    log.end_reply()
    reply, metadata, extra = log.reply(), message["response_metadata"], message["additional_kwargs"]
    reply.say(text_of(message["content"].value))
    # Before `tool_calls`, the provider's own form was kept.
    older = extra["tool_calls"] if not message["invalid_tool_calls"] else ()
    for call in message["tool_calls"] or older or filter(None, [extra["function_call"]]):
        function = call["function"] or call
        log.call(reply, call["id"].id, function["name"].name, function.first("args", "arguments").value)
    if not reply.calls and not message["invalid_tool_calls"] and isinstance(message["content"].value, list):
        for block in message["content"]:
            if block.maybe("type").value in ("tool_use", "tool_call"):
                log.call(reply, block["id"].id, block["name"].name, block.first("input", "args").value)
    if not message["invalid_tool_calls"]:
        log.doubt(reply, message["content"])
    log.model = metadata.first("model_name", "model").text or log.model
    if usage := message["usage_metadata"]:
        details = usage["input_token_details"]
        read, written, for_an_hour = (
            # Outside the standard tier, the tier's name is put in front, as in priority_cache_read.
            sum(details[key].count for key in details.fields if key.endswith(kind))
            for kind in ("cache_read", "cache_creation", "ephemeral_1h_input_tokens")
        )
        written = written or for_an_hour + details["ephemeral_5m_input_tokens"].count
        prompt, output = usage["input_tokens"].count, usage["output_tokens"].count
        own = metadata.maybe("usage")  # Anthropic's, as it came
        others = {
            "input_audio_tokens": details["audio"].count,
            "output_audio_tokens": usage["output_token_details"]["audio"].count,
            "web_searches": own.maybe("server_tool_use", "web_search_requests").count,
        }
        context = {**tier_in(metadata), "speed": own.maybe("speed").text}
        provider = metadata["model_provider"].text
        reply.usage.append(
            Usage(prompt, output, read, written, for_an_hour, None, log.model, others, context, provider)
        )


READER = Reader(
    "langchain",
    "LangChain",
    "additional_kwargs response_metadata usage_metadata kwargs lc run_type",
    _recognises,
    _read,
)
