import json
import re
from collections import Counter

import pytest

from benchmarks.model.histories import records_history, refund_history


def calls_of(history):
    results = {m["tool_call_id"]: m["content"] for m in history.messages if m["role"] == "tool"}
    return [
        (call["function"]["name"], json.loads(call["function"]["arguments"]), results[call["id"]])
        for message in history.messages
        for call in message.get("tool_calls", [])
    ]


@pytest.mark.parametrize("length", [5, 6, 14, 15, 25, 100, 200])
def test_every_answer_can_be_read_from_the_messages(length):
    for seed in range(20):
        history = refund_history(length, seed)
        calls = calls_of(history)
        dials = Counter(arguments["merchant"] for tool, arguments, _ in calls if tool == "dial")
        limit = int(re.search(r"at most (\d+)", history.messages[1]["content"])[1])
        todos = [arguments["todos"] for tool, arguments, _ in calls if tool == "write_todos"][-1]
        orders = {arguments["order"]: result for tool, arguments, result in calls if tool == "lookup"}
        assert len(calls) == length
        assert max(dials.values()) <= limit
        assert len({question.name for question in history.questions}) == 7
        for question in history.questions:
            last_word = question.text.partition("?")[0].split()[-1]
            if question.kind == "count":
                assert int(question.answer) == (dials.total() if last_word == "total" else dials[last_word])
            elif question.kind == "unlimited":
                assert int(question.answer) == len(orders)
            elif question.kind == "limit":
                assert question.answer == ("yes" if dials[last_word] < limit else "no")
            elif question.kind == "todo":
                assert int(question.answer) == sum(todo["status"] != "completed" for todo in todos)
            else:
                assert orders[re.search(r"\d+", question.text)[0]].startswith(f"${question.answer}.")


def test_a_seed_gives_one_history_and_limit_answers_are_balanced():
    assert refund_history(25, 1).messages == refund_history(25, 1).messages != refund_history(25, 2).messages
    answers = Counter(q.answer for seed in range(10) for q in refund_history(25, seed).questions if q.kind == "limit")
    assert answers == {"yes": 5, "no": 5}


@pytest.mark.parametrize("seed", range(4))
def test_the_records_case_has_ninety_against_ten(seed):
    history = records_history(seed)
    colours = {result: arguments["colour"] for _, arguments, result in calls_of(history)}
    counts = Counter(colours.values())
    find, *counting = history.questions
    assert find.answer == colours["record 37"]
    assert counts[find.answer] == (90 if seed % 2 else 10)
    assert [(counts[q.text.split()[2]], q.answer) for q in counting] == [(90, "90"), (10, "10")]
