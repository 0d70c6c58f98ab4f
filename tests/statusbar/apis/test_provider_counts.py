"""A provider's own calls count when a reply shows them, through the real SDKs. The model is scripted."""

import uuid

import pytest

from statusbar import Quota, StatusBar
from tests.support.events import block_events, message_events
from tests.support.talk import ACME, Talk, UnnamedTalk, entered, every_form, phone, state_of, with_a_conversation

TOOL = {"anthropic": "web_search", "openai_responses": "web_search", "gemini": "code_execution"}
apis_with_tools = pytest.mark.parametrize("api", TOOL)


def with_own_call(api, reply):
    id = uuid.uuid4().hex
    if api == "anthropic":
        reply["content"][:0] = [
            {"type": "server_tool_use", "id": f"srvtoolu_{id}", "name": "web_search", "input": {"query": "Acme"}},
            {"type": "web_search_tool_result", "tool_use_id": f"srvtoolu_{id}", "content": []},
        ]
    elif api == "openai_responses":
        action = {"type": "search", "query": "Acme"}
        reply["output"].insert(
            0, {"type": "web_search_call", "id": f"ws_{id}", "status": "completed", "action": action}
        )
    else:
        reply["candidates"][0]["content"]["parts"][:0] = [
            {"executableCode": {"language": "PYTHON", "code": "print(1)"}},
            {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "1"}},
        ]
    return reply


def searching(owner, api, kind=Talk):
    """Each reply begins with one call that the provider has run."""
    talk = kind(owner, api)
    plain = talk.model.reply
    talk.model.reply = lambda body, turn: with_own_call(api, plain(body, turn))
    return talk


def shown(api):
    return Quota(TOOL[api], 2, on_limit="show")


@apis_with_tools
@every_form
def test_a_call_that_a_reply_and_then_a_history_show_counts_once(api, form):
    bar = StatusBar([shown(api)])
    with entered(bar, form) as owner:
        talk = searching(owner, api)
        for turn in (1, 2, 3):
            talk.ask("Found it.")
            talk.say("Look again.")
            assert state_of(bar, form, talk.request, api).calls == {TOOL[api]: turn}
    assert "2/2" in talk.bar and talk.each_request_extends_the_last()


@apis_with_tools
@with_a_conversation
def test_a_loop_that_keeps_only_the_text_still_has_the_count(api, form):
    bar = StatusBar([shown(api)])
    with entered(bar, form) as owner:
        talk = searching(owner, api)
        for _ in range(3):
            kept = len(talk.history)
            talk.ask("Found it.")
            del talk.history[kept:]
            talk.say("Found it.", "assistant")
            talk.say("Look again.")
    assert state_of(bar, form, talk.request, api).calls == {TOOL[api]: 3}
    assert "2/2" in talk.bar


@apis_with_tools
def test_another_worker_knows_of_a_call_as_soon_as_the_reply_is_read(tmp_path, api):
    def chat():
        return StatusBar([shown(api)], f"sqlite:///{tmp_path}/state.db").conversation("c")

    talk = searching(chat(), api)
    for turn in (1, 2):
        talk.served_by(chat()).ask("Found it.")
        assert chat().state().calls == {TOOL[api]: turn}
        talk.say("Look again.")


@apis_with_tools
def test_where_no_reply_is_seen_the_history_counts_it(api):
    chat, talk = StatusBar([shown(api)]).conversation(), searching(StatusBar(mode="observe"), api)
    chat.guard(lambda name, arguments: "done", dispatcher=True)
    for turn in range(3):
        chat.project(talk.request, api)
        assert chat.state().calls.get(TOOL[api], 0) == turn
        talk.ask("Found it.")
        talk.say("Look again.")


@apis_with_tools
def test_a_history_counts_it_once_replies_are_no_longer_seen(api):
    chat = StatusBar([shown(api)]).conversation()
    talk = searching(chat, api)
    talk.ask("Found it.")
    talk.say("Look again.")
    chat.project(talk.request, api)
    talk.served_by(StatusBar(mode="observe")).ask("Found it again.")
    talk.say("Thank you.")
    chat.project(talk.request, api)
    assert chat.state().calls == {TOOL[api]: 2}


@apis_with_tools
@pytest.mark.parametrize("named", [False, True])
def test_it_shares_a_quota_on_all_tools_with_guarded_calls(api, named):
    bar = StatusBar([Quota("*", 4)])
    owner = bar.conversation("c") if named else bar
    talk, (dial, dialled) = searching(owner, api, UnnamedTalk), phone(bar)
    for _ in range(3):
        talk.step(dial, ACME)
    assert (len(dialled), owner.state(talk.request, api).calls) == (2, {TOOL[api]: 3, "dial": 2})


@apis_with_tools
def test_a_reply_that_is_handed_in_twice_counts_once(api):
    chat = StatusBar().conversation()
    talk = searching(chat, api)
    asked = chat.begin(talk.request, api)
    reply = talk.model.reply(asked.request, "Found it.")
    for _ in range(2):
        asked.complete(reply)
    assert chat.state().calls == {TOOL[api]: 1}


@apis_with_tools
def test_a_streamed_call_counts_once(api):
    chat = StatusBar().conversation()
    talk = searching(chat, api)
    if api == "gemini":
        chunks = talk.client.models.generate_content_stream(model="scripted", **talk.request)
    elif api == "anthropic":
        talk.model.events = lambda reply: message_events(
            *(block_events(index, block) for index, block in enumerate(reply["content"])), stop="end_turn"
        )
        chunks = talk.client.messages.create(model="scripted", max_tokens=99, stream=True, **talk.request)
    else:
        chunks = talk.client.responses.create(model="scripted", stream=True, **talk.request)
    assert list(chunks)
    assert chat.state().calls == {TOOL[api]: 1}
