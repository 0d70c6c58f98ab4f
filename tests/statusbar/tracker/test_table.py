"""Finding rows in a table's archive."""

import random

import pytest

from statusbar.tracker.table import Table


@pytest.mark.parametrize(("rows", "longest"), [(1, 3), (30, 3), (1000, 40), (30, 1500)])
def test_every_archived_row_is_found_and_no_other(rows, longest):
    rng = random.Random(0)

    def key():
        return rng.choice(["q", 'q"', "qx"]), "".join(rng.choices('ab" \t\n商!', k=rng.randint(1, longest)))

    expected = {key(): (number + 1,) for number in range(rows)}
    table = Table(lambda number=0: (number,))
    table.update({**expected, ("", "recent"): (0,)})
    table.keep_only(1)
    asked = [*expected, *[key() for _ in range(200)]]
    assert len(table) == 1
    assert [table[one] for one in asked] == [expected.get(one, (0,)) for one in asked]
