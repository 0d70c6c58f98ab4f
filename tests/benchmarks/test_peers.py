import pytest

from benchmarks.peers.budget_cases import BUDGET_CASES, BUDGETS
from benchmarks.peers.call_timing import ARMS, call_time
from benchmarks.peers.cases import CASES, OURS
from benchmarks.peers.effect_arms import LangChain
from benchmarks.peers.effect_cases import EFFECT_CASES, effect_rows
from benchmarks.peers.effect_rig import errors_as_results
from benchmarks.peers.langchain_rig import LangChainRig
from benchmarks.peers.pydantic_rig import PydanticRig
from benchmarks.peers.timing import SETUPS, step_time
from tests.support.docs import ROOT

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
@pytest.mark.parametrize("arm", OURS)
@pytest.mark.slow
def test_we_get_every_case_right(case, arm):
    assert case.outcome(OURS[arm]) == case.right


@pytest.mark.parametrize(
    "unlimited",
    [
        lambda scene: LangChainRig(lambda scene: [], scene),
        lambda scene: PydanticRig(lambda scene, dial: (dial, []), scene),
    ],
    ids=["LangChain", "Pydantic AI"],
)
@pytest.mark.slow
def test_an_agent_with_no_limiter_gets_them_wrong(unlimited):
    assert [case.right for case in CASES if case.outcome(unlimited) == case.right] == ["B runs"]


@pytest.mark.slow
def test_the_page_gives_what_each_product_really_does_about_side_effects():
    table = "".join(f"| {' | '.join(row)} |\n" for row in effect_rows())
    assert table in (ROOT / "docs/measurements/peers.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_an_agent_with_no_rules_gets_side_effects_wrong():
    class NoRules(LangChain):
        def middleware(self, ticket):
            return [errors_as_results()]

        async def approve(self, worker, *, usd=None):
            assert await worker.interrupts() == []

    right = [case.name for case in EFFECT_CASES if case.outcome(NoRules) == case.right]
    assert right == ["A refund is declined and retried", "Two orders in one ticket"]


@pytest.mark.parametrize("case", BUDGET_CASES, ids=lambda case: case.name)
@pytest.mark.slow
def test_the_page_gives_what_each_budget_really_does(case):
    row = " | ".join([case.name, *map(case.outcome, BUDGETS.values())])
    assert f"| {row} |" in (ROOT / "docs/measurements/peers.md").read_text(encoding="utf-8").replace("**", "")


@pytest.mark.parametrize("setup", SETUPS, ids=lambda setup: setup.name)
def test_the_timing_runs(setup):
    assert step_time(2, 2, setup).bare > 0


def test_a_guarded_call_is_timed_beside_edictums():
    assert min(call_time(1)) > 0


@pytest.mark.parametrize("arm", ARMS)
def test_a_call_is_not_timed_without_its_limit(arm, monkeypatch):
    monkeypatch.setitem(ARMS, arm, lambda dial, limit: dial)
    with pytest.raises(RuntimeError, match="101 calls ran under a limit of 100"):
        call_time(1)
