"""What programs read from the two commands: the harness's trace and replay's JSON."""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from harness import Agent, ScriptedModel
from statusbar import Quota, StatusBar
from tests.release.checkout import invoke
from tests.support.apis import APIS, request_in
from tests.support.chat import answer, step, user

CONFIG = 'max_steps = 8\n[[quotas]]\ntool = "dial"\nlimit = 3\nper = "merchant"\n'


def todos(status):
    return [{"content": "refund from 商家", "status": status}]


def run_harness(trace):
    def dial(merchant: str) -> str:
        """Phone a merchant."""
        return "Error: connection timed out"

    writes = [("write_todos", {"todos": todos(status)}) for status in ("in_progress", "cancelled")]
    model = ScriptedModel([writes[0], *[("dial", {"merchant": "Acme"})] * 4, writes[1], "Acme does not answer."])
    bar = StatusBar([Quota("dial", 3, per="merchant")], max_steps=10)
    agent = Agent(model.client(), "scripted", [dial], bar=bar, system="You get refunds.", trace=trace)
    agent.run("Get my refund from Acme.", conversation="ticket-42")


def replay(release, folder, *flags):
    """Replay's JSON for the saved trace, and for one history in each API's form."""
    history = [user(), *step("write_todos", "Saved.", "call_0", todos=todos("in_progress"))]
    for number in range(1, 5):
        history += step("dial", "Error: connection timed out", f"call_{number}", merchant="Acme")
    history += [*step("write_todos", "Saved.", "call_5", todos=todos("completed")), answer()]
    with chdir(folder):
        Path("runs").mkdir()
        Path("statusbar.toml").write_text(CONFIG)
        shutil.copy(release.folder / "trace.jsonl", "runs")
        for api in APIS:
            Path(f"runs/{api}.json").write_text(json.dumps({**request_in(api, history), "model": "gpt-4.1"}))
        return replayed("runs", *flags)


def replayed(logs, *flags):
    done = invoke("replay", logs, "--config", "statusbar.toml", "--json", "--check", *flags)
    return {"exit status": done.exit_code, **json.loads(done.stdout, object_hook=_without_prices_or_notes)}


def _without_prices_or_notes(fields):
    """Prices come from another package, and notes are for people. Only their types are fixed."""
    if money := fields.get("money"):
        fields["money"] = _types(money)
    if "notes" in fields:
        fields["notes"] = type(fields["notes"]).__name__
    return fields


def _types(value):
    return {key: _types(item) for key, item in value.items()} if isinstance(value, dict) else type(value).__name__


def record(release):
    (release.folder / "trace.jsonl").unlink(missing_ok=True)
    run_harness(release.folder / "trace.jsonl")
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        found = {"with tokens": replay(release, first), "no tokens": replay(release, second, "--no-tokens")}
    assert all(run["tokens"] for run in found["with tokens"]["runs"]), "tiktoken's vocabulary is needed"
    release.save("replay.json", found)
