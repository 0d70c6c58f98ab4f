import logging

import pytest
from opentelemetry.sdk.trace import TracerProvider

from statusbar import Budget, LimitWarning, Quota, StatusBar
from tests.support.chat import Scripted, answer, asks, body, call, phone, run_rounds, step, user


def dial_four_times(**settings):
    bar = StatusBar([Quota("dial", 3, per="merchant")], **settings)
    model = Scripted(lambda request: asks(call("dial", merchant="Secret Ltd")))
    dial, dialled = phone(bar, "Error: secret line is unavailable")
    with bar.conversation("c1"):
        run_rounds(bar.wrap(model.client()), dial, [user()], 4)
    return dialled


def test_one_callback_hears_each_admission_refusal_loop_and_error_once():
    events = []
    dial_four_times(on_event=events.append)
    assert [event.kind for event in events] == ["admitted", "error"] * 3 + ["loop", "refused"]
    assert {(event.tool, event.conversation) for event in events} == {("dial", "c1")}
    assert "secret" not in repr(events).lower()


def test_content_is_opt_in():
    events = []
    dial_four_times(on_event=events.append, event_content=True)
    assert events[0].content == "Secret Ltd" and "secret line" in events[1].content


def test_logging_and_a_faulty_callback(caplog):
    caplog.set_level(logging.DEBUG, "statusbar")
    assert len(dial_four_times(on_event=lambda event: 1 / 0)) == 3
    warnings = [record.getMessage().split()[0] for record in caplog.records if record.levelname == "WARNING"]
    assert warnings == ["loop", "refused"]
    assert "ZeroDivisionError" in caplog.text and "secret" not in caplog.text.lower()


def test_opentelemetry_events_go_on_the_current_span():
    with TracerProvider().get_tracer("test").start_as_current_span("agent") as span:
        dial_four_times()
    assert [event.name for event in span.events][-2:] == ["statusbar.loop", "statusbar.refused"]
    assert span.events[0].attributes == {"statusbar.tool": "dial", "statusbar.conversation": "c1"}


def test_a_mapping_hears_only_its_kinds():
    heard = []
    chat = StatusBar([Quota("dial", 1)], on_event={"refused": heard.append}).conversation()
    assert [chat.admit("dial").allowed for _ in range(2)] == [True, False]
    assert [event.kind for event in heard] == ["refused"]
    for wrong in ({"refusal": print}, {"refused": "print"}):
        with pytest.raises(ValueError, match="on_event"):
            StatusBar(on_event=wrong)


def test_a_warning_names_its_conversation_and_its_tenant():
    events, messages = [], []
    chat = StatusBar(budget=Budget(tokens=10_000), on_event=events.append).conversation("ticket-42", tenant="red")
    with pytest.warns(LimitWarning, match="usage"):
        for _ in range(3):
            chat.project(body(messages := [*messages, user()]))
            messages.append(answer())
    assert [(event.kind, event.conversation, event.tenant) for event in events] == [("warning", "ticket-42", "red")]


@pytest.mark.parametrize("source", ["guard", "admit", "history"])
@pytest.mark.parametrize(
    "quota",
    [
        Quota("dial", 3, per=lambda arguments: arguments["number"], on_limit="show"),
        Quota("dial", 3, when={"merchant.name": "Acme"}, on_limit="show"),
        Quota("Dial", 3),
    ],
    ids=["a function raises", "an argument is missing", "a name is misspelt"],
)
def test_a_warning_about_a_quota_names_the_conversation_that_met_it(quota, source):
    events = []
    chat = StatusBar([quota], on_event={"warning": events.append}).conversation("ticket-42", tenant="red")
    history = body([user(), *step("dial", merchant="Acme")])
    meet = {
        "guard": lambda: phone(chat)[0]("Acme"),
        "admit": lambda: chat.admit("dial", {"merchant": "Acme"}),
        "history": lambda: chat.project({**history, "tools": [{"type": "function", "function": {"name": "dial"}}]}),
    }
    with pytest.warns(LimitWarning):
        meet[source]()
    assert [(event.conversation, event.tenant) for event in events] == [("ticket-42", "red")]
