"""The product as an application holds it: bars on one store, clients, guarded tools and threads."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

import httpx2
from openai import OpenAI

import statusbar
from benchmarks.simulation.case import Case
from benchmarks.simulation.generate import NEW_SETTINGS
from benchmarks.simulation.limits import CALLS, INPUT_TOKENS, KINDS, MODEL, REPLY, SPARE_TOOL, TOOLS
from benchmarks.simulation.reference import Call, Key
from benchmarks.simulation.transcript import Message, marker
from statusbar import Event, Quota, Refusal, StoreError
from statusbar.stores import open_store

MakeBar = Callable[..., Any]
_Result = TypeVar("_Result")

OFFERED = [
    {"type": "function", "function": {"name": tool, "parameters": {"type": "object"}}} for tool in (*TOOLS, SPARE_TOOL)
]


def missing_features() -> list[str]:
    """What the installed release lacks, so that an old one can be run on the rest."""
    if hasattr(statusbar, "Conversation"):
        return []
    kinds = [name for name in KINDS if name not in ("dial", "search", "all", "shared dial", "shared refund")]
    return ["bound", "private", "events", *NEW_SETTINGS, *kinds]


class FaultyStore:
    """Forwards every method of a real store, and raises instead while it is down."""

    def __init__(self, store: object) -> None:
        self.down = False
        self.faults = 0
        # A check against a protocol does not see what `__getattr__` would give.
        for name in dir(store):
            if not name.startswith("_"):
                value = getattr(store, name)
                setattr(self, name, partial(self._forward, value) if callable(value) and name != "close" else value)

    def _forward(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self.down:
            self.faults += 1
            raise StoreError("the store is down")
        return method(*args, **kwargs)


class _Model:
    """Gives the reply that it is told to, behind the real SDK. No socket is opened."""

    def __init__(self) -> None:
        self.reply: Message = {}
        self.received: dict[str, Any] = {}
        self._replies = 0
        http = httpx2.Client(transport=httpx2.MockTransport(self._answer), trust_env=False)
        self.client = OpenAI(api_key="none", base_url="http://model.invalid/v1", http_client=http, max_retries=0)

    def _answer(self, request: httpx2.Request) -> httpx2.Response:
        self.received = json.loads(request.content)
        self._replies += 1
        reason = "tool_calls" if "tool_calls" in self.reply else "stop"
        choices = [{"index": 0, "message": self.reply, "finish_reason": reason}]
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": 0}
        return httpx2.Response(
            200, json={"id": f"chatcmpl-{self._replies}", "model": MODEL, "choices": choices, "usage": usage}
        )


_model = cache(_Model)


class Product:
    def __init__(self, case: Case, url: str, make_bar: MakeBar) -> None:
        self.events: list[Event] = []
        self._case, self._make_bar = case, make_bar
        self._real_store = open_store(url)
        self.store = FaultyStore(self._real_store)
        self._bars: dict[int, Any] = {}
        self._bars_made = 0
        self._private_bar: Any = None
        self._kept: dict[tuple[int, str], tuple[object, Any]] = {}
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._serving = ""
        self._result = ""
        self._executions = 0

    def close(self) -> None:
        for thread in self._threads.values():
            thread.shutdown()
        self._real_store.close()

    def restart(self, worker: int) -> None:
        self._bars.pop(worker, None)

    def bar(self, name: str, worker: int) -> Any:
        kind = self._case.users[name].kind
        if kind == "private":  # it cannot outlive its process, so its process is never restarted
            self._private_bar = self._private_bar or self._worker(0)
            return self._private_bar
        return self._worker(0 if kind == "unnamed" else worker)

    def thread(self, name: str, for_tool: bool = False) -> str:
        threads = self._case.users[name].threads
        return threads if threads == "shared" or (threads == "pool" and for_tool) else name

    def send(self, name: str, worker: int, request: dict[str, Any], reply: Message) -> dict[str, Any]:
        """The request as the model gets it."""
        user = self._case.users[name]

        def send(chat: Any) -> dict[str, Any]:
            body = json.loads(json.dumps(request)) if user.rebuilds else request
            if not user.wrapped:
                return dict(chat.project(body))
            model = _model()
            model.reply = reply
            client = self._keep(chat, "client", lambda: chat.wrap(model.client))
            # `create` takes the same way, after a slow check of each message's type.
            client.post("/chat/completions", body=body, cast_to=object)
            return model.received

        return self._serve(name, worker, send)

    def execute(self, call: Call, worker: int, result: str) -> tuple[int, str, bool]:
        """How many times the tool ran, what the loop was given, and whether that is a refusal."""
        user = self._case.users[call.user]
        arguments = {**call.arguments, **({"user_id": 7} if user.adds_argument else {})}
        self._result, self._executions = result, 0

        def execute(chat: Any) -> Any:
            if user.kind != "events":
                return self._guarded(chat, call.tool)(**arguments)
            decision = chat.admit(call.tool, arguments, call_id=call.id)
            answer = self._tool()() if decision.allowed else decision.refusal
            chat.record(call.tool, arguments, answer, call_id=call.id)
            return answer

        answer = self._serve(call.user, worker, execute, for_tool=True)
        return self._executions, str(answer), isinstance(answer, Refusal)

    def record(self, call: Call, worker: int) -> None:
        self._serve(
            call.user, worker, lambda chat: chat.record(call.tool, call.arguments, call.result, call_id=call.id)
        )

    def next_bar(self, name: str, worker: int) -> str:
        return str(self._serve(name, worker, lambda chat: chat.next_bar()))

    def spend(self, name: str, worker: int) -> None:
        """Report a reply that no wrapped client saw."""
        self._bound(name, self.bar(name, worker)).spend(MODEL, input_tokens=INPUT_TOKENS)

    def grant(self, name: str, worker: int, key: Key) -> None:
        self._bound(name, self.bar(name, worker)).grant(key.limit, target=key.target or None)

    def state(self, name: str, worker: int) -> Any:
        named = self._case.users[name].kind == "named"
        return self._serve(name, worker, lambda chat: chat.state({"messages": []}) if named else chat.state())

    def _tool(self) -> Callable[..., str]:
        def tool(**arguments: Any) -> str:
            self._executions += 1
            return self._result

        return tool

    def _worker(self, worker: int) -> Any:
        case = self._case
        if worker not in self._bars:
            self._bars[worker] = bar = self._make_bar(
                [self._quota(name) for name in case.limits],
                self.store,
                rows=[lambda: ("account", marker(self._serving))] if case.own_row else [],
                on_store_error=case.on_store_error,
                refresh_every=case.refresh_every,
                max_tokens=2000,  # room for every row
                on_event=self.events.append,
                **self._new_settings(),
            )
            self._bars_made += 1
            # Applications guard their tools at start-up, and a bar reads a shared count only for a guarded tool.
            stored = [KINDS[name] for name in case.limits if KINDS[name].scope != "conversation"]
            for tool, arguments in CALLS.values():
                if any(limit.matches(tool, arguments) for limit in stored):
                    self._guarded(bar, tool)
        return self._bars[worker]

    def _quota(self, name: str) -> Quota:
        settings = dict(KINDS[name].quota)
        if self._case.names:
            settings["name"] = name
            if self._bars_made % 2:
                settings["tool"] = [*KINDS[name].tools, SPARE_TOOL]
        return Quota(limit=self._case.limits[name], **settings)

    def _new_settings(self) -> dict[str, Any]:
        """Only those that the case uses, since an old release takes none."""
        settings: dict[str, Any] = {} if self._case.mode == "enforce" else {"mode": self._case.mode}
        if self._case.budget:
            kind, replies = self._case.budget
            amounts: dict[str, Any] = {kind: replies * REPLY[kind]}
            settings["budget"] = statusbar.Budget(**amounts)
        return settings

    def _conversation(self, name: str, bar: Any) -> Any:
        users = self._case.users
        tenant = users[name].tenant
        if users[name].kind == "private":
            return bar.conversation(tenant=tenant)
        if tenant is None:
            return bar.conversation(name)
        # Each tenant numbers its own, so one id names several conversations.
        return bar.conversation([other for other in users if users[other].tenant == tenant].index(name), tenant=tenant)

    def _guarded(self, chat: Any, tool: str) -> Any:
        return self._keep(chat, tool, lambda: chat.guard(self._tool(), name=tool))

    def _keep(self, owner: object, what: str, make: Callable[[], Any]) -> Any:
        if (id(owner), what) not in self._kept:
            self._kept[id(owner), what] = owner, make()  # holding the owner keeps its id from being used again
        return self._kept[id(owner), what][1]

    def _bound(self, name: str, bar: Any) -> Any:
        user = self._case.users[name]

        def make() -> Any:
            if user.parent:
                parent = self._bound(user.parent, bar)
                if user.kind == "named":
                    return parent
                child = parent.child(name)
                child.guard(self._tool(), name="get_time")  # a child with no guard is taken to use its parent's
                return child
            return self._conversation(name, bar)

        return make() if user.rebuilds and user.kind != "private" else self._keep(bar, name, make)

    def _serve(self, name: str, worker: int, work: Callable[[Any], _Result], for_tool: bool = False) -> _Result:
        """Work runs on real threads, but on one at a time, so a case always takes the same course."""
        user, bar, thread = self._case.users[name], self.bar(name, worker), self.thread(name, for_tool)
        self._serving = name

        def serve() -> _Result:
            if user.kind == "named":
                with self._conversation(user.parent or name, bar):
                    return work(bar)
            return work(bar if user.kind == "unnamed" else self._bound(name, bar))

        if thread not in self._threads:
            self._threads[thread] = ThreadPoolExecutor(1)
        return self._threads[thread].submit(serve).result()
