"""One bar behind the proxy serves callers who must never meet."""

from statusbar import Quota, StatusBar
from statusbar.apis import api_named
from statusbar.identify.requester import UnnamedRequester
from tests.support.chat import arguments_of, asks, body, call, completion, dials, result, user

CHAT, RESPONSES = api_named("openai_chat"), api_named("openai_responses")


def callers(bar):
    return [UnnamedRequester(bar._directory, caller=name) for name in ("ann", "bob")]


def test_another_caller_with_the_very_same_history_gets_a_conversation_of_its_own():
    (ann, bob), made = callers(StatusBar()), call("dial", merchant="Acme")
    first = ann.begin(body([user()]), CHAT)
    first.finish(completion(asks(made)))
    history = [user(), asks(made), result(made, "busy")]
    assert bob.begin(body(history), CHAT, ()).agent is not first.agent
    assert ann.begin(body(history), CHAT, ()).agent is first.agent


def test_a_response_id_leads_only_its_own_caller_to_the_conversation():
    bar, chained = StatusBar(), {"previous_response_id": "resp_1", "input": "Go on."}
    ann, bob = callers(bar)
    with bar.conversation("ann:1"):
        ann.begin({"input": "Hello."}, RESPONSES).finish({"id": "resp_1", "status": "completed", "output": []})
    assert bob.begin(chained, RESPONSES).agent.journal.name is None
    assert ann.begin(chained, RESPONSES).agent.journal.name == "ann:1"


def test_a_call_is_charged_to_the_given_conversation_even_when_it_is_open_elsewhere():
    bar = StatusBar([Quota("dial", 1)])
    own, other = (bar.begin(body([user(text)])) for text in "ab")
    other.complete(completion(asks(call("dial", merchant="Acme"))))
    decisions = [one.conversation.admit("dial", {"merchant": "Acme"}) for one in (own, own, other)]
    assert [decision.allowed for decision in decisions] == [True, False, True]


def test_a_chat_stream_keeps_lists_such_as_signed_reasoning():
    reader = CHAT.stream_reader()
    for entry in ({"text": "a"}, {"signature": "s"}):
        reader.feed({"choices": [{"index": 0, "delta": {"reasoning_details": [entry]}}]})
    assert reader.body()["choices"][0]["message"]["reasoning_details"] == [{"text": "a"}, {"signature": "s"}]


def test_a_mixed_batch_has_the_same_bar_in_a_process_that_saw_no_executions():
    quotas = [Quota("dial", 1, per="merchant")]
    bar, history = StatusBar(quotas), [user(), *dials("Acme")]
    calls = [call("dial", merchant=merchant) for merchant in ("Acme", "Globex")]
    asked = bar.begin(body(history))
    asked.complete(completion(asks(*calls)))
    refusal, _ = [asked.conversation.admit("dial", arguments_of(made)).refusal for made in calls]
    request = body([*history, asks(*calls), result(calls[0], str(refusal)), result(calls[1], "ok")])
    assert bar.project(request) == StatusBar(quotas).project(request)
