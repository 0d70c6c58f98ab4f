"""Rare cases that the simulation has found, in their shortest form. The model is scripted."""

import pytest

from benchmarks.simulation.case import Case
from benchmarks.simulation.run import run

DOWN, UP = {"do": "down"}, {"do": "up"}
UNNAMED = {"kind": "unnamed"}
SUBAGENT = {"ann": {}, "bob": {"parent": "ann"}}


def ask(user, *calls, **more):
    return {"do": "ask", "user": user, "calls": calls, **more}


def do(action, user, **more):
    return {"do": action, "user": user, **more}


def case(limits, users, *steps, **settings):
    return Case.model_validate({"limits": limits, "users": users, "steps": steps, **settings})


MENDED = {
    "a worker that did not see the reply takes a new call for a queued one": case(
        {"all": 6},
        {"ann": {"kind": "bound", "wrapped": True}},
        ask("ann", "edit detour", "todo"),
        ask("ann", "edit detour", "todo", "dial Globex"),
        ask("ann", "edit detour", "todo"),
        do("run", "ann", worker=1),
        do("run", "ann"),
    ),
    "a sliding history with renumbered ids hides a new call": case(
        {"dial": 0},
        {"bob": {"kind": "private", "wrapped": True, "ids": "renumbered"}},
        ask("bob", "time"),
        ask("bob", "dial Globex"),
        ask("bob", "dial Globex"),
        do("run", "bob"),
        ask("bob", "dial Globex", edit="slide", keep=2),
    ),
    "a dry run loses a count and gives no warning": case(
        {"source": 1},
        {"ann": UNNAMED | {"rebuilds": True, "results_as_text": True}},
        ask("ann", "edit detour"),
        do("run", "ann"),
        mode="show",
    ),
    "one user's call on a pool is taken for another's retry": case(
        {"search": 1},
        {"ann": UNNAMED | {"threads": "pool"}, "bob": UNNAMED | {"wrapped": True}},
        ask("bob", "search web"),
        do("run", "bob"),
        ask("ann", "search web"),
        do("run", "ann"),
    ),
    "one user's call is taken for the retry of the thread's previous user": case(
        {"search": 1},
        {"ann": {"wrapped": True, "threads": "shared"}, "bob": UNNAMED | {"threads": "shared"}},
        ask("ann", "search web"),
        do("run", "ann"),
        ask("bob", "search web"),
        do("run", "bob"),
    ),
    "two users share a thread, and one's history is rebuilt": case(
        {"source": 1},
        {"ann": UNNAMED | {"threads": "shared", "rebuilds": True}, "bob": UNNAMED | {"threads": "shared"}},
        ask("ann", "edit detour"),
        ask("bob", "edit detour"),
        do("run", "ann"),
        do("run", "bob"),
    ),
    "a parent's call is taken for its subagent's, with another amount": case(
        {"sum": 2}, SUBAGENT, ask("bob", "refund cent"), do("run", "bob"), ask("ann", "refund text")
    ),
    "a subagent's call is taken for its parent's refused one": case(
        {"all": 0}, SUBAGENT, ask("ann", "push twice"), do("run", "ann"), ask("bob", "push twice"), ask("bob")
    ),
    "two workers each pay for a step made in an outage": case(
        {}, {"dan": {}}, DOWN, ask("dan"), UP, ask("dan", worker=1), budget=("steps", 5)
    ),
}

UNMENDED = {
    "the first request meets an outage, and a changed call counts twice": case(
        {"pushes": 4},
        {"bob": {"adds_argument": True}},
        DOWN,
        ask("bob", "push", "refund nothing", "refund nothing"),
        UP,
        *[do("run", "bob")] * 3,
    ),
    "a trim that renumbers ids counts its last batch again": case(
        {"dial": 1},
        {"ann": {"kind": "private", "ids": "renumbered"}},
        ask("ann", "refund text"),
        ask("ann", "dial Acme"),
        do("work", "ann"),
        ask("ann", edit="trim", keep=3),
    ),
    "an outage loses the bars of a fourth history under one id": case(
        {"length": 2}, SUBAGENT, ask("ann"), do("side", "ann"), ask("bob"), do("side", "bob"), DOWN
    ),
    "an unguarded call is taken for one that an outage and a trim have hidden": case(
        {"search": 2},
        {"ann": {"kind": "bound"}},
        ask("ann", "search web"),
        do("run", "ann"),
        DOWN,
        ask("ann"),
        UP,
        ask("ann", edit="trim"),
        ask("ann", "search web"),
    ),
}


@pytest.mark.parametrize(
    "name", [*MENDED, *[pytest.param(name, marks=pytest.mark.xfail(strict=True)) for name in UNMENDED]]
)
def test_the_case_breaks_no_invariant(name):
    assert run((MENDED | UNMENDED)[name]).findings == []
