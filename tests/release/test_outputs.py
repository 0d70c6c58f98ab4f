"""A trace and replay's JSON may gain keys. They may not change or drop any."""

import json
import shutil

import pytest

from tests.release.checkout import FIRST, losses
from tests.release.outputs import replay, run_harness

pytestmark = pytest.mark.usefixtures("released_wording")


def without_clocks(lines):
    return [
        {key: type(value) if key in ("started", "seconds") else value for key, value in record.items()}
        for record in map(json.loads, lines.splitlines())
    ]


def test_the_same_run_adds_the_same_records_to_a_released_trace(release, tmp_path):
    trace = tmp_path / "trace.jsonl"
    released = shutil.copy(release.folder / "trace.jsonl", trace).read_bytes()
    run_harness(trace)
    assert trace.read_bytes().startswith(released)
    added = trace.read_bytes().removeprefix(released)
    if release == FIRST:  # the TODO tool's reply to the model has gained a sentence since
        added = added.replace(b" Go on with what is not done yet.", b"")
    before, today = without_clocks(released), without_clocks(added)
    known = {record["type"] for record in before}  # a reader skips the others
    assert losses(before, [record for record in today if record["type"] in known]) == []


def test_replays_json(release, tmp_path):
    assert losses(release.load("replay.json")["no tokens"], replay(release, tmp_path, "--no-tokens")) == []


@pytest.mark.usefixtures("count_tokens")
def test_replays_json_with_tokens_and_money(release, tmp_path):
    def rounded(report):  # the releases added prices up as floats, which left noise in the last digits
        return json.loads(json.dumps(report), parse_float=lambda text: float(f"{float(text):.12g}"))

    assert losses(rounded(release.load("replay.json")["with tokens"]), rounded(replay(release, tmp_path))) == []


def test_a_new_key_is_no_loss_but_a_changed_or_dropped_one_is():
    assert losses({"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}]}) == []
    assert losses({"a": [{"b": 1, "c": 2}]}, {"a": [{"b": 2}]}) == [".a[0].b was 1 and is 2", ".a[0].c is gone"]
