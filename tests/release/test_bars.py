"""A bar's bytes change only where they were wrong. To see both texts, set STATUSBAR_RELEASE to a release checkout."""

import os

import pytest

from tests.release.bars import bars_of, digest
from tests.release.checkout import call_on, each, listed

pytestmark = pytest.mark.usefixtures("released_wording")


@pytest.mark.parametrize(("release", "run"), each("bars.json"))
def test_a_recorded_run_gets_the_released_bars(data_dir, release, run, monkeypatch):
    # The releases gave a call back for a failure in prose too. That break is undone here, so that all else is compared.
    monkeypatch.setattr("statusbar.tracker.errors.classifier._firmness", lambda *_: "reported")
    file = data_dir / "transcripts" / f"{run}.json"
    if not file.exists():
        pytest.skip("this run is not among the recorded data")
    today = bars_of(file)
    changed = {}  # each bar's number, to the first case in which it differs
    for case, digests in release.load("bars.json")[run].items():
        for number, (text, released) in enumerate(zip(today[case], digests.split(), strict=True)):
            if digest(text) != released:
                changed.setdefault(number, case)
    corrected = {number for entry in listed("corrected", release) for number in entry["bars"].get(run, ())}
    if unexplained := {number: changed[number] for number in sorted(changed.keys() - corrected)}:
        pytest.fail(_report(release, file, today, unexplained), pytrace=False)
    assert not corrected - changed.keys(), "corrected.toml lists bars that are as they were released"


def _report(release, file, today, changed):
    checkout = os.environ.get("STATUSBAR_RELEASE")
    released = checkout and call_on(checkout, bars_of, file)
    lines = [f'Bars changed. If they were wrong, give corrected.toml a reason and: "{file.stem}" = {list(changed)}']
    for number, case in changed.items():
        was = repr(released[case][number]) if released else f"(set STATUSBAR_RELEASE to a checkout of {release})"
        lines += [f"bar {number}, {case}", f"  was {was}", f"  now {today[case][number]!r}"]
    return "\n".join(lines)


def test_each_correction_has_a_reason_and_names_real_runs(release):
    runs, entries = release.load("bars.json").keys(), listed("corrected", release)
    assert [entry for entry in entries if not (entry.get("reason") and entry["bars"].keys() <= runs)] == []
