"""Transcripts in the shapes that the three coding agents write, a request at a time."""

import json
from itertools import count

MODELS = {"claude-code": "claude-sonnet-4-6", "codex": "gpt-5.5", "gemini": "gemini-2.5-pro"}
_numbers = count(1)


class Transcript:
    def __init__(self, agent, folder, id="s1", path=None):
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

    def write(self, *records):
        with self.path.open("a") as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def subagent(self, id):
        if self.agent == "codex":
            item = {"type": "SubAgentActivity", "id": "call", "agent_thread_id": id}
            self.write({"type": "event_msg", "payload": {"type": "item_completed", "item": item}})
        path = {
            "claude-code": f"{self.id}/subagents/agent-{id}.jsonl",
            "codex": f"sessions/2027/01/01/rollout-2-{id}.jsonl",
            "gemini": f"chats/{self.id}/{id}.jsonl",
        }
        return Transcript(self.agent, self.folder, id, path[self.agent])

    def request(self, prompt, output=0, cached=0, model=None, result="ok"):
        """A turn with one call and its result. Each agent writes the usage more than once."""
        id, model = f"r{next(_numbers)}", model or MODELS[self.agent]
        self.total += prompt + output
        self.write(*getattr(self, f"_{self.agent.partition('-')[0]}")(id, model, prompt, output, cached, result))

    def _claude(self, id, model, prompt, output, cached, result):
        usage = {"input_tokens": prompt - cached, "cache_read_input_tokens": cached}
        call = {"type": "tool_use", "id": id, "name": "Bash", "input": {"command": f"echo {id}"}}
        for block, so_far in (({"type": "text", "text": "On it."}, min(output, 1)), (call, output)):
            message = {"id": id, "role": "assistant", "model": model, "content": [block]}
            message["usage"] = usage | {"output_tokens": so_far}
            yield {"type": "assistant", "uuid": f"{id} {block['type']}", "sessionId": self.id, "message": message}
        content = [{"type": "tool_result", "tool_use_id": id, "content": result}]
        yield {"type": "user", "uuid": id, "sessionId": self.id, "message": {"role": "user", "content": content}}

    def _codex(self, id, model, prompt, output, cached, result):
        last = {"input_tokens": prompt, "cached_input_tokens": cached, "output_tokens": output}
        total, arguments = {"total_tokens": self.total}, json.dumps({"cmd": f"echo {id}"})
        call = {"type": "function_call", "call_id": id, "name": "exec_command", "arguments": arguments}
        yield {"type": "response_item", "payload": call}
        usage = {"response_id": id, "model": model, "usage": last, "thread_token_usage": total}
        yield {"type": "token_usage_record", "payload": usage}
        yield {"type": "response_item", "payload": {"type": "function_call_output", "call_id": id, "output": result}}
        info = {"last_token_usage": last, "total_token_usage": total}
        yield {"type": "event_msg", "payload": {"type": "token_count", "info": info}}

    def _gemini(self, id, model, prompt, output, cached, result):
        tokens = {"input": prompt, "output": output, "cached": cached}
        yield (message := {"id": id, "type": "gemini", "content": "", "model": model, "tokens": tokens})
        answer = [{"functionResponse": {"response": {"output": result}}}]
        call = {"id": id, "name": "run_shell_command", "args": {"command": f"echo {id}"}, "result": answer}
        yield message | {"toolCalls": [call]}
