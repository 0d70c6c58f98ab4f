"""OpenTelemetry GenAI spans. A conversation, or else a trace, is a run; a model under a tool's span is a subagent."""

from collections.abc import Iterable, Iterator
from typing import Any

from statusbar.logs.node import Mismatch, Node
from statusbar.logs.usage import tier_in
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Usage, as_text
from statusbar.replay.readers.span_messages import parts_in
from statusbar.replay.readers.spans import Span, holds_spans, spans_in

# In each list the conventions' own name comes first, and then those that instrumentations use in its place.
_TOOL = ("gen_ai.tool.name", "ai.toolCall.name", "tool.name", "traceloop.entity.name")
_CALL_ID = ("gen_ai.tool.call.id", "ai.toolCall.id", "tool_call.id")
_ARGUMENTS = ("gen_ai.tool.call.arguments", "gen_ai.tool.args", "tool_arguments", "gcp.vertex.agent.tool_call_args")
_ARGUMENTS_ELSEWHERE = ("ai.toolCall.args", "input.value", "traceloop.entity.input")
_RESULT = ("gen_ai.tool.call.result", "gen_ai.output", "tool_response", "gcp.vertex.agent.tool_response")
_RESULT_ELSEWHERE = ("ai.toolCall.result", "output.value", "traceloop.entity.output")
_KIND = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind")
_MODEL_KINDS = ("chat", "generate_content", "text_completion", "call_llm", "llm")
_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name")
_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
)

Key = tuple[str, str]  # a trace and a span in it


def _role(span: Span) -> str:
    attributes = span.attributes
    kind = attributes.first(*_KIND).text.lower()
    if kind in ("execute_tool", "tool") or (not kind and attributes.first(*_TOOL[:2])):
        # Google's ADK adds a span that stands for all the calls of a turn.
        return "" if _tool(span).startswith("(merged") else "tool"
    return "model" if kind in _MODEL_KINDS or (not kind and attributes.first(*_MODEL)) else ""


def _tool(span: Span) -> str:
    return span.attributes.first(*_TOOL).text or span.name.removeprefix("execute_tool ")


def _read(records: Iterable[Node]) -> Iterator[Log]:
    spans = {(span.trace, span.id): span for record in records for span in spans_in(record)}
    roles = {key: role for key, span in spans.items() if (role := _role(span))}
    if not roles:
        raise Mismatch("no span is marked as a model's request or a tool's call, as gen_ai.operation.name would do")
    runs = {span.trace: name for span in spans.values() if (name := span.attributes["gen_ai.conversation.id"].id)}
    tools_above = _nearest_above(spans, {key for key, role in roles.items() if role == "tool"})
    above = _nearest_above(spans, set(roles))
    # Each layer of instrumentation may add a span for the same request or call. The innermost request has the most
    # exact usage, and the outermost call has the name that the model used.
    agents = {tools_above[key] for key, role in roles.items() if role == "model"}
    copies = set()
    for key, role in roles.items():
        if (outer := above[key]) and roles[outer] == role:
            if role == "model":
                copies.add(outer)
            elif outer not in agents and _tool(spans[outer]).endswith(_tool(spans[key])):
                copies.add(key)
    grouped: dict[str, dict[Key | None, list[tuple[str, Span]]]] = {}
    for key in sorted((key for key in roles if key not in copies), key=lambda key: spans[key].start or 0):
        owner = tools_above[key] if tools_above[key] in agents else None
        grouped.setdefault(runs.get(key[0], key[0]), {}).setdefault(owner, []).append((roles[key], spans[key]))
    for name, agents_spans in grouped.items():
        log, *subagents = (_log(_tool(spans[key]) if key else name, own) for key, own in agents_spans.items())
        log.subagents = subagents
        yield log


def _nearest_above(spans: dict[Key, Span], marked: set[Key]) -> dict[Key, Key | None]:
    found: dict[Key, Key | None] = {}
    for key in spans:
        path = []
        while key in spans and key not in found:
            found[key] = None  # at once, so that a circle of parents ends
            path.append(key)
            key = key[0], spans[key].parent
        nearest = key if key in marked and key not in path else found.get(key)
        for below in reversed(path):
            found[below] = nearest
            nearest = below if below in marked else nearest
    return found


def _log(label: str, spans: list[tuple[str, Span]]) -> Log:
    log = Log(label)
    has_tools, has_models = (any(role == wanted for role, _ in spans) for wanted in ("tool", "model"))
    asked: dict[str, Any] = {}
    for role, span in spans:
        if role == "model":
            _request(log, span, asked, take_calls=not has_tools)
        else:
            _call(log, span, asked, ends_reply=not has_models)
    return log


def _request(log: Log, span: Span, asked: dict[str, Any], take_calls: bool) -> None:
    """Where tools have no spans, the calls are in what the model wrote and the results in what it read next."""
    attributes = span.attributes
    news: list[tuple[str, Node]] = []
    for role, part in parts_in(span, "input"):
        news = [] if role == "assistant" else news
        news.append((role, part))
    for role, part in news:
        if part["type"].value == "tool_call_response" and take_calls:
            log.result(part["id"].id, part.first("response", "result").value)
        elif part["type"].value == "text" and role == "user":
            log.prompt(part["content"].value, span.start)
    log.end_reply()
    reply = log.reply(span.end or span.start)
    for _, part in parts_in(span, "output"):
        if part["type"].value == "text":
            reply.say(as_text(part["content"].value))
        elif part["type"].value == "tool_call":
            asked[part["id"].id] = part["arguments"].value
            if take_calls:
                log.call(reply, part["id"].id, part["name"].name, part["arguments"].value)
        elif take_calls:  # otherwise each call has a span of its own
            log.doubt(reply, part)
    if take_calls and not reply.calls and "tool" in str(attributes["gen_ai.response.finish_reasons"].value):
        raise Mismatch(f"{attributes.place}: the model called a tool, but no span says which; trace the tools too")
    log.model = attributes.first(*_MODEL).text or log.model
    prompt, output, read, written = (attributes.first(*names).count for names in _TOKENS)
    if prompt or output or read or written:
        usd = sum(attributes[f"gen_ai.usage.{name}"].number for name in ("input_cost", "output_cost"))
        tier = tier_in(attributes, "openai.response.service_tier") or tier_in(
            attributes, "gen_ai.openai.response.service_tier"
        )
        provider = attributes.first("gen_ai.provider.name", "gen_ai.system").text
        reply.usage.append(
            Usage(prompt, output, read, written, usd=usd or None, model=log.model, context=tier, provider=provider)
        )


def _call(log: Log, span: Span, asked: dict[str, Any], ends_reply: bool) -> None:
    attributes, events = span.attributes, span.events
    id = attributes.first(*_CALL_ID).id
    arguments = attributes.first(*_ARGUMENTS, *_ARGUMENTS_ELSEWHERE).value
    if arguments is None:
        arguments = events.get("gen_ai.tool.message", {}).get("content", asked.get(id) if id else None)
    if arguments is None:
        arguments = {"not recorded": span.id}  # unlike any other call's, or every run would seem to loop
        log.notes[:] = ["The spans leave out some calls' arguments, so their targets and repeats are unknown."]
    result = attributes.first(*_RESULT, *_RESULT_ELSEWHERE).value
    if result is None:
        result = events.get("gen_ai.choice", {}).get("message")
    failed = span.failed or bool(attributes["error.type"]) or None
    if failed and not result:
        result = span.problem or events.get("exception", {}).get("exception.message") or attributes["error.type"].value
    log.call(log.reply(span.start), f"{span.trace} {span.id}", _tool(span), arguments)
    log.result(f"{span.trace} {span.id}", result, span.end, failed=failed, ends_reply=ends_reply)


READER = Reader(
    "opentelemetry", "OpenTelemetry", "spans attributes trace_id span_id traceId spanId", holds_spans, _read
)
