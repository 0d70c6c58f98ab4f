"""What counts as progress in a result, as a client's reminder, and as an id that no other conversation has."""

import random

import pytest

from statusbar.tracker import noise
from statusbar.tracker.digests import digest
from statusbar.tracker.matching import looks_unique
from statusbar.tracker.noise import is_reminder, steady_digest

PROGRESS = [
    "ETA: %ds",
    "ETA 00:00:%d",
    "remaining: %d seconds",
    "%d seconds left",
    "00:00:%d remaining",
    '{"remaining_time": %d}',
    '{"time_left_ms":%d}',
    "downloaded 15234567%d bytes",
    '{"bytes_done":15234567%d}',
    '{"sentiment":0.%d}',
    '{"files_attached":%d}',
    '{"runtime_errors":%d}',
    '{"timeouts":%d}',
    "retried times: %d",
    "process %d of 90",
]
NOISE = [
    '{"elapsedMs":%d}',
    '{"duration_api_ms":%d}',
    '{"time_taken": 0.%d}',
    '{"execution_time_seconds": %d}',
    '{"created_at":17000000%d}',
    "ETA: 30s, took %dms",
    "process %d exited",
]


@pytest.mark.parametrize("result", PROGRESS + NOISE)
def test_a_figure_that_only_looks_like_a_clock_or_an_id_is_progress(result):
    assert (steady_digest(result % 11) != steady_digest(result % 22)) == (result in PROGRESS)


WORDS = """
    eta remaining left bytes size offset duration elapsed latency took time timestamp _ms _at pid pgid ppid
    process request req trace span chunk correlation session call execution run id ID Time of media_ x
    s ms ns us µs ſ m sec secs seconds milliseconds 0x 7 42 1.5 ٣ 1700000000 12:30:45 2025-01-31T09:30
"""
FRAGMENTS = [
    *WORDS.split(),
    *("to go", "abcdef", "a1b2c3d4e5f6", "123e4567-e89b-12d3-a456-426614174000", "请", *" " * 8, *"\t\x1c\xa0\n"),
    *"\\\"':=#.,+-/_?|{(",
]


def test_the_cues_miss_nothing_that_the_pattern_would_find():
    choices = random.Random(0).choices
    for _ in range(30_000):
        text = "".join(choices(FRAGMENTS, k=6))
        lines = [noise._FIGURE.sub(r"\1~", line) if noise._DIGIT.search(line) else line for line in text.split("\n")]
        assert steady_digest(text) == digest("\n".join(lines)), text


@pytest.mark.parametrize(
    "text", ["System is back: try again", "Reminder: try again", "[System] is back", "<context>a</context> Try it"]
)
def test_a_persons_sentence_is_no_reminder(text):
    assert not is_reminder(text)
    assert is_reminder(f"<system-reminder>{text}</system-reminder>")


def test_a_long_tag_that_never_closes_is_read_without_backtracking():
    assert not is_reminder("<" + "system" * 20_000)


@pytest.mark.parametrize(
    "id", ["call_1_dial", "call_00000001", "turn_12_call_1000", "s3_get_object", "call_0_transfer"]
)
def test_an_id_made_of_words_and_counts_proves_nothing(id):
    assert not looks_unique(id)


@pytest.mark.parametrize("id", ["D681PevKs", "call_a1b2c3d4", "toolu_01A09q90qw90lq917835lq9", "call_" + "aB" * 12])
def test_a_random_id_is_unique(id):
    assert looks_unique(id)
