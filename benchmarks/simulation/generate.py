"""From a seed to a case. Each seed leaves most features out, since rare mixes are lost when all are always on."""

from collections.abc import Collection, Iterator
from random import Random
from typing import Any, get_args

from benchmarks.simulation.case import Action, BudgetKind, Case, Edit, Ids, Kind, Step, Threads, User
from benchmarks.simulation.limits import CALLS, KINDS

NAMES = ("ann", "bob", "cat", "dan")
ANSWERS: tuple[Action, ...] = ("fail", "retry", "unguarded", "skip", "queue")
INTERRUPTIONS: tuple[Action, ...] = ("abandon", "side", "look", "work", "restart", "down")
FREE = ("time", "todo")
NEW_SETTINGS = ("tenants", "names", "modes", "budgets")


def generate(seed: int, missing: Collection[str] = ()) -> Case:
    """`missing` names what to leave out: kinds of conversation and of limit, and `NEW_SETTINGS`."""
    random = Random(seed)
    kinds = [name for name in KINDS if name not in missing]
    chosen = random.sample(kinds, random.randint(1, 3))
    limits = {name: random.choice((0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4)) * KINDS[name].unit for name in chosen}
    users = _users(random, missing)
    names = "names" not in missing and random.random() < 0.35
    modes: list[Any] = ["enforce"] * 6 + ([] if "modes" in missing else ["show", "observe"])
    may_budget = "budgets" not in missing and all(user.kind != "unnamed" for user in users.values())
    return Case(
        limits=limits,
        users=users,
        steps=tuple(_steps(random, users, chosen, names)),
        mode=random.choice(modes),
        names=names,
        budget=(random.choice(get_args(BudgetKind)), random.randint(2, 7))
        if may_budget and random.random() < 0.4
        else None,
        own_row=random.random() < 0.5,
        on_store_error=random.choice(("refuse", "allow")),
        refresh_every=random.choice((2, 10)),
    )


def _some(random: Random, options: Collection[Any], chance: float) -> list[Any]:
    return [option for option in options if random.random() < chance]


def _users(random: Random, missing: Collection[str]) -> dict[str, User]:
    kinds: list[Any] = [kind for kind in (*get_args(Kind), "unnamed", "unnamed") if kind not in missing]

    def new() -> User:
        wrapped = random.random() < 0.4
        return User(
            kind=random.choice(kinds),
            wrapped=wrapped,
            ids=random.choice(("unique", "unique", *get_args(Ids))),
            threads=random.choices(get_args(Threads), weights=(2, 1, 1) if wrapped else (6, 2, 1))[0],
            twin=random.random() < 0.4,
            rebuilds=random.random() < 0.4,
            results_as_text=random.random() < 0.15,
            adds_argument=random.random() < 0.2,
        )

    first = new()
    users = {NAMES[0]: first}
    for name in NAMES[1 : random.choice((2, 2, 3, 4))]:
        user = first if random.random() < 0.4 else new()
        # Two histories under one id can be told apart only by their call ids.
        may_have_child = first.ids == "unique" if first.kind == "named" else first.kind != "unnamed"
        if may_have_child and random.random() < 0.25:
            ids = "unique" if first.kind == "named" else user.ids
            user = user.model_copy(update={"kind": first.kind, "parent": NAMES[0], "twin": False, "ids": ids})
        users[name] = user
    tenants: list[Any] = (
        [None] if "tenants" in missing else random.choice(([None], ["north", "south"], ["north", "south", None]))
    )
    return {
        name: user
        if user.parent or user.kind == "unnamed"
        else user.model_copy(update={"tenant": random.choice(tenants)})
        for name, user in users.items()
    }


def _steps(random: Random, users: dict[str, User], limits: list[str], names: bool) -> Iterator[Step]:
    answers, interruptions = _some(random, ANSWERS, 0.3), _some(random, INTERRUPTIONS, 0.35)
    edits = _some(random, get_args(Edit), 0.25)
    if "queue" in answers:
        interruptions.append("work")
    if names and random.random() < 0.7:
        interruptions += ["grant", "grant"]
    limited = [key for key, call in CALLS.items() if any(KINDS[name].matches(*call) for name in limits)]
    # Other calls to the same tools just miss a limit's condition.
    near = [key for key, (tool, _) in CALLS.items() if any(tool == CALLS[other][0] for other in limited)]
    calls = [*random.choices(limited, k=2) * 2, random.choice(near), random.choice(list(CALLS)), random.choice(FREE)]
    workers, switching = random.choice((1, 1, 2)), random.choice((0.1, 0.6))
    twins = [name for name, user in users.items() if user.twin]
    in_step = random.choice((0.0, 0.9, 1.0))

    waiting = dict.fromkeys(users, 0)
    name, down = NAMES[0], False
    for _ in range(random.randint(6, 28)):
        if random.random() < switching:
            name = random.choice(list(users))
        fields: dict[str, Any] = {"worker": random.randrange(workers)}
        if down and random.random() < 0.3:
            down = False
            yield Step(do="up")
        if interruptions and random.random() < 0.15:
            do = random.choice(interruptions)
        elif waiting[name]:
            do = random.choice(answers) if answers and random.random() < 0.35 else "run"
        else:
            do = "ask"
            fields["calls"] = random.choices(calls, k=random.choice((0, 1, 1, 1, 1, 2, 2, 3)))
            if edits and random.random() < 0.25:
                fields.update(edit=random.choice(edits), keep=random.randint(0, 3))
        if do == "grant":
            yield Step(do=do, user=name, calls=(random.choice(calls[:2]),), **fields)
            continue
        if do in ("restart", "down"):
            down = down or do == "down"
            yield Step(do=do, **fields)
            continue
        for actor in twins if name in twins and random.random() < in_step else [name]:
            if do in ("ask", "abandon", "work"):
                waiting[actor] = len(fields.get("calls", ()))
            elif do not in INTERRUPTIONS:
                waiting[actor] = max(waiting[actor] - 1, 0)
            yield Step(do=do, user=actor, **fields)
