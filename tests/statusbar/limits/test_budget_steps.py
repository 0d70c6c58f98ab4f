"""A budget's steps come from the requests that are sent. The model is scripted."""

import pytest

from statusbar import Budget, BudgetExceeded, Refusal, StatusBar
from tests.support.chat import answer, asks, body, call, completion, result, step, user
from tests.support.talk import Talk, UnnamedTalk, every_api

LOOK = ("look", {})
every_way = pytest.mark.parametrize("way", ["project", "project and spend", "begin", "begin and complete"])


def send(chat, messages, way="project"):
    if way.startswith("project"):
        chat.project(body(messages))
    else:
        asked = chat.begin(body(messages))
    if way.endswith("spend"):
        chat.spend("scripted", input_tokens=10)
    if way.endswith("complete"):
        asked.complete(completion(answer()))


def steps(chat):
    return chat.state().spent.steps


def run_out(chats, way, tries=1):
    """A model that never stops calling, served by these conversations in turn. Whether each call ran."""
    messages, ran = [user()], []
    with pytest.raises(BudgetExceeded):
        for page in range(30):
            for _ in range(tries - 1):
                chats().begin(body(messages)).fail(503) if way.startswith("begin") else send(chats(), messages)
            send(chats(), messages, way)
            output = chats().guard(lambda page: f"page {page}", name="look")(page)
            ran.append(not isinstance(output, Refusal))
            messages += step("look", output, page=page)
    return ran


@every_way
@pytest.mark.parametrize("tries", [1, 3])
def test_ten_steps_run_the_tools_of_nine_turns_however_often_a_request_is_rejected(way, tries):
    chat = StatusBar(budget=Budget(steps=10)).conversation()
    assert run_out(lambda: chat, way, tries) == [True] * 9 + [False]
    assert steps(chat) == 10


@every_way
def test_so_they_do_when_each_try_reaches_a_new_worker(worker, way):
    def chat():
        return worker(budget=Budget(steps=4)).conversation("c")

    assert run_out(chat, way, tries=2) == [True, True, True, False]
    assert steps(chat()) == 4


@every_api
def test_so_they_do_for_requests_with_no_name(api):
    bar = StatusBar(budget=Budget(steps=4))
    talk, look, ran = UnnamedTalk(bar, api), bar.guard(lambda: "found", name="look"), []
    with pytest.raises(BudgetExceeded):
        for _ in range(9):
            ran.append(talk.step(look, LOOK) == ["found"])
    assert ran == [True, True, True, False]


@pytest.mark.parametrize("way", ["project and spend", "begin and complete"])
def test_the_same_history_after_a_reply_is_another_step(way):
    chat, sent = StatusBar(budget=Budget(steps=4)).conversation(), 0
    with pytest.raises(BudgetExceeded):
        for _ in range(9):
            send(chat, [user()], way)
            sent += 1
    assert sent == steps(chat) == 4


def test_a_double_submit_takes_a_step_for_each_reply(worker):
    chats = [worker(budget=Budget(steps=20)).conversation("c") for _ in range(2)]
    histories = [[user()], [user()]]
    for replies in (2, 4, 6):
        for asked, history in [(chat.begin(body(one)), one) for chat, one in zip(chats, histories, strict=True)]:
            made = call("look")
            asked.complete(completion(asks(made)))
            history += [asks(made), result(made, "found")]
        assert steps(chats[0]) == replies


@every_way
def test_two_tabs_that_take_turns_take_a_step_for_each_request(way):
    chat, histories = StatusBar(budget=Budget(steps=20)).conversation(), [[user("One.")], [user("Two.")]]
    for history in histories * 3:
        send(chat, history, way)
        history += step("look", page=len(history))
    assert steps(chat) == 6


def test_two_requests_at_once_are_each_settled_by_their_own_spend():
    chat = StatusBar(budget=Budget(steps=20)).conversation()
    for text in ("One.", "Two."):
        chat.project(body([user(text)]))
    for _ in range(2):
        chat.spend("scripted", input_tokens=10)
    assert steps(chat) == 2


def test_a_retry_after_a_side_request_is_no_new_step():
    chat = StatusBar(budget=Budget(steps=20)).conversation()
    send(chat, [user()])
    send(chat, [user("Write a title for this chat.")], "begin and complete")
    send(chat, [user()], "project and spend")
    assert steps(chat) == 2


@every_way
def test_the_turns_of_the_first_history_are_an_opening_balance_and_later_ones_add_none(way):
    chat, history = StatusBar(budget=Budget(steps=20)).conversation(), [user(), *step("look"), *step("read")]
    send(chat, history, way)
    assert steps(chat) == 3
    send(chat, [*history, *step("look"), *step("read"), answer(), user("Go on.")], way)
    send(chat, [user("Summary: we looked."), *step("look", page=2)], way)
    assert steps(chat) == 5


@every_api
def test_trimming_gives_no_step_back(api):
    talk = Talk(StatusBar(budget=Budget(steps=4)).conversation(), api)
    with pytest.raises(BudgetExceeded):
        for _ in range(9):
            talk.ask("Yes.")
            talk.history.clear()
            talk.say("Is it ready?")
    assert len(talk.sent) == 4


def test_looking_takes_no_step():
    chat = StatusBar(budget=Budget(steps=20)).conversation()
    send(chat, [user()])
    assert [chat.state(body([user(), *step("look")])).spent.steps for _ in range(2)] == [1, 1]
    assert steps(chat) == 1


@pytest.mark.parametrize("spends", [False, True])
def test_with_no_requests_the_turns_are_the_steps(spends):
    chat, ran = StatusBar(budget=Budget(steps=10)).conversation(), []
    with pytest.raises(BudgetExceeded):
        for page in range(30):
            chat.next_bar()
            if spends:
                chat.spend("scripted", input_tokens=10)
            ran.append((decision := chat.admit("look", {"page": page})).allowed)
            chat.record("look", {"page": page}, decision.refusal or "found")
    assert ran == [True] * 9 + [False]


def test_after_a_refused_first_request_a_history_adds_no_steps(worker):
    def chat():
        return worker(budget=Budget(steps=2)).conversation("c")

    history = [user(), *step("look"), *step("read")]
    for messages in (history, [user("Summary: we looked."), *step("look", page=2)]):
        with pytest.raises(BudgetExceeded):
            send(chat(), messages)
        assert steps(chat()) == 2


def test_a_result_that_one_worker_has_not_stored_yet_adds_no_step_when_it_reads_another_workers_call(worker):
    first, second = [worker(budget=Budget(steps=20)).conversation("c") for _ in range(2)]

    def look():
        second.admit("look", {})  # the same call, while the first still runs
        return "found"

    first.guard(look)()
    assert steps(first) == steps(second) == 1
