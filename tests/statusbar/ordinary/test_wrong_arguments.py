"""A call that Python will not pass to its function never ran, so it costs nothing."""

import asyncio
from functools import partial, wraps

import pytest

from statusbar import Quota, Refusal, StatusBar
from tests.support.chat import body, step, user


def plain(order, reason):
    return "paid"


async def awaited(order, reason):
    return "paid"


def streamed(order, reason):
    yield "paid"


class Desk:
    def refund(self, order, reason):
        return "paid"


@pytest.fixture
def chat():
    return StatusBar([Quota("refund", 1, per="order")]).conversation("c")


@pytest.mark.parametrize("wrong", [{}, {"reason": "late", "usd": 5}], ids=["missing", "unknown"])
@pytest.mark.parametrize(
    ("tool", "result_of"),
    [(plain, str), (partial(plain), str), (Desk().refund, str), (awaited, asyncio.run), (streamed, next)],
)
def test_the_corrected_call_runs_and_the_model_gets_a_hint(chat, tool, result_of, wrong):
    refund = chat.guard(tool, name="refund")
    with pytest.raises(TypeError, match=r"missing 1 required|unexpected keyword"):
        result_of(refund(order="O1", **wrong))
    assert "error invalid" in chat.next_bar()
    assert result_of(refund(order="O1", reason="late")) == "paid"
    assert chat.state().calls == {"refund": 1}


def test_a_history_that_shows_the_error_makes_it_one_error(chat):
    chat.project(body([user()]))
    with pytest.raises(TypeError) as caught:
        chat.guard(plain, name="refund")(order="O1")
    chat.project(body([user(), *step("refund", f"Error: {caught.value}", order="O1")]))
    assert (chat.state().calls, len(chat.state().errors)) == ({}, 1)


def test_a_decorator_that_supplies_an_argument_is_no_way_round_the_guard(chat):
    refund = chat.guard(wraps(plain)(lambda order: plain(order, "late")), name="refund")
    assert [isinstance(refund("O1"), Refusal) for _ in range(2)] == [False, True]


@pytest.mark.parametrize("pauses", [[KeyError], ("KeyError",)])
def test_pauses_of_the_wrong_sort_are_an_error_before_the_tool_can_run(chat, pauses):
    with pytest.raises(TypeError, match="pauses="):
        chat.guard(plain, name="refund", pauses=pauses)
