"""The stress command's checks pass on a real store, and fail on a broken one."""

import json
import subprocess
import sys

import pytest

from benchmarks.stress import command, cost, memory, mixed
from benchmarks.stress.amounts import refund_and_crash
from benchmarks.stress.contention import contend
from benchmarks.stress.cost import bare_sqlite, compare
from benchmarks.stress.crashes import crash, crash_without_persistence
from benchmarks.stress.redis_server import DURABLE
from statusbar import StatusBar
from statusbar.conversation import directory
from statusbar.stores import sqlite
from tests.support.docs import ROOT


def missed(figures):
    return [figure.name for figure in figures if not (figure.met or figure.timed)]


@pytest.mark.slow
def test_the_command_writes_its_figures_and_leaves_no_store(tmp_path):
    options = [
        "--quick",
        "--store",
        "sqlite",
        "--part",
        "crashes",
        "--folder",
        tmp_path,
        "--out",
        tmp_path / "out.json",
    ]
    subprocess.run([sys.executable, "-m", "benchmarks", "stress", *options], cwd=ROOT, check=True)
    figures = json.loads((tmp_path / "out.json").read_text())["sqlite: crashes"]
    assert (figures["workers killed"], figures["calls over the limit"]) == (command.QUICK.kills, 0)
    assert [path.name for path in tmp_path.iterdir()] == ["out.json"]


@pytest.mark.slow
def test_contention_is_exact(redis_url, tmp_path):
    assert missed(contend(redis_url, tmp_path, targets=3, seed=0)) == []


@pytest.mark.slow
def test_contention_catches_a_store_that_ignores_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "first_full", lambda charges, used: None)
    figures = contend(f"sqlite:///{tmp_path}/state.db", tmp_path, targets=1, seed=0)
    assert missed(figures) == ["targets with exactly their 50 calls"]


@pytest.mark.slow
def test_a_redis_crash_loses_charges_only_without_persistence(start_redis, tmp_path):
    server = start_redis(*DURABLE)
    assert missed(crash(server.url, tmp_path, 8, 0, server)) == []
    assert crash_without_persistence(tmp_path / "lossy", seed=0)[0].value > 0


@pytest.mark.slow
def test_refunds_are_never_a_cent_over(start_redis, tmp_path):
    server = start_redis(*DURABLE)
    assert missed(refund_and_crash(server.url, tmp_path, 20, 0, server)) == []


@pytest.mark.slow
def test_refunds_go_over_on_a_server_that_keeps_nothing(start_redis, tmp_path):
    server = start_redis()
    assert "cents over the cap" in missed(refund_and_crash(server.url, tmp_path, 20, 0, server))


@pytest.mark.slow
def test_refunds_are_never_a_cent_over_on_a_postgres_that_is_set_not_to_wait_for_its_disk(start_postgres, tmp_path):
    server = start_postgres("synchronous_commit=off", "wal_writer_delay=10s")
    assert missed(refund_and_crash(server.url, tmp_path, 20, 0, server)) == []


def test_every_timed_call_is_charged_to_all_five_limits(tmp_path):
    url = f"sqlite:///{tmp_path}/state.db"
    assert all(figure.value > 0 for figure in mixed.five_against_one(url, 20, seed=0))
    uses = StatusBar(mixed.QUOTAS, url).conversation("5 limits", tenant="shop").state().quotas
    assert len({use.name for use in uses if use.used}) == 5


def test_cost_times_every_arm_in_a_filled_store(tmp_path, monkeypatch):
    monkeypatch.setattr(cost, "_WARM_UP", 0)
    with bare_sqlite(tmp_path / "bare.db") as bare:
        figures = compare(bare, f"sqlite:///{tmp_path}/a.db", f"sqlite:///{tmp_path}/b.db", 20, 2500, seed=0)
    assert missed(figures) == []
    assert all(figure.value > 0 for figure in figures)


@pytest.mark.slow
def test_memory_is_flat_over_unnamed_conversations(monkeypatch):
    monkeypatch.setattr(memory, "_WARM_UP", 50)
    grown = {}
    for kept in (20, 10**6):
        monkeypatch.setattr(directory, "MOST_CONVERSATIONS", kept)
        grown[kept] = {figure.name: figure.value for figure in memory._serve(400)}["allocations left per conversation"]
    assert grown[20] < grown[10**6] / 10
