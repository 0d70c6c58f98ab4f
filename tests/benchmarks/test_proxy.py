from contextlib import suppress

import pytest
import typer

from benchmarks.proxy.agents import Conversation
from benchmarks.proxy.command import integrity, latency, proxy


@pytest.mark.slow
def test_a_small_run_finds_no_fault(capsys):
    with suppress(typer.Exit):  # so short a run says nothing about latency
        proxy(conversations=10, rounds=1, words=3, interval=0.001)
    assert capsys.readouterr().out.count("0 of 20") == 3


def test_each_check_can_fail():
    heard = [word for count in "-123" for word in (f"sound:{count}", "a.0")]
    faults = [{}, {"dials": 4}, {"heard": ["mixed:-", *heard[1:]]}, {"heard": heard[:-1]}]
    runs = [Conversation("a", 1, **{"seconds": [1] * 4, "heard": heard, "dials": 3, "endings": 4, **f}) for f in faults]
    assert [[check.met for check in integrity([], [run])].count(False) for run in runs] == [0, 1, 1, 1]
    assert [latency([added]).met for added in ((2, 3), (2, 3.1), (-1, -2))] == [True, False, False]
