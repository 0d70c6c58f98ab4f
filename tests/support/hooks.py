"""A stand-in for a coding agent, which sends the hook its events in this process."""

import json
import os
import shlex
import subprocess
import sys
import tomllib
from itertools import count

from statusbar import StatusBar
from statusbar.hooks.config import settings_for
from statusbar.hooks.dialects import DIALECTS
from statusbar.hooks.dispatch import answer_event
from tests.support.docs import ROOT

PUSHES = '[[quotas]]\ntool = "Bash"\ncommand = "git push"\nlimit = 2\n'
_numbers = count(1)


def install_command(folder):
    """Puts this checkout's `statusbar` command in the folder, as an installer would. Gives the folder, for a PATH."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    module, function = project["scripts"]["statusbar"].split(":")
    code = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from {module} import {function}; sys.exit({function}())"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "statusbar").write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", "-c", code])} "$@"\n')
    (folder / "statusbar").chmod(0o755)
    return str(folder)


def through_the_shell(hooks, event):
    """The answer of the line in an agent's settings, run as the agent runs it."""
    line = hooks[event["hook_event_name"]][0]["hooks"][0]["command"]
    run = subprocess.run(["/bin/sh", "-c", line], input=json.dumps(event), capture_output=True, text=True, check=True)
    return json.loads(run.stdout or "{}")


def bar_in(answer):
    return answer.get("hookSpecificOutput", {}).get("additionalContext", "")


def denial_in(answer):
    specific = answer.get("hookSpecificOutput", {})
    assert specific.get("permissionDecision", "deny") == "deny" and answer.get("decision") != "allow"
    return specific.get("permissionDecisionReason") or (answer["reason"] if answer.get("decision") == "deny" else "")


class Session:
    def __init__(self, agent, id="s1", hooks=("project",), **fields):
        self.agent, self.id, self.hooks, self.fields = agent, id, hooks, fields
        self.dialect, self.shell = DIALECTS[agent], DIALECTS[agent].shell
        self.numbers, self.open, self.messages = _numbers, [], []

    def event(self, moment, **fields):
        name = next(name for name, each in self.dialect.events.items() if each == moment)
        return {"session_id": self.id, "cwd": os.getcwd(), "hook_event_name": name, **self.fields, **fields}

    def deliver(self, event):
        answers = [answer_event(self.dialect, json.dumps(event).encode(), hook) for hook in self.hooks]
        self.messages += [answer["systemMessage"] for answer in answers if "systemMessage" in answer]
        return next(filter(None, answers), {})

    def send(self, moment, **fields):
        return self.deliver(self.event(moment, **fields))

    def call(self, line=None, tool=None, arguments=None):
        id = {} if self.agent == "gemini" else {"tool_use_id": f"call_{next(self.numbers)}"}
        return {"tool_name": tool or self.shell, "tool_input": {"command": line} if line else arguments, **id}

    def before(self, line=None, **other):
        call = self.call(line, **other)
        answer = self.send("before", **call)
        self.open.append((call, denial_in(answer)))
        return answer

    def finish_each(self, output="ok", code=0):
        """The answers to the results of all open calls."""
        calls, self.open = self.open, []
        ran = [call for call, denied in calls if not denied]
        if self.agent == "claude-code":
            answers = [self.send("failure" if code else "success", **call) for call in ran]
            text = f"Exit code {code}\n{output}" if code and ran and ran[0]["tool_name"] == "Bash" else output
            batch = [
                {**call, "tool_response": f"PreToolUse:Bash hook error: {no}" if no else text} for call, no in calls
            ]
            return [*answers, self.send("batch", tool_calls=batch)]
        if self.agent == "gemini":
            ending = f"\nExit Code: {code}" * bool(code) + f"\nProcess Group PGID: {next(self.numbers)}"
            output = {"llmContent": f"<untrusted_context>\nOutput: {output}{ending}\n</untrusted_context>"}
        for call in ran if self.agent == "codex" and "transcript_path" in self.fields else ():
            item = {"type": "CommandExecution", "id": call["tool_use_id"], "exit_code": code}
            self.transcribe("event_msg", {"type": "item_completed", "item": item})
        return [self.send("after", **call, tool_response=output) for call in ran]

    def transcribe(self, kind, payload):
        with open(self.fields["transcript_path"], "a") as file:
            file.write(json.dumps({"type": kind, "payload": payload}) + "\n")

    def finish(self, output="ok", code=0):
        return [{}, *self.finish_each(output, code)][-1]

    def run(self, line, output="ok", code=0):
        """The denial, or else the answer that may hold the bar."""
        before, after = self.before(line), self.finish(output, code)
        return before if denial_in(before) else after

    def plan(self, item):
        tool, arguments = {
            "claude-code": ("TaskCreate", {"subject": item, "description": item}),
            "codex": ("update_plan", {"plan": [{"step": item, "status": "pending"}]}),
            "gemini": ("write_todos", {"todos": [{"description": item, "status": "pending"}]}),
        }[self.agent]
        self.before(tool=tool, arguments=arguments)
        return self.finish(f"Task #{next(self.numbers)} created successfully: {item}")

    def state(self):
        return StatusBar(**settings_for(self.dialect, os.getcwd())).conversation(self.id).state()
