"""Makes a case from a seed."""

from random import Random
from typing import get_args

from benchmarks.simulation.rules.case import Action, Case, Ending, Step, User, Way
from benchmarks.simulation.rules.menu import CALLS, FAMILIES, RULES, Approval, Condition, Once, Quota

_TOPICS = (("refund",), ("refund",), ("refund",), ("dial",), ("bash",), ("refund", "bash"), ("refund", "dial"))
_ENDINGS: tuple[Ending, ...] = (*get_args(Ending), "ok", "ok", "ok", "ok", "ok", "firm", "firm", "pause")


def generate(seed: int) -> Case:
    random = Random(seed)
    tools, rules = random.choice(_TOPICS), list[str]()
    while not rules:
        names = [random.choice([*family]) for family in FAMILIES]
        rules = [name for name in names if RULES[name].own.tool in tools and random.random() < 0.4]
    users = _users(random)
    return Case(
        rules=tuple(rules),
        users=users,
        steps=tuple(_steps(random, rules, [*users])),
        unguarded=random.random() < 0.3,
        lenient=random.random() < 0.3,
        refresh_every=random.choice((10, 10, 2)),
        checkpoint_every=random.choice((32, 5, 3)),
    )


def _users(random: Random) -> dict[str, User]:
    users = {
        name: User(
            way=random.choice(get_args(Way)),
            is_async=random.random() < 0.2,
            tenant=random.choice((None, "north", "north", "south")),
            is_private=random.random() < 0.15,
            has_history=random.random() < 0.7,
        )
        for name in ("one", "two")[: random.choice((1, 2, 2))]
    }
    return users | ({"child": User(parent="one")} if random.random() < 0.35 else {})


def _steps(random: Random, names: list[str], users: list[str]) -> list[Step]:
    rules = [RULES[name] for name in names]
    pickers = [picker for rule in rules for picker in rule.pickers]
    calls = [key for key, call in CALLS.items() if any(one.target(call) is not None for one in pickers)]
    calls += [key for key, call in CALLS.items() if any(one.tool == call.tool != "refund" for one in pickers)]
    asks = any(isinstance(rule, Approval) or (isinstance(rule, Quota) and rule.asks) for rule in rules)
    settles, is_rough = any(isinstance(rule, Once) for rule in rules), random.random() < 0.5
    weights: dict[Action, float] = {"call": 16, "end": 3, "ask": 4, "wait": 2.5, "kill": 0.7}
    weights |= {"approve": 5 * asks, "reject": asks, "done": 0.7 * settles, "not done": 2 * settles}
    weights |= {"dusk": 2 * any(isinstance(rule, Condition) for rule in rules), "down": is_rough, "up": 2 * is_rough}
    steps, made = [], [(users[0], calls[0])]
    for do in random.choices([*weights], [*weights.values()], k=random.randint(10, 30)):
        # Rules are about repeats, so most steps come back to a recent call.
        user, call = random.choice(made[-3:])
        user = user if random.random() < 0.7 else random.choice(users)
        worker, pick = random.randrange(2), random.choice((0, 0, 0, 1, 2))
        if do == "call":
            made.append((user, call := call if random.random() < 0.45 else random.choice(calls)))
            slow, deferred, ending = random.random() < 0.25, random.random() < 0.1, random.choice(_ENDINGS)
            steps.append(Step(do=do, user=user, call=call, ending=ending, slow=slow, deferred=deferred, worker=worker))
        elif do == "ask":
            steps.append(Step(do=do, user=user, trim=random.random() < 0.2, worker=worker))
        elif do in ("done", "not done"):
            steps.append(Step(do=do, user=user, call=call, worker=worker))
        else:
            steps.append(Step(do=do, pick=pick, worker=worker))
    return steps
