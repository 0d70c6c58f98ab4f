"""Making a case from a seed.

Each seed leaves most features out, since with all of them on, rare mixes never come up.
"""

from collections.abc import Collection, Iterator
from random import Random
from typing import Any, get_args

from benchmarks.simulation.case import Action, BudgetKind, Case, Edit, Fate, Guards, Ids, Kind, Role, Step, User, Via
from benchmarks.simulation.limits import CALLS, KINDS, TOOLS

NAMES = ("ann", "bob", "cat", "dan")
REQUESTS: tuple[Action, ...] = ("ask", "resend", "double", "unseen")
ANSWERS: tuple[Action, ...] = ("fail", "raise", "cancel", "retry", "bypass", "skip", "queue")
INTERRUPTIONS: tuple[Action, ...] = ("abandon", "side", "look", "restart", "down")
FREE = ("time", "todo")


def generate(seed: int, always_budget: bool = False) -> Case:
    random = Random(seed)
    chosen = random.sample(list(KINDS), random.randint(1, 3))
    limits = {name: random.choice((0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4)) * KINDS[name].unit for name in chosen}
    names = random.random() < 0.35
    modes: list[Any] = ["enforce"] * 6 + ["show", "observe"]
    mode = random.choice(modes)
    budget = _budget(random, mode) if random.random() < 0.3 or always_budget else {}
    users = _users(random, 0.65 if budget else 0.4)
    return Case(
        limits=limits,
        users=users,
        steps=tuple(_steps(random, users, chosen, names, budget)),
        mode=mode,
        unguarded=tuple(_some(random, TOOLS, random.choice((0, 0, 0.3, 0.7)))),
        declares=random.random() < 0.25 and all(user.kind != "unnamed" for user in users.values()),
        names=names,
        budget=budget,
        own_row=random.random() < 0.5,
        on_store_error=random.choice(("refuse", "allow")),
        refresh_every=random.choice((2, 10)),
    )


def _some(random: Random, options: Collection[Any], chance: float) -> list[Any]:
    return [option for option in options if random.random() < chance]


def _budget(random: Random, mode: str) -> dict[BudgetKind, int]:
    """In "observe" mode no bar shows which part gave the last turn, so the budget has only one part."""
    parts = random.sample(get_args(BudgetKind), 1 if mode == "observe" else random.choice((1, 1, 1, 2, 4)))
    sizes = {"steps": (2, 12), "tokens": (2, 16), "usd": (2, 16), "seconds": (1, 5)}
    return {kind: random.randint(*sizes[kind]) for kind in parts}


def _users(random: Random, kinship: float) -> dict[str, User]:
    def new() -> User:
        return User(
            kind=random.choice(("bound", "unnamed", *get_args(Kind))),
            guards=random.choice(("early", "late", *get_args(Guards))),
            tenant=random.choice(tenants),
            via=random.choice(("project", *get_args(Via))),
            ids=random.choice(("unique", "unique", *get_args(Ids))),
            is_async=random.random() < 0.35,
            twin=random.random() < 0.4,
            rebuilds=random.random() < 0.4,
            results_as_text=random.random() < 0.12,
            adds_argument=random.random() < 0.2,
            reports=random.random() < 0.7,
            cap=random.choice((None, None, 100, 500, 4000)),
        )

    tenants: list[Any] = random.choice(([None], ["north", "south"], ["north", "south", None]))
    first = new()
    users = {NAMES[0]: first}
    for name in NAMES[1 : random.choice((2, 2, 3, 4))]:
        user = first if random.random() < 0.4 else new()
        if not first.has_no_name and random.random() < kinship:
            role = random.choice(("child", "borrower") if first.kind == "events" else get_args(Role))
            fields = {"parent": NAMES[0], "role": role, "twin": False}
            if role == "tab":  # one application serves both tabs
                fields |= {
                    "ids": first.ids,
                    "results_as_text": first.results_as_text,
                    "reports": first.reports,
                    "via": first.via,
                }
            user = user.model_copy(update=fields)
        users[name] = user
    return users


def _steps(
    random: Random, users: dict[str, User], limits: list[str], names: bool, budget: Collection[BudgetKind]
) -> Iterator[Step]:
    answers, interruptions = _some(random, ANSWERS, 0.3), _some(random, INTERRUPTIONS, 0.35)
    edits, requests = _some(random, get_args(Edit), 0.25), _some(random, ("resend", "unseen"), 0.2)
    if "queue" in answers:
        interruptions += ["work", "work"]
    if names and random.random() < 0.7:
        interruptions += ["grant", "grant"]
    if budget:
        interruptions += ["add"] * random.choice((0, 1, 2))
        requests += _some(random, ["resend"], 0.5)
    rambling = random.choice((0, 0, 0.15, 1)) if budget else 0
    if "seconds" in budget or any("window" in KINDS[name].quota for name in limits):
        interruptions += ["wait"] * 3
    limited = [key for key, call in CALLS.items() if any(KINDS[name].matches(*call) for name in limits)]
    # Other calls to the same tools just miss a limit's condition.
    near = [key for key, (tool, _) in CALLS.items() if any(tool == CALLS[other][0] for other in limited)]
    calls = [*random.choices(limited, k=2) * 2, random.choice(near), random.choice(list(CALLS)), random.choice(FREE)]
    workers, switching = random.choice((1, 1, 2)), random.choice((0.1, 0.6))
    twins = [name for name, user in users.items() if user.twin]
    in_step = random.choice((0.0, 0.9, 1.0))

    waiting = dict.fromkeys(users, 0)
    past = random.choice((0, 0, 0, 1, 3))  # the requests that the first user made before the bar was there
    name, down = NAMES[0], False
    for _ in range(random.randint(8, 44)):
        if not past and random.random() < switching:
            name = random.choice(list(users))
        fields: dict[str, Any] = {"worker": random.randrange(workers)}
        if down and random.random() < 0.3:
            down = False
            yield Step(do="up")
        if interruptions and random.random() < 0.18:
            do = random.choice(interruptions)
        elif waiting[name]:
            do = random.choice(answers) if answers and random.random() < 0.4 else "run"
            if users[name].is_async:
                do, fields["slow"] = "cancel" if random.random() < 0.2 else do, random.random() < 0.3
        else:
            do = random.choice(requests) if requests and random.random() < 0.25 else "ask"
            if past:
                do, past = "unseen", past - 1
            elif users[name].role == "tab" and random.random() < 0.5:
                do = "double"
            fields["calls"] = random.choices(calls, k=random.choice((0, 1, 1, 1, 1, 2, 2, 3)))
            fields["slow"] = users[name].via == "begin" and random.random() < 0.3
            fields["rambles"] = random.random() < rambling
            if do == "resend":
                fields["fate"] = random.choice(get_args(Fate))
            if edits and do in ("ask", "resend") and random.random() < 0.3:
                fields.update(edit=random.choice(edits), keep=random.randint(0, 3))
        if do == "grant":
            yield Step(do=do, user=name, calls=(random.choice(calls[:2]),), **fields)
        elif do == "add":
            yield Step(do=do, user=name, keep=random.randint(1, 4), **fields)
        elif do in ("restart", "down", "wait"):
            down = down or do == "down"
            yield Step(do=do, **fields)
        else:
            for actor in twins if name in twins and random.random() < in_step else [name]:
                if do in (*REQUESTS, "abandon"):
                    waiting[actor] = len(fields.get("calls", ()))
                elif do in ("run", *ANSWERS):
                    waiting[actor] = max(waiting[actor] - 1, 0)
                yield Step(do=do, user=actor, **fields)
