"""Saved histories hold refusal sentences, so they are still written and read as a release had them."""

import pytest

from tests.release.checkout import SECOND, each, since
from tests.release.refusals import CASES, history_of, new_bar
from tests.support.chat import body

pytestmark = pytest.mark.parametrize(("release", "case"), each("refusals.json", since(SECOND)))


def test_the_same_calls_get_the_same_sentence(release, case):
    assert history_of(case) == release.load("refusals.json")[case]


def test_a_saved_refusal_is_neither_a_call_nor_a_failure(release, case):
    chat = new_bar(case).conversation("another", tenant="north")
    state = chat.state(body(release.load("refusals.json")[case]))
    assert (state.calls.get("pay", 0), state.refused, state.errors) == (len(CASES[case][1]) - 1, 1, ())
