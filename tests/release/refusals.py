"""Each kind of refusal sentence, in the history of a loop that met it."""

from statusbar import Budget, LoopRule, Quota, StatusBar
from tests.release.stores import CENTURY, Loop

# Each case's settings, and the arguments of the calls to `pay`, of which only the last is refused.
CASES = {
    "calls": ({"quotas": [Quota("pay", 2)]}, [{}] * 3),
    "one call": ({"quotas": [Quota("pay", 1, per=("to.id", "kind"))]}, [{"to": {"id": 7}, "kind": "fee"}] * 2),
    "forbidden": ({"quotas": [Quota("*", 0)]}, [{}]),
    "several tools": ({"quotas": [Quota(["pay", "wire"], 1, per=lambda arguments: "all")]}, [{}] * 2),
    "condition": ({"quotas": [Quota("pay", 1, when={"to": "A*"})]}, [{"to": "Ann"}] * 2),
    "command": ({"quotas": [Quota("pay", 1, command="git push")]}, [{"command": "git push origin"}] * 2),
    "window": ({"quotas": [Quota("pay", 1, window=CENTURY)]}, [{}] * 2),
    "tenant": ({"quotas": [Quota("pay", 1, scope="tenant")]}, [{}] * 2),
    "shared": ({"quotas": [Quota("pay", 1, scope="shared")]}, [{}] * 2),
    "amount": ({"quotas": [Quota("pay", 500, amount="usd")]}, [{"usd": 320.5}, {"usd": 200}]),
    "no amount": ({"quotas": [Quota("pay", 500, amount="usd")]}, [{"usd": "lots"}]),
    "loop": ({"loops": [LoopRule("pay", block=True)]}, [{}] * 4),
    # 04a349a refused the tools of the last two turns, so its history was saved under four steps.
    "budget": ({"budget": Budget(steps=3)}, [{}] * 3),
}


def new_bar(case):
    return StatusBar(store="memory://", **CASES[case][0])


def history_of(case):
    loop = Loop(new_bar(case).conversation("ticket-42", tenant="north"))
    for arguments in CASES[case][1]:
        loop.step("pay", **arguments)
    return loop.history


def record(release):
    histories = {case: history_of(case) for case in CASES}
    for history in histories.values():
        assert [one for one in history if (one["content"] or "").startswith("Not run")] == history[-1:], history
    release.save("refusals.json", histories)
