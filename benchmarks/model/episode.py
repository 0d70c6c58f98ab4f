"""A plain tool loop for the live suites. It has no reminders or hints of its own, so only the bar differs."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from openai import OpenAI

from benchmarks.model.chat import Call, Json, append_step
from benchmarks.model.endpoint import Endpoint
from benchmarks.model.scoring import split_reply
from benchmarks.model.trials import Trial


@dataclass
class Episode:
    endpoint: Endpoint
    client: OpenAI
    trial: Trial
    messages: list[Json]
    schemas: list[Json]
    tools: Mapping[str, Callable[..., object]]
    calls: list[Call] = field(default_factory=list)

    def script(self, tool: str, arguments: Json) -> None:
        """Make an opening call on the model's behalf, the same in every arm."""
        append_step(self.messages, [self._execute(tool, json.dumps(arguments))])

    def step(self) -> bool:
        """One model turn. True if it called a tool."""
        completion = self.endpoint.complete(self.client, self.trial, messages=self.messages, tools=self.schemas)
        message = completion.choices[0].message
        turn = {"content": "", **message.model_dump(exclude_none=True)}
        self.messages.append(turn)
        if text := split_reply(completion).text:
            self.trial.transcript.append(f"model: {text}")
        for tool_call in turn.get("tool_calls", []):
            function = tool_call["function"]
            call = self._execute(function["name"], function["arguments"])
            if not call.arguments:
                function["arguments"] = "{}"  # Servers reject a history that holds cut-off JSON.
            self.messages.append({"role": "tool", "tool_call_id": tool_call["id"], "content": call.result})
        return bool(message.tool_calls)

    def _execute(self, tool: str, raw_arguments: str) -> Call:
        arguments: Json = {}
        try:
            arguments = {**json.loads(raw_arguments)}
            if tool not in self.tools:
                raise LookupError(f"unknown tool {tool!r}")
            inspect.signature(self.tools[tool]).bind(**arguments)
            result = str(self.tools[tool](**arguments))
        except (OSError, ValueError, TypeError, LookupError) as error:
            result = f"{type(error).__name__}: {error}"
        call = Call(tool, arguments, result)
        self.calls.append(call)
        self.trial.history_calls = len(self.calls)
        self.trial.transcript.append(f"{tool}({raw_arguments}) -> {result}")
        return call
