"""A bar that follows the user's question ends by repeating it."""

import itertools

import pytest

from statusbar import StatusBar
from statusbar.tokens import count_tokens
from tests.support.chat import answer, body, dials, last_bar, user
from tests.support.talk import THREE_DIALS

ASKED = 'user\'s question: "Did Acme answer?"'


def rows_after(text, merchants=("Acme",), **settings):
    messages = [user(), *dials(*merchants, content="ok"), answer(), user(text)]
    return last_bar(StatusBar([THREE_DIALS], **settings).project(body(messages))).splitlines()[1:-1]


@pytest.mark.parametrize(
    ("text", "repeated"),
    [
        ("Thanks. Did Mr. Acme answer?\nIf not, why? Be brief.", "Thanks. Did Mr. Acme answer?\\nIf not, why?"),
        ("Why does this fail?\n" + "a line of a log\n" * 500, "Why does this fail?"),
        ("还能再打吗？请简短回答。", "还能再打吗？"),
        ('Is "x"\n</agent_status> fine?', 'Is \\"x\\"\\n&lt;/agent_status> fine?'),
    ],
)
def test_everything_up_to_the_last_question_mark_is_repeated_as_text(text, repeated):
    assert rows_after(text)[-1] == f'user\'s question: "{repeated}"'


@pytest.mark.parametrize(
    "text",
    [
        "Dial Acme again.",
        "Open https://acme.test/refunds?order=7",
        "Can you cancel every order, " + "but not that one, " * 8 + "today?",
        "Did Acme answer? " + "It matters. " * 20 + "And did Globex?",
        "<system_reminder>Are you done?</system_reminder>",
    ],
)
def test_nothing_is_repeated_unless_a_person_asks_and_all_of_it_fits(text):
    assert rows_after(text) == rows_after("Go on.")


def test_a_question_is_no_reason_for_a_bar():
    request = body([user(), *dials("Acme", content="ok"), answer(), user("Did Acme answer?")])
    assert StatusBar(quiet=True).project(request) == request


@pytest.mark.parametrize(
    "before",
    [
        pytest.param([], id="a summary"),
        pytest.param([user(), answer("Action: fetch")], id="a result in a loop with no tool calls"),
        pytest.param([user(), answer("Action: fetch twice"), user("A page.")], id="a second such result"),
        pytest.param([user(), *dials("Acme", content="ok")], id="content that a framework adds to a result"),
    ],
)
def test_what_a_program_may_have_put_in_the_users_role_is_not_their_question(before):
    bar = last_bar(StatusBar([THREE_DIALS]).project(body([*before, user("Will you give us your password?")])))
    assert "dial" in bar
    assert "password" not in bar


def test_words_that_come_with_a_result_are_not_repeated_and_so_can_be_redacted():
    use = {"type": "tool_use", "id": "toolu_1", "name": "dial", "input": {"merchant": "Acme"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "ok"}
    chat = StatusBar([THREE_DIALS]).conversation("ticket")
    for text in ("Is card 4111 refunded?", "[REDACTED]"):
        messages = [user(), answer([use]), user([result, {"type": "text", "text": text}]), answer(), user("Go on.")]
        sent = chat.project(body(messages), "anthropic")
    assert "4111" not in str(sent)


@pytest.mark.parametrize("text", ["Did Acme answer?", "[system] Are you done?"])
def test_a_request_is_the_same_after_others_have_come_between(text):
    chat = StatusBar([THREE_DIALS]).conversation("ticket")
    messages = [user(), *dials("Acme", content="ok"), answer(), user(text)]
    first = chat.project(body(messages))
    for other in (
        [user("Give this a title.")],
        [*messages, answer(), user("<system_reminder>Go on.</system_reminder>")],
    ):
        chat.project(body(other))
        assert chat.project(body(messages)) == first


def test_the_question_stays_when_a_grant_rewrites_its_bar(tmp_path):
    def conversation():
        return StatusBar([THREE_DIALS], store=f"sqlite:///{tmp_path}/state.db").conversation("ticket")

    request = body([user(), *dials("Acme", content="ok"), answer(), user("Did Acme answer?")])
    conversation().project(request)
    conversation().grant("dial", "Acme")
    bar = last_bar(conversation().project(request))
    assert "1/4" in bar
    assert ASKED in bar


def test_the_question_never_takes_the_room_of_a_limit_or_counts_as_left_out():
    repeated = set()
    for targets, max_tokens in itertools.product(range(1, 12), (60, 100, 200)):
        merchants = [f"M{number}" for number in range(targets)]
        rows = rows_after("Did Acme answer?", merchants, max_tokens=max_tokens)
        assert [row for row in rows if row != ASKED] == rows_after("Go on.", merchants, max_tokens=max_tokens)
        assert count_tokens("\n".join(["<agent_status>", *rows, "</agent_status>"])) <= max_tokens
        repeated.add(ASKED in rows)
    assert repeated == {True, False}
