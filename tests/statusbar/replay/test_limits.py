"""What each kind of limit would have refused."""

import json
import random

import pytest

from statusbar import BudgetExceeded, StatusBar
from statusbar.prices import Billed, price
from statusbar.replay.rates import Rates, noon_today
from tests.statusbar.replay import logs
from tests.statusbar.replay.logs import SESSION
from tests.support.chat import answer, body, completion, dials, step, user
from tests.support.replay import THREE_DIALS, lines


def turns(*calls):
    """A turn for each (tool, arguments), each with a result of its own."""
    return [
        [(f"c{number}", tool, arguments, f"done {'i' * number}", False)]
        for number, (tool, arguments) in enumerate(calls)
    ]


def session(*calls, **options):
    return lines(logs.claude_code(turns(*calls), **options))


def refused(run):
    return [violation["step"] for violation in run["violations"] if violation["refused"]]


DIAL = ("dial", {"merchant": "Acme"})
QUOTAS = {
    "an amount": (
        'tool = "refund"\nlimit = 0.5\namount = "usd"',
        [("refund", {"usd": usd}) for usd in ("0.20", 0.2, 0.2, 0.1, "lots")],
        [3, 5],
    ),
    "a condition": (
        'tool = "Edit"\nlimit = 1\nwhen = { path = "src/*" }',
        [("Edit", {"path": path}) for path in ("src/a", "docs/a", "src/b")],
        [3],
    ),
    "a command": (
        'tool = "Bash"\nlimit = 1\ncommand = "git push"',
        [("Bash", {"command": line}) for line in ("git push", "git stash push", "make && git -C repo push")],
        [3],
    ),
    "a list of tools": ('tool = ["mail", "sms"]\nlimit = 1\nname = "contacts"', [("mail", {}), DIAL, ("sms", {})], [3]),
}


@pytest.mark.parametrize("kind", QUOTAS)
def test_each_kind_of_quota(replay, kind):
    quota, calls, steps = QUOTAS[kind]
    run = replay.run(session(*calls), config=f"[[quotas]]\n{quota}")
    assert refused(run) == steps
    assert {violation["limit"] for violation in run["violations"]} == {run["quotas"][0]["name"]}
    assert "Would be refused" in replay(session(*calls), config=f"[[quotas]]\n{quota}").stdout


@pytest.mark.parametrize(("mode", "steps"), [("enforce", [4, 5]), ("observe", [4, 5]), ("show", [])])
def test_modes(replay, mode, steps):
    run = replay.run(session(*[DIAL] * 5), config=f'mode = "{mode}"\n{THREE_DIALS}')
    assert (refused(run), len(run["violations"])) == (steps, 2)


@pytest.mark.parametrize(("apart", "steps", "last_bar"), [(10, [4, 5, 6], "7/3"), (25, [], "3/3")])
def test_a_window_follows_the_logs_times(replay, apart, steps, last_bar):
    found = replay.json(session(*[DIAL] * 7, apart=apart), config=THREE_DIALS + "window = 60")
    (run,) = found["runs"]
    assert (refused(run), found["notes"]) == (steps, [])
    assert last_bar.replace("7", "6") in run["timeline"][-1]["bar"]


def test_a_refunded_failure_frees_its_place(replay):
    failing = [[(f"c{number}", *DIAL, "busy" * number, number < 3)] for number in range(7)]
    run = replay.run(lines(logs.claude_code(failing)), config=THREE_DIALS + "window = 60\nrefund_failures = true")
    assert refused(run) == [7]


def test_subagents_share_their_runs_quotas_in_order_of_time(replay):
    main = replay.save(session(DIAL, DIAL, apart=10), f"{SESSION}.jsonl")
    below = session(DIAL, DIAL, apart=6, prefix="s", isSidechain=True, agentId="a1")
    replay.save(below, f"{SESSION}/subagents/agent-a1.jsonl")
    assert [refused(run) for run in replay.json(main, config=THREE_DIALS)["runs"]] == [[2], []]


@pytest.mark.parametrize(("scope", "expected"), [("conversation", []), ("tenant", ["c"]), ("shared", ["b", "c"])])
def test_runs_with_times_share_quotas_by_their_scope(replay, scope, expected):
    for name, tenant, time in (("c", "north", 300), ("b", "south", 200), ("a", "north", 100)):
        history = [user(), *dials("Acme")]
        entry = {"request": body(history[:1]), "response": completion(history[1]), "tenant": tenant, "time": time}
        replay.save(lines([entry]), f"runs/{name}.jsonl")
    runs = replay.json(replay.folder / "runs", config=f'[[quotas]]\ntool = "dial"\nlimit = 1\nscope = "{scope}"')[
        "runs"
    ]
    assert sorted(run["name"][-7] for run in runs if run["violations"]) == expected


# Each step takes 1,020 tokens, $0.00081 and ten seconds.
BUDGETS = ["steps = 5", "tokens = 5500", "usd = 0.0045", "seconds = 35"]


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_budget_refuses_tools_and_then_ends_the_run(replay, budget):
    text, config = session(*[("look", {"page": page}) for page in range(9)], apart=10), f"[budget]\n{budget}"
    run = replay.run(text, "--no-tokens", config=config)
    late = [(4, "look")] if "seconds" in budget else []  # time runs out in the middle of a turn
    assert [(found["step"], found["tool"]) for found in run["violations"]] == [*late, (5, "look"), (6, "")]
    assert {found["limit"] for found in run["violations"]} == {f"budget.{budget.split()[0]}"}
    assert [entry["number"] for entry in run["timeline"] if entry["past_budget"]] == [6, 7, 8, 9]
    assert len({entry["bar"].splitlines()[-2] for entry in run["timeline"][:5]}) > 1
    assert replay(text, "--check", config=config).exit_code == 1
    shown = replay.run(text, config=f'mode = "show"\n{config}')
    assert (refused(shown), len(shown["violations"])) == ([], 6 + len(late))


@pytest.mark.parametrize("budget", BUDGETS[:3])
def test_a_budget_refuses_what_a_live_conversation_refuses(replay, budget):
    run = replay.run(session(*[("look", {"page": page}) for page in range(9)]), config=f"[budget]\n{budget}")
    chat, live = StatusBar.from_toml(replay.folder / "statusbar.toml").conversation(), []
    with pytest.raises(BudgetExceeded):
        for number in range(1, 10):
            chat.next_bar()
            chat.spend(logs.MODEL, input_tokens=1000, cached_tokens=900, output_tokens=20)
            if chat.admit("look", {"page": number}):
                chat.record("look", {"page": number}, "done")
            else:
                live.append(number)
    assert refused(run) == [*live, number]


@pytest.mark.parametrize("budget", BUDGETS[1:])
def test_a_budget_that_a_log_has_no_figures_for_fails_a_check(replay, budget):
    outcome = replay(
        [user(), *step("look"), answer()], "--check", "--json", "--no-tokens", config=f"[budget]\n{budget}"
    )
    assert outcome.exit_code == 3
    assert json.loads(outcome.stdout)["unchecked"][0].startswith(f"the budget of {budget.split()[0]}, in 1 run")


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-5.4", "claude-sonnet-4-5", "gemini-2.5-pro"])
def test_rates_give_the_librarys_own_prices(model):
    rng, rates = random.Random(model), Rates(model)
    for prompt in [0, *rates.tiers, *(tier + 1 for tier in rates.tiers), *rng.choices(range(500_000), k=20)]:
        read = rng.randint(0, prompt)
        written = rng.randint(0, prompt - read)
        usage = prompt, rng.randrange(9000), read, written
        units = dict(
            zip(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), usage, strict=True)
        )
        assert rates.of_request(*usage) == pytest.approx(float(price(Billed(model, units), at=noon_today())))
