"""A user's function that fails refuses the call, and one of the wrong sort is an error at set-up."""

from functools import lru_cache, partial, wraps
from operator import itemgetter

import pytest

from statusbar import ErrorRule, LimitWarning, Quota, Refusal, StatusBar

ANSWERS = {"per": "O1", "normalize": "O1", "when": True, "amount": 1}
every_field = pytest.mark.parametrize("field", ANSWERS)


def quota(field, function, limit=1, **fields):
    return Quota("refund", limit, **{"per": "order", field: function, **fields})


def refund_in(bar):
    chat = bar.conversation("ticket")
    chat.next_bar()
    return chat.guard(lambda order: "paid", name="refund")


async def later(given=None):
    return "O1"


def stream(given=None):
    yield "O1"


async def async_stream(given=None):
    yield "O1"


class Later:
    async def __call__(self, given=None):
        return "O1"


@every_field
@pytest.mark.parametrize("scope", ["conversation", "shared"])
def test_while_a_function_raises_calls_are_refused_and_cost_nothing(worker, field, scope):
    down = []

    def look_up(given):
        if down:
            raise ConnectionError("db.internal:5432")
        return ANSWERS[field]

    refund = refund_in(worker(quota(field, look_up, 2, scope=scope)))
    assert refund("O1") == "paid"
    down.append(True)
    with pytest.warns(LimitWarning, match=f"{field}= function.*db.internal.*refused") as said:
        refusals = [refund("O1"), refund("O2")]
    assert len(said) == 1
    for refusal in refusals:
        assert isinstance(refusal, Refusal) and "could not be checked" in refusal and "db.internal" not in refusal
    down.clear()
    assert [isinstance(refund("O1"), Refusal) for _ in range(2)] == [False, True]


@every_field
@pytest.mark.parametrize("make", [later, stream, async_stream])
def test_work_that_is_still_to_be_done_is_no_answer(field, make):
    refund = refund_in(StatusBar([quota(field, lambda given: make(), 5)]))
    with pytest.warns(LimitWarning, match="never awaited or iterated"):
        assert "could not be checked" in refund("O1")


@pytest.mark.parametrize("field", ["per", "normalize"])
def test_an_object_known_only_by_its_address_is_no_target(field):
    refund = refund_in(StatusBar([quota(field, lambda given: object())]))
    with pytest.warns(LimitWarning, match="a target must be text"):
        assert "could not be checked" in refund("O1")


def test_an_exception_that_cannot_be_shown_refuses_too():
    class Unspeakable(Exception):
        def __repr__(self):
            raise RuntimeError

    def look_up(arguments):
        raise Unspeakable

    with pytest.warns(LimitWarning, match="Unspeakable"):
        assert isinstance(refund_in(StatusBar([quota("per", look_up)]))("O1"), Refusal)


@pytest.mark.parametrize(
    "settings",
    [
        {"quotas": [quota("per", itemgetter("id"), on_limit="show")]},
        {"quotas": [quota("per", itemgetter("id"))], "mode": "show"},
        {"targets": {"refund": itemgetter("id")}},
    ],
)
def test_a_count_that_only_shows_stops_no_call(settings):
    bar = StatusBar(**settings)
    with pytest.warns(LimitWarning, match="counted with no target"):
        assert refund_in(bar)("O1") == "paid"
    assert "refund (no target): 1" in bar.conversation("ticket").next_bar()


PLACES = {
    **{f"Quota.{field}": partial(quota, field) for field in ANSWERS},
    "StatusBar.targets": lambda function: StatusBar(targets={"refund": function}),
    "StatusBar.rows": lambda function: StatusBar(rows=[function]),
    "StatusBar.on_event": lambda function: StatusBar(on_event={"refused": function}),
    "ErrorRule.pattern": ErrorRule,
    "ErrorRule.hint": lambda function: ErrorRule("busy", hint=function),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "function", [later, stream, async_stream, Later(), partial(later), lambda tool, arguments: 1, lambda *, order: 1]
)
def test_a_function_of_the_wrong_sort_is_an_error_at_set_up(place, function):
    with pytest.raises(ValueError, match=rf"\A{place}: .+\Z"):
        PLACES[place](function)


@pytest.mark.parametrize(("place", "function"), [("Quota.per", lambda: 1), ("StatusBar.rows", lambda state: None)])
def test_the_error_says_what_a_function_is_called_with(place, function):
    with pytest.raises(ValueError, match=r"is called with (a call's|no) arguments"):
        PLACES[place](function)


def with_region(function):
    return wraps(function)(lambda text: function(text, "US"))


@pytest.mark.parametrize(
    "normalize",
    [str, str.strip, lru_cache(str.lower), lambda text, region="US": text, with_region(lambda text, region: text)],
)
def test_any_callable_that_answers_is_taken(normalize):
    refund = refund_in(StatusBar([quota("normalize", normalize)]))
    assert [isinstance(refund(order), Refusal) for order in ("O1", "O2", "O1")] == [False, False, True]


def test_a_function_that_changes_its_arguments_misleads_no_other_quota():
    refund = refund_in(StatusBar([quota("per", lambda given: given.pop("order"), 9), Quota("refund", 1, per="order")]))
    assert [refund(order) == "paid" for order in ("O1", "O2", "O1")] == [True, True, False]


@pytest.mark.parametrize("clock", [later, lambda zone: 0, 5])
def test_a_clock_of_the_wrong_sort_is_an_error_at_set_up(clock):
    with pytest.raises(ValueError, match="clock"):
        StatusBar(clock=clock)
