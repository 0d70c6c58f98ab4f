"""One ledger behind the proxy serves callers who must never meet."""

from statusbar import Quota, Refusal, StatusBar
from statusbar.apis import api_named
from statusbar.ledger.gate import Gate
from tests.support.chat import arguments_of, asks, body, call, completion, dials, result, user

CHAT, RESPONSES = api_named("openai_chat"), api_named("openai_responses")


def test_another_caller_with_the_very_same_history_gets_a_conversation_of_its_own():
    ledger, made = StatusBar()._ledger, call("dial", merchant="Acme")
    with ledger.caller.bound("ann"):
        first = ledger.begin(body([user()]), CHAT)
        first.finish(completion(asks(made)))
    history = body([user(), asks(made), result(made, "busy")])
    with ledger.caller.bound("bob"):
        assert ledger.begin(history, CHAT).conversation is not first.conversation
    with ledger.caller.bound("ann"):
        assert ledger.begin(history, CHAT).conversation is first.conversation


def test_a_response_id_leads_only_its_own_caller_to_the_conversation():
    bar = StatusBar()
    ledger, chained = bar._ledger, {"previous_response_id": "resp_1", "input": "Go on."}
    with ledger.caller.bound("ann"), bar.conversation("ann:1"):
        ledger.begin({"input": "Hello."}, RESPONSES).finish({"id": "resp_1", "status": "completed", "output": []})
    with ledger.caller.bound("bob"):
        assert ledger.begin(chained, RESPONSES).conversation.name is None
    with ledger.caller.bound("ann"):
        assert ledger.begin(chained, RESPONSES).conversation.name == "ann:1"


async def test_a_call_is_charged_to_the_given_conversation_even_when_it_is_open_elsewhere():
    ledger = StatusBar([Quota("dial", 1)])._ledger
    gate, own, other = Gate(ledger), *(ledger.begin(body([user(text)]), CHAT) for text in "ab")
    other.finish(completion(asks(call("dial", merchant="Acme"))))
    verdicts = [await gate.aadmit_in(one.conversation, "dial", {"merchant": "Acme"}) for one in (own, own, other)]
    assert [isinstance(verdict, Refusal) for verdict in verdicts] == [False, True, False]


def test_a_chat_stream_keeps_lists_such_as_signed_reasoning():
    reader = CHAT.stream_reader()
    for entry in ({"text": "a"}, {"signature": "s"}):
        reader.feed({"choices": [{"index": 0, "delta": {"reasoning_details": [entry]}}]})
    assert reader.body()["choices"][0]["message"]["reasoning_details"] == [{"text": "a"}, {"signature": "s"}]


async def test_a_mixed_batch_has_the_same_bar_in_a_process_that_saw_no_executions():
    quotas = [Quota("dial", 1, per="merchant")]
    bar, history = StatusBar(quotas), [user(), *dials("Acme")]
    calls = [call("dial", merchant=merchant) for merchant in ("Acme", "Globex")]
    exchange = bar._ledger.begin(body(history), CHAT)
    exchange.finish(completion(asks(*calls)))
    refusal, _ = [await Gate(bar._ledger).aadmit("dial", arguments_of(made)) for made in calls]
    request = body([*history, asks(*calls), result(calls[0], str(refusal)), result(calls[1], "ok")])
    assert bar.project(request) == StatusBar(quotas).project(request)
