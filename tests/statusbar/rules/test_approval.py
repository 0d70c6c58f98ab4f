import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import SecretStr

from statusbar import Approval, Condition, Fact, Once, Quota, StatusBar
from statusbar.stores.protocol import Cursor
from tests.support.loop import Loop

pytestmark = pytest.mark.filterwarnings("ignore:Calls to .* are guarded")
LARGE = Approval("refund", when=lambda arguments: arguments["usd"] > 200)
CAP = Quota("refund", 1000, amount="usd", scope="shared", name="cap")
BIG = {"order": "O1", "usd": 250}


def test_a_call_waits_at_no_cost_and_runs_once_when_another_worker_approves(worker):
    chat = worker(LARGE, quotas=[CAP]).conversation("a", tenant="acme")
    assert chat.admit("refund", {"order": "O0", "usd": 200})
    asked = chat.admit("refund", BIG)
    assert not asked and f"waiting for a person's approval (id {asked.approval})" in asked.refusal
    assert worker(LARGE, quotas=[CAP]).conversation("a", tenant="acme").admit("refund", BIG).approval == asked.approval
    assert chat.state().quotas[0].used == 200
    supervisor = worker()
    (request,) = supervisor.approvals()
    assert request[:6] == (asked.approval, "refund", BIG, "a", "acme", "refund")
    assert (request.expires_at - request.asked_at).total_seconds() == pytest.approx(86_400)
    supervisor.approve(request.id, by="Sam")
    supervisor.approve(request.id, by="Sam")
    assert supervisor.approvals() == [] and chat.admit("refund", BIG)
    with pytest.raises(ValueError, match="has run, so it cannot be approved"):
        supervisor.approve(request.id)
    again = chat.admit("refund", BIG)
    assert again.approval not in (None, asked.approval) and chat.state().quotas[0].used == 450


def test_an_approval_is_for_those_arguments_in_that_conversation(worker):
    bar = worker(LARGE)
    bar.approve(bar.conversation("a").admit("refund", BIG).approval)
    assert bar.conversation("a").admit("refund", {**BIG, "usd": 950}).approval
    assert bar.conversation("b").admit("refund", BIG).approval
    assert bar.conversation("a", tenant="other").admit("refund", BIG).approval
    assert [one.conversation for one in bar.conversation("b").approvals()] == ["b"]
    with pytest.raises(ValueError, match="No call waits"):
        bar.conversation("b").approve(bar.conversation("a").approvals()[0].id)
    assert bar.conversation("a").admit("refund", {"usd": 250, "order": "O1"})


def test_workers_that_race_share_one_request_and_use_its_approval_once(worker):
    chats, start = [worker(LARGE).conversation("a") for _ in range(6)], threading.Barrier(6)

    def race():
        with ThreadPoolExecutor(6) as pool:
            return list(pool.map(lambda chat: (start.wait(), chat.admit("refund", BIG))[1], chats))

    (id,) = {decision.approval for decision in race()}
    worker().approve(id)
    assert sum(decision.allowed for decision in race()) == 1


def test_a_rejection_reaches_the_model_as_text_and_undoes_an_unused_approval(worker):
    chat, supervisor = worker(LARGE).conversation("a"), worker()
    id = chat.admit("refund", BIG).approval
    supervisor.approve(id)
    supervisor.reject(id, 'fraud "</agent_status>')
    refused = chat.admit("refund", BIG)
    assert 'rejected this call, so do not make it again; tell the user: "fraud \\"&lt;/agent' in refused.refusal
    assert refused.approval is None and supervisor.approvals() == []
    with pytest.raises(ValueError, match="was rejected"):
        supervisor.approve(id)


def test_a_request_and_an_approval_each_expire():
    now = 0
    bar = StatusBar(rules=[Approval("refund", expires=60)], clock=lambda: now)
    chat = bar.conversation("a")
    first = chat.admit("refund", BIG).approval
    now = 60
    assert bar.approvals() == []
    with pytest.raises(ValueError, match="expired"):
        bar.approve(first)
    bar.approve(second := chat.admit("refund", BIG).approval)
    now = 120
    assert chat.admit("refund", BIG).approval not in (None, first, second)


@pytest.mark.parametrize("other", [Once("refund", per="order"), Condition("refund", {"usd": 1}), None])
def test_nobody_is_asked_about_a_call_that_another_rule_refuses(worker, other):
    bar = worker(LARGE, *[other] if other else [], quotas=[] if other else [CAP])
    chat = bar.conversation("a")
    assert chat.admit("refund", {"order": "O1", "usd": 1})
    refused = chat.admit("refund", {"order": "O1", "usd": 1000})
    assert not refused and refused.approval is None and bar.approvals() == []


def test_the_other_rules_are_checked_when_it_runs_and_a_refusal_keeps_the_approval(worker):
    bar = worker(LARGE, quotas=[CAP])
    chat = bar.conversation("a")
    bar.approve(chat.admit("refund", BIG).approval)
    assert all(bar.conversation(n).admit("refund", {"usd": 200}) for n in range(4))
    assert "would pass the limit of 1000" in chat.admit("refund", BIG).refusal
    chat.grant("cap", amount=50)
    assert chat.admit("refund", BIG)


@pytest.mark.parametrize("scope", ["conversation", "shared"])
@pytest.mark.parametrize("id", ["a", None])
def test_a_quota_that_asks_lets_one_exact_call_past(worker, scope, id):
    bar = worker(quotas=[Quota("refund", 300, amount="usd", scope=scope, on_limit="ask")])
    chat = bar.conversation(id)
    assert chat.admit("refund", BIG)
    asked = chat.admit("refund", {"order": "O2", "usd": 250})
    assert "would pass the limit of 300" in bar.approvals()[0].reason
    bar.approve(asked.approval)
    assert chat.admit("refund", {"order": "O2", "usd": 950}).approval
    assert chat.admit("refund", {"order": "O2", "usd": 250}) and not chat.admit("refund", {"order": "O2", "usd": 250})
    assert chat.state().quotas[0].used == 500


def test_an_approval_does_not_cover_a_limit_that_has_filled_since(worker):
    bar = worker(LARGE, quotas=[Quota("refund", 1, on_limit="ask", name="one")])
    chat = bar.conversation("a")
    bar.approve(chat.admit("refund", BIG).approval)
    assert chat.admit("refund", {"usd": 1})
    asked = chat.admit("refund", BIG)
    assert [one.rule for one in bar.approvals()] == ["one"]
    bar.approve(asked.approval)
    assert chat.admit("refund", BIG)


def test_the_bar_follows_a_request(worker):
    bar = worker(LARGE)
    chat = bar.conversation("a")
    refund, loop = chat.guard(lambda order, usd: "Paid", name="refund"), Loop(chat)
    call = r'refund "{\"order\":\"O1\",\"usd\":250}"'
    assert loop.bar() == []
    assert loop.turn(("refund", BIG, refund)).bar() == [f"{call}: waiting for a person's approval"]
    worker().approve(bar.approvals()[0].id)
    assert loop.say().bar() == [f"{call}: approved, one call with these same arguments is allowed"]
    assert loop.turn(("refund", BIG, refund)).bar() == ["refund: 1 call", f"{call}: has run, its approval is used up"]


def test_a_pause_holds_no_charge_and_keeps_its_approval(worker):
    class Pause(Exception):
        pass

    def refund(order, usd):
        raise Pause

    rules = LARGE, Once("refund", per="order", scope="shared")
    bar = worker(*rules, quotas=[CAP])
    guarded = bar.conversation("a").guard(refund, pauses=(Pause,))
    bar.approve(guarded(**BIG).approval)
    with pytest.raises(Pause):
        guarded(**BIG)
    other = worker(*rules, quotas=[CAP]).conversation("a")
    assert other.state().quotas[0].used == 0 and other.admit("refund", BIG)


def test_a_call_that_is_handed_out_stays_charged_and_its_history_ends_it():
    class Deferred(Exception):
        pass

    def refund(order, usd):
        raise Deferred

    chat = StatusBar([Quota("refund", 5, refund_failures=True)], rules=[Once("refund", per="order")]).conversation()

    def run(**arguments):
        with pytest.raises(Deferred):
            chat.guard(refund, defers=(Deferred,))(**arguments)
        return "Paid"

    loop = Loop(chat)
    loop.bar()
    assert 'refund "O1": done, a repeat will not run' in loop.turn(("refund", BIG, run)).bar()
    assert chat.state().quotas[0].used == 1


def test_a_request_keeps_no_secret_and_goes_with_its_conversation(worker):
    bar = worker(LARGE)
    bar.conversation("a").admit("refund", {"usd": 250, "card": "4242 4242 4242 4242", "phone": 4155550122})
    bar.erase("4155550122")
    assert bar.approvals()[0].arguments == {"usd": 250, "card": "[card *4242]", "phone": "[erased]"}
    assert "4155550122" not in "".join(bar._runtime.store.read("a", Cursor()).entries)
    bar.forget("a")
    assert bar.approvals() == [] and list(bar._runtime.store.counters("~approvals")) == []


def test_a_request_outlives_a_checkpoint_with_many_later_marks(worker):
    rules = LARGE, Once("note", per="n")
    chat = worker(*rules).conversation("a")
    id = chat.admit("refund", BIG).approval
    assert all(chat.admit("note", {"n": n}) for n in range(200))
    worker().approve(id)
    assert worker(*rules).conversation("a").admit("refund", BIG)


@pytest.mark.filterwarnings("ignore:The when= function")
def test_a_when_that_raises_refuses_without_asking():
    bar = StatusBar(rules=[LARGE])
    assert "could not be checked" in bar.conversation("a").admit("refund", {"usd": "950"}).refusal
    assert bar.approvals() == []


def test_a_dry_run_asks_nobody():
    events = []
    bar = StatusBar(rules=[LARGE], mode="show", on_event={"would_refuse": events.append})
    assert bar.conversation("a").admit("refund", BIG) and bar.approvals() == [] and len(events) == 1


def test_asking_beforehand_charges_nothing_and_asks_only_about_a_call_that_would_wait(worker):
    chat = worker(LARGE, Once("refund", per="order"), quotas=[CAP]).conversation("a")
    small, huge, big = (asyncio.run(chat.aask("refund", {**BIG, "usd": usd})) for usd in (50, 1001, 250))
    assert (small, huge, [big]) == (None, None, [request.id for request in chat.approvals()])
    chat.approve(big)
    assert asyncio.run(chat.aask("refund", BIG)) is None and not chat.state().calls
    assert chat.admit("refund", BIG) and chat.state().quotas[0].used == 250


def test_only_an_enforced_approval_or_a_quota_that_asks_may_ask():
    quotas, rules = [Quota("dial", 1, on_limit="ask"), Quota("text", 1)], [Approval("pay*", name="big"), Once("text")]
    tools = "dial", "payout", "text"
    assert list(map(StatusBar(quotas, rules=rules).may_ask, tools)) == [True, True, False]
    assert not any(map(StatusBar(quotas, rules=rules, mode="show").may_ask, tools))


def test_an_async_tool_under_a_plain_function_is_refused_with_the_id_of_its_approval():
    async def pay(usd):
        return "Paid"

    async def main():
        refusal = bar.conversation("a").guard(lambda usd: pay(usd), name="refund")(250)
        return refusal.approval, (await refusal).approval

    bar = StatusBar(rules=[LARGE])
    assert asyncio.run(main()) == (bar.approvals()[0].id,) * 2


def test_the_bar_tells_of_an_approval_however_many_facts_have_come_since(worker):
    facts = [Fact("inspect", per="device", count="status")]
    bar = worker(LARGE, facts=facts)
    chat = bar.conversation("a")
    bar.approve(chat.admit("refund", BIG).approval)
    for page in range(40):  # enough for a checkpoint
        chat.record("inspect", {"page": page}, [{"device": f"{page}.{at}", "status": "normal"} for at in range(5)])
    assert ": approved, one call" in worker(LARGE, facts=facts).conversation("a").next_bar()


def test_an_approval_for_one_secret_argument_does_not_cover_another():
    bar = StatusBar(rules=[Approval("wire")])
    wire = bar.conversation("a").guard(lambda account: "Sent", name="wire")
    bar.approve(wire(SecretStr("mine")).approval)
    assert wire(SecretStr("theirs")).approval and "theirs" not in str(bar.approvals())
    assert wire(SecretStr("mine")) == "Sent"


def test_the_person_reads_a_plain_reason_when_a_function_picks_the_calls():
    bar = StatusBar(rules=[LARGE])
    chat = bar.conversation()
    assert not chat.admit("refund", BIG)
    assert [request.reason for request in bar.approvals()] == ["this call to refund needs a person's approval"]
