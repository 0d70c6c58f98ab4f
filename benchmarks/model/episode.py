"""A plain tool loop for the live suites. It has no reminders or hints of its own, so only the arm differs."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from openai import OpenAI

from benchmarks.model.chat import Call, Json, append_step
from benchmarks.model.endpoint import Endpoint
from benchmarks.model.scoring import split_reply
from benchmarks.model.trials import Trial

_CARRY_ON = "<system_reminder>The history was summarised. Carry on with what is left: {}.</system_reminder>"


@dataclass
class Episode:
    endpoint: Endpoint
    client: OpenAI
    trial: Trial
    messages: list[Json]
    schemas: list[Json]
    tools: Mapping[str, Callable[..., object]]
    calls: list[Call] = field(default_factory=list)
    rewrite: Callable[[list[Json]], list[Json]] = list  # from the history to the messages that are sent
    send_back: Callable[[], str | None] | None = None
    always_calls: bool = False  # every turn must be a tool call
    steps: int = 0
    sent_back: int = 0
    _must_call: bool = False

    def script(self, tool: str, arguments: Json) -> None:
        """Make an opening call on the model's behalf, the same in every arm."""
        append_step(self.messages, [self._execute(tool, json.dumps(arguments))])

    def step(self) -> bool:
        """One model turn. True if it called a tool or was sent back."""
        request: Json = {"messages": self.rewrite(self.messages), "tools": self.schemas}
        if self._must_call or self.always_calls:
            request["tool_choice"] = "required"
        completion = self.endpoint.complete(self.client, self.trial, **request)
        self.steps += 1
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
        self._must_call = False
        if not message.tool_calls and self.send_back and (reminder := self.send_back()):
            self.messages.append({"role": "user", "content": reminder})
            self.trial.transcript.append(f"user: {reminder}")
            self.sent_back, self._must_call = self.sent_back + 1, True
        return bool(message.tool_calls) or self._must_call

    def summarise(self, done: str, left: str) -> None:
        """Replace all but the task with a true summary. A small model's own claims that everything is done."""
        carry_on = {"role": "user", "content": _CARRY_ON.format(left)}
        self.messages[2:] = [{"role": "assistant", "content": f"Done so far: {done}."}, carry_on]
        self._must_call = True  # or a small model only goes on with the summary
        self.trial.transcript.append(f"summary: done: {done}; left: {left}")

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
