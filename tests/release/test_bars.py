"""A bar's bytes change only where they were wrong. To see both texts, set STATUSBAR_RELEASE to a release checkout."""

import os
import tomllib
from pathlib import Path

import pytest

from tests.release.bars import bars_of, digest
from tests.release.checkout import call_on, load

RELEASED = load("bars.json")
CORRECTED = tomllib.loads(Path(__file__).with_name("corrected.toml").read_text(encoding="utf-8")).get("corrected", [])

pytestmark = pytest.mark.usefixtures("released_wording")


@pytest.mark.parametrize("run", RELEASED)
def test_a_recorded_run_gets_the_released_bars(data_dir, run):
    file = data_dir / "transcripts" / f"{run}.json"
    if not file.exists():
        pytest.skip("this run is not among the recorded data")
    today = bars_of(file)
    changed = {}  # each bar's number, to the first case in which it differs
    for case, digests in RELEASED[run].items():
        for number, (text, released) in enumerate(zip(today[case], digests.split(), strict=True)):
            if digest(text) != released:
                changed.setdefault(number, case)
    corrected = {number for entry in CORRECTED for number in entry["bars"].get(run, ())}
    if unexplained := {number: changed[number] for number in sorted(changed.keys() - corrected)}:
        pytest.fail(_report(file, today, unexplained), pytrace=False)
    assert not corrected - changed.keys(), "corrected.toml lists bars that are as they were released"


def _report(file, today, changed):
    checkout = os.environ.get("STATUSBAR_RELEASE")
    released = checkout and call_on(checkout, bars_of, file)
    lines = [f'Bars changed. If they were wrong, give corrected.toml a reason and: "{file.stem}" = {list(changed)}']
    for number, case in changed.items():
        was = repr(released[case][number]) if released else "(set STATUSBAR_RELEASE to a checkout of 5bda4a5)"
        lines += [f"bar {number}, {case}", f"  was {was}", f"  now {today[case][number]!r}"]
    return "\n".join(lines)


def test_each_correction_has_a_reason_and_names_real_runs():
    assert [entry for entry in CORRECTED if not (entry.get("reason") and entry["bars"].keys() <= RELEASED.keys())] == []
