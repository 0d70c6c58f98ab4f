import gzip
import json
from contextlib import closing

import pytest

from statusbar.projector import text
from statusbar.projector.wording import WORDINGS
from statusbar.stores import open_store
from tests.release.checkout import FIRST, RELEASES


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(params=["sqlite", "redis"])
def url(request, release, tmp_path):
    """A copy of the store that the release left under the name in the test module's `STORE`."""
    saved = release.folder / request.module.STORE
    if request.param == "sqlite":
        (tmp_path / "state.db").write_bytes(gzip.decompress(saved.with_suffix(".db.gz").read_bytes()))
        return f"sqlite:///{tmp_path}/state.db"
    server = request.getfixturevalue("start_redis")()
    with server.client() as client, client.pipeline() as batch:
        for line in gzip.decompress(saved.with_suffix(".redis.jsonl.gz").read_bytes()).splitlines():
            batch.execute_command(*json.loads(line))
        batch.execute()
    return server.url


@pytest.fixture
def store(url):
    with closing(open_store(url)) as opened:
        yield opened


@pytest.fixture
def released_wording(release, monkeypatch):
    """The releases left out no routine bar, and the first one's rows lacked a few phrases.

    With those differences undone, all else can still be compared byte for byte.
    """
    monkeypatch.setattr("statusbar.projector.render._is_routine", lambda *_: False)
    if release != FIRST:
        return
    for language, wording in WORDINGS.items():
        monkeypatch.setitem(WORDINGS, language, wording._replace(left="", in_total="", todo_age="", todo_ages=""))
    monkeypatch.setattr("statusbar.projector.render.is_at_limit", lambda _: False)
    # This word now counts as the one token that it is, which can make room for another row.
    monkeypatch.setattr(text, "_OWN_PIECES", text._OWN_PIECES - {"pending"})
    monkeypatch.setattr("statusbar.projector.layout.most_tokens", text.most_tokens.__wrapped__)
