import pytest

from benchmarks.replay.held_out import held_out
from benchmarks.replay.runs import write_log
from statusbar.replay.batch import replay_path
from statusbar.settings import Settings


def test_a_generated_log_has_its_size_and_something_to_find(tmp_path):
    log = write_log(tmp_path / "log.jsonl", 300_000)
    (run,) = replay_path(log, Settings(), tokens=False).runs
    assert 300_000 <= log.stat().st_size < 330_000
    assert run.format == "claude-code" and run.loops and run.errors and run.usd


@pytest.mark.slow
def test_suggested_limits_meet_their_targets_on_other_runs(data_dir):
    assert [check for check in held_out(data_dir / "transcripts", splits=1) if not check.met] == []
