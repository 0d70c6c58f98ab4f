"""The real clients, each in a throwaway home, with a dummy key, and with updates and telemetry off.

`url` is the scripted model's, or that of a proxy in front of it, without `/v1`.
"""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.coding_agents.model import Call

ROOT = Path(__file__).resolve().parents[2]


class Client:
    """`shell` gives a call for a script. `todos` and `delegate` give turns that write a list or start a subagent."""

    name = ""  # its key in `statusbar.agents.AGENTS`
    granted = ()  # further flags
    hand_back = "Done."  # a subagent's last turn

    def __init__(self, modules, folder, url):
        self.modules, self.url = modules, url
        self.home, self.project = folder / "home", folder / "my project"
        for made in (self.home, self.project, folder / "tmp"):
            made.mkdir(parents=True)
        node = Path(shutil.which("node")).parent
        self.environment = {
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "PATH": f"{node}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(ROOT),
        }
        self.execute(["git", "init", "--quiet"])
        self.configure()

    def execute(self, command, check=True, timeout=240):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.project, env=self.environment, start_new_session=True, **pipes) as run:
            try:
                output, errors = run.communicate(timeout=timeout)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(run.pid, signal.SIGKILL)  # the clients start processes of their own
        assert not check or run.returncode == 0, output[-2000:] + errors[-2000:]
        return subprocess.CompletedProcess(command, run.returncode, output, errors)

    def run(self, prompt, *, resume=False, check=True):
        return self.execute(self.command(prompt, resume), check, timeout=1200)

    def may_edit_and_commit(self):
        """Gives it the permissions that its user would."""

    def read(self, path):
        return self.shell(f"cat {path}")

    def write(self, path, text):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(text, encoding="utf-8")


class ClaudeCode(Client):
    name = "claude-code"

    def configure(self):
        off = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING")
        self.environment |= dict.fromkeys((*off, "DISABLE_AUTOUPDATER"), "1")
        self.environment |= {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": "dummy"}

    def command(self, prompt, resume):
        program = next(self.modules.glob("@anthropic-ai/claude-code-*/claude"))
        output = ["--output-format", "stream-json", "--verbose"]
        tools = "Bash,Read,Edit,Agent,TaskCreate,TaskUpdate"
        return [program, "-p", prompt, *["--continue"] * resume, *output, "--allowedTools", tools]

    def shell(self, line):
        return Call("Bash", {"command": line})

    def read(self, path):
        return Call("Read", {"file_path": str(self.project / path)})

    def edit(self, path, old, new):
        return Call("Edit", {"file_path": str(path), "old_string": old, "new_string": new})

    def todos(self, *items):
        load = Call("ToolSearch", {"query": "select:TaskCreate,TaskUpdate"})
        return [load, *(Call("TaskCreate", {"subject": item, "description": item}) for item in items)]

    def delegate(self, prompt):
        arguments = {"description": "help", "subagent_type": "general-purpose", "run_in_background": False}
        return [Call("Agent", {"prompt": prompt, **arguments})]


class Codex(Client):
    """With gpt-5.5, which calls its tools directly."""

    name = "codex"
    model = "gpt-5.5"

    def configure(self):
        self.environment["OPENAI_API_KEY"] = "dummy"
        settings = f"""
            model = "{self.model}"
            model_provider = "scripted"
            model_auto_compact_token_limit = 150000
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features.plugins = false
            features.apps = false
            tools.update_plan.enabled = true
            projects."{self.project}".trust_level = "trusted"
            [model_providers.scripted]
            name = "scripted"
            base_url = "{self.url}/v1"
            env_key = "OPENAI_API_KEY"
            wire_api = "responses"
        """
        self.write(".codex/config.toml", settings)

    def command(self, prompt, resume):
        # Only a test may skip the review of hooks, and only in its own home.
        flags = ["-s", "workspace-write", "--dangerously-bypass-hook-trust", *self.granted]
        return [self.modules / ".bin/codex", "exec", *flags, *["resume", "--last"] * resume, prompt]

    def shell(self, line):
        return Call("exec_command", {"cmd": line})

    def may_edit_and_commit(self):
        self.granted = ("--add-dir", self.project / ".git")

    def edit(self, path, old, new):
        return Call("apply_patch", f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch")

    def todos(self, *items):
        return [Call("update_plan", {"plan": [{"step": item, "status": "pending"} for item in items]})]


class CodexExec(Codex):
    """With a model that calls its tools from inside one JavaScript tool."""

    model = "gpt-6.3-astra"

    def shell(self, line):
        return self._nested(super().shell(line))

    def edit(self, path, old, new):
        return self._nested(super().edit(path, old, new))

    def todos(self, *items):
        return [self._nested(call) for call in super().todos(*items)]

    def delegate(self, prompt):
        spawn = Call("spawn_agent", {"task_name": "help", "message": prompt, "fork_turns": "none"}, "collaboration")
        return [spawn, Call("wait_agent", {}, "collaboration")]

    def _nested(self, call):
        return Call("exec", f"text(await tools.{call.name}({json.dumps(call.arguments)}))")


class Gemini(Client):
    name = "gemini"
    hand_back = Call("complete_task", {"result": {"response": "Done."}})

    def configure(self):
        self.environment |= {"GOOGLE_GEMINI_BASE_URL": self.url, "GEMINI_API_KEY": "dummy"}
        settings = {
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        self.write(".gemini/settings.json", json.dumps(settings))
        self.write(".gemini/trustedFolders.json", json.dumps({str(self.project): "TRUST_FOLDER"}))

    def command(self, prompt, resume):
        flags = ["-m", "gemini-2.5-pro", "--approval-mode", "yolo"]
        return [self.modules / ".bin/gemini", *flags, *["--resume", "latest"] * resume, "-p", prompt]

    def shell(self, line):
        return Call("run_shell_command", {"command": line})

    def read(self, path):
        return Call("read_file", {"file_path": path})

    def edit(self, path, old, new):
        return Call("replace", {"file_path": str(path), "instruction": "Set it", "old_string": old, "new_string": new})

    def todos(self, *items):
        return [Call("write_todos", {"todos": [{"description": item, "status": "pending"} for item in items]})]

    def delegate(self, prompt):
        return [Call("invoke_agent", {"agent_name": "generalist", "prompt": prompt})]


class OpenCode(Client):
    name = "opencode"

    def configure(self):
        off = ("MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        self.environment |= {f"OPENCODE_DISABLE_{what}": "1" for what in off} | {"npm_config_offline": "true"}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.url}/v1", "apiKey": "dummy"},
            "models": {"model": {"limit": {"context": 200_000, "output": 8_000}}},
        }
        settings = {"autoupdate": False, "share": "disabled", "model": "scripted/model"}
        self.write(".config/opencode/opencode.json", json.dumps({**settings, "provider": {"scripted": provider}}))

    def command(self, prompt, resume):
        return [min(self.modules.glob("opencode-*-*/bin/opencode")), "run", *["--continue"] * resume, prompt]

    def shell(self, line):
        return Call("bash", {"command": line, "description": "Run it"})

    def todos(self, *items):
        todos = [{"content": item, "status": "pending", "priority": "high"} for item in items]
        return [Call("todowrite", {"todos": todos})]

    def delegate(self, prompt):
        return [Call("task", {"description": "help", "prompt": prompt, "subagent_type": "general"})]
