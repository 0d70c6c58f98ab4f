"""The rules for actions with consequences, on every stack. A docstring is its row in the manual."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from statusbar import Approval, Condition, Once, Prerequisite, Quota, StatusBar
from tests.contract.test_contract import last_bar, said

pytestmark = pytest.mark.filterwarnings("error::statusbar.LimitWarning")

ONCE = Once("refund", per="order")
RECEIPT = "Paid, with receipt R77."


def till(*outcomes):
    """Each call raises or returns the next outcome, and after the last it pays."""
    tried, outcomes = [], list(outcomes)

    def refund(order: str, usd: int) -> str:
        """Refund an order.

        Args:
            order: Its number.
            usd: How much.
        """
        tried.append((order, usd))
        outcome = outcomes.pop(0) if outcomes else RECEIPT
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return refund, tried


def refunds(order="A1", usd=50):
    return [("refund", {"order": order, "usd": usd})]


def heard(model, prompt, step=-1):
    """All that the model had been told by that request. Some frameworks escape a result's quotes."""
    return said(model.requests[prompt][step]).replace("\\", "")


def shown(model, prompt, step=-1):
    return last_bar(model.requests[prompt][step]).replace("\\", "")


@pytest.mark.parametrize("name", ["ann", None])
def test_once(run, model, name):
    """A `Once` refuses a repeat, and quotes the first result."""
    (refund, tried), prompt = till(), model.script(refunds(), refunds(usd=60), refunds("B2") * 3)
    run(StatusBar(rules=[ONCE]), prompt, refund, name=name)
    assert tried == [("A1", 50), ("B2", 50)]
    assert 'refund "A1": done, a repeat will not run' in shown(model, prompt, 1)
    assert "is already done, and runs only once" in heard(model, prompt, 2)
    assert f'Its result was: "{RECEIPT}"' in heard(model, prompt, 2)


@pytest.mark.parametrize(
    "outcome",
    [OSError("the bank said no"), TimeoutError("timed out"), json.dumps({"error": "the bank timed out"})],
    ids=["exception", "timeout", "reported timeout"],
)
def test_once_unknown(run, model, outcome):
    """A `Once` refuses a repeat after an exception or a timeout."""
    bar, (refund, tried) = StatusBar(rules=[ONCE]), till(outcome)
    prompt = model.script(refunds(), refunds(), refunds())
    run(bar, prompt, refund, name="ann", retries=1)
    assert len(tried) == 1
    assert 'refund "A1": outcome unknown' in heard(model, prompt, 1)
    assert "is unknown, so it may have taken effect" in heard(model, prompt)
    bar.conversation("ann").settle("refund", "A1", done=False)
    run(bar, model.script(refunds(), refunds()), refund, name="ann")
    assert len(tried) == 2


@pytest.mark.parametrize("form", [dict, json.dumps], ids=["dict", "JSON"])
def test_once_freed(run, model, form):
    """A `Once` allows another try after the tool reports that it did nothing."""
    (refund, tried), prompt = till(form({"error": "card declined"})), model.script(*[refunds()] * 3)
    run(StatusBar(rules=[ONCE]), prompt, refund, name="ann")
    assert len(tried) == 2
    assert "a repeat will not run" not in heard(model, prompt, 1)
    assert 'refund "A1": done' in shown(model, prompt, 2)


class Checked(BaseModel):
    verified: bool


@pytest.mark.parametrize("form", [dict, json.dumps, Checked.model_validate], ids=["dict", "JSON", "Pydantic"])
def test_prerequisite(run, model, form):
    """A `Prerequisite` holds a call until an earlier result has passed its check."""

    def verify(order: str) -> object:
        """Check who is calling.

        Args:
            order: Its number.
        """
        return form({"verified": order == "A1"})

    bar = StatusBar(rules=[Prerequisite("refund", after="verify", per="order", check={"verified": True})])
    checks = [[("verify", {"order": order})] for order in ("A1", "B2")]
    (refund, tried), prompt = till(), model.script(refunds(), *checks, refunds("B2"), refunds())
    run(bar, prompt, refund, verify, name="ann")
    assert tried == [("A1", 50)]
    assert 'is not allowed until verify "A1" has succeeded; call that first' in heard(model, prompt, 1)
    assert 'refund "A1": allowed, verify "A1" has succeeded' in shown(model, prompt, 2)
    assert 'refund "B2": not allowed, verify "B2" did not pass the check' in shown(model, prompt, 3)
    assert 'because the latest verify "B2" did not pass the check' in heard(model, prompt, 4)


@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
def test_condition(run, model, is_async):
    """A `Condition` works with a plain or an async function."""
    asked = set()

    def check(call):
        asked.add((call.conversation, call.tenant))
        return call.arguments["usd"] < 100 or "the till is low"

    async def acheck(call):
        await asyncio.sleep(0)
        return check(call)

    bar = StatusBar(rules=[Condition("refund", acheck if is_async else check)])
    (refund, tried), prompt = till(), model.script(refunds(usd=100), refunds())
    run(bar, prompt, refund, name="ann", tenant="north")
    assert tried == [("A1", 50)] and asked == {("ann", "north")}
    assert "refund is not allowed: the till is low" in heard(model, prompt, 1)


def test_approval(run, model):
    """The model can go on while a call waits, and an approval covers that one call with those arguments."""
    large = Approval("refund", when=lambda arguments: arguments["usd"] > 200)
    bar, (refund, tried) = StatusBar([Quota("refund", 2000, amount="usd")], rules=[large]), till()
    prompt = model.script(refunds(usd=250), refunds(usd=250), refunds("B2"))
    run(bar, prompt, refund, name="ann")
    (request,) = bar.approvals()
    assert (request.tool, request.arguments, request.conversation) == ("refund", {"order": "A1", "usd": 250}, "ann")
    assert tried == [("B2", 50)] and bar.conversation("ann").state().quotas[0].used == 50
    assert f"waiting for a person's approval (id {request.id})" in heard(model, prompt, 1)
    assert "waiting for a person's approval" in shown(model, prompt, 1)
    bar.approve(request.id, by="Sam")
    prompt = model.script(refunds(usd=950), refunds(usd=250), refunds(usd=250))
    run(bar, prompt, refund, name="ann")
    assert "approved, one call with these same arguments is allowed" in heard(model, prompt, 1)
    assert tried == [("B2", 50), ("A1", 250)] and bar.conversation("ann").state().quotas[0].used == 300
    assert [one.arguments["usd"] for one in bar.approvals()] == [950, 250]
