"""Each log format gives the same run, and a log that is damaged or unknown never passes as one with fewer calls."""

import json
import random
from collections import Counter
from copy import deepcopy

import pytest

from tests.statusbar.replay import logs
from tests.statusbar.replay.logs import CALLS, FORMS, TURNS
from tests.support.chat import answer, body, completion, step, user
from tests.support.replay import THREE_DIALS, lines

WITHOUT_USAGE = ("Codex, bare items", "Codex, one document", "OpenHands 0", "OpenHands 0, an evaluation's output")


def used(run):
    return [sum(use[kind] for use in run["usage"]) for kind in ("input", "output")]


def values_of(content):
    return [json.loads(line) for line in content.splitlines()] if isinstance(content, str) else [content]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_calls_errors_and_usage(replay, form):
    format, content = FORMS[form]
    found = replay.json(content, "--no-tokens", "--check", config=THREE_DIALS)
    (run,) = found["runs"]
    assert (run["format"], run["calls"], run["steps"]) == (format, CALLS, 3)
    assert [error["tool"] for error in run["errors"]] == ["dial"]
    assert used(run) == ([0, 0] if form in WITHOUT_USAGE else [3000, 60])
    if "as text" not in form:
        assert [target["target"] for target in run["targets"]] == ["Acme", "商家"]
        assert [len(step["calls"]) for step in run["timeline"] if step["model"]] == [2, 1, 0]


@pytest.mark.parametrize("form", [form for form, (_, content) in FORMS.items() if isinstance(content, str)])
def test_lines_may_be_gathered_into_a_list_or_saved_on_windows(replay, form):
    content = FORMS[form][1]
    for saved in (values_of(content), content.replace("\n", "\r\n").encode("utf-16")):
        assert replay.run(saved, "--no-tokens")["calls"] == CALLS


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_value_of_the_wrong_type_anywhere_is_never_a_crash(replay, form):
    rng = random.Random(form)
    for _ in range(25):
        values = deepcopy(values_of(FORMS[form][1]))
        holder, key = rng.choice(list(places_in(values)))
        holder[key] = rng.choice([None, -7, 1e300, "x", [], ["x"], [{}], {"a": 1}, True])
        outcome = replay(lines(values), "--json", "--no-tokens")
        assert outcome.exit_code == 0 or "run.json" in outcome.stderr


def test_a_damaged_call_is_named_with_its_place(replay):
    records = logs.claude_code()
    del records[2]["message"]["content"][0]["name"]
    assert replay.error(lines(records)).strip() == (
        "run.json, line 3: message.content[0].name: expected a name, not null. "
        "Not understood; the nearest format is Claude Code."
    )


UNKNOWN = {
    "events of another agent": (
        lines([{"type": "session.start"}, {"type": "tool.execution_start", "data": {"toolName": "dial"}}]),
        "line 2: this looks like a tool call",
    ),
    "lines of any kind": (lines([{"t": 1, "do": "dial"}, {"t": 2, "do": "dial"}]), "line 1: these lines look like"),
    "near to Gemini CLI": (
        {"sessionId": "a", "startTime": 1, "turns": [{"thoughts": [], "toolCalls": [{"name": "dial"}]}]},
        "turns[0]: this looks like a tool call. Not understood; the nearest format is Gemini CLI",
    ),
    "calls under another key": ([user(), {**answer(), "toolInvocations": [{"toolName": "dial"}]}], "[1]: this looks"),
    "calls beside the messages": (
        {"messages": [user(), answer()], "steps": [{"tool": "dial", "args": {}}]},
        "steps[0]",
    ),
    "calls as text": ([user(), answer("<function=dial>\n</function>")], "'<function=' shows that calls are written"),
    "results as text": ([user(), answer("```bash\nls\n```"), user("Observation: a.txt")], "message 3"),
    "a command in an unknown form": (
        [user(), answer("<run>ls</run>"), user("<returncode>0</returncode>")],
        "[2]: this",
    ),
    "Gemini's parts of an unknown kind": (
        [{"role": "user", "parts": [{"text": "Go"}]}, {"role": "model", "parts": [{"deed": {"what": "dial"}}]}],
        "[1]: the model's turn has a part",
    ),
    "blocks of an unknown kind": ([user(), {"role": "assistant", "content": [{"type": "deed"}]}], "[1]: the model's"),
    "Gemini CLI's parts of an unknown kind": (
        {"sessionId": "a", "projectHash": "b", "messages": [{"type": "gemini", "content": [{"deed": "dial"}]}]},
        "content[0]: the model's turn has a part",
    ),
    "Claude Code's blocks of an unknown kind": (
        lines([{"type": "assistant", "uuid": "a", "message": {"role": "assistant", "content": [{"type": "deed"}]}}]),
        "content[0]: the model's turn has a part",
    ),
    "an item of an unknown type": (
        {"input": [user(), {"type": "deed", "call_id": "a", "name": "dial", "arguments": "{}"}]},
        "input[1]: this looks like a tool call",
    ),
    "spans of no model": (logs.otlp([("a", "", False, {"http.method": "GET"})]), "no span is marked"),
    "a model's span that hides its calls": (
        logs.otlp([("a", "", False, {"gen_ai.request.model": "m", "gen_ai.response.finish_reasons": "tool_calls"})]),
        "the model called a tool, but no span says which",
    ),
    "Claude Code's lines with Gemini's parts": (
        lines([{"type": "assistant", "uuid": "a", "message": {"role": "model", "parts": [{"functionCall": {}}]}}]),
        "line 1: message.content: expected text or a list of blocks",
    ),
    "Gemini CLI with a renamed key": (
        json.dumps(logs.gemini()).replace("toolCalls", "tool_calls"),
        "messages[1]: this",
    ),
    "a known header before unknown records": (
        {"about": {"sessionId": "a", "projectHash": "b"}, "log": [{"tool": "dial", "args": {}}]},
        "log[0]: this looks like a tool call",
    ),
    "a later ATIF": ({**logs.atif(), "schema_version": "ATIF-v2.0"}, "this release reads version 1"),
}


@pytest.mark.parametrize("kind", UNKNOWN)
def test_a_file_that_is_not_understood_fails_a_check_alone_or_in_a_folder(replay, kind):
    content, message = UNKNOWN[kind]
    file = replay.save(content, "runs/other.json")
    replay.save(logs.atif(), "runs/good.json")
    assert message in replay.error(file) and "Not understood; the nearest format is" in replay.error(file)
    assert replay(file, "--check", config=THREE_DIALS).exit_code == 3
    outcome = replay(file.parent, "--check", "--json", config=THREE_DIALS)
    found = json.loads(outcome.stdout)
    assert (outcome.exit_code, found["calls"], len(found["not_understood"])) == (3, CALLS, 1)
    assert "other.json" in outcome.stderr and "other.json" in replay(file.parent).stdout


def test_files_that_are_no_logs_do_not_fail_a_check(replay):
    replay.save(logs.atif(), "runs/good.json")
    replay.save({"name": "a package", "scripts": {"test": "pytest"}}, "runs/package.json")
    replay.save({"agentType": "general-purpose", "toolUseId": "toolu_1"}, "runs/agent-a.meta.json")
    replay.save(lines([{"type": "summary", "summary": "Refunds", "leafUuid": "u"}]), "runs/empty.jsonl")
    assert len(replay.json(replay.folder / "runs", "--check", config=THREE_DIALS)["skipped"]) == 3


def test_a_new_kind_of_record_matters_only_if_it_holds_a_new_call(replay):
    records = [*logs.claude_code(), {"type": "call-started", "toolUseId": "c3", "name": "look", "input": {}}]
    assert replay.json(lines(records), "--check", config=THREE_DIALS)["not_understood"] == []
    outcome = replay(
        lines([*records, {"type": "batch", "calls": [{"type": "tool_use"}]}]), "--check", config=THREE_DIALS
    )
    assert outcome.exit_code == 3 and "line 12: calls[0]: this looks like a tool call" in outcome.stderr


def test_requests_whose_calls_only_the_provider_holds_fail_a_check(replay):
    outcome = replay(lines(pair["request"] for pair in logs.responses()), "--check", config=THREE_DIALS)
    assert outcome.exit_code == 3 and "log the responses too" in outcome.stderr


def test_chained_responses_stay_apart_from_another_conversations_and_a_retry_adds_nothing(replay):
    other = logs.responses("s")
    log = [pair for pairs in zip(logs.responses(), other, strict=True) for pair in pairs]
    log.insert(2, {"request": log[2]["request"], "response": {"error": {"message": "overloaded"}}})
    runs = replay.json(lines(log), "--no-tokens")["runs"]
    assert [(run["calls"], used(run), run["notes"]) for run in runs] == [(CALLS, [3000, 60], [])] * 2


def test_a_log_of_whole_requests_keeps_conversations_that_begin_alike_apart(replay):
    histories = [[user(), *step("dial", merchant=name), *step("look"), answer()] for name in ("Acme", "Globex")]
    usage = {"prompt_tokens": 1000, "completion_tokens": 20}
    log = [
        {"request": body(history[:end]), "response": {**completion(history[end]), "usage": usage}, "time": 60 * end}
        for end in (1, 3, 5)
        for history in histories
    ]
    runs = replay.json(lines(log), "--no-tokens")["runs"]
    assert [(run["calls"], used(run), run["seconds"]) for run in runs] == [
        ({"dial": 1, "look": 1}, [3000, 60], 240)
    ] * 2


def test_recorded_exchanges_have_the_usage_of_their_responses(replay, data_dir):
    found = replay.json(data_dir / "wire", "--no-tokens")
    assert found["not_understood"] == found["unreadable"] == []
    (chained,) = [run for run in found["runs"] if "previous_response_id" in run["name"]]
    assert (chained["calls"], chained["complete"]) == ({"get_weather": 2}, True)
    assert all(run["usage"] for run in found["runs"] if run["format"] == "requests")


def test_early_claude_code_keeps_a_subagent_in_the_same_file(replay):
    main, side = logs.claude_code(), logs.claude_code(prefix="s", isSidechain=True)
    parent, subagent = replay.json(lines([*main[:3], *side, *main[3:], *main[1:3]]), "--no-tokens")["runs"]
    assert (parent["calls"], subagent["calls"], subagent["parent"]) == (CALLS, CALLS, parent["name"])


def test_claude_codes_own_cost_stands_in_for_a_missing_price(replay):
    totals = {"inputTokens": 30, "outputTokens": 60, "cacheReadInputTokens": 3000 - 30, "costUSD": 0.25}
    text = lines([*logs.claude_code(), {"type": "cost-state", "modelUsage": {"gpt-4.1": totals}}])
    assert replay.run(text.replace("gpt-4.1", "unreleased"))["usage"][0]["usd"] == pytest.approx(0.25)


def test_money_follows_the_logs_cached_tokens(replay):
    run = replay.run(logs.atif())
    # gpt-4.1 costs $2 a million, $0.50 from the cache, and $8 for output.
    assert run["usage"][0]["usd"] == run["money"]["cached"]["run"] == pytest.approx((600 + 1350 + 480) / 1e6)
    assert (run["tokens"]["prompt"], run["usage"][0]["estimated"]) == (3000, False)
    assert replay.run(logs.swe_agent())["usage"][0]["usd"] == pytest.approx(0.5)


def test_codex_calls_made_from_inside_a_script_are_counted(replay):
    def item(kind, **payload):
        return {"type": kind, "payload": payload}

    ran = {"type": "CommandExecution", "id": "exec-1", "command": ["bash", "-lc", "make"], "status": "failed"}
    records = [
        item("response_item", type="custom_tool_call", call_id="c1", name="exec", input="await tools.exec_command()"),
        item("event_msg", type="item_completed", item=ran),
        item("event_msg", type="item_completed", item={**ran, "id": "typed", "source": "user_shell"}),
        item("response_item", type="custom_tool_call_output", call_id="c1", output="Script completed"),
    ]
    run = replay.run(lines(records))
    assert (run["calls"], run["errors"][0]["tool"]) == ({"exec": 1, "exec_command": 1}, "exec_command")


def test_what_codex_exec_prints(replay):
    ran = {"id": "item_0", "type": "command_execution", "command": "make", "aggregated_output": "", "status": "failed"}
    records = [{"type": "thread.started", "thread_id": "t"}]
    records += [{"type": f"item.{stage}", "item": ran} for stage in ("started", "completed")]
    run = replay.run(lines([*records, {"type": "turn.completed", "usage": {"input_tokens": 9, "output_tokens": 2}}]))
    assert (run["calls"], len(run["errors"]), used(run)) == ({"exec_command": 1}, 1, [9, 2])


def test_openhands_actions_from_before_models_called_tools(replay):
    action = {"id": 1, "source": "agent", "action": "run", "args": {"command": "make", "thought": "Build it."}}
    seen = {"source": "agent", "observation": "run", "cause": 1, "content": "", "extras": {"exit_code": 2}}
    run = replay.run({"history": [[action, seen]]})
    assert (run["calls"], len(run["errors"])) == ({"run": 1}, 1)


def test_mini_swe_agent_runs_a_block_only_if_it_is_alone(replay):
    block = "```bash\nmake\n```"
    messages = [
        user(),
        answer(block),
        user("<returncode>2</returncode>"),
        answer(block * 2),
        user("One block, please."),
    ]
    called = {**answer(""), "extra": {"actions": [{"command": "ls"}, {"command": "pwd"}]}}
    run = replay.run({"trajectory_format": "mini-swe-agent-1", "messages": [*messages, called]})
    assert (run["calls"], len(run["errors"])) == ({"bash": 3}, 1)


@pytest.mark.parametrize("saved", [list, lines, lambda messages: {"messages": messages}])
def test_a_bare_list_of_mini_swe_agents_messages_is_read(replay, saved):
    messages = [user()]
    for command, code in (("make", 2), ("git push", 0)):
        messages += [answer(f"THOUGHT: so.\n```bash\n{command}\n```"), user(f"<returncode>{code}</returncode>")]
    run = replay.run(saved(messages))
    assert (run["format"], run["calls"], len(run["errors"])) == ("mini-swe-agent", {"bash": 2}, 1)


def test_atif_holds_subagents_and_copied_steps(replay):
    trajectory = logs.atif()
    trajectory["steps"].append({**trajectory["steps"][1], "is_copied_context": True})
    runs = replay.json({**trajectory, "subagent_trajectories": [logs.atif()]})["runs"]
    assert [(run["calls"], run["parent"] is None) for run in runs] == [(CALLS, True), (CALLS, False)]


def test_spans_make_a_run_of_each_trace_unless_they_name_one_conversation(replay):
    named = [(*span[:3], {**span[3], "gen_ai.conversation.id": "ticket"}) for span in logs.spans()]
    assert [run["calls"] for run in replay.json(logs.otlp() + logs.otlp(trace="t2"))["runs"]] == [CALLS] * 2
    assert replay.run(logs.otlp(named) + logs.otlp(named, trace="t2"))["calls"] == {"dial": 4, "look": 2}


def test_a_model_under_a_tools_span_is_a_subagent(replay):
    inner = [(f"s{id}", f"s{parent}" if parent else "c3", *rest) for id, parent, *rest in logs.spans()]
    parent, subagent = replay.json(logs.otlp([*logs.spans(), *inner]))["runs"]
    assert (parent["calls"], subagent["calls"], used(parent), used(subagent)) == (CALLS, CALLS, [3000, 60], [3000, 60])


def test_spans_without_arguments_are_counted_and_are_no_loop(replay):
    run = replay.run(logs.otlp([(f"s{n}", "s0", False, {"gen_ai.tool.name": f"dial{n > 0:d}"}) for n in range(9)]))
    assert (run["calls"], run["loops"]) == ({"dial0": 1, "dial1": 8}, [])
    assert any("leave out some calls' arguments" in note for note in run["notes"])


def test_with_no_spans_for_tools_the_calls_come_from_the_models_messages(replay):
    call = {f"gen_ai.completion.0.tool_calls.0.{key}": value for key, value in {"id": "c", "name": "dial"}.items()}
    result = {
        f"gen_ai.prompt.2.{key}": v for key, v in {"role": "tool", "tool_call_id": "c", "content": "Error"}.items()
    }
    model = {"gen_ai.request.model": "m"}
    run = replay.run(logs.otlp([("a", "", False, model | call), ("b", "", False, model | result)]))
    assert (run["calls"], run["timeline"][0]["calls"][0]["result"]) == ({"dial": 1}, "Error")


def test_a_history_that_was_saved_after_each_turn_is_one_run(replay):
    events = logs.openhands_1()
    assert replay.run(lines([events[:6], events[:9], events]))["calls"] == CALLS


def test_a_chat_with_no_tools_is_understood(replay):
    assert replay.run([user(), answer("Use tool_calls for that.")], "--check", config=THREE_DIALS)["calls"] == {}
    assert replay.run([user(), *step("dial"), answer("<tool_call> is a tag.")])["calls"] == {"dial": 1}
    assert replay.run(lines(logs.claude_code(TURNS[2:])))["steps"] == 1


def test_the_recorded_logs_have_the_calls_and_flagged_errors_of_their_index(replay, data_dir):
    for facts in json.loads((data_dir / "logs/index.json").read_text(encoding="utf-8")):
        done = replay(data_dir / "logs" / facts["file"], "--json", "--no-tokens", "--check", config=THREE_DIALS)
        # This excerpt has three results for two calls, so one call cannot be checked.
        assert done.exit_code == (3 if facts["file"] == "openhands--sdk-events.jsonl" else 0), done.stderr
        found = json.loads(done.stdout)
        assert Counter(found["calls"]) == facts["calls"], facts["file"]
        assert sum(len(run["errors"]) for run in found["runs"]) >= (facts["flagged_errors"] or 0), facts["file"]
