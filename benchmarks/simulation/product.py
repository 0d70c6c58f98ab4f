"""The product as an application holds it: bars on one store, clients and guarded tools."""

import asyncio
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

from openai import APITimeoutError, InternalServerError

from benchmarks.simulation.case import BudgetKind, Case, User
from benchmarks.simulation.limits import BUDGET_UNITS, KINDS, SPARE_TOOL, TOOLS, Amount
from benchmarks.simulation.model import MODEL, Script, Usage, server
from benchmarks.simulation.reference import Call, Key
from benchmarks.simulation.transcript import Message, marker
from statusbar import Budget, Conversation, Event, Quota, StatusBar, StoreError
from statusbar.stores import open_store

MakeBar = Callable[..., StatusBar]

OFFERED = [
    {"type": "function", "function": {"name": tool, "parameters": {"type": "object"}}} for tool in (*TOOLS, SPARE_TOOL)
]


def arguments_of(user: User, call: Call) -> Message:
    return {**call.arguments, **({"user_id": 7} if user.adds_argument else {})}


class FaultyStore:
    """Forwards every method of a real store, and raises instead while it is down."""

    def __init__(self, store: object) -> None:
        self.down = False
        # A check against a protocol does not see what `__getattr__` would give.
        for name in dir(store):
            if not name.startswith("_"):
                value = getattr(store, name)
                setattr(self, name, partial(self._forward, value) if callable(value) and name != "close" else value)

    def _forward(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self.down:
            raise StoreError("the store is down")
        return method(*args, **kwargs)


class ToolFailed(Exception):
    pass


class Execution:
    """One attempt at a call. An async tool stays running until `finish`."""

    def __init__(self, result: str | ToolFailed) -> None:
        self.runs = 0
        self.answer: object = None  # what the loop was given, or the exception
        self.task: asyncio.Task[None] | None = None
        self.paused = asyncio.Event()  # the tool has begun, or the attempt is over
        self._released = asyncio.Event()
        self._result = result

    def tool(self) -> str:
        self.runs += 1
        return self._outcome()

    async def async_tool(self) -> str:
        self.runs += 1
        self.paused.set()
        await self._released.wait()
        return self._outcome()

    def finish(self, cancel: bool) -> None:
        if self.task:
            if cancel and self.runs:
                self.task.cancel()
            self._released.set()
            self.task.get_loop().run_until_complete(self.task)

    def _outcome(self) -> str:
        if isinstance(self._result, ToolFailed):
            raise self._result
        return self._result


class Product:
    def __init__(self, case: Case, url: str, make_bar: MakeBar) -> None:
        self.events: list[Event] = []
        self._case, self._users, self._make_bar = case, case.cast(), make_bar
        self._guardable = [tool for tool in TOOLS if tool not in case.unguarded]
        self._real_store = open_store(url)
        self.store = FaultyStore(self._real_store)
        self._bars: dict[int, StatusBar] = {}
        self._bars_made = 0
        self._unstored: dict[str, Conversation] = {}  # private ones, and those that `begin` gave
        self._kept: dict[tuple[int, object], tuple[object, Any]] = {}
        self._replies: dict[str, Callable[[], None]] = {}
        self._runner = asyncio.Runner()
        self._serving = ""
        self._execution = Execution("")

    def close(self) -> None:
        self._runner.close()
        self._real_store.close()

    def wait(self) -> None:
        """A cancelled call's outcome is written in the background, and a seed must not depend on when."""
        for bar in self._bars.values():
            bar._runtime.threads.wait()

    def restart(self, worker: int) -> None:
        self._bars.pop(worker, None)

    def bar(self, worker: int) -> StatusBar:
        if worker not in self._bars:
            self._bars[worker] = self._new_bar()
        return self._bars[worker]

    # Requests

    def send(self, name: str, worker: int, request: Message, script: Script) -> Any:
        """The request as the model gets it. Only a wrapped client has taken in the outcome by then."""
        user = self._users[name]
        body = json.loads(json.dumps(request)) if user.rebuilds else request
        source, block = self._source(name, worker, for_request=True)
        with block:
            if user.via == "wrap":
                return self._through_client(source, body, script)
            if user.via == "project":
                sent = source.project(body)
                if user.reports and not script.fate:
                    self._replies[name] = partial(self.spend, name, worker, script.usage(sent))
                return sent
            wait_for = self._runner.get_loop().run_until_complete
            call = wait_for(source.abegin(body)) if user.is_async else source.begin(body)
            if user.kind == "adapter" and "tools" in request:
                self._unstored[name] = self._with_guards(name, call.conversation)
            if script.fate != "lost":
                failure = 503 if script.fate == "rejected" else TimeoutError()
                outcome = failure if script.fate else script.response(call.request)
                tell, atell = (call.fail, call.afail) if script.fate else (call.complete, call.acomplete)
                self._replies[name] = lambda: wait_for(atell(outcome)) if user.is_async else tell(outcome)
            return call.request

    def deliver(self, name: str) -> None:
        """Tell the bar the outcome of a request that went through `project` or `begin`."""
        if reply := self._replies.pop(name, None):
            reply()

    def spend(self, name: str, worker: int, usage: Usage) -> None:
        self.chat(name, worker).spend(MODEL, input_tokens=usage.prompt, output_tokens=usage.output)

    def add_budget(self, name: str, worker: int, kind: BudgetKind, amount: Amount) -> None:
        parts: dict[str, Any] = {kind: amount}
        self.chat(name, worker).add_budget(**parts)

    def _through_client(self, source: Any, body: Message, script: Script) -> Message:
        model = server()
        model.script = script
        client = self._keep(source, "client", lambda: source.wrap(model.client))
        with suppress(InternalServerError, APITimeoutError):
            # `create` takes the same way, after a slow check of each message's type.
            client.post("/chat/completions", body=body, cast_to=object)
        return model.received

    # Calls

    def start(self, name: str, worker: int, call: Call, result: str | ToolFailed) -> Execution:
        user = self._users[name]
        arguments = arguments_of(user, call)
        owner = user.parent if user.parent and user.role == "borrower" else name
        source, block = self._source(owner, worker, for_request=False)
        is_async = user.is_async and user.guards != "admit"
        enter: Callable[[], Any]
        if user.guards == "admit":
            enter = partial(self._admit_and_record, source, call, arguments)
        elif user.guards in ("early", "late"):
            enter = partial(self._guard(source, call.tool, is_async), **arguments)
        else:
            enter = partial(self._dispatcher(source, user.guards, is_async), call.tool, arguments, call.id)
        self._execution = execution = Execution(result)
        if is_async:
            loop = self._runner.get_loop()
            execution.task = loop.create_task(_attend(execution, block, enter))
            loop.run_until_complete(execution.paused.wait())
            return execution
        try:
            with block:
                execution.answer = enter()
        except Exception as error:
            execution.answer = error
        return execution

    def _admit_and_record(self, chat: Conversation, call: Call, arguments: Message) -> object:
        decision = chat.admit(call.tool, arguments, call_id=call.id)
        try:
            answer: object = self._execution.tool() if decision.allowed else decision.refusal
        except ToolFailed as error:
            answer = error
        chat.record(call.tool, arguments, answer, call_id=call.id)
        return answer

    def _guard(self, source: Any, name: str, is_async: bool) -> Any:
        def tool(**arguments: Any) -> str:
            return self._execution.tool()

        async def async_tool(**arguments: Any) -> str:
            return await self._execution.async_tool()

        return self._keep(source, (name, is_async), lambda: source.guard(async_tool if is_async else tool, name=name))

    def _dispatcher(self, chat: Any, guards: str, is_async: bool) -> Any:
        def execute(name: str, arguments: Message, call_id: str | None) -> Any:
            return self._guard(chat, name, False)(**arguments) if guards == "nested" else self._execution.tool()

        async def async_execute(name: str, arguments: Message, call_id: str | None) -> Any:
            if guards == "nested":
                return await self._guard(chat, name, True)(**arguments)
            return await self._execution.async_tool()

        listed = {} if guards == "dispatcher" else {"tools": dict.fromkeys(self._guardable)}
        function = async_execute if is_async else execute
        return self._keep(chat, is_async, lambda: chat.guard(function, dispatcher=True, **listed))

    def grant(self, name: str, worker: int, key: Key) -> None:
        self.chat(name, worker).grant(key.limit, target=key.target or None)

    # Bars and conversations

    def chat(self, name: str, worker: int) -> Conversation:
        user, self._serving = self._users[name], name
        if user.parent:
            parent, self._serving = self.chat(user.parent, worker), name
            if user.role == "tab":
                return parent
            child: Conversation = self._keep(parent, ("child", name), lambda: parent.child(name))
            return child if user.role == "borrower" else self._with_guards(name, child)
        if user.kind == "private" and name not in self._unstored:  # it stays with its bar through any restart
            self._unstored[name] = self._with_guards(name, self.bar(0).conversation(tenant=user.tenant))
        if not user.is_stored:
            return self._unstored[name]
        # Each tenant numbers its own, so one id names several conversations.
        id = [other for other in self._users if self._users[other].tenant == user.tenant].index(name)
        make = partial(self.bar(worker).conversation, id, tenant=user.tenant)
        return self._with_guards(name, make() if user.rebuilds else self._keep(self.bar(worker), name, make))

    def _with_guards(self, name: str, chat: Conversation) -> Conversation:
        user = self._users[name]
        if user.guards == "early":
            for tool in self._guardable:
                self._guard(chat, tool, user.is_async)
        elif user.guards in ("dispatcher", "listed", "nested"):
            self._dispatcher(chat, user.guards, user.is_async)
        return chat

    def _source(self, name: str, worker: int, for_request: bool) -> tuple[Any, AbstractContextManager[Any]]:
        """The object whose methods this user calls, and the block that it calls them in."""
        kind, self._serving = self._users[name].kind, name
        if kind == "named":
            return self.bar(worker), self.chat(name, worker)
        if kind == "unnamed" or (kind == "adapter" and for_request):
            return self.bar(worker), nullcontext()
        return self.chat(name, worker), nullcontext()

    def _new_bar(self) -> StatusBar:
        case = self._case
        size: dict[str, Any] = {kind: units * BUDGET_UNITS[kind] for kind, units in case.budget.items()}
        bar = self._make_bar(
            [self._quota(name) for name in case.limits],
            self.store,
            mode=case.mode,
            budget=Budget(**size) if size else None,
            guarded=self._guardable if case.declares else (),
            rows=[lambda: ("account", marker(self._serving))] if case.own_row else [],
            on_store_error=case.on_store_error,
            refresh_every=case.refresh_every,
            max_tokens=2000,  # room for every row
            on_event=self.events.append,
        )
        self._bars_made += 1
        if any(user.kind in ("named", "unnamed") for user in self._users.values()):
            for tool in self._guardable:  # as an application does at start-up
                self._guard(bar, tool, False)
        return bar

    def _quota(self, name: str) -> Quota:
        settings = dict(KINDS[name].quota)
        if self._case.names:
            settings["name"] = name
            if self._bars_made % 2:
                settings["tool"] = [*KINDS[name].patterns, SPARE_TOOL]
        return Quota(limit=self._case.limits[name], **settings)

    def _keep(self, owner: object, what: object, make: Callable[[], Any]) -> Any:
        if (id(owner), what) not in self._kept:
            self._kept[id(owner), what] = owner, make()  # holding the owner keeps its id from being used again
        return self._kept[id(owner), what][1]


async def _attend(execution: Execution, block: Any, enter: Callable[[], Any]) -> None:
    try:
        async with block:
            execution.answer = await enter()
    except (Exception, asyncio.CancelledError) as error:
        execution.answer = error
    execution.paused.set()
