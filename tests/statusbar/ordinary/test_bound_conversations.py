"""A `Conversation` is exact on any thread, task or generator. Its `with` form names it for unbound objects."""

import asyncio
import gc
import inspect
import uuid
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route
from starlette.testclient import TestClient

from statusbar import NoConversation, Refusal, StatusBar
from tests.support.apis import bars_in, request_in
from tests.support.chat import body, dials, user
from tests.support.talk import ACME, THREE_DIALS, Talk, every_api, limit_warnings, phone

named_or_private = pytest.mark.parametrize("id", ["ticket-42", None], ids=["named", "private"])


@pytest.fixture
def events():
    return []


@pytest.fixture
def bar(events):
    return StatusBar([THREE_DIALS], on_event=events.append)


@every_api
@named_or_private
def test_the_fourth_dial_does_not_run_even_after_a_summary(bar, api, id):
    chat = bar.conversation(id)
    talk, (dial, dialled) = Talk(chat, api), phone(chat)
    for _ in range(3):
        talk.step(dial, ACME)
    assert talk.each_request_extends_the_last()
    summarised = talk.another("Summary: Acme put us on hold.")
    assert isinstance(summarised.step(dial, ACME)[0], Refusal)
    assert 'dial "Acme": 3/3' in summarised.bar
    assert (len(dialled), chat.state().calls, chat.state().refused) == (3, {"dial": 3}, 1)


@every_api
@named_or_private
def test_project_gives_the_bars_of_the_unbound_form_and_leaves_its_input_alone(bar, api, id):
    request = request_in(api, [user(), *dials("Acme", "Globex")])
    before, chat = deepcopy(request), bar.conversation(id)
    assert chat.project(request, api=api) == StatusBar([THREE_DIALS]).project(request, api)
    assert (request, chat.state().calls) == (before, {"dial": 2})


@pytest.mark.parametrize("id", ["ticket-42", 42, uuid.UUID(int=42)], ids=["text", "integer", "uuid"])
def test_objects_with_one_id_are_one_conversation(bar, id):
    phone(bar.conversation(id))[0]("Acme")
    with bar.conversation(id):
        phone(bar)[0]("Acme")
    assert bar.conversation(str(id)).state().calls == {"dial": 2}
    assert bar.conversation("another").state().calls == {}


@pytest.mark.parametrize(("id", "error"), [("", ValueError), (True, TypeError), (4.2, TypeError)])
def test_a_bad_id_raises_at_once(bar, id, error):
    with pytest.raises(error, match="id"):
        bar.conversation(id)


def test_private_conversations_are_separate_and_last_as_long_as_their_guards(bar):
    phones = [phone(bar.conversation()) for _ in range(2)]
    for _ in range(5):
        gc.collect(0)
        for dial, _dialled in phones:
            dial("Acme")
    assert [len(dialled) for _, dialled in phones] == [3, 3]


def test_a_private_conversation_goes_when_its_object_does(bar):
    class Message(dict):
        """Unlike a dict, it can be watched."""

    chat, message = bar.conversation(), Message(user())
    chat.project(body([message]))
    phone(chat)[0]("Acme")
    watched = weakref.ref(message)
    del chat, message
    gc.collect()
    assert watched() is None


def test_forget_refills_an_object_that_is_still_held(bar):
    chat = bar.conversation("ticket-42")
    dial, dialled = phone(chat)
    for _ in range(2):
        for _ in range(4):
            dial("Acme")
        bar.forget("ticket-42")
    assert (len(dialled), chat.state().calls) == (6, {})


def test_a_bound_object_ignores_the_name_in_context(bar, events):
    ann, bob = bar.conversation("ann"), bar.conversation("bob")
    talk, (dial, _) = Talk(ann), phone(ann)
    with bob:
        talk.step(dial, ACME)
        talk.ask("Done.")
    assert (ann.state().calls, bob.state().calls, bob.state().steps) == ({"dial": 1}, {}, 0)
    assert [(event.kind, event.conversation) for event in events] == [("admitted", "ann")]


def test_guard_takes_the_forms_that_it_takes_on_the_bar(bar):
    chat = bar.conversation()

    @chat.guard(name="dial")
    def ring(merchant: str) -> str:
        """Phone a merchant."""
        return "on hold"

    run = chat.guard(lambda what, how: "on hold", dispatcher=True)
    assert [ring("Acme"), run("dial", {"merchant": "Acme"}), run("dial", '{"merchant": "Acme"}')] == ["on hold"] * 3
    assert isinstance(ring("Acme"), Refusal)
    assert (str(inspect.signature(ring)), ring.__doc__) == ("(merchant: str) -> str", "Phone a merchant.")
    with pytest.raises(ValueError, match="merchant"):
        chat.guard(lambda number: "on hold", name="dial")


def test_many_users_calls_on_one_pool_are_each_their_own(bar):
    phones = [phone(bar.conversation(id)) for id in ("ann", "bob", None, None)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda dial: dial("Acme"), [dial for dial, _ in phones] * 20))
    assert [len(dialled) for _, dialled in phones] == [3] * 4


def test_an_object_for_each_request_on_several_workers_holds_one_limit(worker):
    bars = [worker(THREE_DIALS) for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        outputs = list(pool.map(lambda bar: phone(bar.conversation("ticket-42"))[0]("Acme"), bars * 6))
    assert outputs.count("on hold") == 3


@every_api
async def test_twins_whose_requests_and_calls_run_in_child_tasks_are_each_their_own(bar, api):
    async def serve(id):
        chat = bar.conversation(id)
        talk, (dial, dialled) = Talk(chat, api, asynchronous=True), phone(chat)
        for _ in range(5):
            calls = await asyncio.create_task(talk.ask_async(ACME))
            talk.answer(calls, [await asyncio.get_running_loop().run_in_executor(None, dial, "Acme")])
        return len(dialled), chat.state().calls

    assert await asyncio.gather(*map(serve, ("ann", "bob", None, None))) == [(3, {"dial": 3})] * 4


@named_or_private
def test_with_gives_the_object_and_names_it_for_unbound_guards(bar, id):
    chat, (dial, _) = bar.conversation(id), phone(bar)
    with chat as entered:
        dial("Acme")
        with bar.conversation("another"):
            dial("Acme")
        with chat:
            dial("Acme")
    with pytest.raises(NoConversation):
        dial("Globex")
    with chat:
        assert 'dial "Acme": 2/3' in bars_in(bar.project(body([user()])))[-1]
    assert entered is chat
    assert chat.state().calls == {"dial": 2}


@named_or_private
async def test_async_with_may_be_entered_by_several_tasks_at_once(bar, id):
    chat, (dial, dialled) = bar.conversation(id), phone(bar)
    chat.next_bar()  # a guard with no bar has a warning of its own

    async def work(pauses):
        async with chat as entered:
            for _ in range(pauses):
                await asyncio.sleep(0)
            dial("Acme")
        with pytest.raises(NoConversation):
            dial(f"outside {pauses}")
        return entered

    with limit_warnings() as warned:
        assert await asyncio.gather(*map(work, (1, 3, 2, 5, 4))) == [chat] * 5
    assert (dialled.count("Acme"), chat.state().calls, warned) == (3, {"dial": 3}, [])


def test_an_exception_passes_out_of_with_and_the_name_ends(bar):
    with pytest.raises(KeyError), bar.conversation("ticket-42"):
        raise KeyError
    with pytest.raises(NoConversation):
        phone(bar)[0]("Acme")
    assert bar.conversation("ticket-42").state().calls == {}


def streamed(chunks, *users):
    """Starlette runs each step of a sync generator on some thread of a pool, in a fresh copy of the context."""
    app = Starlette(routes=[Route("/{user}", lambda request: StreamingResponse(chunks(request.path_params["user"])))])
    with TestClient(app) as client:
        return [client.get(f"/{user}").text for user in users]


def test_bound_objects_are_exact_in_a_streaming_response(bar):
    def chunks(user):
        chat = bar.conversation(user)
        talk, (dial, _) = Talk(chat), phone(chat)
        for _ in range(5):
            calls = talk.ask(ACME)
            yield ""
            talk.answer(calls, [output := dial("Acme")])
            yield "-" if isinstance(output, Refusal) else "+"

    with limit_warnings() as warned:
        assert streamed(chunks, "ann", "bob", "ann") == ["+++--", "+++--", "-----"]
    assert warned == []


def assert_told_once_of_the_bound_form(warned, events):
    assert len(warned) == len([event for event in events if event.kind == "warning"]) == 1
    assert "guard" in warned[0] and "wrap" in warned[0]


def test_with_in_a_streaming_response_ends_cleanly_runs_no_call_once_it_is_lost_and_the_user_is_told_once(bar, events):
    dial, dialled = phone(bar)

    def chunks(user):
        with bar.conversation(user):
            for _ in range(2):
                try:
                    dial("Acme")
                except NoConversation:
                    yield "!"
                else:
                    yield "."
        yield "end"

    with limit_warnings() as warned:
        assert streamed(chunks, "ann", "bob", "ann") == [".!end"] * 3
    assert len(dialled) == 3
    assert_told_once_of_the_bound_form(warned, events)


@pytest.mark.parametrize("statement", ["with", "async with"])
async def test_an_abandoned_async_generator_closes_cleanly_and_the_user_is_told_once(bar, events, statement):
    async def chunks():
        if statement == "with":
            with bar.conversation("ticket-42"):
                yield "."
        else:
            async with bar.conversation("ticket-42"):
                yield "."

    async def first_of(running):
        return await anext(running)

    with limit_warnings() as warned:
        for running in (chunks(), chunks()):
            await asyncio.create_task(first_of(running))
            await running.aclose()  # from another task, as the event loop does for a generator that was dropped
    assert_told_once_of_the_bound_form(warned, events)


def test_generators_that_take_turns_on_one_thread_are_exact_when_bound(bar):
    def dialling(id):
        dial, _ = phone(bar.conversation(id))
        for _ in range(5):
            yield dial("Acme") == "on hold"

    assert list(zip(dialling("ann"), dialling("bob"), strict=True)) == [(True, True)] * 3 + [(False, False)] * 2
