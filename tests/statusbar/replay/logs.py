"""Small logs in each producer's form. All hold the same made-up run: two dials in one turn, of which the second fails,
then a look, then an answer. Where the form has usage, each of the three requests took 1,000 tokens and gave 20.
"""

import json

from tests.support.replay import lines

SESSION = "11111111-1111-4111-8111-111111111111"
TURNS = [
    [
        ("c1", "dial", {"merchant": "Acme"}, "Refund agreed.", False),
        ("c2", "dial", {"merchant": "商家"}, "it was engaged", True),
    ],
    [("c3", "look", {"order": 7}, "Found.", False)],
    [],
]
CALLS = {"dial": 2, "look": 1}
MODEL = "gpt-4.1"


def at(second):
    return f"2026-03-01T10:{second // 60:02}:{second % 60:02}Z"


def claude_code(turns=TURNS, session=SESSION, prefix="", apart=1, **extra):
    """A line for each block, with a call's result before the turn's next call."""
    records = []

    def add(kind, message):
        previous = records[-1]["uuid"] if records else None
        ids = {"parentUuid": previous, "uuid": f"{prefix}u{len(records)}", "sessionId": session}
        records.append({"type": kind, **ids, "timestamp": at(second), "message": {"role": kind, **message}, **extra})

    second = 0
    add("user", {"content": "Get my refunds."})
    for number, turn in enumerate(turns):
        second += apart
        usage = {"input_tokens": 10, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 90}
        reply = {"id": f"{prefix}msg_{number}", "model": MODEL, "usage": {**usage, "output_tokens": 20}}
        first = {"usage": {**usage, "output_tokens": 1}} if turn else {}
        add("assistant", {**reply, **first, "content": [{"type": "text", "text": "Working."}]})
        for id, tool, arguments, result, failed in turn:
            add("assistant", {**reply, "content": [{"type": "tool_use", "id": id, "name": tool, "input": arguments}]})
            add(
                "user", {"content": [{"type": "tool_result", "tool_use_id": id, "content": result, "is_error": failed}]}
            )
    return records


def codex(turns=TURNS, usage_first=False, **meta):
    records = [("session_meta", {"id": SESSION, **meta}), ("turn_context", {"model": MODEL})]
    records.append(("response_item", {"type": "message", "role": "user", "content": [{"text": "Get my refunds."}]}))
    for number, turn in enumerate(turns, 1):
        last = {"input_tokens": 1000, "cached_input_tokens": 900, "output_tokens": 20}
        info = {"last_token_usage": last, "total_token_usage": {"total_tokens": 1020 * number}}
        counts = [("event_msg", {"type": "token_count", "info": info})] * 2
        items = [
            {"type": "function_call", "call_id": id, "name": tool, "arguments": json.dumps(arguments)}
            for id, tool, arguments, _, _ in turn
        ] or [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}]
        for id, _, _, result, failed in turn:
            output = json.dumps({"output": result, "metadata": {"exit_code": int(failed)}})
            items.append({"type": "function_call_output", "call_id": id, "output": output})
        written = [("response_item", item) for item in items]
        records += counts + written if usage_first else written + counts
    return [{"timestamp": at(n), "type": kind, "payload": payload} for n, (kind, payload) in enumerate(records)]


def earliest_codex():
    items = [record["payload"] for record in codex() if record["type"] == "response_item"]
    return [{"id": SESSION, "timestamp": at(0), "instructions": None}, {"record_type": "state"}, *items]


def gemini(session=SESSION, **extra):
    messages = [{"id": "m", "timestamp": at(0), "type": "user", "content": "Get my refunds."}]
    for number, turn in enumerate(TURNS):
        calls = [
            {"id": id, "name": tool, "args": arguments, "status": "error" if failed else "success"}
            | {"result": [{"functionResponse": {"response": {"output": result}}}]}
            for id, tool, arguments, result, failed in turn
        ]
        tokens = {"input": 990, "tool": 10, "cached": 900, "output": 15, "thoughts": 5}
        message = {"id": f"m{number}", "timestamp": at(number), "type": "gemini", "content": "", "model": MODEL}
        messages.append({**message, "tokens": tokens, "toolCalls": calls})
    return {"sessionId": session, "projectHash": "a1", "messages": messages, **extra}


def gemini_lines(**extra):
    """Each message is written before its calls and after them, and at the end a summary replaces them all."""
    header = gemini(**extra)
    messages = header.pop("messages")
    written = [form for message in messages for form in ({**message, "toolCalls": []}, {"$set": {}}, message)]
    return [header, *written, {"$rewindTo": "m1"}, {"$set": {"messages": messages[:1]}}]


def gemini_stream():
    records = [{"type": "init", "timestamp": at(0), "session_id": SESSION, "model": MODEL}]
    records.append({"type": "message", "role": "user", "content": "Get my refunds."})
    for turn in TURNS:
        records += [{"type": "tool_use", "tool_id": c[0], "tool_name": c[1], "parameters": c[2]} for c in turn]
        for id, _, _, result, failed in turn:
            records.append({"type": "tool_result", "tool_id": id, "output": result, "status": "error" * failed})
    stats = {"total_tokens": 3060, "input_tokens": 3000, "output_tokens": 45}
    return [*records, {"type": "message", "role": "assistant", "content": "Done."}, {"type": "result", "stats": stats}]


def opencode(one_message=False):
    steps = []
    for turn in TURNS:
        tools = [
            {"type": "tool", "tool": tool, "callID": id, "state": {"input": arguments, **state}}
            for id, tool, arguments, result, failed in turn
            for state in [{"status": "error", "error": result} if failed else {"status": "completed", "output": result}]
        ]
        tokens = {"input": 100, "output": 15, "reasoning": 5, "cache": {"read": 900, "write": 0}}
        steps.append([{"type": "step-start"}, *tools, {"type": "step-finish", "tokens": tokens}])
    parts = [[part for step in steps for part in step]] if one_message else steps
    asked = {"info": {"role": "user"}, "parts": [{"type": "text", "text": "Get my refunds."}]}
    replies = [{"info": {"role": "assistant", "modelID": MODEL}, "parts": own} for own in parts]
    return {"info": {"id": "ses_1"}, "messages": [asked, *replies]}


def chat_calls(turn):
    return [{"id": c[0], "type": "function", "function": {"name": c[1], "arguments": json.dumps(c[2])}} for c in turn]


def openhands_0():
    events = [{"id": 0, "source": "user", "action": "message", "args": {"content": "Get my refunds."}}]
    events.append({"id": 1, "source": "user", "action": "recall", "args": {"query": "refunds"}})
    for number, turn in enumerate(TURNS):
        response = {"id": f"r{number}", "model": MODEL, "choices": [{"message": {"tool_calls": chat_calls(turn)}}]}
        for id, tool, _, result, failed in turn:
            metadata = {"function_name": tool, "tool_call_id": id, "model_response": response}
            shared, cause = {"source": "agent", "tool_call_metadata": metadata}, len(events)
            seen = {"observation": "run", "content": result, "extras": {"metadata": {"exit_code": int(failed)}}}
            events += [{"id": cause, **shared, "action": "run", "args": {}}, {**shared, **seen, "cause": cause}]
    return [*events, {"id": 99, "source": "agent", "action": "message", "args": {"content": "Done."}}]


def openhands_1():
    def said(source, text):
        return {"kind": "MessageEvent", "source": source, "llm_message": {"content": [{"type": "text", "text": text}]}}

    events = [said("user", "Get my refunds.")]
    for number, turn in enumerate(TURNS, 1):
        usage = {"prompt_tokens": 1000 * number, "completion_tokens": 20 * number}
        value = {"usage_to_metrics": {"agent": {"model_name": MODEL, "accumulated_token_usage": usage}}}
        events.append({"kind": "ConversationStateUpdateEvent", "source": "environment", "key": "stats", "value": value})
        for id, tool, arguments, result, failed in turn:
            shared = {"source": "agent", "tool_name": tool, "tool_call_id": id}
            events.append({"kind": "ActionEvent", **shared, "action": arguments, "llm_response_id": f"r{number}"})
            seen = {"content": [{"type": "text", "text": result}], "is_error": failed}
            events.append({"kind": "ObservationEvent", **shared, "observation": seen})
    return [*events, said("agent", "Done.")]


def swe_agent(as_text=False):
    """The form has no error flag, so the failure is in the result's words."""
    history = [{"role": "assistant", "is_demo": True, "content": "", "tool_calls": chat_calls(TURNS[1])}]
    history.append({"role": "user", "content": "Get my refunds."})
    trajectory = []
    for turn in TURNS:
        history.append({"role": "assistant", "content": "", "tool_calls": None if as_text else chat_calls(turn)})
        for id, tool, arguments, result, failed in turn:
            seen = "Error: " * failed + result
            history.append({"role": "tool", "content": seen, "tool_call_ids": [id]})
            trajectory.append({"action": f"{tool} {arguments}\n", "observation": seen, "thought": ""})
    info = {"model_stats": {"tokens_sent": 3000, "tokens_received": 60, "instance_cost": 0.5}}
    return {"environment": "main", "trajectory": trajectory, "history": history, "info": info}


def atif():
    steps = [{"step_id": 1, "source": "user", "message": "Get my refunds."}]
    for number, turn in enumerate(TURNS, 2):
        calls = [{"tool_call_id": c[0], "function_name": c[1], "arguments": c[2]} for c in turn]
        results = [{"source_call_id": c[0], "content": c[3], "extra": {"tool_result_is_error": c[4]}} for c in turn]
        step = {"step_id": number, "source": "agent", "message": "", "tool_calls": calls}
        metrics = {"prompt_tokens": 1000, "completion_tokens": 20, "cached_tokens": 900}
        steps.append({**step, "observation": {"results": results}, "metrics": metrics})
    return {
        "schema_version": "ATIF-v1.6",
        "agent": {"name": "own", "version": "1", "model_name": MODEL},
        "steps": steps,
    }


def spans():
    """(id, parent, failed, attributes), in the order of their starts. Two layers each trace every request."""
    found = [("root", "", False, {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 3000})]
    for number, turn in enumerate(TURNS):
        usage = {"gen_ai.request.model": MODEL, "gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 20}
        found.append((f"outer{number}", "root", False, usage))
        found.append((f"inner{number}", f"outer{number}", False, {"gen_ai.operation.name": "chat", **usage}))
        for id, tool, arguments, result, failed in turn:
            told = {"gen_ai.tool.call.arguments": json.dumps(arguments), "gen_ai.tool.call.result": result}
            found.append(
                (id, "root", failed, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, **told})
            )
    return [
        *found,
        ("all", "root", False, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "(merged tools)"}),
    ]


def otlp(listed=None, trace="t1"):
    """A line for each span, last first, as a collector's file may have them."""
    exported = []
    for number, (id, parent, failed, attributes) in enumerate(listed or spans()):
        pairs = [
            {"key": key, "value": {"intValue" if isinstance(value, int) else "stringValue": str(value)}}
            for key, value in attributes.items()
        ]
        span = {"traceId": trace, "spanId": id, "parentSpanId": parent, "name": id, "attributes": pairs}
        span |= {"startTimeUnixNano": str((1772359200 + number) * 10**9), "status": {"code": 2} if failed else {}}
        exported.append({"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": [span]}]}]})
    return exported[::-1]


def jaeger():
    listed = []
    for number, (id, parent, failed, attributes) in enumerate(spans()):
        tags = [{"key": key, "value": value} for key, value in {**attributes, "error": failed}.items()]
        span = {"traceID": "t1", "spanID": id, "operationName": id, "tags": tags, "duration": 5}
        references = [{"refType": "CHILD_OF", "spanID": parent}] if parent else []
        listed.append({**span, "references": references, "startTime": (1772359200 + number) * 10**6})
    return {"data": [{"traceID": "t1", "spans": listed, "processes": {}}]}


def responses(prefix="r"):
    """Each request holds only what is new, and names the response before it."""
    log, news = [], [{"role": "user", "content": "Get my refunds."}]
    for number, turn in enumerate(TURNS):
        output = [{"type": "function_call", "call_id": c[0], "name": c[1], "arguments": json.dumps(c[2])} for c in turn]
        response = {
            "id": f"{prefix}{number}",
            "object": "response",
            "usage": {"input_tokens": 1000, "output_tokens": 20},
        }
        response["output"] = output or [{"type": "message", "role": "assistant", "content": "Done."}]
        request = {"model": MODEL, "input": news, "previous_response_id": f"{prefix}{number - 1}" if number else None}
        log.append({"request": request, "response": response})
        news = [{"type": "function_call_output", "call_id": c[0], "output": "Error: " * c[4] + c[3]} for c in turn]
    return log


# The format that replay names, and the file's content.
FORMS = {
    "Claude Code": ("claude-code", lines([{"type": "summary", "summary": "Refunds", "leafUuid": "u"}, *claude_code()])),
    "Codex": ("codex", lines(codex())),
    "Codex, usage before its turn": ("codex", lines(codex(usage_first=True))),
    "Codex, bare items": ("codex", lines(earliest_codex())),
    "Codex, one document": ("codex", {"session": earliest_codex()[0], "items": earliest_codex()[2:]}),
    "Gemini CLI, one document": ("gemini-cli", gemini()),
    "Gemini CLI, lines": ("gemini-cli", lines(gemini_lines())),
    "Gemini CLI, printed": ("gemini-stream", lines(gemini_stream())),
    "opencode": ("opencode", opencode()),
    "opencode, all steps in one message": ("opencode", opencode(one_message=True)),
    "OpenHands 0": ("openhands", openhands_0()),
    "OpenHands 0, an evaluation's output": ("openhands", lines([{"instance_id": "a", "history": openhands_0()}])),
    "OpenHands 1": ("openhands", lines(openhands_1())),
    "SWE-agent": ("swe-agent", swe_agent()),
    "SWE-agent, actions as text": ("swe-agent", swe_agent(as_text=True)),
    "ATIF": ("atif", atif()),
    "OTLP": ("opentelemetry", lines(otlp())),
    "Jaeger": ("opentelemetry", jaeger()),
    "Responses": ("requests", lines(responses())),
    "Responses, a body a line": ("requests", lines(body for pair in responses() for body in pair.values())),
}
