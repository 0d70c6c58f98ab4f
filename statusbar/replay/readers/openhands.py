"""OpenHands: the actions and observations of version 0, and the events of version 1 and its SDK."""

from collections.abc import Iterable, Iterator
from typing import Any

from statusbar.logs.node import Node
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Usage, as_text, usage_in

# What the program does for itself, as opposed to the actions that the model asks for.
_HOUSEKEEPING = ("system", "recall", "change_agent_state", "condensation", "null", "initialize", "start")
_TOKENS = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens")


def _recognises(record: Node) -> bool:
    if record["source"].value not in ("user", "agent", "environment"):
        return False
    version_0 = ("action" in record and "args" in record) or ("observation" in record and "extras" in record)
    return version_0 or str(record["kind"].value).endswith("Event")


def _read(records: Iterable[Node]) -> Iterator[Log]:
    events = _Events()
    for record in records:
        time = record["timestamp"].time
        if "kind" in record:
            events.version_1(record, time)
        elif "action" in record:
            events.action(record, time)
        elif "observation" in record:
            events.observation(record, time)
        elif "stats" in record:
            events.saved_usage(record["stats"]["usage_to_metrics"])
        else:
            events.log.pass_over(record)
    yield events.log


class _Events:
    def __init__(self) -> None:
        self.log = Log()
        self._calls_tools = False
        self._spent: dict[str, list[float]] = {}  # the running totals of each model

    def action(self, event: Node, time: float | None) -> None:
        log, kind, arguments = self.log, event["action"].name, event["args"]
        metadata = event["tool_call_metadata"]
        if metadata:
            self._calls_tools = True
            response = metadata["model_response"]
            reply = log.reply(time, response["id"].id)
            log.model = response["model"].text or log.model
            reply.text = reply.text or arguments["thought"].text
            if spent := usage_in("openai_chat", response):
                reply.usage[:] = spent
            asked = (call for choice in response["choices"] for call in choice["message"]["tool_calls"])
            own = next((call for call in asked if call["id"].id == metadata["tool_call_id"].id), None)
            given = own["function"]["arguments"].value if own else _without_thought(arguments)
            log.call(reply, event["id"].id, metadata["function_name"].name, given)
        elif kind == "message" and event["source"].text == "agent":
            log.end_reply()
            log.reply(time).say(arguments["content"].text)
        elif kind == "message":
            log.prompt(arguments["content"].text, time)
        elif event["source"].text == "agent" and kind not in _HOUSEKEEPING and not self._calls_tools:
            # Before models called tools, the action itself was the call.
            log.end_reply()
            log.call(log.reply(time), event["id"].id, kind, _without_thought(arguments))

    def observation(self, event: Node, time: float | None) -> None:
        kind, extras, metadata = event["observation"].name, event["extras"], event["tool_call_metadata"]
        if self.log.knows(event["cause"].id) or metadata:
            exit_code = extras.maybe("metadata", "exit_code") or extras["exit_code"]
            failed = kind == "error" or exit_code.number > 0 or extras["error"].value is True or None
            tool, skipped = metadata["function_name"].text, kind == "user_rejected"
            self.log.result(event["cause"].id, event["content"].value, time, tool=tool, failed=failed, skipped=skipped)
        elif kind == "error":
            self.log.result(event.place, event["content"].value, time, failed=True)

    def version_1(self, event: Node, time: float | None) -> None:
        log, id, tool = self.log, event["tool_call_id"].id, event["tool_name"].text
        match event["kind"].name:
            case "MessageEvent" if event["source"].text == "agent":
                log.reply(time, event["llm_response_id"].id).say(as_text(event["llm_message"]["content"].value))
            case "MessageEvent":
                log.prompt(event["llm_message"]["content"].value, time, from_user=event["source"].text == "user")
            case "ActionEvent":
                reply = log.reply(time, event["llm_response_id"].id)
                reply.say(as_text(event["thought"].value))
                # The model's own arguments also hold a fresh summary each time, which would hide a repeat.
                action = {key: value for key, value in event["action"].fields.items() if key != "kind"}
                log.call(reply, id, event["tool_name"].name, action or event["tool_call"]["arguments"].value)
            case "ObservationEvent":
                seen = event["observation"]
                failed = seen["is_error"].flag or seen["exit_code"].number > 0 or bool(seen["error"]) or None
                log.result(id, (seen.first("content", "output") or seen).value, time, tool=tool, failed=failed)
            case "AgentErrorEvent":
                log.result(id, event["error"].value, time, tool=tool, failed=True)
            case "UserRejectObservation":
                log.result(id, event["rejection_reason"].value, time, tool=tool, skipped=True)
            case "ACPToolCallEvent":  # another agent's call, written again as it goes on
                if not log.knows(id):
                    log.call(log.reply(time), id, event.first("tool_kind", "title").name, event["raw_input"].value)
                if event["status"].text in ("completed", "failed"):
                    failed = event["is_error"].flag or event["status"].text == "failed" or None
                    log.result(id, event["raw_output"].value, time, failed=failed)
            case "ConversationStateUpdateEvent":
                self._stats(event.maybe("value", "usage_to_metrics"))
            case "SystemPromptEvent":
                log.prompt(event["system_prompt"]["text"].text, time, from_user=False)
            case _:
                log.pass_over(event)

    def saved_usage(self, models: Node) -> None:
        """From the base_state.json that lies beside a folder of events."""
        replies = {reply.id: reply for reply in self.log.replies}
        for metrics in (models[use] for use in models.fields if use not in self._spent):
            requests, costs = list(metrics["token_usages"]), [cost["cost"].number for cost in metrics["costs"]]
            for number, request in enumerate(requests):
                prompt, output, read, written = (request[name].count for name in _TOKENS)
                usd = costs[number] if len(costs) == len(requests) else None
                usage = Usage(prompt, output, read, written, usd=usd or None, model=request["model"].text)
                self.log.model = self.log.model or usage.model
                if reply := replies.get(request["response_id"].id):
                    reply.usage.append(usage)
                else:
                    self.log.spend(usage)

    def _stats(self, models: Node) -> None:
        for use in models.fields:
            metrics = models[use]
            totals = [metrics["accumulated_token_usage"][name].number for name in _TOKENS]
            totals.append(metrics["accumulated_cost"].number)
            before, self._spent[use] = self._spent.get(use, [0] * len(totals)), totals
            *tokens, usd = (max(now - then, 0) for now, then in zip(totals, before, strict=True))
            if any(tokens):
                model = metrics["model_name"].text
                self.log.model = self.log.model or model
                prompt, output, read, written = map(int, tokens)
                self.log.spend(Usage(prompt, output, read, written, usd=usd or None, model=model))


def _without_thought(arguments: Node) -> dict[str, Any]:
    return {key: value for key, value in arguments.fields.items() if key != "thought"}


READER = Reader(
    "openhands", "OpenHands", "source action observation args extras cause tool_call_metadata", _recognises, _read
)
