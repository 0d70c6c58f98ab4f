"""Scripted models behind the proxy, and ordinary loops before it."""

import json

import httpx2
import openai
import pytest

from tests.support import chat
from tests.support.proxy import (
    ACME,
    AGENTS,
    GLOBEX,
    NAMED,
    ONE_DIAL,
    THREE_DIALS,
    WITH_HISTORY,
    Chat,
    ChatAgent,
    Responses,
    ResponsesAgent,
    assert_every_call_answered,
    assert_valid_and_growing,
    stream_of,
)

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
named_or_not = pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])
SHARED = ONE_DIAL + 'scope = "shared"\n'


@pytest.mark.parametrize("loop", AGENTS)
@streamed_or_not
@named_or_not
def test_a_model_that_keeps_dialling_gets_three_dials_and_the_agent_a_reason(proxy, loop, stream, headers):
    model = loop.provider(*[[ACME]] * 6)
    agent = loop(proxy(model.handle), stream, headers=headers).run()
    assert agent.dialled == {"Acme": 3}
    assert agent.text.startswith("Stopped") and "the limit of 3 calls to dial" in agent.text
    assert (len(model.requests), agent.tokens) == (6, (10, 2))
    assert "3/3" in json.dumps(model.contexts[3][-1])
    assert agent.say("Thanks.").text == "Done."
    assert_valid_and_growing(model)
    assert json.dumps(model.contexts[-1]).count("Stopped") == 1


@pytest.mark.parametrize("loop", AGENTS)
@streamed_or_not
@named_or_not
@pytest.mark.parametrize("workers", [1, 2])
def test_hidden_turns_and_mixed_batches_are_restored(proxy, tmp_path, loop, stream, headers, workers):
    turns = [[ACME, ACME], [ACME, ACME, GLOBEX], [ACME], [ACME, GLOBEX, ACME], [GLOBEX], [GLOBEX], "Sorry.", [ACME]]
    model = loop.provider(*turns)
    store = f"sqlite:///{tmp_path}/state.db" if workers > 1 else None
    agent = loop([proxy(model.handle, store=store) for _ in range(workers)], stream, headers=headers).run()
    assert (agent.dialled, agent.text, agent.tokens) == ({"Acme": 3, "Globex": 3}, "Sorry.", (10, 2))
    assert agent.say("Try again.").say("Thanks.").dialled == {"Acme": 3, "Globex": 3}
    assert_valid_and_growing(model)
    seen = json.dumps(model.contexts[-1])
    assert seen.count("Not run") == 6 and "4/3" not in seen
    # Every turn's reasoning is back, once.
    assert seen.count('"thought_') + seen.count('"rs_') + seen.count('"sig_') == len(model.requests) - 1


@pytest.mark.parametrize("loop", AGENTS)
@named_or_not
def test_a_restart_before_every_request_changes_nothing(proxy, tmp_path, loop, headers):
    model = loop.provider([ACME], [ACME, ACME, ACME], [ACME], [GLOBEX], [ACME])
    restarts = [proxy(model.handle, store=f"sqlite:///{tmp_path}/state.db") for _ in range(5)]
    assert loop(restarts, True, headers=headers).run().say("Thanks.").dialled == {"Acme": 3, "Globex": 1}
    assert_valid_and_growing(model)


@pytest.mark.parametrize("loop", WITH_HISTORY)
def test_without_a_header_or_a_store_the_history_alone_holds_the_quota(proxy, loop):
    model = loop.provider(*[[ACME]] * 9)
    assert loop([proxy(model.handle) for _ in range(4)]).run().dialled == {"Acme": 3}


def test_results_keep_the_order_of_calls_that_have_no_ids(proxy):
    model = Chat([ACME, ACME, GLOBEX])
    model.id = lambda prefix: ""
    ChatAgent(proxy(model.handle, ONE_DIAL)).run()
    assert [message["content"][:7] for message in model.contexts[-1][2:]] == ["no answ", "Not run", "no answ"]


def test_with_a_header_a_quota_outlives_trimming(proxy):
    model = Chat([ACME], "Done.", [ACME])
    http = proxy(model.handle, ONE_DIAL)
    assert [ChatAgent(http, headers=NAMED, text=text).run().dialled["Acme"] for text in ("Go.", "Summary.")] == [1, 0]


@streamed_or_not
def test_showing_only_refuses_nothing(proxy, stream):
    model = Chat(*[[ACME]] * 4)
    config = THREE_DIALS + "[[loops]]\nblock = true\n"
    assert ChatAgent(proxy(model.handle, config, show_only=True), stream).run().dialled == {"Acme": 4}
    assert "4/3" in chat.last_bar(model.requests[-1])


def test_a_blocked_loop_is_refused_like_a_quota(proxy):
    model = Chat(*[[ACME]] * 9)
    agent = ChatAgent(proxy(model.handle, "[[loops]]\nblock = true\n")).run()
    assert agent.dialled == {"Acme": 3} and "loop" in agent.text


def test_asking_again_can_be_turned_off(proxy):
    model = Chat([ACME], [ACME])
    assert ChatAgent(proxy(model.handle, ONE_DIAL, max_reasks=0)).run().text.startswith("Stopped")
    assert len(model.requests) == 2


@streamed_or_not
def test_raising_gives_an_error_but_only_after_the_charged_calls_have_gone_out(proxy, stream):
    agent = ChatAgent(proxy(Chat([ACME, ACME], [ACME]).handle, ONE_DIAL + 'on_limit = "raise"\n'), stream)
    with pytest.raises(openai.APIError, match="the limit of 1 call") as raised:
        agent.run()
    assert (agent.dialled, raised.value.code) == ({"Acme": 1}, "quota_exceeded")


@named_or_not
def test_a_failed_call_is_not_refunded(proxy, headers):
    model = Chat([ACME], [ACME])
    agent = ChatAgent([proxy(model.handle, ONE_DIAL + "refund_failures = true\n") for _ in range(2)], headers=headers)
    dialled = []
    agent.dial = lambda arguments: dialled.append(arguments) or "Error: connection refused"
    agent.run()
    assert len(dialled) == 1


@pytest.mark.parametrize("loop", WITH_HISTORY)
def test_a_stream_that_breaks_off_releases_and_costs_nothing(proxy, loop):
    model = loop.provider()
    events = list(model.events(model.reply({"messages": []}, [ACME])))
    model.turns = [stream_of(*events[: -2 if loop is ChatAgent else -1]), [ACME]]
    http = proxy(model.handle, SHARED)
    with pytest.raises(Exception, match="stream ended before the reply did"):
        loop(http, True).run()
    assert loop(http, True).run().dialled == {"Acme": 1}


@pytest.mark.parametrize("loop", AGENTS)
@streamed_or_not
def test_an_error_in_a_hidden_turn_reaches_the_agent_and_a_retry_works(proxy, loop, stream):
    busy = httpx2.Response(429, json={"error": {"type": "rate_limit_error", "message": "slow down"}})
    model = loop.provider([ACME], [ACME], busy, [GLOBEX])
    agent = loop(proxy(model.handle, ONE_DIAL), stream, headers=NAMED)
    with pytest.raises(Exception, match="slow down"):
        agent.run()
    assert agent.run().dialled == {"Acme": 1, "Globex": 1}
    assert "no answer" in json.dumps(model.contexts[-1][-1])
    assert_every_call_answered(model.contexts[-1])


def test_several_choices_with_tools_are_refused_unless_only_showing(proxy):
    model = Chat()
    request = {**chat.body([chat.user()]), "n": 2, "tools": [{"type": "function", "function": {"name": "dial"}}]}
    refused = proxy(model.handle).post("/v1/chat/completions", json=request)
    assert (refused.status_code, refused.json()["error"]["code"], model.requests) == (400, "cannot_enforce", [])
    assert proxy(model.handle, show_only=True).post("/v1/chat/completions", json=request).is_success


@streamed_or_not
def test_a_call_in_a_later_choice_never_reaches_the_agent(proxy, stream):
    field, smuggled = "delta" if stream else "message", chat.asks(chat.call("dial", merchant="Acme"))
    choices = [
        {"index": 0, field: chat.answer("First."), "finish_reason": "stop"},
        {"index": 1, field: {**smuggled, "content": "Second."}, "finish_reason": "tool_calls"},
    ]
    model = Chat(stream_of({"choices": choices}) if stream else httpx2.Response(200, json={"choices": choices}))
    text = proxy(model.handle).post("/v1/chat/completions", json={**chat.body([]), "n": 2, "stream": stream}).text
    assert "First." in text and "Second." in text and "tool_calls" not in text


def test_a_background_response_with_tools_is_refused(proxy):
    request = {"input": "Go.", "background": True, "tools": [{"type": "function", "name": "dial"}]}
    assert "background" in proxy(None).post("/v1/responses", json=request).json()["error"]["message"]


class ReferringAgent(ResponsesAgent):
    """Sends stored items back by id, as Vercel's AI SDK does."""

    kinds = ("reasoning", "message")

    def step(self):
        self.messages = [
            {"type": "item_reference", "id": item["id"]} if item.get("type") in self.kinds else item
            for item in self.messages
        ]
        return super().step()


@streamed_or_not
@named_or_not
@pytest.mark.parametrize("limit", [0, 3])
@pytest.mark.parametrize("ending", [[[ACME]] * 2, ["Sorry."]], ids=["stopped", "answered"])
def test_hidden_turns_are_restored_for_an_agent_that_refers_to_stored_items(proxy, stream, headers, limit, ending):
    model = Responses(*[[ACME]] * (limit + 1), *ending)
    http = proxy(model.handle, THREE_DIALS.replace("3", str(limit)))
    agent = ReferringAgent(http, stream, headers=headers).run()
    hidden = model.contexts[-1]
    assert agent.say("Thanks.").dialled.total() == limit
    assert model.contexts[-1][: len(hidden)] == hidden
    # The provider would reject a reference to the proxy's own closing message.
    stored = {item.get("id") for items in model.held.values() for item in items if item.get("type") != "item_reference"}
    assert {item.get("id") for item in model.contexts[-1]} <= stored


def test_calls_that_are_only_referred_to_need_a_named_conversation(proxy):
    class Terse(ReferringAgent):
        kinds = (*ReferringAgent.kinds, "function_call")

    def run(headers=None, **options):
        return Terse(proxy(Responses(*[[ACME]] * 5).handle, **options), headers=headers).run().dialled

    assert run(NAMED) == {"Acme": 3}
    assert run(show_only=True) == {"Acme": 5}
    with pytest.raises(openai.BadRequestError, match="item_reference cannot be counted"):
        run()


def test_two_users_with_the_very_same_hidden_turns_both_get_them_back(proxy):
    models = []
    http = proxy(lambda request: models[-1].handle(request))
    for _ in range(2):
        models.append(Responses(*[[ACME]] * 6))
        ResponsesAgent(http).run().say("Thanks.")
        assert_valid_and_growing(models[-1])
