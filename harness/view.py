"""Shows a run in the terminal as it happens."""

import re
from collections.abc import Mapping

from rich.console import Console
from rich.text import Text

from harness.model import Message, arguments_of, name_of, text_of
from harness.results import shorten
from harness.trace import Record

SHOWN_CHARS = 600

# Control characters and direction overrides: text from a model or a tool must not drive the terminal.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


class LiveView:
    def __init__(self, *, stderr: bool) -> None:
        self._console = Console(stderr=stderr, soft_wrap=True)

    def __call__(self, record: Record) -> None:
        match record["type"]:
            case "step":
                self.say(f"step {record['step']} ({record['seconds']:.1f} s{_tokens(record['usage'])})", "bold")
                self._row("bar", record["bar"], "cyan")
            case "message":
                self._show(record["message"])
            case "outcome":
                steps = f"{record['steps']} step{'' if record['steps'] == 1 else 's'}"
                self.say(f"{record['outcome']} after {steps}{_tokens(record['usage'])}", "bold")

    def say(self, text: str = "", style: str = "") -> None:
        encoding = self._console.encoding
        self._console.print(Text(printable(text).encode(encoding, "backslashreplace").decode(encoding), style))

    def _show(self, message: Message) -> None:
        text = shorten(text_of(message), SHOWN_CHARS)
        match message["role"]:
            case "user":
                self._row("user", text)
            case "tool":
                self._row("result", text, "red" if text.startswith("Error:") else "dim")
            case "assistant":
                self._row("model", text, "green")
                for call in message.get("tool_calls") or []:
                    self._row("call", shorten(f"{name_of(call)} {arguments_of(call)}", SHOWN_CHARS), "yellow")

    def _row(self, label: str, text: str, style: str = "") -> None:
        if text:
            self.say(f"  {label:<7}" + text.strip().replace("\n", "\n" + " " * 9), style)


def _tokens(usage: Mapping[str, int]) -> str:
    labels = {"prompt_tokens": "prompt tokens", "cached_tokens": "cached", "completion_tokens": "generated"}
    return "".join(f", {usage[name]} {label}" for name, label in labels.items() if name in usage)
