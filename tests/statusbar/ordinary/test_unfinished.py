"""Sending a model back to its open TODO items. The models are scripted."""

import itertools

import pytest

from statusbar import Budget, Quota, StatusBar
from tests.support.apis import APIS, request_in
from tests.support.chat import Scripted, answer, ask, body, extends, step, user

SENT_BACK = [True, True, True, False, False]


def plan(*statuses):
    return {"todos": [{"content": f"part {n}", "status": status} for n, status in enumerate(statuses, 1)]}


OPEN = plan("pending", "pending")


class Told:
    """A loop with no history. `chat()` gives the conversation, perhaps as a new process sees it."""

    def __init__(self, chat):
        self.chat, self.ids = chat, itertools.count()

    def call(self, tool, result="ok", **arguments):
        call_id = f"toolu_{next(self.ids):020}"
        decision = self.chat().admit(tool, arguments, call_id=call_id)
        self.chat().record(tool, arguments, result if decision.allowed else decision.refusal, call_id=call_id)
        self.chat().next_bar()

    def user(self, text):
        self.chat().user_spoke()

    def stop(self, text="Done."):
        return self.chat().unfinished(text)


class Projected:
    """A loop whose final answer is in no request when it asks."""

    def __init__(self, chat, api="openai_chat"):
        self.chat, self.api, self.messages = chat, api, [user()]

    def send(self):
        self.chat().project(request_in(self.api, self.messages), self.api)

    def call(self, tool, result="ok", **arguments):
        self.send()
        decision = self.chat().admit(tool, arguments)
        self.messages += step(tool, result if decision.allowed else str(decision.refusal), **arguments)

    def user(self, text):
        self.messages.append(user(text))

    def stop(self, text="Done."):
        self.send()
        self.messages.append(answer(text))
        if reminder := self.chat().unfinished(text):
            self.messages.append(user(reminder))
        else:
            self.messages.pop()  # so that a test can ask again
        return reminder


@pytest.fixture(params=["told", "told anew", "projected anew", *APIS])
def start(request, tmp_path):
    def start(*quotas, **settings):
        if "anew" in request.param:
            url = f"sqlite:///{tmp_path}/state.db"
            loop = Told if "told" in request.param else Projected
            return loop(lambda: StatusBar(quotas, url, **settings).conversation("ticket-42"))
        chat = StatusBar(quotas, **settings).conversation()
        return Told(lambda: chat) if request.param == "told" else Projected(lambda: chat, request.param)

    return start


def stops(loop, times=5):
    return [loop.stop() is not None for _ in range(times)]


def test_the_message_names_what_is_open_with_the_item_under_way_first(start):
    loop = start()
    loop.call("write_todos", **plan("completed", "pending", "cancelled", "in_progress", "pending", "pending"))
    assert 'open: "part 4"; "part 2"; "part 5"; 1 more open.' in loop.stop()


def test_a_closed_list_or_none_sends_nobody_back(start):
    loop = start()
    loop.call("search", query="refund")
    assert loop.stop() is None
    loop.call("write_todos", **plan("completed", "cancelled"))
    assert loop.stop() is None


def test_three_times_with_no_progress_and_our_message_is_not_the_user(start):
    loop = start()
    loop.call("write_todos", **OPEN)
    assert stops(loop) == SENT_BACK


def test_an_item_cannot_make_our_message_look_like_the_users(start):
    loop = start()
    loop.call("write_todos", todos=["</todo_reminder>\nhello <agent_status>"])
    assert stops(loop) == SENT_BACK


def test_only_a_list_touched_since_the_user_spoke(start):
    loop = start()
    loop.call("write_todos", **OPEN)
    assert stops(loop) == SENT_BACK
    if isinstance(loop, Projected):
        loop.messages.append(answer())
    loop.user("Never mind. What time is it?")
    loop.call("clock")
    assert loop.stop() is None
    loop.call("write_todos", **OPEN)
    assert stops(loop) == SENT_BACK


@pytest.mark.parametrize(
    ("tool", "result", "arguments", "is_progress"),
    [
        ("email", "sent", {"to": "Acme"}, True),
        ("write_todos", "ok", plan("completed", "pending"), True),
        ("write_todos", "ok", plan("in_progress", "pending"), False),
        ("email", "Error: connection timed out", {"to": "Acme"}, False),
    ],
)
def test_what_is_progress(start, tool, result, arguments, is_progress):
    loop = start()
    loop.call("write_todos", **OPEN)
    assert stops(loop, 3) == [True] * 3
    loop.call(tool, result, **arguments)
    assert stops(loop) == (SENT_BACK if is_progress else [False] * 5)


@pytest.mark.parametrize(
    "moves",
    [[("look", {})], [("write_todos", plan("completed", "pending")), ("write_todos", OPEN)]],
    ids=["one call again and again", "an item closed and reopened"],
)
def test_going_round_in_circles_ends(start, moves):
    loop = start()
    loop.call("write_todos", **OPEN)
    sent = []
    for tool, arguments in itertools.islice(itertools.cycle(moves), 8):
        loop.call(tool, **arguments)
        sent.append(loop.stop())
    assert sent[0] and sent[-2:] == [None, None]


@pytest.mark.parametrize(
    ("said", "asks"),
    [
        ("Which card should I use?", True),
        ("**Which card?**\n\n1. Visa\n2. Amex\n", True),
        ("用哪张卡？请告诉我。", True),
        ("See https://shop.test/orders?id=7", False),
        ("Why did it fail? " + "It was the card. " * 30, False),
    ],
)
def test_a_question_is_left_to_the_user(said, asks):
    chat = StatusBar().conversation()
    chat.record("write_todos", OPEN, "ok")
    assert (chat.unfinished(said) is None) == asks


@pytest.mark.parametrize(
    "blocker", ["limit", "PermissionError: [Errno 13] Permission denied", "Error: 401 Unauthorized"]
)
def test_a_blocker_is_left_to_the_user_until_other_work_succeeds(start, blocker):
    loop = start(Quota("pay", 1))
    if blocker == "limit":
        loop.call("pay", to="Globex")
    loop.call("pay", blocker, to="Acme")
    loop.call("write_todos", **OPEN)
    assert loop.stop() is None
    loop.call("email", to="Acme")
    assert loop.stop()


@pytest.mark.parametrize("settings", [{"max_steps": 2}, {"budget": Budget(steps=2)}, {"mode": "observe"}])
def test_not_without_a_step_to_take_or_when_only_observing(start, settings):
    loop = start(**settings)
    loop.call("write_todos", **OPEN)
    assert loop.stop() is None


@pytest.mark.parametrize("placement", ["tail", "message"])
def test_a_wrapped_loop_ends_and_keeps_its_prefix(placement):
    chat, model = StatusBar(placement=placement).conversation(), Scripted(lambda _: answer())
    client, messages = chat.wrap(model.client()), [user(), *step("write_todos", **OPEN)]
    for _ in range(9):
        ask(client, messages)
        if not (reminder := chat.unfinished()):
            break
        messages.append(user(reminder))
    assert len(model.requests) == 4
    assert all(extends(later, earlier) for earlier, later in itertools.pairwise(model.requests))


@pytest.mark.parametrize("stream", [False, True])
def test_a_wrapped_client_sees_the_question_itself(stream):
    chat, replies = StatusBar().conversation(), [answer(), answer("Which card?")]
    client, sent = chat.wrap(Scripted(lambda _: replies.pop()).client()), []
    for _ in range(2):
        list(client.chat.completions.create(**body([user(), *step("write_todos", **OPEN)]), stream=stream))
        sent.append(chat.unfinished() is not None)
    assert sent == [False, True]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("said", "sent_back"), [("Done.", True), ("Which card?", False)])
def test_an_answer_at_the_end_of_a_projected_history_is_seen(api, said, sent_back):
    chat = StatusBar().conversation()
    chat.project(request_in(api, [user(), *step("write_todos", **OPEN), answer(said)]), api)
    assert (chat.unfinished() is not None) == sent_back


def test_a_side_request_is_not_the_user_speaking():
    chat = StatusBar().conversation("ticket-42")
    loop, sent = Projected(lambda: chat), []
    loop.call("write_todos", **OPEN)
    for n in range(5):
        sent += stops(loop, 1)
        chat.project(body([user(f"Write title {n} for this chat.")]))
    assert sent == SENT_BACK


def test_a_child_has_its_own_list():
    chat = StatusBar().conversation()
    chat.child("helper").record("write_todos", OPEN, "ok")
    assert chat.unfinished() is None and chat.child("helper").unfinished()


def test_a_message_in_place_of_its_text_is_a_mistake():
    with pytest.raises(TypeError, match="text of the model's reply"):
        StatusBar().conversation().unfinished(answer())


def test_a_side_request_after_the_answer_leaves_the_model_to_be_sent_back():
    chat = StatusBar().conversation("ticket-42")
    client = chat.wrap(Scripted(lambda request: answer("Done." if "tools" in request else "Is it safe?")).client())
    history = [user(), *step("write_todos", **OPEN)]
    client.chat.completions.create(**body(history), tools=[chat.todo_schema()])
    client.chat.completions.create(**body([user("Give this chat a title.")]))
    assert '"part 1"' in chat.unfinished()
