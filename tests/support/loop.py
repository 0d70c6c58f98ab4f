"""A hand-written agent loop with no model, for tests that say which calls are made."""

import json
import uuid


class Loop:
    def __init__(self, chat, tools=()):
        self.chat, self.messages = chat, [{"role": "user", "content": "Go."}]
        self._tools = [{"type": "function", "function": {"name": tool}} for tool in tools]

    def bar(self):
        """Send the next request, and give the rows of its newest bar."""
        request = {"model": "m", "messages": list(self.messages), **({"tools": self._tools} if self._tools else {})}
        text = self.chat.project(request)["messages"][-1]["content"]
        return text.partition("<agent_status>")[2].removesuffix("</agent_status>").strip().splitlines()

    def turn(self, *calls):
        """Each call is its tool, its arguments, and either its result or the function that runs it."""
        ids = [f"call_{uuid.uuid4().hex}" for _ in calls]
        asked = [
            {"id": id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
            for id, (tool, arguments, _) in zip(ids, calls, strict=True)
        ]
        self.messages.append({"role": "assistant", "content": None, "tool_calls": asked})
        for id, (_, arguments, run) in zip(ids, calls, strict=True):
            result = run(**arguments) if callable(run) else run
            text = str(result) if isinstance(result, str) else json.dumps(result)
            self.messages.append({"role": "tool", "tool_call_id": id, "content": text})
        return self

    def say(self, text="Go on."):
        self.messages += [{"role": "assistant", "content": "Right."}, {"role": "user", "content": text}]
        return self
