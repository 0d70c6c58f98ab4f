import itertools
import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from openai import AsyncOpenAI

from harness import Agent, Outcome, ScriptedModel
from statusbar import Budget, Quota, StatusBar, StoreError

DIAL = ("dial", {"merchant": "Acme"})


def todos(status):
    return ("write_todos", {"todos": [{"content": "write the report", "status": status}]})


def failure(status, message="no"):
    return httpx2.Response(status, json={"error": {"message": message}}, headers={"retry-after-ms": "1"})


@pytest.fixture
def dial():
    def dial(merchant: str) -> str:
        dial.dialled.append(merchant)
        return "busy"

    dial.dialled = []
    return dial


def three_dials(**options):
    return StatusBar(quotas=[Quota("dial", 3, per="merchant", **options)], max_steps=20)


def test_the_model_is_sent_3_of_3_and_a_fourth_dial_does_not_run(play, dial):
    result, requests = play([DIAL] * 4 + ["gave up"], [dial], bar=three_dials())
    assert (result.outcome, result.answer, result.steps) == (Outcome.ANSWERED, "gave up", 5)
    assert dial.dialled == ["Acme"] * 3
    assert "3/3" in requests[3]["messages"][-1]["content"]
    assert result.state.refused == 1
    assert "<agent_status>" not in json.dumps(result.messages[1:])


def test_without_a_bar_the_requests_are_the_plain_history(play, dial):
    result, requests = play([DIAL, "done"], [dial], bar=False)
    assert requests[-1]["messages"] == result.messages[:-1]
    assert [tool["function"]["name"] for tool in requests[0]["tools"]] == ["dial"]
    assert result.state is None


def test_steps_left_show_and_the_last_step_can_answer(play, dial):
    result, requests = play(lambda r: "my best" if r.get("tool_choice") == "none" else DIAL, [dial], max_steps=3)
    assert (result.outcome, result.answer, len(dial.dialled)) == (Outcome.FORCED_ANSWER, "my best", 2)
    assert "step" in requests[-1]["messages"][-1]["content"].partition("<agent_status>")[2]
    assert requests[-1]["tools"] == requests[0]["tools"]
    assert result.state.steps_left == 0


def test_a_model_that_never_stops_ends_at_the_limit_with_every_call_answered(play, dial):
    result, requests = play(lambda request: DIAL, [dial], max_steps=3)
    assert (result.outcome, len(requests), len(dial.dialled)) == (Outcome.STEP_LIMIT, 3, 2)
    assert "not run" in result.messages[-1]["content"]


def test_an_early_answer_is_sent_back_three_times_at_most(play):
    result, _ = play([todos("pending"), "early", todos("completed"), "done"])
    assert (result.outcome, result.answer) == (Outcome.ANSWERED, "done")

    result, requests = play([todos("pending"), "early", "early", "early", "still early"])
    assert (result.outcome, result.answer) == (Outcome.UNFINISHED, "still early")
    assert "write the report" in result.detail
    assert requests[-1]["messages"][-1]["role"] == "user"
    assert "write the report" in requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("slip", ["", json.dumps({"name": "dial", "arguments": {"merchant": "A"}})])
def test_a_nudge_after_a_slip_is_not_the_user_speaking(play, dial, slip):
    result, _ = play([todos("pending"), slip, "early", "early", slip, todos("pending"), "early", "last"], [dial])
    assert (result.outcome, result.answer) == (Outcome.UNFINISHED, "last")


def test_a_question_for_the_user_is_not_sent_back(play):
    result, _ = play([todos("pending"), "Which quarter is the report for?"])
    assert (result.outcome, result.steps) == (Outcome.UNFINISHED, 2)


@pytest.mark.parametrize(
    ("budget", "outcome"), [(Budget(steps=10), Outcome.STEP_LIMIT), (Budget(tokens=3000), Outcome.BUDGET_EXCEEDED)]
)
def test_a_spent_budget_ends_the_run_with_every_call_answered(play, dial, budget, outcome):
    def script(request):
        call = {"id": f"c{len(request['messages'])}", "function": {"name": "dial", "arguments": '{"merchant":"A"}'}}
        usage = {"prompt_tokens": 90, "completion_tokens": 10}
        message = {"role": "assistant", "tool_calls": [{"type": "function", **call}]}
        return httpx2.Response(200, json={"choices": [{"message": message}], "usage": usage})

    result, requests = play(script, [dial], bar=StatusBar(budget=budget))
    assert (result.outcome, len(dial.dialled)) == (outcome, len(requests) - 1)
    assert len(requests) == 10 if budget.steps else 1 < len(requests) <= budget.tokens / 100
    assert result.messages[-1]["role"] == "tool"


def test_a_budget_whose_store_is_down_is_an_error_and_not_a_spent_budget(play, dial, monkeypatch):
    def down(*arguments):
        raise StoreError("down")

    bar = StatusBar(budget=Budget(steps=10))
    monkeypatch.setattr(type(bar._runtime.store), "append", down)
    result, requests = play(lambda request: DIAL, [dial], bar=bar)
    assert (result.outcome, requests) == (Outcome.ERROR, [])


def test_a_budget_of_steps_does_not_lift_the_agents_own_limit(play, dial):
    result, _ = play(lambda request: DIAL, [dial], bar=StatusBar(budget=Budget(steps=50)), max_steps=3)
    assert (result.outcome, result.steps) == (Outcome.STEP_LIMIT, 3)


def test_a_tool_that_is_guarded_already_is_charged_once(play, dial):
    bar = three_dials()
    result, _ = play([[DIAL] * 2, DIAL, DIAL, "done"], [bar.guard(dial)], bar=bar)
    assert (len(dial.dialled), result.state.refused) == (3, 1)


def test_cancelled_items_need_no_reminder_and_the_last_step_has_no_room_for_one(play):
    assert play([todos("cancelled"), "done"])[0].outcome is Outcome.ANSWERED
    result, _ = play([todos("pending"), "early"], max_steps=2)
    assert (result.outcome, result.answer) == (Outcome.UNFINISHED, "early")


@pytest.mark.parametrize(
    "empty", ["", " \n", {"content": None, "tool_calls": []}, {"reasoning_content": "hm"}, "<think>\nhm\n</think>\n\n"]
)
def test_an_empty_reply_is_not_an_answer(play, empty):
    assert play([empty, "here"])[0].answer == "here"
    assert play([empty] * 3)[0].outcome is Outcome.NO_ANSWER


@pytest.mark.parametrize("opening", ["", "<tool_call>\n", "I will dial.\n<tool_call>", "<think>hm</think>\n"])
@pytest.mark.parametrize("key", ["arguments", "parameters"])
def test_a_call_written_as_text_is_not_an_answer(play, dial, opening, key):
    result, _ = play([opening + json.dumps({"name": "dial", key: {"merchant": "A"}}), DIAL, '{"name": "Acme"}'], [dial])
    assert "did not run" in result.messages[3]["content"]
    assert (dial.dialled, result.answer) == (["Acme"], '{"name": "Acme"}')


@pytest.mark.parametrize(
    "answer", ['Send {"name": "dial", "arguments": {}}.', '{"name": "dial", "parameters": {"type": "object"}}']
)
def test_an_answer_may_be_about_calls(play, answer):
    assert play([answer])[0].answer == answer


def test_reasoning_left_in_the_content_is_sent_back_but_is_no_part_of_the_answer(play):
    result, _ = play(["<think>hm</think>\n\nhere"])
    assert (result.answer, result.messages[-1]["content"]) == ("here", "<think>hm</think>\n\nhere")


def test_a_reply_that_is_not_valid_unicode_can_still_be_sent_back(play, dial):
    call = {"id": "a", "type": "function", "function": {"name": "dial", "arguments": '{"merchant":"A"}'}}
    reply = json.dumps({"choices": [{"message": {"content": "退款 \ud83d", "tool_calls": [call]}}]})
    _, requests = play([httpx2.Response(200, text=reply, headers={"content-type": "application/json"}), "done"], [dial])
    assert requests[1]["messages"][2]["content"] == "退款 ?"


def test_a_refusal_and_a_cut_off_answer_are_told_apart_from_an_answer(play):
    assert play([{"refusal": "I will not"}])[0].outcome is Outcome.NO_ANSWER
    cut = {"choices": [{"message": {"role": "assistant", "content": "It is"}, "finish_reason": "length"}]}
    result, _ = play([httpx2.Response(200, json=cut)])
    assert (result.outcome, result.answer) == (Outcome.UNFINISHED, "It is")


def test_unknown_fields_of_a_reply_are_sent_back(play, dial):
    call = {"id": "a", "type": "function", "function": {"name": "dial", "arguments": '{"merchant":"A"}'}, "sig": "x"}
    _, requests = play([{"content": None, "reasoning_content": "hm", "tool_calls": [call]}, "done"], [dial])
    sent = requests[1]["messages"][2]
    assert (sent["reasoning_content"], sent["tool_calls"]) == ("hm", [call])


def test_a_quota_that_raises_ends_the_run_with_every_call_answered(play, dial):
    result, _ = play([[DIAL] * 5], [dial], bar=three_dials(on_limit="raise"))
    assert (result.outcome, len(dial.dialled)) == (Outcome.QUOTA_EXCEEDED, 3)
    assert [message["role"] for message in result.messages[-6:]] == ["assistant"] + ["tool"] * 5
    assert [use.used for use in result.state.quotas] == [3]


def test_429_and_5xx_are_retried_and_cost_no_step(play, dial):
    result, requests = play([DIAL, failure(429), failure(503), "done"], [dial], bar=three_dials())
    assert (result.outcome, result.steps, result.state.calls) == (Outcome.ANSWERED, 2, {"dial": 1})
    assert requests[1] == requests[2] == requests[3]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([failure(500, "out of\nmemory")] * 3, "HTTP 500: out of memory"),
        ([failure(404)], "check the model's name"),
        ([httpx2.Response(200, html="<h1>Sign in</h1>")], "did not send a chat completion"),
        ([httpx2.Response(200, json={"error": "overloaded"})], "overloaded"),
        (
            [httpx2.Response(200, json={"choices": [{"message": {"content": "It"}, "finish_reason": "error"}]})],
            "middle",
        ),
        ([httpx2.Response(200, text="{", headers={"content-type": "application/json"})], "valid JSON"),
    ],
)
def test_a_failing_server_ends_the_run_and_keeps_the_history(play, dial, script, cause):
    result, _ = play([DIAL, *script], [dial])
    assert result.outcome is Outcome.ERROR
    assert cause in result.detail
    assert result.messages[-1]["content"] == "busy"


def test_a_store_that_is_down_ends_the_run_before_anything_is_dialled(play, dial):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        bar = StatusBar(store=f"redis://127.0.0.1:{not_listening.getsockname()[1]}")
        result, requests = play([], [dial], bar=bar)
    assert (result.outcome, requests) == (Outcome.ERROR, [])
    assert "store" in result.detail


def test_runs_start_at_zero_unless_they_name_one_conversation(dial):
    model = ScriptedModel(lambda request: "done" if request["messages"][-1]["role"] == "tool" else [DIAL] * 2)
    agent = Agent(model.client(), "scripted", [dial], bar=three_dials())
    with ThreadPoolExecutor(4) as pool:
        assert [result.state.calls for result in pool.map(agent.run, ["same task"] * 4)] == [{"dial": 2}] * 4
    dial.dialled.clear()
    agent.run("first", conversation="ann")
    agent.run("second", conversation="ann")
    assert len(dial.dialled) == 3


def test_a_named_conversation_stops_when_its_bar_says_so(dial):
    model = ScriptedModel([DIAL, DIAL, "first", DIAL, "second"])
    agent = Agent(model.client(), "scripted", [dial], max_steps=4)
    outcomes = [agent.run("task", conversation="ann").outcome for _ in range(2)]
    assert outcomes == [Outcome.ANSWERED, Outcome.FORCED_ANSWER]
    assert "steps left: 1 of 4" in model.requests[-1]["messages"][-1]["content"]


def test_only_a_made_up_conversation_is_forgotten(monkeypatch):
    forgotten = []
    monkeypatch.setattr(StatusBar, "forget", lambda bar, name: forgotten.append(name))
    agent = Agent(ScriptedModel(["one", "two"]).client(), "scripted")
    agent.run("task", conversation="ann")
    assert not forgotten
    agent.run("task")
    assert len(forgotten) == 1


def test_a_programmers_mistakes_raise_before_any_request(dial):
    client = ScriptedModel([]).client()
    with pytest.raises(ValueError, match="two tools"):
        Agent(client, "m", [dial, dial])
    with pytest.raises(ValueError, match="bar would tell"):
        Agent(client, "m", bar=StatusBar(max_steps=5), max_steps=6)
    with pytest.raises((TypeError, ValueError), match="shop"):
        Agent(client, "m", [dial], bar=StatusBar(quotas=[Quota("dial", 3, per="shop")]))
    with pytest.raises(ValueError, match="stream"):
        Agent(client, "m", request_options={"stream": True})
    with pytest.raises(TypeError, match="synchronous"):
        Agent(AsyncOpenAI(api_key="none"), "m")
    with pytest.raises(ValueError, match="empty"):
        Agent(client, "m").run(" ")


def test_a_script_reports_missing_and_unused_turns(play):
    with pytest.raises(AssertionError, match="unused"):
        play(["done", "never asked for"])
    with pytest.raises(AssertionError, match="no turn"):
        play([""])


@pytest.mark.parametrize("seed", range(25))
def test_any_run_ends_answers_every_call_keeps_the_prefix_and_holds_the_quota(play, dial, seed):
    rng = random.Random(seed)
    calls = [DIAL, ("dial", {"merchant": " acme "}), ("dial", "{"), ("dial", {}), ("nope", {}), todos("pending")]

    def script(request):
        return rng.choice(["", "answer"]) if rng.random() < 0.2 else rng.choices(calls, k=rng.randint(1, 4))

    result, requests = play(script, [dial], bar=StatusBar(quotas=[Quota("dial", 3, per="merchant")], max_steps=10))
    assert len(requests) == result.steps <= 10
    assert len(dial.dialled) <= 3
    asked = [call["id"] for message in result.messages for call in message.get("tool_calls", [])]
    assert [message["tool_call_id"] for message in result.messages if message["role"] == "tool"] == asked
    for earlier, later in itertools.pairwise(requests):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
