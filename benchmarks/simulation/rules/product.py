"""The product as an application holds it: workers on one store, and tools that end when they are told to."""

import asyncio
import json
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import statusbar
from benchmarks.simulation.product import FaultyStore
from benchmarks.simulation.rules.case import Case, Ending, User
from benchmarks.simulation.rules.menu import CHECKS, RULES, TOOLS, Call, Condition, Quota
from statusbar import Conversation, Event, StatusBar
from statusbar.stores import open_store

STEADY = 2  # the worker that never dies and never loses the store
SOFTENED = json.dumps({"error": "it failed"})  # what a framework makes of a call that has not returned

_OFFERED = [{"type": "function", "function": {"name": tool, "parameters": {"type": "object"}}} for tool in TOOLS]
_REAL_PATH = cache(os.path.realpath)


class Paused(Exception):
    pass


class Deferred(Exception):
    pass


class Interrupted(BaseException):
    """As Ctrl-C is to a tool that is not async."""


def outcome_of(ending: Ending, receipt: str) -> str | BaseException:
    if ending in ("raise", "timeout", "cancel", "pause"):
        return {"raise": ValueError("no"), "timeout": TimeoutError(), "cancel": Interrupted(), "pause": Paused()}[
            ending
        ]
    if ending in ("firm", "timed out"):
        return json.dumps({"error": "card declined" if ending == "firm" else "read timed out"})
    return "Error: card declined" if ending == "prose" else json.dumps({"verified": ending == "ok", "receipt": receipt})


class Attempt:
    """One call on its way through a guard. Its tool stays running until `finish`, unless it is not slow."""

    def __init__(self, outcome: str | BaseException) -> None:
        self.outcome, self.runs = outcome, 0
        self.answer: object = None  # what its caller got, or the exception
        self.task: asyncio.Task[None] | None = None
        self.thread: threading.Thread | None = None
        self.is_in: Any = None  # set once the tool has begun, or the attempt is over
        self.may_end: Any = None

    def tool(self) -> str:
        self.runs += 1
        if self.thread:
            self.is_in.set()
            self.may_end.wait()
        return self._end()

    async def async_tool(self) -> str:
        self.runs += 1
        self.is_in.set()
        await self.may_end.wait()
        return self._end()

    def start(self, enter: Callable[[], Any], loop: asyncio.AbstractEventLoop | None, is_slow: bool) -> None:
        if loop:
            self.is_in, self.may_end = asyncio.Event(), asyncio.Event()
            self.task = loop.create_task(self._await(enter))
            loop.run_until_complete(self.is_in.wait())
        elif is_slow:
            self.is_in, self.may_end = threading.Event(), threading.Event()

            def call() -> None:
                self._call(enter)
                self.is_in.set()

            self.thread = threading.Thread(target=call)
            self.thread.start()
            self.is_in.wait()
        else:
            self._call(enter)

    def finish(self) -> None:
        if self.task:
            self.task.cancel() if isinstance(self.outcome, Interrupted) else self.may_end.set()
            self.task.get_loop().run_until_complete(self.task)
        elif self.thread:
            self.may_end.set()
            self.thread.join()

    def _end(self) -> str:
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        return self.outcome

    def _call(self, enter: Callable[[], Any]) -> None:
        try:
            self.answer = enter()
        except (Exception, Interrupted) as error:
            self.answer = error

    async def _await(self, enter: Callable[[], Any]) -> None:
        try:
            self.answer = await enter()
        except asyncio.CancelledError:
            self.answer = self.outcome
        except Exception as error:
            self.answer = error
        self.is_in.set()


class Worker:
    """Stands for one process."""

    def __init__(self, number: int, bar: StatusBar, store: FaultyStore, pid: int) -> None:
        self.number, self.bar, self.store, self.pid, self.is_alive = number, bar, store, pid, True
        self.chats: dict[str, Conversation] = {}
        self.entries: dict[str, Callable[..., Any]] = {}  # by user: what takes a tool's name, arguments and call id


class Product:
    def __init__(self, case: Case, url: str, is_day: Callable[[], bool]) -> None:
        self.events: list[Event] = []
        self.guarded = [tool for tool in TOOLS if not (case.unguarded and tool in CHECKS)]
        self._case, self._users, self._is_day = case, case.cast(), is_day
        self._store, self._runner = open_store(url), asyncio.Runner()
        self._workers: dict[int, Worker] = {}
        self._processes: list[Worker] = []
        self._attempts: list[Attempt] = []
        self._pid = 0
        # The workers share this process, so each is given a process id of its own, by which the others see it die.
        system = SimpleNamespace(name="posix", getpid=lambda: self._pid, kill=self._probe, uname=os.uname)
        system.path = SimpleNamespace(realpath=_REAL_PATH)
        self._patches = ExitStack()
        self._patches.enter_context(patch("statusbar.conversation.claims.os", system))
        self._patches.enter_context(patch("statusbar.journal.journal._CHECKPOINT_EVERY", case.checkpoint_every))

    def close(self) -> None:
        for number in [*self._workers]:
            self.kill(number)
        for attempt in self._attempts:
            self.finish(attempt)
        self._patches.close()
        self._runner.close()
        self._store.close()

    def _probe(self, pid: int, signal: int) -> None:
        if not self._processes[pid - 1].is_alive:
            raise ProcessLookupError

    # Workers

    def worker(self, number: int) -> Worker:
        if number not in self._workers:
            store = FaultyStore(self._store)
            self._workers[number] = Worker(number, self._new_bar(store), store, len(self._processes) + 1)
            self._processes.append(self._workers[number])
        return self._workers[number]

    def is_down(self, number: int) -> bool:
        return number in self._workers and self._workers[number].store.down

    def kill(self, number: int) -> None:
        if worker := self._workers.pop(number, None):
            worker.is_alive, worker.store.down = False, True

    def chat(self, worker: Worker, name: str) -> Conversation:
        user, self._pid = self._users[name], worker.pid
        if name not in worker.chats:
            if user.parent:
                chat = self.chat(worker, user.parent).child(name)
            else:
                chat = worker.bar.conversation(None if user.is_private else name, tenant=user.tenant)
            worker.chats[name] = chat
            if user.way not in ("record", "admit"):
                worker.entries[name] = self._guards(chat, user)
        return worker.chats[name]

    def _new_bar(self, store: Any) -> StatusBar:
        case, quotas, rules = self._case, list[Any](), list[Any]()
        for name, rule in RULES.items():
            if name in case.rules:
                settings = {**rule.settings, "per": rule.own.per, "name": name}
                settings |= {"check": self._check(rule)} if isinstance(rule, Condition) else {}
                made = getattr(statusbar, type(rule).__name__)(rule.own.tool, **settings)
                (quotas if isinstance(rule, Quota) else rules).append(made)
        return StatusBar(
            quotas,
            store,
            rules=rules,
            on_store_error="allow" if case.lenient and not quotas else "refuse",
            refresh_every=case.refresh_every,
            max_tokens=2000,  # room for every row
            on_event={"refused": self.events.append},
        )

    def _check(self, rule: Condition) -> Callable[[Any], object]:
        def check(call: Any) -> object:
            return rule.check(self._is_day(), call.tenant, call.arguments)

        async def async_check(call: Any) -> object:
            return check(call)

        return async_check if rule.is_async else check

    # Calls

    def start(self, worker: Worker, name: str, call: Call, id: str, attempt: Attempt, is_slow: bool) -> None:
        self.chat(worker, name)
        self._attempts.append(attempt)
        enter = partial(worker.entries[name], call.tool, dict(call.arguments), id)
        attempt.start(enter, self._runner.get_loop() if self._users[name].is_async else None, is_slow)

    def finish(self, attempt: Attempt) -> None:
        attempt.finish()
        for worker in self._processes if isinstance(attempt.outcome, Interrupted) else ():
            worker.bar._runtime.threads.wait()  # a cancelled call's outcome is written in the background

    def use(self, worker: Worker, name: str, method: str, *arguments: Any, **options: Any) -> Any:
        """Calls a method of the conversation, in its async form if the user is async."""
        chat = self.chat(worker, name)
        if self._users[name].is_async:
            return self._runner.get_loop().run_until_complete(getattr(chat, f"a{method}")(*arguments, **options))
        return getattr(chat, method)(*arguments, **options)

    def send(self, worker: Worker, name: str, messages: list[dict[str, Any]]) -> Any:
        return self.use(worker, name, "project", {"model": "m", "messages": messages, "tools": _OFFERED})["messages"]

    def _guards(self, chat: Conversation, user: User) -> Callable[..., Any]:
        guard: Any = partial(chat.guard, pauses=(Paused,), defers=(Deferred,))

        @cache
        def tool(name: str) -> Any:
            def run(**arguments: Any) -> str:
                return self._attempts[-1].tool()

            async def async_run(**arguments: Any) -> str:
                return await self._attempts[-1].async_tool()

            function = async_run if user.is_async else run
            return function if user.way == "dispatcher" else guard(function, name=name)

        softened = (ValueError, TimeoutError) if user.way == "nested" else ()

        def execute(name: str, arguments: Any, call_id: str) -> Any:
            try:
                return tool(name)(**arguments)
            except softened:
                return SOFTENED

        async def async_execute(name: str, arguments: Any, call_id: str) -> Any:
            try:
                return await tool(name)(**arguments)
            except softened:
                return SOFTENED

        function: Callable[..., Any] = async_execute if user.is_async else execute
        return function if user.way == "guard" else guard(function, dispatcher=True, tools=dict.fromkeys(self.guarded))
