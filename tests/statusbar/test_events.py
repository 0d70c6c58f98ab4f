import logging
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from opentelemetry.sdk.trace import TracerProvider

from statusbar import Approval, Budget, LimitWarning, Once, Quota, StatusBar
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
    first = dict(span.events[0].attributes)
    assert abs(datetime.fromisoformat(first.pop("statusbar.time")).timestamp() - span.events[0].timestamp / 1e9) < 60
    assert first == {"statusbar.tool": "dial", "statusbar.conversation": "c1"}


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


def a_day_of_refunds(**settings):
    rules = [Once("refund", per="order"), Approval("refund", when=lambda arguments: arguments["usd"] > 200)]
    bar = StatusBar([Quota("refund", 1000, amount="usd", name="cap")], rules=rules, clock=lambda: 86_400.5, **settings)
    chat = bar.conversation("c1")

    def refund(call_id, result, **arguments):
        if decision := chat.admit("refund", arguments, call_id=call_id):
            chat.record("refund", arguments, result, call_id=call_id)
        return decision

    refund("a", "paid", order=1, usd=12.5)
    bar.approve(approval := refund("b", "paid", order=2, usd=250).approval, by="ana")
    refund("c", TimeoutError(), order=2, usd=250)
    chat.settle("refund", 2, done=False, by="bo")
    refund("d", {"error": "no such order"}, order=3, usd=1)
    chat.grant("cap", amount="0.10", by="cy")
    return [
        ("admitted", "a", "12.50", None, None, None),
        ("finished", "a", "12.50", "succeeded", None, None),
        ("refused", "b", "250", "waiting", approval, None),
        ("approved", None, None, None, approval, "ana"),
        ("admitted", "c", "250", None, approval, "ana"),
        ("finished", "c", "250", "unknown", None, None),
        ("settled", None, None, "not done", None, "bo"),
        ("admitted", "d", "1", None, None, None),
        ("finished", "d", "1", "failed", None, None),
        ("granted", None, "0.10", None, None, "cy"),
    ]


def test_events_and_spans_have_the_time_call_amount_outcome_approval_and_person():
    events, fields = [], ("call_id", "amount", "outcome", "approval", "by")
    with TracerProvider().get_tracer("test").start_as_current_span("agent") as span:
        expected = a_day_of_refunds(on_event=events.append)
    assert [(one.kind, *[getattr(one, name) for name in fields]) for one in events if one.kind != "error"] == [
        (kind, id, amount and Decimal(amount), *rest) for kind, id, amount, *rest in expected
    ]
    assert {one.time for one in events} == {datetime(1970, 1, 2, 0, 0, 0, 500_000, UTC)}
    assert [
        (one.name.removeprefix("statusbar."), *[one.attributes.get(f"statusbar.{name}") for name in fields])
        for one in span.events
        if one.name != "statusbar.error"
    ] == expected


@pytest.mark.parametrize("is_bound", [True, False])
def test_the_outcome_of_a_call_under_no_rule_goes_only_to_a_function_that_asks_for_it(is_bound):
    everything, asked = [], []
    for on_event in (everything.append, {"finished": asked.append}):
        bar = StatusBar(on_event=on_event)
        dial = (bar.conversation() if is_bound else bar).guard(lambda line: 1 / line, name="dial")
        dial(1)
        with pytest.raises(ZeroDivisionError):
            dial(0)
    assert [event.kind for event in everything] == ["admitted"] * 2
    assert [event.outcome for event in asked] == ["succeeded", "failed"]
