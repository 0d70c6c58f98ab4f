"""Every kind of quota, tenants, budgets and modes. The models are scripted."""

import gzip
import json
import re

import httpx2
import openai
import pytest
from typer.testing import CliRunner

from statusbar import Budget, StatusBar
from statusbar.cli import app
from tests.support import chat
from tests.support.billed import spent_at
from tests.support.events import Script, message, quota
from tests.support.proxy import (
    ACME,
    AGENTS,
    GLOBEX,
    NAMED,
    ONE_DIAL,
    WITH_HISTORY,
    Chat,
    ChatAgent,
    GeminiAgent,
    assert_valid_and_growing,
)

pytestmark = pytest.mark.filterwarnings("error::statusbar.LimitWarning")
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
named_or_not = pytest.mark.parametrize("headers", [None, NAMED], ids=["unnamed", "named"])
ROUTE = "/v1/chat/completions"
PER_TENANT = ONE_DIAL + 'scope = "tenant"\nname = "dials"\n'


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.getMessage().startswith("warning")]


def released(http, headers=None):
    """The arguments of the calls that a loop gets."""
    messages, got = [chat.user()], []
    while True:
        said = http.post(ROUTE, json=chat.body(messages), headers=headers).json()["choices"][0]["message"]
        if not (calls := said.get("tool_calls")):
            return got
        got += [value for call in calls for value in chat.arguments_of(call).values()]
        messages += [said, *(chat.result(call, f"ok {len(got)}") for call in calls)]


@named_or_not
@pytest.mark.parametrize(
    ("config", "calls", "allowed"),
    [
        (quota("refund", 1) + 'amount = "usd"', [("refund", {"usd": n}) for n in (0.7, "0.40", -1, 0.3)], [0.7, 0.3]),
        ('[[quotas]]\ntool = ["mail", "sms"]\nlimit = 1', [("mail", {"to": "a"}), ("sms", {"to": "b"})], ["a"]),
        (
            quota("edit", 1) + 'when = { path = "src/*" }',
            [("edit", {"path": path}) for path in ("src/a", "./src/b", "docs/c")],
            ["src/a", "docs/c"],
        ),
        (
            quota("bash", 1) + 'command = "git push"',
            [("bash", {"command": line}) for line in ("git push", "cd a && git -C . push", "git stash push")],
            ["git push", "git stash push"],
        ),
    ],
    ids=["amount", "list", "when", "command"],
)
def test_each_kind_of_quota_holds(proxy, headers, config, calls, allowed):
    model = Chat(*[[call] for call in calls])
    assert released(proxy(model.handle, config), headers) == allowed
    assert_valid_and_growing(model)


@named_or_not
def test_a_tenant_has_one_count_across_keys_and_conversations(proxy, headers):
    http = proxy(lambda request: model.handle(request), PER_TENANT)
    dials = []
    for tenant, key in (("north", "sk-ann"), ("north", "sk-bob"), ("south", "sk-ann")):
        model = Chat([("dial", {"merchant": key + tenant})], [ACME], [ACME])
        agent = ChatAgent(http, key=key, headers={**(headers or {}), "X-Statusbar-Tenant": tenant})
        dials.append(agent.run().say("Thanks.").dialled.total())
        assert_valid_and_growing(model)
    assert dials == [2, 1, 2]


def test_a_bad_tenant_is_refused(proxy):
    response = proxy(None).post(ROUTE, json=chat.body([]), headers={"X-Statusbar-Tenant": ""})
    assert (response.status_code, response.json()["error"]["code"]) == (400, "bad_tenant")


@pytest.mark.parametrize("config", [ONE_DIAL + 'name = "dials"\n', PER_TENANT])
def test_the_log_and_the_response_name_a_conversation_for_a_grant(proxy, config_file, tmp_path, caplog, config):
    store, headers = f"sqlite:///{tmp_path}/state.db", {**NAMED, "X-Statusbar-Tenant": "north"}
    http = proxy(Chat([ACME], [ACME], "Sorry.", [ACME], [ACME]).handle, config, store=store)
    agent = ChatAgent(http, headers=headers).run()
    name, tenant = re.search(r"refused conversation='(.*?)' tenant='(.*?)'", caplog.text).groups()
    whose = ["--tenant", tenant, *["--conversation", name] * (config != PER_TENANT)]
    flags = ["--target", "Acme", *whose, "--store", store, "--config", config_file(config)]
    assert "Granted 1 more" in CliRunner().invoke(app, ["quota", "grant", "dials", *flags]).output
    assert agent.say("Again.").dialled == {"Acme": 2}
    response = http.post(ROUTE, json=chat.body([]), headers={**headers, "authorization": "Bearer sk-ann"})
    assert response.headers["x-statusbar-stored-as"] == name


@pytest.mark.parametrize(
    ("config", "cure"),
    [
        (PER_TENANT, "Send the header X-Statusbar-Tenant"),
        ("[budget]\nsteps = 99", "Send the header X-Statusbar-Conversation"),
        ("[budget]\nusd = 99", "Set tokens in place of usd"),
        (quota("dail", 1), "'dial'"),
    ],
)
def test_a_warning_is_logged_once_with_a_cure_that_needs_no_python(proxy, caplog, config, cure):
    http = proxy(Chat([ACME], "Done.", [GLOBEX]).handle, config)
    ChatAgent(http).run(), ChatAgent(http).run()
    assert sum(cure in text for text in warnings_in(caplog)) == 1
    assert not re.search(r"chat\.|bar\.conv|--model", "".join(warnings_in(caplog)))


@pytest.mark.parametrize("loop", [*AGENTS, GeminiAgent])
@streamed_or_not
@named_or_not
def test_a_budget_counts_hidden_turns_and_ends_in_an_error(proxy, loop, stream, headers):
    model = loop.provider([ACME], [ACME], *[[("dial", {"merchant": str(number)})] for number in range(9)])
    agent = loop(proxy(model.handle, ONE_DIAL + "[budget]\nsteps = 5\ntokens = 100_000"), stream, headers=headers)
    with pytest.raises(Exception, match="the budget of steps is spent"):
        agent.run()
    # The second turn is hidden, and the call of the fifth is refused.
    assert (agent.dialled, len(model.requests)) == ({"Acme": 1, "0": 1, "1": 1}, 5)
    assert "budget" in json.dumps(model.contexts[-1][-1])


@named_or_not
def test_a_spent_budget_is_not_retried_and_asks_the_model_no_more(proxy, headers):
    model, sent = Chat(*[[ACME]] * 9), []
    http = proxy(model.handle, "[budget]\nsteps = 3")
    agent = ChatAgent(http, headers=headers)
    with pytest.raises(openai.BadRequestError):
        agent.run()
    http.event_hooks["request"] = [sent.append]
    with pytest.raises(openai.BadRequestError) as raised:
        agent.client().with_options(max_retries=3).chat.completions.create(model="scripted", messages=agent.messages)
    assert (raised.value.code, len(sent), len(model.requests)) == ("budget_exceeded", 1, 3)


def test_dollars_are_counted_at_the_list_price(proxy):
    usage = {"prompt_tokens": 100_000, "completion_tokens": 0}
    model = Script(
        *[{**chat.completion(chat.asks(chat.call("dial", n=n))), "model": "gpt-4o", "usage": usage} for n in "ab"]
    )
    model.replies.append(chat.completion(chat.answer()))
    assert released(http := proxy(model, "[budget]\nusd = 5"), NAMED) == ["a", "b"]
    assert float(spent_at(http).usd) == pytest.approx(0.5, abs=0.001)


@pytest.mark.parametrize("asks", [False, True])
def test_a_stream_shows_usage_only_to_an_agent_that_asked(proxy, asks):
    model, options = Chat(), {"stream_options": {"include_usage": True}} if asks else {}
    request = {**chat.body([chat.user()]), "stream": True, **options}
    text = proxy(model.handle, "[budget]\ntokens = 9999").post(ROUTE, json=request).text
    assert model.requests[0]["stream_options"] == {"include_usage": True}
    assert ("prompt_tokens" in text, '"choices":[]' in text) == (asks, asks)


@pytest.mark.parametrize("loop", WITH_HISTORY)
@streamed_or_not
def test_usage_is_the_last_turns_and_lists_every_turn_that_was_billed(proxy, loop, stream):
    http, texts = proxy(loop.provider([ACME], [ACME]).handle, quota("dial", 0)), []
    http.event_hooks["response"] = [lambda response: texts.append(response.read().decode())]
    assert loop(http, stream).run().tokens == (10, 2)
    billed, _ = json.JSONDecoder().raw_decode(texts[0].rpartition('"statusbar_turns":')[2])
    assert [turn.get("input_tokens") or turn["prompt_tokens"] for turn in billed] == [10, 10, 10]


def test_a_zero_that_would_not_replace_the_first_turns_cache_count_is_avoided(proxy):
    def turn(usage, *content):
        reply = {**message(*content), "usage": {**usage, "output_tokens": 1}}
        return [{"type": "message_start", "message": reply}, {"type": "message_stop"}]

    first = {"input_tokens": 5, "cache_creation_input_tokens": 130_000, "cache_read_input_tokens": 0}
    second = {"input_tokens": 90, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 130_000}
    use = {"type": "tool_use", "id": "toolu_1", "name": "dial", "input": {}}
    http = proxy(Script(turn(first, use), turn(second)), quota("dial", 0))
    text = http.post("/v1/messages", json={"stream": True, "messages": [chat.user()]}).text
    usage = json.loads(re.search(r"message_delta\ndata: (.*)", text)[1])["usage"]
    assert [usage[key] for key in first] == [90, 130_000, 0]
    assert [turn["cache_read_input_tokens"] for turn in usage["statusbar_turns"]] == [0, 130_000]


@pytest.mark.parametrize("loop", [*AGENTS, GeminiAgent])
@streamed_or_not
@named_or_not
def test_observing_changes_no_byte_and_logs_what_it_would_refuse(proxy, caplog, loop, stream, headers):
    model, upstream, downstream = loop.provider([ACME], [ACME, GLOBEX], [ACME]), [], []

    def handle(request):
        response = model.handle(request)
        upstream.append((request.content, response.read()))
        return response

    http = proxy(handle, ONE_DIAL + "[budget]\ntokens = 9999", mode="observe")
    handle_request = http._transport.handle_request

    def spy(request):
        response = handle_request(request)
        downstream.append((request.content, response.read()))
        return response

    http._transport.handle_request = spy
    assert loop(http, stream, headers=headers).run().dialled == {"Acme": 3, "Globex": 1}
    assert upstream == downstream and len(upstream) == 4
    told = [record.getMessage() for record in caplog.records if record.getMessage().startswith("would_refuse")]
    assert len(told) == 2 and all("target='Acme'" in text for text in told)


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"not JSON", {}),
        (gzip.compress(b'{"messages":  [], "n": 2, "tools": [{}]}'), {"content-encoding": "gzip"}),
        (b'{"messages": []}', {"X-Statusbar-Tenant": ""}),
    ],
    ids=["not JSON", "gzip", "bad tenant"],
)
@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
def test_observing_fails_nothing_that_it_cannot_read(proxy, body, headers, kind):
    def handle(request):
        assert (request.content, request.headers.get("content-encoding")) == (body, headers.get("content-encoding"))
        return httpx2.Response(200, headers={"content-type": kind}, stream=httpx2.ByteStream(reply))

    reply = b'data: {"choices": 7}\n\ndata: [DONE]\n\n'
    assert proxy(handle, 'mode = "observe"\n' + ONE_DIAL).post(ROUTE, content=body, headers=headers).content == reply


@pytest.mark.parametrize("mode", ["show", "observe"])
def test_a_budget_stops_nothing_unless_it_is_enforced(proxy, caplog, mode):
    agent = ChatAgent(proxy(Chat(*[[ACME]] * 5).handle, "[budget]\nsteps = 2", mode=mode), headers=NAMED).run()
    assert agent.dialled == {"Acme": 5} and "limit='budget'" in caplog.text


def test_the_tokens_of_a_side_request_reach_the_store_at_once(proxy, tmp_path):
    config, store = "[budget]\ntokens = 9999", f"sqlite:///{tmp_path}/state.db"
    http = proxy(Chat().handle, config, store=store)
    agent = ChatAgent(http, headers=NAMED).run()
    title = {"model": "scripted", "messages": [chat.user("Write a title.")]}
    response = http.post(ROUTE, json=title, headers={**NAMED, "Authorization": f"Bearer {agent.key}"})
    name = response.headers["x-statusbar-stored-as"]
    stored = StatusBar(store=store, budget=Budget(tokens=9999)).conversation(name).state()
    assert (stored.spent.steps, stored.spent.tokens) == (1, 2 * sum(agent.tokens))
