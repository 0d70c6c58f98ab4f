import pytest
from openai.types.chat import ChatCompletion

from benchmarks.model.scoring import Reply, measure_thinking, read_answer, split_reply
from tests.support.chat import answer, completion


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Answer: 3", "3"),
        ("**Answer:** Yes.", "yes"),
        ("Answer: 2\nWait. The answer is 4.", "4"),
        ("Answer: 2\nWait. The answer is four.", "4"),
        ("Answer: 12\n\nThis answer is based on the status bar.", "12"),
        ("Answer: Yes. Sorry, the answer is no.", "no"),
        ("The answer is ginger.", "ginger"),
        ("Answer: $81.00", "81"),
        ("Answer: 3.5", "3.5"),
        ("Answer: $\\boxed{12}$", "12"),
        ("\\boxed{\\text{no}}", "no"),
        ("Answer: three", "3"),
        (" 7.\n", "7"),
        ("It was 3 or 4 times.", None),
        ("", None),
    ],
)
def test_reading_an_answer(text, expected):
    assert read_answer(text) == expected


def reply(text, reasoning_tokens=None, **fields):
    body = completion(answer(text) | fields)
    body["usage"]["completion_tokens_details"] = {"reasoning_tokens": reasoning_tokens}
    return ChatCompletion.model_validate(body)


@pytest.mark.parametrize(
    ("given", "count", "source"),
    [
        (reply("a b Answer: 1", 50, reasoning_content="a"), 50, "usage field"),
        (reply("a b Answer: 1", 0, reasoning_content="a b c"), 3, "reasoning text"),
        (reply("Answer: 1", reasoning="a b c d"), 4, "reasoning text"),
        (reply("<think>a b c</think>Answer: 1"), 3, "reasoning text"),
        (reply("a b Answer: 1"), 2, "text before the answer"),
        (reply("7"), 0, "text before the answer"),
    ],
)
def test_thinking_comes_from_the_best_source(given, count, source):
    measured, named = measure_thinking(given)
    assert measured == count
    assert named.startswith(source)


def test_a_reply_in_parts_is_read():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "a b"}]}, {"type": "text", "text": "Answer: 3"}]
    given = ChatCompletion.construct(**completion(answer(parts)))
    assert split_reply(given) == Reply("a b", "Answer: 3")


def test_an_answer_inside_unfinished_thinking_is_no_answer():
    assert read_answer(split_reply(reply("<think>Answer: 3, or maybe")).text) is None
