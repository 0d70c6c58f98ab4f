"""The targets at their limit are kept as they change, so that a full bar need not look through all the others."""

import random

from statusbar import Quota, StatusBar
from statusbar.tracker.amounts import ONE
from statusbar.tracker.events import Adjusted, Answered, Ran
from statusbar.tracker.tally import FOLD, Tally, Totals
from tests.support.chat import answer, body, dials, last_bar, user


def test_spent_is_what_a_search_of_all_targets_would_find():
    rules = StatusBar([Quota("dial", 2, per="merchant", name="dials")])._runtime.rules
    tally, rng = Tally(rules, totals := Totals()), random.Random(0)
    for ticket in range(500):
        call = rules.summarize("", "dial", {"merchant": (name := str(rng.randrange(80)))}, warn=None)
        events = [
            Ran(str(ticket), call),
            Ran("", call),
            Answered("", call, "result"),
            Adjusted("dials", name, name, used=rng.choice([ONE, -ONE])),
            Adjusted("dials", name, name, granted=ONE),
        ]
        event = rng.choice(events)
        FOLD[type(event)](tally, event)
        assert list(totals.spent) == [key for key, one in totals.counts.items() if one.used >= 2 * ONE + one.granted]
    assert 0 < len(totals.spent) < len(totals.counts)


def test_a_full_bar_shows_a_target_that_was_spent_long_ago():
    messages = [
        user(),
        *dials("Acme", "Acme", "Acme", *(f"shop {n}" for n in range(100)), content="ok"),
        answer(),
        user(),
    ]
    bar = last_bar(StatusBar([Quota("dial", 3, per="merchant")]).project(body(messages)))
    assert '"Acme": 3/3' in bar
