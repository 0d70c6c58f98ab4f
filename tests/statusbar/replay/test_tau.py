"""The result files of τ-bench and τ²-bench. The small ones are made by hand, after the benchmarks' data models."""

import json
import random
from collections import Counter

import pytest

from tests.statusbar.replay.test_readers import places_in

ONE_CANCEL = '[[quotas]]\ntool = "cancel"\nlimit = 1\n'
INFO = {"agent_info": {"llm": "gpt-4.1"}, "environment_info": {"policy": "Be kind."}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def trial(cancels, reward=1.0, task_id=0, **more):
    traj = [said("system", "Be kind."), said("user", "Cancel it.")]
    for number in range(cancels):
        call = {"id": "call_1", "type": "function", "function": {"name": "cancel", "arguments": f'{{"id": {number}}}'}}
        traj += [said("assistant", None, tool_calls=[call], function_call=None)]
        traj += [said("tool", f"gone {number}", tool_call_id="call_1", name="cancel")]
    return {"task_id": task_id, "reward": reward, "info": {}, "traj": [*traj, said("assistant", "Done.")], **more}


def calling(*tools, role="assistant", id=None, **more):
    calls = [{"id": tool if id is None else id, "name": tool, "arguments": {}, "requestor": role} for tool in tools]
    return said(role, None, tool_calls=calls, **more)


def result(id, content="ok", **more):
    return said("tool", content, id=id, **{"requestor": "assistant", **more})


def simulation(*messages, **more):
    opening = [said("assistant", "Hi! How can I help you today?", cost=0.0), said("user", "No signal.")]
    return {
        "id": "a",
        "task_id": "7",
        "trial": 0,
        "start_time": "2025-06-01T10:00:00",
        "termination_reason": "user_stop",
        "reward_info": {"reward": 1.0},
        "messages": [*opening, *messages],
        **more,
    }


def results(*simulations):
    return {"info": INFO, "tasks": [], "simulations": list(simulations)}


def answers(run):
    return [(call["tool"], call["result"]) for step in run["timeline"] for call in step["calls"]]


@pytest.mark.parametrize(
    ("name", "runs", "solved"), [("tau1-airline-gpt-4o", 200, 84), ("tau2-airline", 50, 28), ("tau2-retail", 114, 96)]
)
@pytest.mark.slow
def test_published_files_give_each_runs_exact_calls_and_reward(replay, data_dir, name, runs, solved):
    file = data_dir / "tau" / f"{name}.json"
    published = json.loads(file.read_bytes())
    expected = []
    for run in published if isinstance(published, list) else published["simulations"]:
        messages = run.get("traj") or run["messages"]
        calls = Counter(call.get("function", call)["name"] for one in messages for call in one.get("tool_calls") or ())
        errors = sum(one["role"] == "tool" and one["content"].startswith("Error") for one in messages)
        expected.append((calls, errors, run.get("reward_info", run)["reward"]))
    found = replay.json(file.read_bytes(), "--no-tokens")
    assert [(run["calls"], len(run["errors"]), run["reward"]) for run in found["runs"]] == expected
    assert [one["runs"] for one in found["outcomes"].values()] == [runs - solved, solved]
    assert not found["not_understood"]


def test_flagged_runs_are_told_by_outcome_in_the_json_the_terminal_and_the_page(replay, tmp_path):
    runs = [trial(2, 0.0, 0), trial(2, 0.5, 1), trial(1, 0.0, 2), trial(2, 1.0, 3), trial(0, 1.0, 4), trial(2, None, 5)]
    found = replay.json(runs, "--no-tokens", config=ONE_CANCEL)
    assert found["outcomes"] == {"failed": {"runs": 3, "flagged": 2}, "solved": {"runs": 2, "flagged": 1}}
    assert [run["reward"] for run in found["runs"]] == [0, 0.5, 0, 1, 1, None]
    shown = replay(runs, "--no-tokens", "--html", str(tmp_path / "page.html"), config=ONE_CANCEL).stdout
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for text in (" ".join(shown.split()), page):
        assert "2 of 3 failed runs and 1 of 2 solved runs have violations. That leaves out 1 run with no" in text
    assert "reward 0.5 (failed)" in page
    assert "reward 1 (solved)" in replay([trial(1)], "--no-tokens").stdout


def test_other_logs_have_no_outcomes(replay):
    found = replay.json(trial(1)["traj"], "--no-tokens")
    assert (found["outcomes"], found["runs"][0]["reward"]) == ({}, None)


def test_trials_that_are_alike_are_each_a_run_and_a_reused_id_keeps_its_result(replay):
    runs = replay.json([trial(2), trial(2), trial(2, trial=3)], "--no-tokens")["runs"]
    assert [run["name"].partition(", ")[2] for run in runs] == ["task 0", "task 0", "task 0, trial 3"]
    assert answers(runs[0]) == [("cancel", "gone 0"), ("cancel", "gone 1")]


def test_a_run_that_crashed_is_a_failed_run_with_no_steps(replay, tmp_path):
    crashed = {"task_id": 1, "reward": 0.0, "info": {"error": "Rate limit", "traceback": "..."}, "traj": [], "trial": 0}
    found = replay.json([crashed, trial(1)], "--html", str(tmp_path / "page.html"), config=ONE_CANCEL)
    assert [(run["steps"], run["reward"]) for run in found["runs"]] == [(0, 0), (2, 1)]
    assert "The benchmark ended the run with an error: Rate limit" in found["runs"][0]["notes"]
    assert "reward 0 (failed)" in replay([crashed]).stdout


def test_actions_written_as_text_are_calls_and_answers_to_the_user_are_not(replay):
    traj = [
        said("user", "Cancel it."),
        said("assistant", 'Thought:\nI may.\nAction:\n{"name": "cancel", "arguments": {"id": 1}}'),
        said("user", "API output: gone"),
        said("assistant", 'Action:\n{"name": "respond", "arguments": {"content": "Done."}}'),
        said("user", "###STOP###"),
    ]
    run = replay.run([{**trial(0), "traj": traj}], "--no-tokens")
    assert (answers(run), run["steps"]) == ([("cancel", "gone")], 2)
    assert "traj[1]: no action comes before" in replay.error([{**trial(0), "traj": [traj[0], traj[2]]}])


def test_the_simulated_users_calls_are_not_the_agents(replay):
    run = replay.run(
        results(
            simulation(
                calling("get_line", id="1"),
                result("1", "active"),
                said("assistant", "Restart your phone."),
                calling("reboot", role="user", id="1", usage={"prompt_tokens": 9, "completion_tokens": 9}),
                result("1", "Error: no battery", requestor="user", error=True),
                said("user", "It is dead."),
            )
        ),
        "--no-tokens",
    )
    assert (answers(run), run["errors"], run["usage"], run["steps"]) == ([("get_line", "active")], [], [], 2)
    assert (run["format"], run["model"], run["task"]) == ("tau2-bench", "gpt-4.1", "No signal.")


@pytest.mark.parametrize("id", [None, "", "same"])
@pytest.mark.parametrize("together", [False, True])
def test_several_results_find_their_calls_and_the_error_flag_decides(replay, id, together):
    both = [
        result("a" if id is None else id, "fine", error=True),
        result("b" if id is None else id, "Error: 0", error=False),
    ]
    messages = [{"role": "tool", "tool_messages": both}] if together else both
    run = replay.run(results(simulation(calling("a", "b", id=id), *messages)), "--no-tokens")
    assert answers(run) == [("a", "fine"), ("b", "Error: 0")]
    assert [error["tool"] for error in run["errors"]] == ["a"]


def test_usage_cost_and_times_are_the_logs(replay):
    usage = {"prompt_tokens": 1000, "completion_tokens": 20}
    raw = {"usage": {"prompt_tokens_details": {"cached_tokens": 800}}}
    run = replay.run(
        results(
            simulation(
                calling("a", usage=usage, cost=0.25, timestamp="2025-06-01T10:00:00.5"),
                result("a"),
                said("assistant", "Done.", usage=usage, cost=0.5, raw_data=raw, timestamp="2025-06-01T10:00:08"),
            )
        )
    )
    (use,) = run["usage"]
    assert (use["input"], use["cached"], use["output"], use["usd"], run["seconds"]) == (2000, 800, 40, 0.75, 7.5)
    assert not run["notes"]


@pytest.mark.parametrize("messages", [[], None])
def test_a_simulation_that_broke_down_has_no_reward(replay, messages):
    broken = simulation(messages=messages, reward_info=None, termination_reason="infrastructure_error")
    found = replay.json(results(broken, simulation(calling("a"), result("a"))), "--no-tokens")
    assert [run["reward"] for run in found["runs"]] == [None, 1]
    assert found["runs"][0]["notes"] == ["The benchmark ended the run: infrastructure_error."]
    assert found["outcomes"]["failed"]["runs"] == 0


def spoken():
    ticks = [
        {"user_chunk": said("user", "No "), "agent_chunk": said("assistant", None)},
        {"user_chunk": said("user", "signal.")},
        {"agent_chunk": said("assistant", "One mo")},
        {"agent_chunk": said("assistant", "ment."), "agent_tool_calls": calling("get_line")["tool_calls"]},
        {"user_tool_calls": calling("reboot", role="user")["tool_calls"], "user_tool_results": [result("reboot")]},
        {"agent_tool_results": [result("get_line", "active")]},
        {"agent_chunk": said("assistant", "It works.")},
    ]
    return simulation(messages=None, ticks=ticks)


def test_a_spoken_run_is_read_from_its_ticks(replay):
    run = replay.run(results(spoken()), "--no-tokens")
    assert (answers(run), run["task"]) == ([("get_line", "active")], "No signal.")
    assert [step["said"] for step in run["timeline"] if step["model"]] == ["One moment.", "It works."]


@pytest.mark.parametrize(
    ("path", "model"), [("", "gpt-4.1"), ("results.json", "gpt-4.1"), ("simulations", None)], ids=str
)
def test_simulations_may_each_have_a_file(replay, tmp_path, path, model):
    (folder := tmp_path / "saved" / "simulations").mkdir(parents=True)
    (folder.parent / "results.json").write_text(json.dumps({"info": INFO, "tasks": [], "simulation_index": []}))
    (folder / "a.json").write_text(json.dumps(spoken()))
    (folder / "b.json").write_text(json.dumps(simulation(calling("a"), result("a"))))
    found = replay.json(folder.parent / path, "--no-tokens")
    assert (found["calls"], found["skipped"]) == ({"get_line": 1, "a": 1}, [])
    assert [(run["model"], run["reward"]) for run in found["runs"]] == [(model, 1)] * 2


def test_a_damaged_call_is_named_with_its_place(replay):
    first, second = trial(1), results(simulation(calling("a")))
    del (
        first["traj"][2]["tool_calls"][0]["function"]["name"],
        second["simulations"][0]["messages"][2]["tool_calls"][0]["name"],
    )
    assert "[0].traj[2].tool_calls[0].function.name: expected" in replay.error([first])
    assert "simulations[0].messages[2].tool_calls[0].name: expected" in replay.error(second)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_a_value_of_the_wrong_type_anywhere_is_never_a_crash(replay, seed):
    rng = random.Random(seed)
    whole = json.dumps([[trial(1)], results(simulation(calling("a"), result("a"))), results(spoken())][seed])
    for _ in range(25):
        holder, key = rng.choice(list(places_in(content := json.loads(whole))))
        holder[key] = rng.choice([None, -7, 1e300, "x", [], ["x"], [{}], {"a": 1}, True])
        outcome = replay(content, "--json", "--no-tokens")
        assert outcome.exit_code == 0 or "run.json" in outcome.stderr
