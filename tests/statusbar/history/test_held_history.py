"""Histories that the provider holds, through the real SDK against a scripted Responses server."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import httpx2
import pytest

from statusbar import Quota, Refusal, StatusBar
from tests.support.agents import bare_phone
from tests.support.apis import bars_in
from tests.support.providers import DIAL, ResponsesProvider, each_extends_the_last, typed_phone

API = "openai_responses"
UNKNOWN = "earlier calls: unknown"
PRIVATE = "a conversation with no id"
named_or_not = pytest.mark.parametrize("name", [None, PRIVATE, "ada"])
named_or_private = pytest.mark.parametrize("name", [PRIVATE, "ada"])


class Worker:
    """One process. With no conversation its tool has no guard, so the history counts the calls."""

    def __init__(self, provider, store=None, name=None, guards=True, **settings):
        self.provider, self.name = provider, name
        guards = guards and name is not None
        quota = Quota("dial", 3, per="merchant", on_limit="refuse" if guards else "show")
        self.bar = StatusBar([quota], store, **settings)
        self.private = self.bar.conversation()
        self.client = self.bar.wrap(provider.client(max_retries=0))
        self.dial, self.dialled = typed_phone(self.bar) if guards else bare_phone("no answer")

    def scope(self):
        if self.name == PRIVATE:
            return self.private
        return self.bar.conversation(self.name) if self.name else nullcontext()

    def ask(self, input="Get my refund.", after=None, stream=False, **options):
        if after:
            options["previous_response_id"] = after.id
        with self.scope():
            response = self.client.responses.create(model="m", input=input, stream=stream, **options)
            return list(response)[-1].response if stream else response

    def run(self, response):
        with self.scope():
            return [
                {
                    "type": "function_call_output",
                    "call_id": item.call_id,
                    "output": self.dial(**json.loads(item.arguments)),
                }
                for item in response.output
                if item.type == "function_call"
            ]

    def step(self, response, **options):
        return self.ask(self.run(response) or "Go on.", None if "conversation" in options else response, **options)

    def state(self, response):
        with self.scope():
            return self.bar.state({"previous_response_id": response.id}, API)


def newest_bar(provider):
    (bar,) = bars_in(provider.requests[-1])
    return bar


@pytest.fixture
def provider():
    return ResponsesProvider(*[[DIAL]] * 20)


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/state.db"


@named_or_not
@pytest.mark.parametrize("stream", [False, True])
def test_a_chain_is_counted_and_only_the_new_part_is_sent(provider, name, stream):
    worker = Worker(provider, name=name)
    response = worker.ask(stream=stream)
    assert isinstance(provider.requests[0]["input"], str)
    for used in (1, 2, 3, 3 if name else 4):
        response = worker.step(response, stream=stream)
        assert len(provider.requests[-1]["input"]) == 1 and f"{used}/3" in newest_bar(provider)
    assert len(worker.dialled) == (3 if name else 4)
    assert worker.state(response).complete


@pytest.mark.parametrize("by", ["response", "conversation"])
@pytest.mark.parametrize("workers", ["unnamed", "named", "restarted", "alternating"])
@pytest.mark.parametrize("seed", range(3))
def test_the_model_reads_what_it_would_with_the_whole_history_resent(by, workers, seed, store):
    rng = random.Random(seed)
    calls = [("dial", {"merchant": merchant}) for merchant in ("Acme", "Bolt", "Core")]
    turns = [rng.choices(calls, k=rng.randint(1, 3)) if rng.random() < 0.75 else "Anything else?" for _ in range(12)]

    whole = ResponsesProvider(*turns)
    worker, history = (
        Worker(whole, name=None if workers == "unnamed" else PRIVATE, max_steps=20),
        [{"role": "user", "content": "Get my refund."}],
    )
    for _ in turns:
        response = worker.ask(history)
        history += [item.to_dict() for item in response.output]
        history += worker.run(response) or [{"role": "user", "content": "Go on."}]

    held = ResponsesProvider(*turns)
    count = {"restarted": len(turns), "alternating": 2}.get(workers, 1)
    pool = [Worker(held, store, None if workers == "unnamed" else "ada", max_steps=20) for _ in range(count)]
    options = {"conversation": pool[0].client.conversations.create().id} if by == "conversation" else {}
    response = pool[0].ask(**options)
    for turn in range(1, len(turns)):
        response = pool[turn % count].step(response, **options)
    assert bars_in(held.contexts[-1]) == bars_in(whole.contexts[-1])
    assert each_extends_the_last(held.contexts)


@named_or_private
def test_an_unknown_parent_is_said_to_be_unknown_and_counting_goes_on(provider, name):
    response = Worker(provider).ask()
    worker = Worker(provider, name=name)
    response = worker.step(response)
    assert UNKNOWN in newest_bar(provider)
    for _ in range(5):
        response = worker.step(response)
    assert len(worker.dialled) <= 4 and "3/3" in newest_bar(provider)
    assert not worker.state(response).complete


@named_or_not
@pytest.mark.parametrize("by", ["response", "conversation"])
def test_a_retry_sends_the_same_bytes_and_spends_nothing(name, by):
    provider = ResponsesProvider([DIAL], [DIAL], httpx2.Response(500), [DIAL])
    worker = Worker(provider, name=name)
    options = {"conversation": worker.client.conversations.create().id} if by == "conversation" else {}
    response = worker.step(worker.ask(**options), **options)
    outputs, options = worker.run(response), options or {"after": response}
    with pytest.raises(Exception, match="500"):
        worker.ask(outputs, **options)
    worker.ask(outputs, **options)
    assert provider.requests[-1] == provider.requests[-2] and "2/3" in newest_bar(provider)


def test_so_does_a_retry_from_a_new_process(store):
    provider = ResponsesProvider([DIAL], [DIAL], httpx2.Response(500), [DIAL])
    first, second = (Worker(provider, store, "ada", max_steps=9) for _ in range(2))
    response = first.step(first.ask())
    outputs = first.run(response)
    with pytest.raises(Exception, match="500"):
        first.ask(outputs, response)
    response = second.ask(outputs, response)
    assert provider.requests[-1] == provider.requests[-2]
    second.step(response)
    assert "3/3" in newest_bar(provider)


@pytest.mark.parametrize(("name", "on_the_branch", "on_the_trunk"), [(None, "2/3", "3/3"), ("ada", "3/3", "3/3")])
def test_a_branch_counts_its_own_path_unless_the_conversation_has_a_name(name, on_the_branch, on_the_trunk):
    provider = ResponsesProvider([DIAL], "Again?", [DIAL], [DIAL], "No luck.", [DIAL])
    worker = Worker(provider, name=name)
    fork = worker.step(worker.ask())
    trunk = worker.step(worker.step(worker.ask("Yes.", fork)))
    worker.step(worker.ask("Once only.", fork))
    assert on_the_branch in newest_bar(provider)
    worker.ask("Where are we?", trunk)
    assert on_the_trunk in newest_bar(provider) and UNKNOWN not in newest_bar(provider)
    assert len(worker.dialled) == (3 if name else 4)


@pytest.mark.parametrize("names", [(None, None), ("ada", "bob")])
def test_two_users_in_turn_on_one_thread_do_not_mix(provider, names):
    worker, waiting = Worker(provider, name=names[0]), []
    for worker.name in names:
        response = worker.ask()
        waiting.append((worker.run(response), response))
    for used in (1, 2, 3, 3 if names[0] else 4):
        for index, worker.name in enumerate(names):
            response = worker.ask(*waiting[index])
            waiting[index] = worker.run(response), response
            assert f"{used}/3" in newest_bar(provider)
    assert len(worker.dialled) == (6 if names[0] else 10)


@named_or_private
def test_each_request_may_come_from_a_new_thread(provider, name):
    worker = Worker(provider, name=name)
    response = worker.ask()
    for _ in range(5):
        with ThreadPoolExecutor(1) as pool:
            response = pool.submit(worker.step, response).result()
    assert len(worker.dialled) == 3 and "3/3" in newest_bar(provider)


def test_another_names_response_is_not_read(provider):
    worker = Worker(provider, name="ada")
    response = worker.step(worker.step(worker.ask()))
    worker.name = "bob"
    worker.ask("Hello.", response)
    assert UNKNOWN in newest_bar(provider) and "Acme" not in newest_bar(provider)


def test_a_chain_keeps_its_name_until_it_is_forgotten(provider):
    worker = Worker(provider, name="ada", guards=False)
    response = worker.step(worker.ask())
    worker.name = None
    response = worker.step(response)
    assert "2/3" in newest_bar(provider)
    worker.bar.forget("ada")
    worker.ask("Hello.", response)
    assert UNKNOWN in newest_bar(provider) and "Acme" not in newest_bar(provider)


@named_or_not
def test_items_put_in_a_conversation_by_hand_are_counted(provider, name):
    def dialled(id):
        made = {"type": "function_call", "call_id": id, "name": "dial", "arguments": '{"merchant": "Acme"}'}
        return [made, {"type": "function_call_output", "call_id": id, "output": "no answer"}]

    provider.turns[:1] = ["Shall I dial?"]
    worker = Worker(provider, name=name, guards=False)
    conversation = worker.client.conversations.create(items=dialled("a"))
    worker.ask(conversation={"id": conversation.id})
    assert "1/3" in newest_bar(provider)
    worker.client.conversations.items.create(conversation.id, items=dialled("b"))
    worker.ask(conversation=conversation.id)
    assert "2/3" in newest_bar(provider) and UNKNOWN not in newest_bar(provider)


@named_or_not
def test_a_conversation_that_someone_else_moved_on_is_no_longer_fully_known(provider, name):
    worker, outsider = Worker(provider, name=name), Worker(provider)
    options = {"conversation": worker.client.conversations.create().id}
    worker.step(outsider.step(worker.ask(**options), **options), **options)
    assert UNKNOWN in newest_bar(provider)


@named_or_not
def test_a_background_response_is_read_when_it_is_fetched(provider, name):
    worker = Worker(provider, name=name)
    worker.step(worker.client.responses.retrieve(worker.ask(background=True).id))
    assert "1/3" in newest_bar(provider) and UNKNOWN not in newest_bar(provider)


def test_one_fetched_elsewhere_is_unknown(provider):
    worker = Worker(provider)
    worker.step(provider.client().responses.retrieve(worker.ask(background=True).id))
    assert UNKNOWN in newest_bar(provider)


def test_a_bar_in_its_own_message_is_sent_once(provider):
    worker = Worker(provider, placement="message")
    worker.step(worker.step(worker.ask()))
    output, bar = provider.requests[-1]["input"]
    assert output["output"] == "no answer" and "2/3" in bar["content"]


def test_a_loop_that_posts_its_own_json_is_limited_once_it_has_a_name(provider):
    worker = Worker(provider, name="ada")
    client, request = provider.client(), {"model": "m", "input": "Get my refund."}
    for _ in range(5):
        with worker.scope():
            response = client.responses.create(**worker.bar.project(request, API))
        request = {"model": "m", "input": worker.run(response), "previous_response_id": response.id}
    assert len(worker.dialled) == 3 and isinstance(request["input"][0]["output"], Refusal)
    assert "3/3" in "".join(bars_in(provider.contexts[-1]))


def test_a_new_process_knows_that_an_output_goes_to_the_models_program(store):
    made = {"type": "function_call", "call_id": "a", "name": "dial", "arguments": '{"merchant": "Acme"}'}
    output = [{**made, "caller": {"type": "program", "caller_id": "p"}}]
    provider = ResponsesProvider(
        httpx2.Response(200, json={"id": "r", "status": "completed", "output": output}), [DIAL]
    )
    first, second = (Worker(provider, store, "ada") for _ in range(2))
    response = second.step(first.ask())
    assert provider.requests[-1]["input"][0]["output"] == "no answer"
    second.step(response)
    assert "2/3" in newest_bar(provider)
