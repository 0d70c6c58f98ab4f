"""The bars on the recorded runs. Only digests are saved, since a bar quotes its run."""

import hashlib
import json
from contextlib import nullcontext
from pathlib import Path

from statusbar import Quota, StatusBar
from tests.release.checkout import ROOT
from tests.support.apis import bars_in

QUOTAS = [
    Quota("*", 40),
    Quota("bash", 2, per="command"),
    Quota("get_*", 5),
    Quota("update_reservation_flights", 3, per="reservation_id", refund_failures=True),
    Quota("execute-tool", 4, per=("server_name", "tool_name")),
]
SETTINGS = {
    "default": {},
    "limits": {"quotas": QUOTAS, "targets": {"str_replace_editor": "path"}, "max_steps": 30},
    "small": {"quotas": QUOTAS, "language": "zh", "placement": "message", "max_tokens": 80, "refresh_every": 4},
}


def bars_of(file):
    """For each of the settings, unnamed and named: the bar text that each request adds to the one before."""
    messages = json.loads(Path(file).read_bytes())["messages"]
    return {
        f"{name} {'named' if named else 'unnamed'}": _added(messages, StatusBar(**settings), named)
        for name, settings in SETTINGS.items()
        for named in (False, True)
    }


def _added(messages, bar, named):
    ends = [index for index, message in enumerate(messages) if index and message["role"] == "assistant"]
    added, before = [], []
    with bar.conversation("run") if named else nullcontext():
        for end in [*ends, len(messages)]:
            sent = bar.project({"model": "recorded", "messages": messages[:end]})["messages"]
            assert sent[: len(before)] == before, f"request {len(added)} does not extend the one before"
            added.append("\n\n".join(bars_in(sent[len(before) :])))
            before = sent
    return added


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:4] if text else "-"


def record(release):
    folder = ROOT.parent / "shared" / "data" / "transcripts"
    digests = {
        Path(name).stem: {case: " ".join(map(digest, texts)) for case, texts in bars_of(folder / name).items()}
        for name in json.loads((folder / "index.json").read_bytes())
    }
    release.save("bars.json", digests)
