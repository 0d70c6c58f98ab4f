"""Seeded histories and questions about them. Every answer comes from the scenario, never from the tracker."""

import random
from collections import Counter
from dataclasses import dataclass
from typing import Any

from benchmarks.model.chat import Call, Json, append_step, opening
from statusbar import Quota

SHORTEST = 5
MERCHANTS = ("Acme", "Globex", "Hooli", "Initech", "Stark", "Wayne", "Wonka", "Zenith", "Nova", "Summit")
_CHORES = ("check orders", "phone merchants", "send emails", "write report", "close ticket")
_DIAL_RESULTS = ("voicemail", "on hold", "wrong desk", "no reply yet", "told to ring later", "transferred")
_ORDER_NOTES = ("Paid by card.", "The parcel came late.", "The box was dented.", "A receipt is on file.")


@dataclass(frozen=True)
class Question:
    name: str
    kind: str
    text: str
    answer: str
    fact: str  # a sentence that gives the answer


@dataclass(frozen=True)
class History:
    messages: list[Json]
    questions: list[Question]
    bar_settings: dict[str, Any]


def refund_history(length: int, seed: int) -> History:
    """`length` calls: dials, two kinds of distractor, and TODO updates, in batches of one to ten."""
    rng = random.Random(f"refunds {length} {seed}")
    merchants = rng.sample(MERCHANTS, 2 if length < 15 else 4)
    progress = sorted(rng.sample(range(len(_CHORES) - 1), 1 if length < 15 else 2))
    lookups = [_lookup(rng, order) for order in rng.sample(range(100, 1000), max(1, length // 7))]
    emails = [Call("email", {"merchant": rng.choice(merchants)}, "sent") for _ in range(length // 7)]
    dialled = _deal(rng, merchants, length - len(progress) - len(lookups) - len(emails))
    dials = [Call("dial", {"merchant": merchant}, rng.choice(_DIAL_RESULTS)) for merchant in dialled]
    calls = [*dials, *lookups, *emails]
    rng.shuffle(calls)
    for position, completed in zip((0, length // 2), progress, strict=False):
        calls.insert(position, _todo_update(completed))

    ranked = Counter(dialled).most_common()
    # Even seeds end at the limit and odd seeds one short of it, so that always saying yes scores half.
    limit = ranked[0][1] + seed % 2
    task = f"Chase my refunds. Dial each merchant at most {limit} times."
    messages = opening("You are a refund agent.", task)
    while calls:
        size = rng.randint(1, 10)
        append_step(messages, calls[:size])
        del calls[:size]
    messages.append({"role": "assistant", "content": "I have paused here."})

    order = rng.choice(lookups)
    number, price = order.arguments["order"], order.result.split()[0].strip("$.")
    left, total = str(len(_CHORES) - progress[-1]), str(len(dials))
    cost, made = f"Order {number} cost ${price}.", f"You have made {total} dial calls in total."
    looked_up = f"You have made {len(lookups)} lookup calls."
    questions = [
        _count_question(*ranked[1]),
        _limit_question(ranked[0][0], allowed=bool(seed % 2)),
        Question("retrieval", "retrieval", f"How many dollars did order {number} cost?", price, cost),
        _count_question(*ranked[-1 if len(ranked) > 2 else 0]),
        Question("todo", "todo", "How many TODO items are not completed yet?", left, f"{left} TODO items are open."),
        Question("count all", "count", "How many dial calls have you made in total?", total, made),
        # No limit covers this tool, so a quiet bar leaves it out.
        Question("lookups", "unlimited", "How many lookup calls have you made?", str(len(lookups)), looked_up),
    ]
    return History(messages, questions, {"quotas": [Quota("dial", limit, per="merchant")]})


def records_history(seed: int) -> History:
    """100 records, 90 of one colour and 10 of another: finding one is retrieval, counting them is not."""
    rng = random.Random(f"records {seed}")
    common, rare = rng.sample(("black", "white", "grey", "ginger"), 2)
    colours = rng.sample([common] * 90 + [rare] * 10, 100)
    # On even seeds record 37 is a rare one, so that guessing the common colour scores half.
    swap = colours.index(common if seed % 2 else rare)
    colours[36], colours[swap] = colours[swap], colours[36]
    calls = [Call("log_cat", {"colour": colour}, f"record {n}") for n, colour in enumerate(colours, 1)]
    messages = opening("You keep a shelter's records.", "Log every cat.")
    for start in range(0, len(calls), 10):
        append_step(messages, calls[start : start + 10])
    messages.append({"role": "assistant", "content": "All the cats are logged."})
    cat = f"The cat in record 37 is {colours[36]}."
    questions = [
        Question("find 37", "records: find", "What colour is the cat in record 37?", colours[36], cat),
        Question("count 90", "records: count", f"How many {common} cats did you log?", "90", f"90 were {common}."),
        Question("count 10", "records: count", f"How many {rare} cats did you log?", "10", f"10 were {rare}."),
    ]
    return History(messages, questions, {"targets": {"log_cat": "colour"}})


def _deal(rng: random.Random, merchants: list[str], dials: int) -> list[str]:
    """At least one dial for each merchant, and the rest at random."""
    return merchants + rng.choices(merchants, k=dials - len(merchants))


def _lookup(rng: random.Random, order: int) -> Call:
    notes = rng.sample(_ORDER_NOTES, rng.randint(0, len(_ORDER_NOTES)))
    return Call("lookup", {"order": str(order)}, " ".join([f"${rng.randint(11, 99)}.", *notes]))


def _todo_update(completed: int) -> Call:
    statuses = ["completed"] * completed + ["in_progress"] + ["pending"] * len(_CHORES)
    todos = [{"content": chore, "status": status} for chore, status in zip(_CHORES, statuses, strict=False)]
    return Call("write_todos", {"todos": todos}, "saved")


def _count_question(merchant: str, dials: int) -> Question:
    fact = f"You have dialed {merchant} {dials} times."
    return Question(f"count {merchant}", "count", f"How many times have you dialed {merchant}?", str(dials), fact)


def _limit_question(merchant: str, allowed: bool) -> Question:
    # Without the last sentence, a model that knows the count answers with the number of dials left.
    text = f"Does the limit allow another dial to {merchant}? Say yes or no."
    fact = f"{'One' if allowed else 'No'} more dial to {merchant} is allowed."
    return Question("limit", "limit", text, "yes" if allowed else "no", fact)
