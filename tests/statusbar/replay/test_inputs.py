"""Every form of transcript, as people save it, and what is said of a broken one."""

import json

import pytest

from statusbar import Quota, StatusBar
from statusbar.apis import APIS
from statusbar.replay import files
from statusbar.replay.shapes import HISTORY_KEYS
from tests.support.apis import request_in
from tests.support.chat import answer, asks, body, call, dials, result, step, user
from tests.support.replay import THREE_DIALS, TRACE, lines

HISTORY = [user("退款\u2028please"), *dials("星巴克", "星巴克", content="Error: 占线"), *step("look", id=1), answer()]
CALLS = {"dial": 2, "look": 1}


def growing(history):
    return [history[:end] for end in range(1, len(history) + 1, 2)]


@pytest.mark.parametrize("api", APIS)
def test_each_api_is_detected_in_each_form(replay, api):
    request = request_in(api, HISTORY)
    messages = request[HISTORY_KEYS[api]]
    requests = [request_in(api, history) for history in growing(HISTORY)]
    forms = [request, messages, lines(messages), lines(requests), requests, lines({"body": r} for r in requests)]
    for form in forms:
        run = replay.run(form)
        assert (run["api"], run["calls"], len(run["errors"])) == (api, CALLS, 2)


def test_api_overrides_detection_and_a_likely_mistake_is_pointed_out(replay):
    thought = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}]}
    run = replay.run([user(), thought], "--api", "openai_chat")
    assert run["api"] == "openai_chat" and "looks like anthropic" in run["notes"][0]
    assert "it looks like anthropic" in replay.error(request_in("anthropic", HISTORY), "--api", "openai_chat")
    assert "expected one of openai_chat" in replay.error(HISTORY, "--api", "claude")


@pytest.mark.parametrize("placement", ["tail", "message"])
def test_a_log_of_two_conversations_with_bars_and_a_retry_is_two_runs(replay, placement):
    other = [HISTORY[0], *dials("Acme", "Acme", "Globex")]
    log = [body(history) for pair in zip(growing(HISTORY), growing(other), strict=True) for history in pair]
    log = [StatusBar(placement=placement).project(request) for request in [*log, log[-1]]]
    found = replay.json(lines(log))
    assert [run["calls"] for run in found["runs"]] == [CALLS, {"dial": 3}]
    assert found["calls"] == {"dial": 5, "look": 1}


def test_a_trace_holds_several_runs_with_their_bars_and_refusals(replay):
    bare, guarded = replay.json(TRACE, config="max_steps = 8\n" + THREE_DIALS)["runs"]
    assert (bare["calls"], [violation["step"] for violation in bare["violations"]]) == ({"dial": 7}, [4, 5, 6, 7])
    assert (guarded["calls"], guarded["refused"], guarded["violations"]) == ({"dial": 3}, 1, [])
    assert '"Acme": 3/3' in guarded["timeline"][3]["recorded_bar"]
    assert "line 28" in guarded["name"]


def test_a_trace_gathered_into_a_list_reads_the_same(replay):
    records = [json.loads(line) for line in TRACE.read_text(encoding="utf-8").splitlines()]
    assert replay.json(records)["calls"] == replay.json(TRACE)["calls"]


def test_a_refusal_that_the_settings_do_not_explain_is_pointed_out(replay):
    assert "answered by a refusal (step 4)" in replay.json(TRACE)["runs"][1]["notes"][0]


@pytest.mark.parametrize("placement", ["tail", "message"])
@pytest.mark.parametrize("api", APIS)
def test_bars_in_a_transcript_change_nothing_and_are_kept_to_compare(replay, api, placement):
    request = request_in(api, [user(), *dials(*["Acme"] * 4), answer()])
    sent = StatusBar([Quota("dial", 9)], placement=placement).project(request, api=api)
    bare, recorded = (replay.run(form, config=THREE_DIALS) for form in (request, sent))
    assert "4/9" in recorded["timeline"][4]["recorded_bar"]
    for entry in recorded["timeline"]:
        entry["recorded_bar"] = ""
    assert recorded == bare


def test_history_held_by_the_provider_is_reported_as_unknown(replay):
    output = {"type": "function_call_output", "call_id": "a", "output": "ok"}
    run = replay.run({"model": "m", "previous_response_id": "resp_1", "input": [output]})
    assert not run["complete"]
    assert "earlier calls are unknown" in run["notes"][0]


def test_what_cannot_be_counted_is_named(replay):
    notes = replay.run([user(), {"role": "critic", "content": "no"}, result(call("dial"), "busy")])["notes"]
    assert "1 result with no call" in notes[0]
    assert "unknown role (critic)" in notes[1]


FOREIGN_CALLS = {
    "Bedrock Converse": {"role": "assistant", "content": [{"toolUse": {"name": "dial", "input": {}}}]},
    "AI SDK": {"role": "assistant", "content": [{"type": "tool-call", "toolName": "dial", "input": {}}]},
    "AI SDK UI": {"role": "assistant", "parts": [{"type": "tool-dial", "input": {}}]},
    "OpenTelemetry": {"role": "assistant", "parts": [{"type": "tool_call", "name": "dial"}]},
}


@pytest.mark.parametrize("source", FOREIGN_CALLS)
def test_calls_in_another_form_are_not_reported_as_no_calls(replay, source):
    said = replay.error([user(), FOREIGN_CALLS[source]])
    assert said.startswith("run.json: [1].") and "[0]: a tool call that cannot be read" in said


def test_a_history_that_changes_its_api_is_refused_where_it_does(replay):
    history = [*HISTORY[:3], *request_in("anthropic", HISTORY)["messages"][1:]]
    assert "[3].content[0]: a tool call that cannot be read as openai_chat" in replay.error(history)


def test_a_result_may_hold_anything(replay):
    made = call("look")
    assert replay.run([user(), asks(made), result(made, [{"type": "tool_call"}, 7])])["calls"] == {"look": 1}


def test_the_looser_forms_that_the_apis_accept_are_counted(replay):
    contents = request_in("gemini", HISTORY)["contents"]
    loose = [{"role": content["role"].upper(), "parts": content["parts"][0]} for content in contents]
    run = replay.run({"contents": loose})
    assert (run["calls"], run["notes"][:-1]) == (CALLS, [])
    use = {"type": "mcp_tool_use", "id": "a", "name": "dial", "input": {}}
    assert replay.run([user(), {"role": "assistant", "content": [use]}])["calls"] == {"dial": 1}


SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16, as PowerShell writes": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n \n" + text.replace("\n", "\n\n"),
    "no last line break": str.rstrip,
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("text", [lines(HISTORY), json.dumps(body(HISTORY), indent=2, ensure_ascii=False)], ids="ab")
def test_a_file_as_people_save_it_reads_like_a_clean_one(replay, text, how):
    assert replay.json(SAVED[how](text), config=THREE_DIALS) == replay.json(text, config=THREE_DIALS)


def nested(depth):
    return "[" * depth + "]" * depth


FOUR = lines(HISTORY[:4])
BROKEN = [
    (FOUR[:30], "run.json, line 1: the file is cut off"),
    (FOUR + "Done!", "run.json, line 5, column 1: not JSON"),
    (json.dumps(HISTORY, indent=1)[:-40], "the file is cut off"),
    (FOUR + '{"role": "user",\n' + FOUR, "in the record that begins on line 5"),
    ("```json\n" + FOUR, "run.json, line 1, column 1: not JSON at '```json'"),
    (lines([answer(), user("退款")]).encode("gbk"), "run.json, line 2: not UTF-8"),
    ("\n", "run.json: the file is empty"),
    ({"name": "a package"}, "run.json: not a transcript"),
    ({"mesages": HISTORY}, "run.json: unknown key 'mesages'; did you mean 'messages'?"),
    ({"messages": "hello"}, "run.json: messages: expected a list of messages, not text"),
    (body([user(), 7]), "run.json: messages[1]: expected a message object, not a number"),
    ([user(), {"rol": "user"}], "run.json: [1]: unknown key 'rol'; did you mean 'role'?"),
    ([user(), {"role": "asistant"}], "[1].role: unknown role 'asistant'; did you mean 'assistant'?"),
    ([user(), {"role": "assistant", "tool_call": [call("a")]}], "did you mean 'tool_calls'?"),
    ([user(), {"role": "ai", "tool_calls": [call("a")]}], "[1].role: expected 'assistant'"),
    ([user(), {"role": "assistant", "tool_calls": call("a")}], "[1].tool_calls: expected a list, not an object"),
    (lines([user(), asks({"id": "a", "function": {}})]), "line 2: message.tool_calls[0].function.name: expected"),
    ([user(), {"role": "assistant", "content": ["ToolUseBlock(id='a')"]}], "[1].content[0]: expected an object"),
    (lines([user(), user(4)]), "run.json, line 2: message.content: expected text"),
    (lines([body(HISTORY), {"usage": 1}]), "run.json, line 2: not a transcript"),
    (lines([{"type": "run", "format": "statusbar-agent-trace", "version": 2}]), "line 1: this release reads version 1"),
    (FOUR + '{"role": "tool", "content": ' + nested(100) + "}", "line 5: nested deeper than the limit of 100"),
    (nested(100_000), "line 1: nested deeper than the limit of 100"),
    (FOUR + "9" * 5000, "line 5: "),
]


@pytest.mark.parametrize(("content", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_a_broken_file_gets_its_name_and_the_place(replay, content, message):
    assert message in replay.error(content)


def test_a_log_that_is_still_being_written_is_read_up_to_its_last_whole_line(replay):
    last = '{"role": "user", "content": "退\\u6b3e\\n", "n": [-1.5e+3, null, true]}'.encode()
    for end in range(1, len(last)):
        run = replay.run(FOUR.encode() + last[:end], "--no-tokens")
        assert (run["calls"], run["notes"][0][:17]) == ({"dial": 2}, "Line 5 is cut off"), last[:end]


@pytest.mark.parametrize("depth", [90, 400, 900, 5000])
def test_arguments_that_a_model_nested_deeply_are_still_a_call(replay, depth):
    made = {"id": "a", "type": "function", "function": {"name": "dial", "arguments": nested(depth)}}
    run = replay.run([user(), asks(made), result(made, "Error: busy")], config=THREE_DIALS)
    assert run["calls"] == {"dial": 1}


def test_a_file_past_the_size_limit_is_refused_unread(replay):
    path = replay.save("")
    with path.open("wb") as file:
        file.truncate(files.LARGEST_FILE + 1)
    assert "run.json: larger than the limit of 256,000,000 bytes" in replay.error(path)
    assert "absent.json: No such file" in replay.error(path.with_name("absent.json"))


def test_a_folder_is_ranked_and_other_files_are_skipped(replay):
    replay.save(HISTORY, "runs/calm.json")
    replay.save(lines([user(), *dials(*["Acme"] * 5)]), "runs/day 2/stuck.jsonl")
    replay.save({"calm.json": {"messages": 8}}, "runs/index.json")
    replay.save("// settings\n{}", "runs/tsconfig.json")
    replay.save("not JSON", "runs/notes.txt")
    replay.save(HISTORY, "runs/.cache/copy.json")
    found = replay.json(replay.folder / "runs")
    assert [run["name"].rpartition("/")[2] for run in found["runs"]] == ["stuck.jsonl", "calm.json"]
    assert (found["calls"], len(found["skipped"])) == ({"dial": 7, "look": 1}, 2)
    shown = replay(replay.folder / "runs")
    assert shown.stdout.index("stuck.jsonl") < shown.stdout.index("calm.json") < shown.stdout.index("index.json")
    assert "Replaying 4 files" in shown.stderr


def test_a_broken_transcript_in_a_folder_fails_the_status_but_the_rest_is_shown(replay):
    replay.save(HISTORY, "runs/good.json")
    replay.save(FOUR[:-9] + "\n" + FOUR, "runs/cut.jsonl")
    outcome = replay(replay.folder / "runs", "--json")
    assert (outcome.exit_code, json.loads(outcome.stdout)["calls"]) == (2, CALLS)
    assert "cut.jsonl, line 4" in outcome.stderr


def test_a_folder_with_no_run_is_an_error(replay):
    assert "no transcript" in replay.error(replay.folder)


def test_the_recorded_runs_have_the_counts_of_their_index(replay, data_dir):
    index = json.loads((data_dir / "transcripts/index.json").read_text(encoding="utf-8"))
    found = replay.json(data_dir / "transcripts", "--no-tokens")
    calls = {run["name"].rpartition("/")[2]: run["calls"] for run in found["runs"]}
    assert calls == {name: facts["calls_per_tool"] for name, facts in index.items()}


def test_every_recorded_request_is_detected_and_counted_as_its_own_api_counts_it(replay, data_dir):
    for file in sorted((data_dir / "wire").glob("*--*.json")):
        for exchange in json.loads(file.read_text(encoding="utf-8"))["exchanges"]:
            state = StatusBar().state(exchange["request"], api=exchange["api"])
            assert replay.run(exchange["request"], "--no-tokens")["calls"] == state.calls, file.name


@pytest.mark.parametrize(("tool", "noted"), [("DIAL", True), ("dials", True), ("dial*", False), ("email", False)])
def test_a_quota_that_nearly_names_a_tool_is_pointed_out(replay, tool, noted):
    notes = replay.json(HISTORY, config=THREE_DIALS.replace("dial", tool))["notes"]
    assert notes == [f"No call matches the quota on {tool!r}; did you mean 'dial'?"] * noted
