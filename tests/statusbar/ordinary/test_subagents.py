"""A subagent spends its parent's quotas, and has its own history, TODO list, errors and loops."""

import pytest

from statusbar import LoopRule, Quota, Refusal, StatusBar
from tests.support.chat import body, last_bar, step, user
from tests.support.talk import ACME, THREE_DIALS, Talk, entered, every_api, phone, state_of, with_an_id


def writes(content):
    return "write_todos", {"todos": [{"content": content, "status": "in_progress"}]}


def listed(state):
    return [todo.content for todo in state.todos]


def delegate(parent, child, dial):
    """The parent plans and delegates. The child writes a list of its own, and dials twice."""
    parent.step(StatusBar.write_todos, writes("the parent's plan"))
    calls = parent.ask(("task", {"brief": "Phone Acme."}))
    child.step(StatusBar.write_todos, writes("the child's plan"))
    child.step(dial, ACME)
    child.step(dial, ACME)
    child.ask("They put me on hold.")
    parent.answer(calls, ["They put me on hold."])
    parent.ask("Done.")


@every_api
@with_an_id
def test_a_subagent_under_its_parents_id_leaves_the_parents_list_alone(api, form):
    bar = StatusBar([THREE_DIALS])
    with entered(bar, form) as owner:
        parent = Talk(owner, api)
        delegate(parent, Talk(owner, api, "Phone Acme."), phone(owner)[0])
    assert listed(state_of(bar, form, parent.request, api)) == ["the parent's plan"]
    assert 'dial "Acme": 2/3' in parent.bar and "the child's plan" not in parent.bar
    assert parent.each_request_extends_the_last()


@every_api
def test_a_child_has_its_own_history_and_list_and_the_parent_sees_what_it_spent(api):
    chat = StatusBar([THREE_DIALS]).conversation("ticket-42")
    helper = chat.child("caller")
    parent, child = Talk(chat, api), Talk(helper, api, "Phone Acme.")
    delegate(parent, child, phone(helper)[0])
    assert (listed(chat.state()), listed(helper.state())) == (["the parent's plan"], ["the child's plan"])
    assert 'dial "Acme": 2/3' in parent.bar and "the child's plan" not in str(parent.sent)
    assert "the parent's plan" not in str(child.sent)
    assert parent.each_request_extends_the_last() and child.each_request_extends_the_last()


def test_a_parent_its_children_and_theirs_share_one_limit():
    bar = StatusBar([THREE_DIALS])
    for chat in (bar.conversation("ann"), bar.conversation("bob"), bar.conversation(), bar.conversation()):
        family = [chat, chat.child("first"), chat.child("first").child("inner"), chat.child("second"), chat]
        assert [isinstance(phone(one)[0]("Acme"), Refusal) for one in family] == [False] * 3 + [True] * 2
        assert [use.used for use in chat.child("third").state().quotas] == [3]


def test_a_childs_errors_and_loops_are_its_own():
    chat = StatusBar(loops=[LoopRule(block=True)]).conversation("ticket-42")
    child = chat.child("caller")
    dial, dialled = phone(child, "Error: the line is busy")
    for _ in range(4):
        dial("Acme")
    assert (len(dialled), len(child.state().errors), len(child.state().loops)) == (3, 3, 1)
    assert (chat.state().errors, chat.state().loops) == ((), ())
    assert phone(chat)[0]("Acme") == phone(chat.child("other"))[0]("Acme") == "on hold"


def test_with_a_child_an_unbound_guard_is_the_childs():
    bar = StatusBar([THREE_DIALS])
    chat, (dial, _) = bar.conversation("ticket-42"), phone(bar, "Error: the line is busy")
    with chat, chat.child("caller") as child:
        dial("Acme")
    assert (len(child.state().errors), chat.state().errors, chat.state().quotas[0].used) == (1, (), 1)


def test_a_child_is_found_again_by_its_name_on_another_worker_until_its_parent_is_forgotten(worker):
    def child():
        return worker(THREE_DIALS).conversation("ticket-42").child("caller")

    child().record(*writes("the child's plan"), "Saved.")
    assert [isinstance(phone(child())[0]("Acme"), Refusal) for _ in range(4)] == [False, False, False, True]
    assert listed(child().state()) == ["the child's plan"]
    assert not worker(THREE_DIALS).conversation("ticket-42").admit(*ACME).allowed
    worker(THREE_DIALS).forget("ticket-42")
    assert listed(child().state()) == []
    assert child().admit(*ACME).allowed


@pytest.mark.parametrize("task", [str, lambda depth: "the same each time"])
def test_subagents_that_each_delegate_again_share_one_limit(task):
    depths = []

    def run(chat, depth):
        def delegate(brief):
            depths.append(depth)
            return run(chat.child("helper"), depth + 1) if depth < 9 else "done"

        return Talk(chat).step(chat.guard(delegate), ("delegate", {"brief": task(depth)}))[0]

    assert isinstance(run(StatusBar([Quota("delegate", 3)]).conversation(), 1), Refusal)
    assert depths == [1, 2, 3]


@every_api
@pytest.mark.filterwarnings("error::statusbar.LimitWarning")
def test_a_child_may_use_tools_that_its_parent_has_guarded(api):
    chat = StatusBar([THREE_DIALS]).conversation("ticket-42")
    (dial, dialled), write = phone(chat), chat.guard(StatusBar.write_todos)
    Talk(chat, api).step(write, writes("the parent's plan"))
    child = Talk(chat.child("researcher"), api)
    child.step(write, writes("the child's plan"))
    for _ in range(4):
        child.step(dial, ACME)
    child.ask("They put me on hold.")
    assert len(dialled) == 3
    assert "3/3" in child.bar
    assert listed(chat.state()) == ["the parent's plan"]
    assert listed(chat.child("researcher").state()) == ["the child's plan"]


@pytest.mark.filterwarnings("error::statusbar.LimitWarning")
def test_a_child_that_posts_its_own_json_may_use_its_parents_guard_too():
    chat = StatusBar([THREE_DIALS]).conversation("ticket-42")
    (dial, dialled), history = phone(chat), [user()]
    for _ in range(4):
        sent = chat.child("researcher").project(body(history))
        history += step("dial", dial("Acme"), merchant="Acme")
    assert len(dialled) == 3
    assert "3/3" in last_bar(sent)


@pytest.mark.parametrize("holders", ["a a b b", "- - a a", "- a a -"])
@pytest.mark.filterwarnings("error::statusbar.LimitWarning")
def test_a_history_that_is_handed_between_agents_counts_each_call_once(holders):
    chat = StatusBar([Quota("dial", 4)]).conversation("ticket-42")
    talk = Talk(chat)
    for holder in holders.split():
        agent = chat if holder == "-" else chat.child(holder)
        assert talk.served_by(agent).step(phone(agent)[0], ACME) == ["on hold"]
    talk.ask("Done.")
    assert "4/4" in talk.bar


def test_a_job_that_a_child_does_twice_keeps_its_prefix_where_ids_repeat():
    child = StatusBar([Quota("dial", 9)]).conversation("ticket-42").child("researcher")
    for _ in range(2):
        talk = Talk(child)
        talk.model.id = lambda prefix: "call_0"
        for _ in range(3):
            talk.step(phone(child)[0], ACME)
        assert talk.each_request_extends_the_last()
    assert "5/9" in talk.bar
