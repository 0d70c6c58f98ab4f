import json
from pathlib import Path

import httpx2
import pytest

from harness import Agent, ScriptedModel
from statusbar import StatusBar

SAVED = Path(__file__).parent / "fixtures" / "trace-v1.jsonl"


def read(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def messages(records):
    return [record["message"] for record in records if record["type"] == "message"]


def echo(text: str) -> str:
    return text


def test_each_message_appears_once_and_each_step_has_the_bar_that_was_sent(play):
    result, requests = play([("echo", {"text": "退款\u2028\n"}), "", "done"], [echo], trace="new/t.jsonl")
    records = read("new/t.jsonl")
    assert [Path(name).stat().st_mode & 0o777 for name in ("new", "new/t.jsonl")] == [0o700, 0o600]
    assert list(records[0].items())[:3] == [("type", "run"), ("format", "statusbar-agent-trace"), ("version", 1)]
    assert messages(records) == result.messages
    bars = [record["bar"] for record in records if record["type"] == "step"]
    assert bars[1]
    assert all(request["messages"][-1]["content"].endswith(bar) for request, bar in zip(requests, bars, strict=True))
    assert (records[-1]["type"], records[-1]["outcome"], records[-1]["steps"]) == ("outcome", "answered", 3)


def test_a_call_is_on_disk_before_it_runs_and_an_interruption_is_recorded(play):
    def interrupt() -> None:
        assert "tool_calls" in read("t.jsonl")[-1]["message"]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        play([("interrupt", {})], [interrupt], trace="t.jsonl")
    assert read("t.jsonl")[-1]["outcome"] == "interrupted"


def test_a_run_is_appended_even_after_a_cut_off_line(play):
    before = SAVED.read_bytes()[:-10]
    Path("t.jsonl").write_bytes(before)
    play(["done"], trace="t.jsonl")
    added = Path("t.jsonl").read_bytes().removeprefix(before + b"\n")
    assert json.loads(added.splitlines()[0])["type"] == "run"


def test_a_file_that_is_not_a_trace_is_left_alone(play):
    Path("notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="not a trace"):
        play([], trace="notes.txt")
    assert Path("notes.txt").read_text() == "mine"


def test_no_key_reaches_the_trace():
    key = "sk-test-0123456789abcdef"
    model = ScriptedModel([httpx2.Response(401, json={"error": {"message": f"Wrong key: {key}"}})])
    client = model.client(api_key=key, base_url="http://ann:hunter2@scripted.invalid/v1")
    Agent(client, "scripted", trace="t.jsonl").run("task")
    text = Path("t.jsonl").read_text()
    assert "Wrong key" in text
    assert key not in text
    assert "hunter2" not in text


def test_todays_traces_keep_every_field_of_the_saved_version_1(play):
    play(["done"], trace="t.jsonl")
    today = {record["type"]: record for record in read("t.jsonl")}
    saved = read(SAVED)
    assert {record["type"] for record in saved} == today.keys()
    assert all(record.keys() <= today[record["type"]].keys() for record in saved)
    assert saved[0]["version"] == today["run"]["version"]
    assert StatusBar().state({"messages": messages(saved)}).calls["dial"] >= 3
