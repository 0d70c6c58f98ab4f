"""Named conversations as a release stored them, each left at a point from which a test goes on."""

import gzip
import itertools
import json
import tempfile
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from statusbar import LoopRule, Quota, Refusal, StatusBar
from statusbar.stores import open_store
from tests.support.apis import APIS, FIELD, request_in
from tests.support.chat import Scripted, answer, ask, asks, call, result, run_rounds, user
from tests.support.providers import DIAL, AnthropicProvider, ResponsesProvider

CENTURY = 100 * 365 * 86400
QUOTAS = [
    Quota("dial", 3, per="merchant"),
    Quota("email", 1),
    Quota("pay", 2, refund_failures=True),
    Quota("sms", 2, window=CENTURY),
    # Each way to write a shared quota gives its count another name in the store.
    Quota("refund", 3, scope="shared", refund_failures=True),
    Quota("page", 2, per="to", scope="shared", window=CENTURY),
    Quota("post_*", 2, per=("to.id", "topic"), scope="shared"),
    Quota("write", 2, per="path", normalize="exact", scope="shared"),
    Quota("fax", 2, per="to", normalize=lambda text: text[-4:], scope="shared"),
    Quota("invite", 2, per=lambda arguments: arguments["to"].partition("@")[2], scope="shared"),
    Quota("invite", 3, per=lambda arguments: arguments["to"].partition("@")[0], scope="shared"),
]
SHARED_CALLS = {
    "refund": {},
    "page": {"to": "Ann"},
    "post_note": {"to": {"id": 7}, "topic": "商家"},
    "write": {"path": "A.txt"},
    "fax": {"to": "+1 555 0100"},
    "invite": {"to": "ann@acme.test"},
}
TODOS = [{"content": "refund from 商家", "status": "in_progress"}, {"content": "report", "status": "pending"}]
TIMEOUT = "Error: connection timed out"


def new_bar(store, **settings):
    return StatusBar(QUOTAS, store, targets={"read": "path"}, loops=[LoopRule("poll", block=True)], **settings)


class Loop:
    """An agent's loop that keeps Chat Completions messages, and sends them in any API's form."""

    def __init__(self, bar, api="openai_chat", history=None, ids="old"):
        self.bar, self.api, self.history = bar, api, history or [user()]
        self.ids = (f"call_{ids}_{number}" for number in itertools.count())
        self.sent, self.sent_messages = None, 0

    def request(self):
        return request_in(self.api, self.history)

    def send(self):
        self.sent, self.sent_messages = self.bar.project(self.request(), self.api), len(self.history)
        return self.sent

    def run(self, tool, reply="ok", /, **arguments):
        """Runs a guarded tool, and leaves the history as it is."""

        def function(**_):
            if isinstance(reply, Exception):
                raise reply
            return reply

        return self.bar.guard(function, name=tool)(**arguments)

    def step(self, tool, reply="ok", /, *, guarded=True, id=None, width=1, **arguments):
        """One request, the model's calls and their results, which are not sent yet. Returns the last result."""
        self.send()
        calls = [call(tool, next(self.ids) if id is None else id, **arguments) for _ in range(width)]
        outputs = [self.run(tool, reply, **arguments) if guarded else reply for _ in calls]
        self.history += [asks(*calls), *map(result, calls, outputs)]
        return outputs[-1]

    def dial(self, reply="on hold", **options):
        return self.step("dial", reply, merchant="Acme", **options)

    def say(self, text="Go on."):
        self.history += [answer("Not yet."), user(text)]
        self.send()


def mixed(loop):
    loop.step("write_todos", "Saved.", guarded=False, todos=TODOS)
    loop.dial(TIMEOUT)
    loop.dial(guarded=False)
    loop.step("email", width=2)
    loop.step("pay", "Error: card declined")
    loop.step("pay")
    loop.step("sms")
    loop.step("read", guarded=False, path="Notes.txt")
    loop.say()


def refused(loop):
    loop.dial(width=2)
    loop.dial(width=2)
    loop.dial()
    loop.send()


def refusal_not_sent(loop):
    loop.dial(width=3)
    loop.dial()


def result_not_sent(loop):
    loop.dial()
    loop.dial("ringing")


def refund_not_sent(loop):
    loop.step("pay", "Error: card declined")


def never_shown(loop):
    loop.send()
    loop.run("dial", merchant="Acme")
    with suppress(OSError):
        loop.run("pay", OSError("down"))
    loop.history += [answer("I dialled Acme."), user("Go on.")]


def retried(loop):
    loop.send()
    loop.run("dial", TIMEOUT, merchant="Acme")
    loop.dial()
    loop.send()


def trimmed(loop):
    loop.step("write_todos", "Saved.", guarded=False, todos=TODOS)
    loop.dial(guarded=False)
    loop.dial("ringing", guarded=False)
    loop.send()
    loop.history = [user("Summary: Acme is busy."), *loop.history[-2:]]
    loop.step("read", path="Notes.txt")
    loop.send()


def regenerated(loop):
    loop.dial()
    loop.send()
    del loop.history[1:]
    loop.dial("ringing")
    loop.send()


def same_id(loop, id):
    loop.dial(id=id, guarded=False)
    loop.dial(id=id)
    loop.send()


def repeating(loop, tool, reply, times):
    for _ in range(times):
        loop.step(tool, reply, job=7)
    loop.send()


def shared(loop):
    loop.step("refund", TIMEOUT)
    for tool, arguments in SHARED_CALLS.items():
        loop.step(tool, **arguments)
    loop.send()


def wrapped(loop):
    ids = loop.ids
    model = Scripted(lambda _: asks(call("dial", next(ids), merchant="Acme")))
    client = loop.bar.wrap(model.client())
    run_rounds(client, partial(loop.run, "dial", "on hold"), loop.history, 2)
    ask(client, list(loop.history))  # the process ends before it has kept this reply
    loop.sent, loop.sent_messages = model.requests[-1], len(loop.history)


# Each name's API, script, and number of dials to Acme that it has spent.
CONVERSATIONS = {
    **{f"mixed {api}": (api, mixed, 2) for api in APIS},
    **{f"result not sent {api}": (api, result_not_sent, 2) for api in APIS},
    "refused": ("openai_chat", refused, 3),
    "refusal not sent": ("anthropic", refusal_not_sent, 3),
    "refund not sent": ("openai_chat", refund_not_sent, 0),
    "never shown": ("openai_chat", never_shown, 1),
    "retried": ("openai_chat", retried, 2),
    "trimmed": ("openai_chat", trimmed, 2),
    "regenerated": ("openai_chat", regenerated, 2),
    "repeated ids": ("openai_chat", partial(same_id, id="call_0"), 2),
    "no ids": ("gemini", partial(same_id, id=""), 2),
    "loop": ("openai_chat", partial(repeating, tool="poll", reply="pending", times=3), 0),
    "nearly a loop": ("openai_chat", partial(repeating, tool="poll", reply="pending", times=2), 0),
    "failing": ("openai_chat", partial(repeating, tool="fetch", reply=TIMEOUT, times=2), 0),
    "shared": ("openai_chat", shared, 0),
    "wrapped": ("openai_chat", wrapped, 2),
}
HELD = ("previous_response_id", "conversation", "thread")


def held_step(bar, kind, provider, request):
    """Sends a request whose history the provider holds, and runs the reply's dial. Returns the next request."""
    client, dial = bar.wrap(provider.client()), partial(Loop(bar).run, "dial", "on hold", merchant="Acme")
    if kind == "thread":
        request = request or {"messages": [user()], "extra_body": {"thread": {"type": "create"}}}
        reply = client.messages.create(model="scripted", max_tokens=99, **request)
        block = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": dial()}
        thread = {"type": "continue", "previous_message_id": reply.id}
        return {"messages": [{"role": "user", "content": [block]}], "extra_body": {"thread": thread}}
    if request is None:
        request = {"input": [user()]}
        if kind == "conversation":
            request["conversation"] = client.conversations.create().id
    reply = client.responses.create(model="scripted", **request)
    output = {"type": "function_call_output", "call_id": reply.output[-1].call_id, "output": dial()}
    return {"input": [output], kind: request["conversation"] if kind == "conversation" else reply.id}


def provider_of(kind):
    return (AnthropicProvider if kind == "thread" else ResponsesProvider)(*[[DIAL]] * 9)


def converse(url):
    saved = {}
    with closing(open_store(url)) as store:
        for name, (api, script, _) in CONVERSATIONS.items():
            # A row that no later process can work out again.
            rows = [partial(next, (("balance", f"{n} EUR") for n in itertools.count(40)))] if script is mixed else []
            loop = Loop(new_bar(store, rows=rows), api)
            with loop.bar.conversation(name):
                script(loop)
            restarted = new_bar(store)
            with restarted.conversation(name):
                seen = restarted.state(request_in(api, loop.history[: loop.sent_messages]), api)
            saved[name] = {
                "history": loop.history,
                "sent": loop.sent,
                "sent_messages": loop.sent_messages,
                "state": lasting(seen),
            }
        for kind in HELD:
            bar, provider = new_bar(store), provider_of(kind)
            with bar.conversation(kind):
                request = held_step(bar, kind, provider, held_step(bar, kind, provider, None))
            saved[kind] = {"request": request, "held": provider.held}
    return saved


def lasting(state):
    """A state, less what the clock and other conversations change."""
    fields = state.model_dump(mode="json", exclude={"bar", "quotas"})
    own = [use for use in state.quotas if use.scope == "conversation" and use.used]
    return {**fields, "used": {f"{use.tool} {use.target}": use.used for use in own}}


def extends(later, earlier, api="openai_chat"):
    before = earlier[FIELD[api]]
    return json.dumps(later[FIELD[api]][: len(before)]) == json.dumps(before)


def runs(attempt):
    """How many of five attempts are let through."""
    return sum(not isinstance(attempt(), Refusal) for _ in range(5))


def fill_stores(path, fill):
    """Calls `fill(url)` on SQLite and on Redis, saves both stores under this path, and returns what it gave."""
    from benchmarks.stress.redis_server import RedisServer
    from tests.statusbar.stores.saved.dump import commands

    with tempfile.TemporaryDirectory() as scratch, RedisServer(Path(scratch)) as server:
        saved = fill(f"sqlite:///{scratch}/state.db")
        assert fill(server.url) == saved
        dump = "".join(f"{json.dumps(command)}\n" for command in commands(server.client()))
        path.with_suffix(".db.gz").write_bytes(gzip.compress(Path(scratch, "state.db").read_bytes(), mtime=0))
        path.with_suffix(".redis.jsonl.gz").write_bytes(gzip.compress(dump.encode(), mtime=0))
    return saved


def record(release):
    release.save("conversations.json", fill_stores(release.folder / "state", converse))
