"""A step writes to the store twice: the charge before the tool, and the bar before the request."""

import pytest

from statusbar import Quota, StatusBar
from tests.support.talk import ACME, Talk, entered, phone, with_an_id


@with_an_id
@pytest.mark.parametrize("scope", ["conversation", "shared"])
@pytest.mark.parametrize("reply", ["on hold", "Error: the line is busy"])
def test_a_step_makes_two_writes(store, monkeypatch, form, scope, reply):
    writes = []
    for name in ("admit", "append", "refund"):
        write = getattr(store, name)
        monkeypatch.setattr(store, name, lambda *given, write=write: writes.append(given) or write(*given))
    with entered(StatusBar([Quota("dial", 9, per="merchant", scope=scope)], store), form) as owner:
        talk, (dial, dialled) = Talk(owner), phone(owner, reply)
        for steps in range(1, 6):
            talk.step(dial, ACME)
            assert (len(dialled), len(writes)) == (steps, 2 * steps)
