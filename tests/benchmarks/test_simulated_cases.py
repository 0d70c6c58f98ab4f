"""Rare cases that the simulation has found, in their shortest form. The model is scripted."""

import pytest

from benchmarks.simulation.case import Case
from benchmarks.simulation.run import run

DOWN, UP = {"do": "down"}, {"do": "up"}
UNNAMED = {"kind": "unnamed"}
SHARED = {"threads": "shared"}
SUBAGENT = {"ann": {}, "bob": {"parent": "ann"}}


def ask(user, *calls, **more):
    return {"do": "ask", "user": user, "calls": calls, **more}


def do(action, user, **more):
    return {"do": action, "user": user, **more}


def case(limits, users, *steps, **settings):
    return Case.model_validate({"limits": limits, "users": users, "steps": steps, **settings})


CASES = {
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
    "a summary leaves a queued call open, and its run counts again": case(
        {"dial": 2},
        {"ann": {"kind": "private", "wrapped": True}},
        ask("ann", "dial own"),
        do("queue", "ann"),
        ask("ann", edit="summary", keep=2),
        do("work", "ann"),
    ),
    "a declined call is taken for a subagent's refusal": case(
        {"shared refund": 4, "sum": 4},
        {"ann": {}, "bob": {}, "cat": {"parent": "ann", "wrapped": True}},
        ask("ann", "refund float"),
        ask("bob", "refund float"),
        do("run", "ann"),
        do("run", "bob"),
        ask("ann", "refund float"),
        ask("bob", "refund float"),
        do("run", "ann"),
        do("run", "bob"),
        ask("cat", "refund float"),
        do("run", "cat"),
        ask("ann", "refund float"),
    ),
    "an earlier turn takes the latest one's refusal": case(
        {"all": 2},
        {"ann": {}},
        ask("ann", "refund float", "refund cent"),
        do("run", "ann"),
        do("run", "ann"),
        DOWN,
        ask("ann", "refund cent", "refund cent"),
        UP,
        do("run", "ann"),
    ),
    "a side request makes another worker take a new call for a queued one": case(
        {"search": 1},
        {"ann": {"wrapped": True}},
        ask("ann", "search docs", worker=1),
        ask("ann", worker=1),
        ask("ann", "search docs"),
        do("side", "ann"),
        do("run", "ann", worker=1),
    ),
    "two users are given the same counted id": case(
        {},
        {
            "ann": {"kind": "unnamed", "ids": "repeated", "rebuilds": True},
            "bob": {"kind": "unnamed", "wrapped": True, "ids": "repeated", "rebuilds": True},
        },
        ask("ann", "refund", "refund nothing"),
        ask("bob", "refund other", "refund nothing"),
        do("work", "bob"),
        own_row=True,
    ),
    "a twin from before a restart has the same counted id": case(
        {},
        {
            "ann": {"kind": "unnamed", "wrapped": True, "ids": "repeated", "twin": True},
            "bob": {"kind": "unnamed", "ids": "repeated", "twin": True},
        },
        ask("bob", "search web", "search web"),
        ask("bob"),
        {"do": "restart"},
        ask("ann", "dial own", "search web"),
        own_row=True,
    ),
    "a twin hides the conversation whose use is lost": case(
        {"list": 2},
        {
            "ann": {"kind": "unnamed", "twin": True, "rebuilds": True, "results_as_text": True},
            "bob": {"kind": "unnamed", "twin": True},
        },
        ask("ann", "dial ACME"),
        do("run", "ann"),
        ask("bob"),
    ),
    "a side request takes a pool's call": case(
        {"all": 6},
        {"ann": {"kind": "unnamed", "ids": "repeated", "threads": "pool", "rebuilds": True}},
        ask("ann", "time"),
        ask("ann", "time", "time", "refund other"),
        ask("ann", "time"),
        ask("ann", "time"),
        ask("ann", "time"),
        do("side", "ann"),
        do("run", "ann"),
    ),
    "a cleared call with no arguments counts again": case(
        {"all": 6},
        {"ann": {"kind": "private", "ids": "repeated"}},
        ask("ann", "refund nothing"),
        ask("ann", "time"),
        ask("ann", "refund nothing"),
        do("abandon", "ann"),
        ask("ann", edit="clear"),
    ),
    "a pool's call goes to another user's open one with no warning": case(
        {"pushes": 3},
        {
            "ann": {"kind": "unnamed", "threads": "pool", "results_as_text": True},
            "bob": {"kind": "unnamed", "wrapped": True},
        },
        ask("bob", "push"),
        ask("ann", "push"),
        do("run", "ann"),
    ),
    "a step paid in an outage is counted by another worker too": case(
        {},
        {"ann": {"kind": "events"}},
        DOWN,
        ask("ann", "search web", worker=1),
        UP,
        do("run", "ann"),
        ask("ann"),
        ask("ann", worker=1),
        budget=["steps", 5],
    ),
    "a worker awaits a reply that another has already had answered": case(
        {"list": 2},
        {"ann": {"kind": "bound", "wrapped": True, "ids": "missing"}},
        ask("ann", "todo"),
        do("work", "ann"),
        ask("ann", "dial Globex", edit="clear", worker=1),
        do("work", "ann"),
        ask("ann", edit="restore", worker=1),
    ),
    "a list that was written on a shared thread is taken for the latest user's": case(
        {},
        {"ann": {"kind": "unnamed", "threads": "shared"}, "bob": {"kind": "unnamed", "threads": "shared"}},
        ask("ann", "todo"),
        ask("bob", "todo"),
        do("run", "ann"),
        do("fail", "bob"),
    ),
    "a trim keeps one of two turns that differ only in their ids": case(
        {},
        {"ann": {"twin": True}},
        ask("ann", "todo"),
        ask("ann", "edit docs"),
        ask("ann", "edit docs"),
        do("run", "ann"),
        ask("ann", edit="slide", keep=3),
        ask("ann", "edit docs"),
        do("run", "ann"),
        ask("ann", "edit docs"),
        ask("ann", edit="trim", keep=3),
    ),
    "a turn that was trimmed before it was sent comes back": case(
        {"all": 6},
        {"bob": {"kind": "private", "ids": "missing"}},
        ask("bob", "todo"),
        do("run", "bob"),
        ask("bob", edit="slide"),
        ask("bob", "todo", edit="restore"),
    ),
    "an outage hides the turn in which a call ran": case(
        {"dial": 1},
        {"dan": {}},
        ask("dan", "dial own"),
        do("run", "dan"),
        DOWN,
        ask("dan", "dial ACME"),
        UP,
    ),
    "a trim keeps only the start of an opening": case(
        {},
        {"cat": {"kind": "unnamed"}},
        ask("cat"),
        {"do": "restart"},
        ask("cat"),
        ask("cat", "search web", edit="trim"),
        do("abandon", "cat"),
        ask("cat"),
        own_row=True,
    ),
    "a turn from an outage is like an earlier one": case(
        {},
        {"ann": {"twin": True}},
        ask("ann", "dial ACME"),
        do("run", "ann"),
        ask("ann"),
        ask("ann", "dial ACME", edit="slide"),
        DOWN,
        do("run", "ann"),
        ask("ann"),
        UP,
        do("side", "ann"),
    ),
    "a history slides in an outage, and ids repeat": case(
        {},
        {"bob": {"ids": "repeated"}},
        ask("bob", "dial own"),
        ask("bob"),
        DOWN,
        ask("bob", edit="slide"),
        ask("bob", "dial own"),
        UP,
    ),
    "one thread has the same call open twice, and runs the older first": case(
        {"all": 2},
        {
            "ann": {"kind": "unnamed", "wrapped": True, "threads": "shared"},
            "bob": {"kind": "unnamed", "wrapped": True, "threads": "shared"},
        },
        ask("ann", "edit detour"),
        ask("bob", "edit detour"),
        do("run", "ann"),
        ask("ann"),
        do("run", "bob"),
    ),
    "a rebuilt history hides the retry that a refusal was for": case(
        {"sum": 1},
        {"ann": {"kind": "unnamed", "rebuilds": True}},
        ask("ann", "refund text", "refund float", "refund text"),
        do("retry", "ann"),
        do("run", "ann"),
    ),
    "a trimmed turn comes back, and the loop had added an argument": case(
        {"all": 6},
        {"bob": {"kind": "private", "ids": "missing", "adds_argument": True}},
        ask("bob", "todo"),
        do("run", "bob"),
        ask("bob", edit="slide"),
        ask("bob", "todo", edit="restore"),
    ),
    "an outage hides the turn in which a call ran, and ids repeat": case(
        {"dial": 1},
        {"dan": {"wrapped": True, "ids": "repeated"}},
        ask("dan", "dial own"),
        do("run", "dan"),
        DOWN,
        ask("dan", "dial ACME"),
        UP,
    ),
    "a side request is repeated while a call runs, and the loop had added an argument": case(
        {"all": 8},
        {"bob": {"kind": "private", "twin": True, "adds_argument": True}},
        do("side", "bob"),
        ask("bob", "refund negative"),
        do("side", "bob"),
        do("run", "bob"),
    ),
    "a quota is edited after its refusal, and another covers the call": case(
        {"dial": 0, "list": 3},
        {"bob": {"kind": "unnamed"}},
        ask("bob", "dial own"),
        do("run", "bob"),
        {"do": "restart"},
        names=True,
    ),
    "a summary drops a call before any request has shown it, and is then undone": case(
        {"search": 2},
        {"ann": {"kind": "bound", "twin": True}},
        ask("ann", "search web"),
        do("run", "ann"),
        {"do": "ask", "user": "ann", "edit": "summary"},
        {"do": "ask", "user": "ann", "edit": "restore"},
    ),
    "the worker that saw a call asked for runs it, after another has counted it as queued": case(
        {"search": 2},
        {"bob": {"kind": "bound", "wrapped": True}},
        {"do": "ask", "user": "bob", "calls": ["search docs"], "worker": 1},
        do("queue", "bob"),
        ask("bob", "search web"),
        {"do": "work", "user": "bob", "worker": 1},
    ),
    "a worker runs a call that another saw asked for, while its own like call is still queued": case(
        {"dial": 1},
        {"bob": {"wrapped": True}},
        ask("bob", "refund cent", "dial own"),
        do("run", "bob"),
        do("queue", "bob"),
        {"do": "ask", "user": "bob", "calls": ["dial own"], "worker": 1},
        do("run", "bob"),
    ),
    "a side request takes the call of another user on its thread": case(
        {"all": 8},
        {"cat": {"kind": "private", **SHARED}, "dan": {**UNNAMED, **SHARED}},
        ask("cat", "dial ACME"),
        do("run", "cat"),
        ask("dan", "dial ACME"),
        do("side", "cat"),
        do("run", "dan"),
    ),
    "after a side request, a call is taken for another user's with other arguments": case(
        {"pushes": 2},
        {"ann": {**UNNAMED, **SHARED}, "bob": {"kind": "private", "wrapped": True, **SHARED}},
        ask("bob", "push twice"),
        ask("ann", "push"),
        do("side", "ann"),
        do("run", "ann"),
    ),
    "a subagent's call in an outage is taken for a retry of its parent's": case(
        {"sum": 4},
        SUBAGENT,
        ask("ann", "refund text"),
        DOWN,
        do("run", "ann"),
        ask("bob", "refund text"),
        do("run", "bob"),
        UP,
        mode="show",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_case_breaks_no_invariant(name):
    assert run(CASES[name]).findings == []
