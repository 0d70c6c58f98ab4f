"""Questions whose answers lie in tools' results. Every answer comes from the scenario, never from the tracker."""

import json
import random
from collections.abc import Sequence
from functools import partial

from benchmarks.model.chat import Call, append_step, opening
from benchmarks.model.endpoint import Endpoint
from benchmarks.model.histories import History, Question
from benchmarks.model.plan import Plan
from benchmarks.model.runner import Job
from benchmarks.model.scoring import score_answer
from benchmarks.model.trials import BenchmarkError, Trial
from statusbar import Condition, Fact
from statusbar.rules import condition

# `floor` has a sentence with the answer, and no history: its thinking is not ours to remove.
ARMS = ("none", "facts", "floor")
CASES = ("20-devices", "100-devices", "bookings")
_INSPECTED_AGAIN = 3
_POLICY = "A booking may be cancelled only if its cabin is business or it is insured."
_PASSENGERS = ("Ana Silva", "Ben Cole", "Chen Wei", "Dara Khan", "Eva Novak", "Femi Ade")
_AIRPORTS = ("SFO", "JFK", "ORD", "SEA", "MIA", "BOS")


def jobs(plan: Plan, cases: Sequence[str] = CASES) -> list[Job]:
    """The arms of one history run one after another, so that each finds most of it in the prompt cache."""
    plan.require_arms(ARMS)
    if unknown := [case for case in cases if case not in CASES]:
        raise BenchmarkError(f"Unknown case {unknown[0]!r}. This suite has: {', '.join(CASES)}.")
    return [
        Job(f"{case}, seed {seed}", seed, arm, ["question"], partial(_ask, plan, history))
        for seed in plan.seeds
        for case in cases
        for history in [booking_history(seed) if case == "bookings" else device_history(int(case.split("-")[0]), seed)]
        for arm in plan.arms
    ]


def device_history(devices: int, seed: int) -> History:
    """One result holds every device. A second holds a few of them again, each with the other status."""
    rng = random.Random(f"devices {devices} {seed}")
    numbers = range(1, devices + 1)
    # The faulty may be the larger group or the smaller, so the place of a row does not give the answer away.
    at_first = set(rng.sample(numbers, rng.randint(devices // 5, devices * 7 // 10)))
    # At least one was mended, so neither the first result nor all the records together have the right count.
    mended = rng.sample(sorted(at_first), rng.randint(1, _INSPECTED_AGAIN))
    broken = rng.sample([number for number in numbers if number not in at_first], _INSPECTED_AGAIN - len(mended))
    faulty = at_first.difference(mended).union(broken)

    messages = opening("You maintain devices. A device's latest inspection gives its status.", "Inspect the devices.")
    append_step(messages, [_inspection("all", numbers, at_first)])
    append_step(messages, [_inspection("changed", sorted(mended + broken), faulty)])
    messages.append({"role": "assistant", "content": "The inspections are done."})
    text = 'How many devices are faulty now? Reply only with "Answer: " and a number.'
    fact = f"{len(faulty)} devices are faulty now."
    question = Question("faulty", f"{devices} devices", text, str(len(faulty)), fact)
    return History(messages, [question], {"facts": [Fact("inspect", per="device", count="status")]})


def booking_history(seed: int) -> History:
    """Three bookings are fetched. The one asked about may be cancelled on even seeds, and another is its opposite."""
    rng = random.Random(f"bookings {seed}")
    allowed, refused = [("business", False), ("economy", True)], ("economy", False)
    may, pair = seed % 2 == 0, [allowed[seed // 2 % 2], refused]
    terms = [*(pair if may else reversed(pair)), rng.choice([*allowed, refused, refused])]
    ids = ["".join(rng.sample("ABCDEFGHJKLMNPQRSTUVWXYZ23456789", 5)) for _ in terms]
    calls = []
    for id_, passenger, (cabin, insured) in zip(ids, rng.sample(_PASSENGERS, len(ids)), terms, strict=True):
        booking = {"id": id_, "passenger": passenger, "cabin": cabin, "to": rng.choice(_AIRPORTS), "insured": insured}
        calls.append(Call("get_booking", {"id": id_}, _compact(booking)))
    rng.shuffle(calls)

    messages = opening(f"You are an airline's agent. {_POLICY}", "Look up my family's bookings.")
    append_step(messages, calls)
    messages.append({"role": "assistant", "content": "I have found three bookings."})
    text = f'May booking {ids[0]} be cancelled? Reply only with "Answer: " and yes or no.'
    fact = f"Booking {ids[0]} may {'' if may else 'not '}be cancelled."
    question = Question("cancel", "bookings", text, "yes" if may else "no", fact)
    settings = {
        "facts": [Fact("get_booking", per="id", keep=["cabin", "insured"], name="booking")],
        "rules": [Condition("cancel", _may_cancel, reason="it is neither business nor insured")],
    }
    return History(messages, [question], settings)


def _may_cancel(call: condition.Call) -> bool:
    booking = call.facts["booking"][call.arguments["id"]]
    return bool(booking["cabin"] == "business" or booking["insured"])


def _inspection(which: str, devices: Sequence[int], faulty: set[int]) -> Call:
    records = [{"device": device, "status": "faulty" if device in faulty else "normal"} for device in devices]
    return Call("inspect", {"which": which}, _compact(records))


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _ask(plan: Plan, history: History, endpoint: Endpoint, trial: Trial) -> None:
    [question], (system, *turns) = history.questions, history.messages
    bar = plan.new_bar(**history.bar_settings) if trial.arm == "facts" else None
    trial.kind, trial.expected = question.kind, question.answer
    trial.history_calls = sum(message["role"] == "tool" for message in turns)
    turns.append({"role": "user", "content": question.text})
    if trial.arm == "floor":
        turns = [{"role": "user", "content": f"{question.fact} {question.text}"}]
    messages = [{"role": "system", "content": plan.system_prompt(system["content"], bar)}, *turns]
    if bar:
        messages = bar.conversation().project({"messages": messages})["messages"]
    score_answer(trial, messages[-1]["content"], endpoint.complete(endpoint.client, trial, messages=messages))
