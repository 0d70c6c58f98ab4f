"""Transcripts in the shapes that the three coding agents write, a request at a time."""

import json
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

MODELS = {"claude-code": "claude-sonnet-4-6", "codex": "gpt-5.5", "gemini": "gemini-2.5-pro"}
_numbers = count(1)

Json = dict[str, Any]


class _Turn(NamedTuple):
    id: str
    model: str
    prompt: int
    output: int
    cached: int
    result: str


class Transcript:
    def __init__(self, agent: str, folder: Path, id: str = "s1", path: str = "") -> None:
        self.agent, self.folder, self.id, self.total = agent, folder, id, 0
        names = {"codex": f"sessions/2026/12/31/rollout-1-{id}.jsonl", "gemini": f"chats/session-1-{id}.jsonl"}
        self.path = folder / (path or names.get(agent, f"{id}.jsonl"))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_bytes(b"")
        if agent == "codex":
            self.write({"type": "session_meta", "payload": {"id": id}})
            self.write({"type": "turn_context", "payload": {"model": MODELS[agent]}})
        elif agent == "gemini":
            self.write({"sessionId": id, "projectHash": "p"})

    def write(self, *records: Json) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def subagent(self, id: str) -> "Transcript":
        self._completed({"type": "SubAgentActivity", "id": "call", "agent_thread_id": id})
        path = {
            "claude-code": f"{self.id}/subagents/agent-{id}.jsonl",
            "codex": f"sessions/2027/01/01/rollout-2-{id}.jsonl",
            "gemini": f"chats/{self.id}/{id}.jsonl",
        }
        return Transcript(self.agent, self.folder, id, path[self.agent])

    def request(self, prompt: int, output: int = 0, cached: int = 0, model: str = "", result: str = "ok") -> None:
        """A turn with one call and its result. Each agent writes the usage more than once."""
        turn = _Turn(f"r{next(_numbers)}", model or MODELS[self.agent], prompt, output, cached, result)
        self.total += prompt + output
        self.write(*{"claude-code": self._claude_code, "codex": self._codex, "gemini": self._gemini}[self.agent](turn))

    def exited(self, call_id: str, code: int) -> None:
        """Codex gives a command's exit code here, and not in its event."""
        self._completed({"type": "CommandExecution", "id": call_id, "exit_code": code})

    def _completed(self, item: Json) -> None:
        if self.agent == "codex":
            self.write({"type": "event_msg", "payload": {"type": "item_completed", "item": item}})

    def _claude_code(self, turn: _Turn) -> list[Json]:
        def line(role: str, block: Json, **more: Any) -> Json:
            message = {"role": role, "content": [block], **more}
            return {"type": role, "uuid": f"{turn.id} {block['type']}", "sessionId": self.id, "message": message}

        usage = {"input_tokens": turn.prompt - turn.cached, "cache_read_input_tokens": turn.cached}
        call = {"type": "tool_use", "id": turn.id, "name": "Bash", "input": {"command": f"echo {turn.id}"}}
        said = [
            line("assistant", block, id=turn.id, model=turn.model, usage=usage | {"output_tokens": so_far})
            for block, so_far in (({"type": "text", "text": "On it."}, min(turn.output, 1)), (call, turn.output))
        ]
        return [*said, line("user", {"type": "tool_result", "tool_use_id": turn.id, "content": turn.result})]

    def _codex(self, turn: _Turn) -> list[Json]:
        last = {"input_tokens": turn.prompt, "cached_input_tokens": turn.cached, "output_tokens": turn.output}
        total, arguments = {"total_tokens": self.total}, json.dumps({"cmd": f"echo {turn.id}"})
        lines = [
            ("response_item", {"type": "function_call", "call_id": turn.id, "name": "shell", "arguments": arguments}),
            ("token_usage_record", {"response_id": turn.id, "usage": last, "thread_token_usage": total}),
            ("response_item", {"type": "function_call_output", "call_id": turn.id, "output": turn.result}),
            ("event_msg", {"type": "token_count", "info": {"last_token_usage": last, "total_token_usage": total}}),
        ]
        return [{"type": kind, "payload": payload} for kind, payload in lines]

    def _gemini(self, turn: _Turn) -> list[Json]:
        tokens = {"input": turn.prompt, "output": turn.output, "cached": turn.cached}
        message: Json = {"id": turn.id, "type": "gemini", "content": "", "model": turn.model, "tokens": tokens}
        answer = [{"functionResponse": {"response": {"output": turn.result}}}]
        call = {"id": turn.id, "name": "run_shell_command", "args": {"command": f"echo {turn.id}"}, "result": answer}
        return [message, message | {"toolCalls": [call]}]
