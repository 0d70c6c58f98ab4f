import pytest

from statusbar.projector import text
from statusbar.projector.wording import WORDINGS


@pytest.fixture
def released_wording(monkeypatch):
    """Rows have gained a few phrases on purpose. Without them, everything else can still be compared byte for byte."""
    for language, wording in WORDINGS.items():
        monkeypatch.setitem(WORDINGS, language, wording._replace(left="", in_total="", todo_age="", todo_ages=""))
    monkeypatch.setattr("statusbar.projector.render.is_at_limit", lambda _: False)
    # This word now counts as the one token that it is, which can make room for another row.
    monkeypatch.setattr(text, "_OWN_PIECES", text._OWN_PIECES - {"pending"})
    monkeypatch.setattr("statusbar.projector.layout.most_tokens", text.most_tokens.__wrapped__)
