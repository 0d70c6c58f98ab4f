"""The targets at their limit are kept as they change, so that a full bar need not look through all the others."""

import random

from statusbar import Quota, StatusBar
from statusbar.ledger.services import Services
from statusbar.settings import Settings
from statusbar.stores import MemoryStore
from statusbar.tracker.facts import Adjusted, Answered, Run, Unrecorded
from statusbar.tracker.tally import Tally
from statusbar.tracker.targets import Target
from tests.support.chat import answer, body, dials, last_bar, user


def test_spent_is_what_a_search_of_all_targets_would_find():
    services = Services(Settings(quotas=[Quota("dial", 2, per="merchant", refund_failures=True)]), MemoryStore())
    (series,) = services.catalogue.series
    tally, rng = Tally(services.rules), random.Random(0)
    for _ in range(500):
        target = Target(name := str(rng.randrange(40)), name)
        targets = {series: target}
        facts = [
            Run("ticket", "dial", "", targets, refund=rng.random() < 0.7),
            Unrecorded("dial", targets, failed=rng.random() < 0.5),
            Answered("dial", targets, "", "result"),
            Adjusted(series, target, 0, 1),
        ]
        tally.apply(rng.choice(facts))
        assert list(tally.spent) == [key for key, tab in tally.targets.items() if tab.used >= 2]
    assert 0 < len(tally.spent) < len(tally.targets)


def test_a_full_bar_shows_a_target_that_was_spent_long_ago():
    messages = [
        user(),
        *dials("Acme", "Acme", "Acme", *(f"shop {n}" for n in range(100)), content="ok"),
        answer(),
        user(),
    ]
    bar = last_bar(StatusBar([Quota("dial", 3, per="merchant")]).project(body(messages)))
    assert '"Acme": 3/3' in bar
