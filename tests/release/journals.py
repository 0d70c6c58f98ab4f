"""Conversations with amounts, grants, tenants, children and spending, and with every kind of event that was stored.

Each script runs twice. In one run, a checkpoint is written at its `yield`, so that entries follow the checkpoint.
"""

import json
import warnings
from contextlib import closing
from typing import NamedTuple

from statusbar import Budget, Quota, StatusBar
from statusbar.stores import open_store
from tests.release.stores import CENTURY, TIMEOUT, TODOS, Loop, fill_stores
from tests.support.chat import Scripted, answer, ask, asks, call, on_a_new_thread, result, user

QUOTAS = [
    Quota("dial", 3, per="merchant", name="dials"),
    Quota("refund", 500, per="customer", amount="usd", refund_failures=True, name="refunds"),
    Quota("payout", 1000, per="account", amount="usd", scope="shared", window=CENTURY, name="payouts"),
    Quota(["email", "sms"], 2, per="to", window=CENTURY, name="messages"),
    Quota("export", 3, scope="tenant", name="exports"),
    Quota("bash", 2, command="git push"),
]
BUDGET = Budget(steps=10, tokens=10_000, usd=2)
CHILD = "researcher"
CHECKPOINT = ", checkpoint"


class Talk:
    """A conversation and its child, each with a loop of its own. All have one id, and differ in their tenant."""

    def __init__(self, store, name, histories=(None, None), ids="old", **settings):
        self.tenant, self.case = name, CASES[name.removesuffix(CHECKPOINT)]
        self.bar = StatusBar(QUOTAS, store, **{"budget": self.case.budget, **settings})
        self.store, self.chat = store, self.bar.conversation("ticket-42", tenant=self.tenant)
        self.loop = Loop(self.chat, history=histories[0], ids=f"{ids}_own")
        self.child = Loop(self.chat.child(CHILD), history=histories[1], ids=f"{ids}_child")
        self.loops = self.loop, self.child
        self.stored_as = f"~tenant {json.dumps(name)} ticket-42"

    def has_checkpoint(self):
        return self.store.lookup(self.stored_as, ["checkpoint"]) != [None]


def amounts(talk):
    loop = talk.loop
    loop.step("refund", customer="Ann", usd=120.1)
    loop.step("refund", "Error: card declined", customer="Ann", usd=300)
    loop.step("refund", customer="Ann", usd=400)
    talk.chat.grant("refunds", "Ann", "50.25")
    loop.step("payout", account=talk.tenant, usd=600.5)
    yield
    talk.chat.grant("payouts", talk.tenant, 100)
    loop.step("refund", customer="Ann", usd=0.2)
    loop.send()


def grants(talk):
    loop, chat = talk.loop, talk.chat
    loop.dial(width=4)
    loop.step("email", to="Ann")
    loop.step("export")
    talk.bar.conversation("ticket-43", tenant=talk.tenant).admit("export")
    chat.grant("dials", "Acme", 2)
    chat.grant("messages", "Ann")
    chat.grant("exports", amount=2)
    yield
    loop.dial()
    loop.step("bash", command="git add . && git push")
    loop.send()


def children(talk):
    talk.loop.step("write_todos", "Saved.", guarded=False, todos=TODOS)
    talk.loop.dial()
    talk.child.step("write_todos", "Saved.", guarded=False, todos=["find the order"])
    talk.child.step("fetch", TIMEOUT, page=1)
    yield
    talk.child.dial()
    talk.child.send()
    talk.loop.send()


def no_history(talk):
    chat = talk.chat
    chat.record("write_todos", {"todos": ["dial Acme", "report"]}, "Saved.", call_id="call_1")
    chat.next_bar()
    chat.admit("dial", {"merchant": "Acme"}, call_id="call_2")
    chat.record("dial", {"merchant": "Acme"}, TIMEOUT, call_id="call_2")
    chat.next_bar()
    assert chat.unfinished("All done.")
    chat.admit("refund", {"customer": "Ann", "usd": 450}, call_id="call_3")
    yield
    chat.admit("dial", {"merchant": "Acme"}, call_id="call_4")


def spending(talk):
    for loop in (talk.loop, talk.child, talk.loop):
        loop.send()
        loop.bar.spend("scripted", input_tokens=900, cached_tokens=600, output_tokens=100, usd="0.125")
        loop.step("read", page=len(loop.history))
    yield
    talk.chat.spend(usd="0.01")
    talk.child.send()
    talk.loop.send()


def last_turn(talk):
    talk.loop.send()
    talk.chat.spend("scripted", input_tokens=9_500, usd=1)
    talk.loop.dial()
    talk.loop.send()
    yield
    talk.chat.spend("scripted", input_tokens=100, usd="0.01")


def queue(talk):
    """Two calls are counted from the history while they wait, and a worker then runs the first."""
    talk.loop.dial("Queued.", guarded=False)
    talk.loop.step("refund", "Queued.", guarded=False, customer="Ann", usd=100)
    talk.loop.send()
    yield
    talk.loop.run("dial", merchant="Acme")


def asked_again(talk):
    """A reply asks for a call like one that is still queued. The new one runs at once, and the queued one later."""
    loop = talk.loop
    model = Scripted(lambda _: asks(call("dial", next(loop.ids), merchant="Acme")))
    client = talk.chat.wrap(model.client())
    (queued,) = ask(client, loop.history)
    loop.history.append(result(queued, "Queued."))
    (again,) = ask(client, loop.history)
    yield
    loop.history.append(result(again, loop.run("dial", "on hold", merchant="Acme")))
    loop.send()
    loop.run("dial", merchant="Acme")


def borrowed_guard(talk):
    """The child's calls pass its parent's guard, and are taken from the parent once the child's history shows them."""

    def step(tool, **arguments):
        talk.child.send()
        talk.child.step(tool, talk.loop.run(tool, "on hold", **arguments), guarded=False, **arguments)

    talk.loop.send()
    step("dial", merchant="Acme")
    step("refund", customer="Ann", usd=600)
    step("dial", merchant="Acme")
    yield
    talk.child.send()


def strangers_call(talk):
    """An unbound guard guesses that a call is this conversation's, and the next history takes it back."""
    talk.loop.dial()
    talk.loop.send()
    on_a_new_thread(lambda: Loop(talk.bar).run("dial", "on hold", merchant="Globex"))
    yield
    talk.loop.say()


def question(talk):
    talk.loop.dial()
    talk.loop.say("Did Acme answer?")
    yield
    talk.loop.dial("ringing")
    talk.loop.say("And now?")


def late_quota(talk):
    """Its first calls were made before there was a quota, and a side request comes between its turns."""
    earlier = Loop(StatusBar([], talk.store).conversation("ticket-42", tenant=talk.tenant), ids="early")
    earlier.dial(width=2)
    earlier.send()
    talk.loop.history = earlier.history
    talk.loop.send()
    talk.chat.project({"messages": [user("Give this conversation a title."), answer("Refunds"), user("Shorter.")]})
    yield
    talk.loop.say()


def unknown_past(talk):
    talk.chat.project({"previous_response_id": "resp_never_seen", "input": [user()]}, "openai_responses")
    yield
    talk.chat.admit("dial", {"merchant": "Acme"})


def ticked_off(talk):
    tools = [{"type": "function", "function": {"name": name}} for name in ("write_todos", "dial")]
    talk.loop.request = lambda: {"model": "scripted", "messages": talk.loop.history, "tools": tools}
    talk.loop.step("write_todos", "Saved.", guarded=False, todos=["dial Acme", "dial Globex"])
    talk.loop.dial("connected")
    yield
    talk.loop.send()


class Case(NamedTuple):
    script: object
    dials_left: int
    budget: Budget | None = None


CASES = {
    "amounts": Case(amounts, 3),
    "grants": Case(grants, 1),
    "children": Case(children, 1),
    "no history": Case(no_history, 1),
    "spending": Case(spending, 3, BUDGET),
    "last turn": Case(last_turn, 0, BUDGET),
    "queue": Case(queue, 2),
    "asked again": Case(asked_again, 1),
    "borrowed guard": Case(borrowed_guard, 1),
    "stranger's call": Case(strangers_call, 2),
    "question": Case(question, 1),
    "late quota": Case(late_quota, 1),
    "unknown past": Case(unknown_past, 2),
    "ticked off": Case(ticked_off, 2),
}


def lasting(state):
    """A state, less what the clock changes."""
    return state.model_dump(mode="json", exclude={"spent": {"seconds"}, "quotas": {"__all__": {"opens_in"}}})


def converse(url):
    saved = {}
    with closing(open_store(url)) as store, warnings.catch_warnings(action="ignore"):
        for case, (script, *_) in CASES.items():
            for name in (case, case + CHECKPOINT):
                talk = Talk(store, name)
                for _ in script(talk):
                    while name != case and not talk.has_checkpoint():
                        talk.chat.child("other work").user_spoke()
                saved[name] = {
                    "histories": [loop.history for loop in talk.loops],
                    "sent": [loop.sent for loop in talk.loops],
                    "states": [lasting(loop.bar.state()) for loop in Talk(store, name).loops],
                }
    return saved


def record(release):
    release.save("journals.json", fill_stores(release.folder / "journals", converse))
