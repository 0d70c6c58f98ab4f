"""The event loop stays free, and a deadline neither spends a call that never began nor loses a result."""

import asyncio
import threading
from collections import OrderedDict, deque
from contextlib import asynccontextmanager
from dataclasses import make_dataclass

import anyio
import pytest

from statusbar import Budget, Quota, Refusal, StatusBar
from statusbar.stores import MemoryStore
from tests.support.chat import body, dials, user


class Stalling(MemoryStore):
    """Its writes wait while `open` is clear, as on a locked file. It notes the threads that it is used on."""

    blocking = True

    def __init__(self):
        super().__init__()
        self.open, self.reached, self.threads = threading.Event(), threading.Event(), set()
        self.open.set()

    def _wait(self):
        self.threads.add(threading.current_thread().name.partition("_")[0])
        if not self.open.is_set():
            self.reached.set()
        assert self.open.wait(30)

    def admit(self, *arguments):
        self._wait()
        return super().admit(*arguments)

    def append(self, *arguments):
        self._wait()
        return super().append(*arguments)

    async def stalled(self, work):
        """The task of this work, once it waits for the store."""
        task = asyncio.ensure_future(work)
        assert await asyncio.to_thread(self.reached.wait, 30)
        return task


@pytest.fixture
def store():
    yield (store := Stalling())
    store.open.set()


@pytest.fixture
def chat(store):
    chat = StatusBar([Quota("pay", 1), Quota("pay", 1, scope="shared")], store).conversation("c")
    chat.next_bar()
    store.threads.clear()
    return chat


async def pay():
    return "paid"


async def test_each_async_form_does_what_its_plain_one_does_on_the_bars_own_threads(store):
    plain, chat = (
        StatusBar([Quota("dial", 1)], one, budget=Budget(steps=9)).conversation("c") for one in (None, store)
    )
    request = body([user(), *dials("Acme")])
    assert await chat.aproject(request) == plain.project(request)
    assert await chat.aspend("scripted", input_tokens=7) == plain.spend("scripted", input_tokens=7)
    for tool in ("dial", "look"):
        assert await chat.aadmit(tool, {"merchant": "Acme"}) == plain.admit(tool, {"merchant": "Acme"})
    assert await chat.arecord("look", {}, "Error: not found") == plain.record("look", {}, "Error: not found")
    assert await chat.anext_bar() == plain.next_bar()
    assert await chat.aunfinished("Done.") == plain.unfinished("Done.")
    assert store.threads == {"statusbar"}


@pytest.mark.parametrize("way", ["guard", "admit"])
@pytest.mark.parametrize("queued", [0, 3])
async def test_a_call_that_is_cancelled_before_its_tool_starts_costs_nothing(chat, store, way, queued):
    start = chat.guard(pay) if way == "guard" else lambda: chat.aadmit("pay")
    store.open.clear()
    tasks = [await store.stalled(start()), *[asyncio.ensure_future(start()) for _ in range(queued)]]
    await asyncio.sleep(0)
    for task in tasks:
        task.cancel()
    assert all(isinstance(one, asyncio.CancelledError) for one in await asyncio.gather(*tasks, return_exceptions=True))
    store.open.set()
    assert await chat.guard(pay)() == "paid"
    assert isinstance(await chat.guard(pay)(), Refusal) and chat.state().calls == {"pay": 1}


@pytest.mark.parametrize("aside", [False, True])
async def test_a_request_that_is_cancelled_before_it_is_sent_costs_nothing(store, aside):
    chat = StatusBar(store=store, budget=Budget(steps=1, tokens=9000)).conversation("c")
    store.open.clear()
    (task := await store.stalled(chat.abegin(body([user()]), aside=aside))).cancel()
    await asyncio.wait([task])
    store.reached.clear()
    store.open.set()
    async with asyncio.timeout(30):
        while not chat._agent.tally.meter.settled:
            await asyncio.sleep(0.01)
    assert (chat.state().spent.steps, chat.state().spent.tokens) == (0, 0)


@asynccontextmanager
async def asyncios_deadline():
    async with asyncio.timeout(None) as deadline:
        yield lambda: deadline.reschedule(0)


@asynccontextmanager
async def anyios_deadline():
    with anyio.CancelScope() as scope:
        yield scope.cancel
    if scope.cancelled_caught:
        raise TimeoutError


@pytest.mark.parametrize("deadline", [asyncios_deadline, anyios_deadline])
@pytest.mark.parametrize("waits_again", [False, True])
async def test_a_tool_that_returned_gives_its_result_and_the_deadline_still_holds(chat, store, deadline, waits_again):
    got, expire = [], []

    async def pay():
        store.open.clear()
        return "paid"

    async def work():
        try:
            async with deadline() as now:
                expire.append(now)
                got.append(await chat.guard(pay)())
                if waits_again:
                    await asyncio.sleep(30)
        except TimeoutError:
            got.append("timed out")
        await asyncio.sleep(0.01)  # no cancellation is left over

    task = await store.stalled(work())
    expire[0]()
    await task
    assert got == ["paid", "timed out"][: 1 + waits_again]


async def test_a_hung_store_takes_none_of_the_applications_threads(store):
    bar = StatusBar(store=store)
    store.open.clear()
    requests = await store.stalled(asyncio.gather(*[bar.conversation(n).abegin(body([user()])) for n in range(200)]))
    assert await asyncio.wait_for(asyncio.to_thread(int), 20) == 0
    store.open.set()
    assert len(await requests) == 200


async def test_the_loop_does_not_wait_for_a_conversation_that_a_thread_holds():
    chat, held, done = StatusBar().conversation("c"), threading.Event(), threading.Event()

    def hold():
        with chat._agent.journal.lock:
            held.set()
            return done.wait(20)

    holder = asyncio.ensure_future(asyncio.to_thread(hold))
    await asyncio.to_thread(held.wait)
    work = asyncio.gather(chat.guard(pay)(), chat.aproject(body([user()])), chat.arecord("look", {}, "found"))
    with pytest.raises(TypeError):
        await chat.guard(pay)(unknown=1)
    await asyncio.sleep(0.01)
    done.set()
    assert await holder and (await work)[0] == "paid"


@pytest.mark.parametrize(
    ("result", "is_large"),
    [
        ("found", False),
        ({"rows": [1, 2]}, False),
        ("x" * 10**6, True),
        ({"rows": [{"a": 1}] * 10**4}, True),
        (OrderedDict(rows=deque([1] * 10**4)), True),
        (bytearray(10**6), True),
        (make_dataclass("Page", ["text"], slots=True)("x" * 10**6), True),
    ],
    ids=["short text", "small mapping", "long text", "large mapping", "other containers", "bytearray", "slots"],
)
async def test_a_large_result_is_read_off_the_loop_even_with_no_store(monkeypatch, result, is_large):
    chat, threads = StatusBar().conversation(), []
    answer = type(chat._agent).answer
    monkeypatch.setattr(
        type(chat._agent), "answer", lambda *given: threads.append(threading.current_thread()) or answer(*given)
    )

    async def query():
        return result

    assert await chat.guard(query)() is result
    assert [thread is not threading.main_thread() for thread in threads] == [is_large]


@pytest.mark.parametrize(
    ("turns", "content", "is_long"),
    [(2, "busy", False), (500, "busy", True), (2, "x" * 10**6, True)],
    ids=["short", "many turns", "long results"],
)
@pytest.mark.parametrize("named", [False, True])
async def test_a_long_history_is_read_off_the_loop_even_with_no_store(turns, content, is_long, named):
    threads = []
    bar = StatusBar(rows=[lambda: threads.append(threading.current_thread())])
    await (bar.conversation("c") if named else bar).aproject(body([user(), *dials(*["Acme"] * turns, content=content)]))
    assert [thread is not threading.main_thread() for thread in threads] == [is_long]


@pytest.mark.parametrize("rows", [1, 10**4])
@pytest.mark.parametrize("way", ["guard", "admit", "record"])
async def test_large_arguments_are_read_off_the_loop_even_with_no_store(way, rows):
    threads, arguments = set(), {"table": "orders", "rows": [{"a": 1}] * rows}
    quota = Quota("save", 9, per="table", normalize=lambda name: threads.add(threading.current_thread()) or name)
    chat = StatusBar([quota]).conversation()

    async def save(table, rows):
        return "saved"

    if way == "guard":
        await chat.guard(save)(**arguments)
    else:
        await (chat.aadmit("save", arguments) if way == "admit" else chat.arecord("save", arguments, "saved"))
    assert {thread is not threading.main_thread() for thread in threads} == {rows > 1}
