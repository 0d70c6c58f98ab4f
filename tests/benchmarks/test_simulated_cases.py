"""Rare cases that the simulation has found, in their shortest form. The model is scripted."""

import pytest

from benchmarks.simulation.case import Case
from benchmarks.simulation.limits import TOOLS
from benchmarks.simulation.run import run
from statusbar import Budget, StatusBar

DOWN, UP = {"do": "down"}, {"do": "up"}
SUBAGENT = {"ann": {}, "bob": {"parent": "ann", "role": "tab"}}


def ask(user, *calls, **more):
    return {"do": "ask", "user": user, "calls": calls, **more}


def do(action, user, **more):
    return {"do": action, "user": user, **more}


def case(limits, users, *steps, **settings):
    return Case.model_validate({"limits": limits, "users": users, "steps": steps, **settings})


CASES = {
    "a sliding history with renumbered ids hides a new call": case(
        {"dial": 0},
        {"bob": {"kind": "private", "via": "wrap", "ids": "renumbered"}},
        ask("bob", "time"),
        ask("bob", "dial Globex"),
        ask("bob", "dial Globex"),
        do("run", "bob"),
        ask("bob", "dial Globex", edit="slide", keep=2),
    ),
    "a parent's call is taken for its subagent's, with another amount": case(
        {"sum": 2}, SUBAGENT, ask("bob", "refund cent"), do("run", "bob"), ask("ann", "refund text")
    ),
    "a subagent's call is taken for its parent's refused one": case(
        {"all": 0}, SUBAGENT, ask("ann", "push twice"), do("run", "ann"), ask("bob", "push twice"), ask("bob")
    ),
    "two workers each pay for a step made in an outage": case(
        {}, {"dan": {}}, DOWN, ask("dan"), UP, ask("dan", worker=1), budget={"steps": 5}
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
        ask("ann"),
        ask("ann", edit="trim", keep=3),
    ),
    "an outage loses the bars of a fourth history under one id": case(
        {"length": 2}, SUBAGENT, ask("ann"), do("side", "ann"), ask("bob"), do("side", "bob"), DOWN
    ),
    "an unguarded call is taken for one that an outage and a trim have hidden": case(
        {"search": 2},
        {"ann": {}},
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
        {"ann": {"kind": "private", "via": "wrap"}},
        ask("ann", "dial own"),
        do("queue", "ann"),
        ask("ann", edit="summary", keep=2),
        do("work", "ann"),
    ),
    "a declined call is taken for a subagent's refusal": case(
        {"shared refund": 4, "sum": 4},
        {"ann": {}, "bob": {}, "cat": {"parent": "ann", "role": "tab", "via": "wrap"}},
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
    "two users are given the same counted id": case(
        {},
        {
            "ann": {"kind": "unnamed", "ids": "repeated", "rebuilds": True},
            "bob": {"kind": "unnamed", "via": "wrap", "ids": "repeated", "rebuilds": True},
        },
        ask("ann", "refund", "refund nothing"),
        ask("bob", "refund other", "refund nothing"),
        ask("bob"),
        own_row=True,
    ),
    "a twin from before a restart has the same counted id": case(
        {},
        {
            "ann": {"kind": "unnamed", "via": "wrap", "ids": "repeated", "twin": True},
            "bob": {"kind": "unnamed", "ids": "repeated", "twin": True},
        },
        ask("bob", "search web", "search web"),
        ask("bob"),
        {"do": "restart"},
        ask("ann", "dial own", "search web"),
        own_row=True,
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
    "a step paid in an outage is counted by another worker too": case(
        {},
        {"ann": {"kind": "events"}},
        DOWN,
        ask("ann", "search web", worker=1),
        UP,
        do("run", "ann"),
        ask("ann"),
        ask("ann", worker=1),
        budget={"steps": 5},
    ),
    "a worker awaits a reply that another has already had answered": case(
        {"list": 2},
        {"ann": {"via": "wrap", "ids": "missing"}},
        ask("ann", "todo"),
        ask("ann"),
        ask("ann", "dial Globex", edit="clear", worker=1),
        ask("ann"),
        ask("ann", edit="restore", worker=1),
    ),
    "two users with no name write their lists in turn": case(
        {},
        {"ann": {"kind": "unnamed"}, "bob": {"kind": "unnamed"}},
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
        {"dan": {"via": "wrap", "ids": "repeated"}},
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
    "a summary drops a call before any request has shown it, and is then undone": case(
        {"search": 2},
        {"ann": {"twin": True}},
        ask("ann", "search web"),
        do("run", "ann"),
        {"do": "ask", "user": "ann", "edit": "summary"},
        {"do": "ask", "user": "ann", "edit": "restore"},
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
    "a running dispatcher does not let a stranger's equal call through": case(
        {"shared dial": 2},
        {"ann": {"guards": "dispatcher", "is_async": True}, "dan": {"kind": "unnamed"}},
        ask("ann", "dial Globex"),
        ask("dan", "dial Globex"),
        do("run", "ann", slow=True),
        do("retry", "dan"),
    ),
    "a result is recorded under an id that an earlier turn's refusal had": case(
        {"hourly sum": 2},
        {"ann": {"kind": "events", "ids": "repeated"}},
        ask("ann", "refund negative"),
        do("run", "ann"),
        ask("ann", "refund negative"),
        do("bypass", "ann"),
    ),
    "a history goes on by two turns after a side request, and ids repeat": case(
        {},
        {"ann": {"guards": "late", "ids": "repeated"}},
        ask("ann", "edit detour"),
        ask("ann", "search docs"),
        do("side", "ann"),
        do("unseen", "ann", calls=["edit source"]),
    ),
    "a reply with no ids leaves the message objects as proof": case(
        {},
        {"bob": {"kind": "unnamed", "via": "begin", "ids": "missing"}},
        ask("bob", "edit detour"),
        ask("bob", "edit docs"),
        ask("bob", "edit source"),
        ask("bob", edit="summary", keep=2),
    ),
    "a grant allows no more than a stored limit that has no row": case(
        {"dial": 2, "tenant dial": 2}, {"cat": {}}, do("grant", "cat", calls=["dial Acme"]), names=True
    ),
    "a first history has renumbered the calls that were admitted before it": case(
        {"pushes": 4},
        {"ann": {"guards": "dispatcher", "ids": "renumbered"}},
        do("unseen", "ann", calls=["push", "push"]),
        *[do("run", "ann")] * 2,
        do("unseen", "ann", calls=["no push"]),
        do("run", "ann"),
    ),
    "a tab's call is cancelled while a child may be using its guard": case(
        {},
        {"ann": {}, "cat": {"parent": "ann", "role": "tab", "is_async": True}, "dan": {"parent": "ann"}},
        ask("cat", "todo"),
        ask("dan"),
        do("cancel", "cat"),
    ),
    "a call that a child has just made is taken for one of a restored batch": case(
        {},
        {"ann": {"guards": "dispatcher", "ids": "missing"}, "bob": {"parent": "ann", "role": "borrower"}},
        ask("ann", "dial ACME"),
        ask("ann"),
        ask("ann", "dial Acme", "todo", edit="clear"),
        ask("ann"),
        ask("bob", "dial Acme"),
        do("run", "bob"),
        ask("ann", edit="restore"),
    ),
    "a restart loses the outcome of a cancelled call, and with it a turn": case(
        {},
        {"ann": {"is_async": True}},
        do("unseen", "ann", calls=["search web"]),
        do("cancel", "ann"),
        {"do": "restart"},
        do("unseen", "ann", calls=["search web"]),
        do("run", "ann"),
        do("side", "ann"),
        budget={"steps": 9},
    ),
    "a dry run takes no step for a call that has no conversation": case(
        {}, {"bob": {"kind": "unnamed"}}, ask("bob", "refund"), do("run", "bob"), mode="observe", budget={"steps": 2}
    ),
}


# Where only a history counts the calls, these come to the first of the places in `unsettled.py`.
OPEN_WITH_NO_GUARD = {
    "a turn that was trimmed before it was sent comes back",
    "a turn from an outage is like an earlier one",
    "a history slides in an outage, and ids repeat",
    "a trimmed turn comes back, and the loop had added an argument",
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("unguarded", [(), TOOLS], ids=["guarded", "counted from the history"])
def test_the_case_breaks_no_invariant(name, unguarded):
    finding, tally = run(CASES[name].model_copy(update={"unguarded": unguarded}))
    assert finding is None
    assert tally["cases ended at an open place"] == (bool(unguarded) and name in OPEN_WITH_NO_GUARD)


def test_turns_that_were_admitted_before_the_first_history_take_one_step_each():
    chat, messages = StatusBar(budget=Budget(steps=10)).conversation("ticket"), [{"role": "user", "content": "Go."}]
    get_time = chat.guard(lambda: "noon", name="get_time")
    for id in ("c1", "c2"):
        call = {"id": id, "type": "function", "function": {"name": "get_time", "arguments": "{}"}}
        messages += [{"role": "assistant", "tool_calls": [call]}]
        messages += [{"role": "tool", "tool_call_id": id, "content": get_time()}]
    chat.project({"messages": messages})
    assert chat.state().spent.steps == 3  # the two turns, and this request
