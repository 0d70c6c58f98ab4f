"""Stores written by an earlier process, under other settings, or by an earlier release."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from statusbar import Quota, Refusal, StatusBar, StoreError, time_row
from statusbar.journal import format as journal
from statusbar.stores.protocol import Cursor, Entry
from tests.statusbar.stores.saved.record import QUOTAS
from tests.support.chat import Scripted, body, extends, last_bar, phone, run_rounds, user

SAVED = Path(__file__).with_name("saved")
VERSIONS = sorted(folder.name for folder in SAVED.glob("v*"))

NEW_PROCESS = """
import json, sys
from statusbar import Quota, StatusBar
quotas = [Quota("dial", 5, per="merchant"), Quota("*", 20)]
bar = StatusBar(quotas, sys.argv[1], language="zh", max_steps=30, max_tokens=90, refresh_every=2)
with bar.conversation("c"):
    json.dump(bar.project(json.load(sys.stdin)), sys.stdout)
"""


def test_a_new_process_with_new_settings_resends_old_bars_byte_for_byte(durable_url, opened):
    quotas = [Quota("dial", 3, per="merchant"), Quota("dial", 9, scope="shared", window=600)]
    bar, model = StatusBar(quotas, opened(durable_url), rows=[time_row]), Scripted()
    with bar.conversation("c"):
        messages = run_rounds(bar.wrap(model.client()), phone(bar)[0], [user()], 3)
    request, environment = json.dumps(body(messages)), {**os.environ, "PYTHONHASHSEED": "1"}
    command = [sys.executable, "-c", NEW_PROCESS, durable_url]
    sent = json.loads(subprocess.check_output(command, input=request, text=True, env=environment))
    assert "2/3" in last_bar(model.requests[-1])
    assert extends(sent, model.requests[-1])
    assert "3/5" in last_bar(sent)
    assert "3/20" in last_bar(sent)


def test_every_format_has_a_saved_store():
    assert f"v{journal.VERSION}" in VERSIONS


@pytest.fixture(params=["sqlite", "redis"])
def saved(request, version, tmp_path, opened):
    """A copy of a saved store, and the conversation that made it."""
    if request.param == "sqlite":
        url = f"sqlite:///{shutil.copy(SAVED / version / 'state.db', tmp_path)}"
    else:
        server = request.getfixturevalue("start_redis")()
        with server.client() as client:
            for line in (SAVED / version / "redis.jsonl").read_text().splitlines():
                client.execute_command(*json.loads(line))
        url = server.url
    return opened(url), json.loads((SAVED / version / "requests.json").read_text())[request.param]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_saved_store_keeps_its_bars_counts_and_todos(saved):
    store, talk = saved
    bar = StatusBar(QUOTAS, store, language="zh")
    dial, dialled = phone(bar, "on hold")
    with bar.conversation("ticket:1"):
        assert bar.project(body(talk["history"]))["messages"] == talk["sent"]
        state = bar.state(body([user("Summary: nothing yet.")]))
        assert isinstance(dial("Acme"), Refusal)
    assert state.calls == {"write_todos": 1, "dial": 3}
    assert [todo.content for todo in state.todos] == ["refund from 商家", "report"]
    assert {(use.tool, use.limit): use.used for use in state.quotas} == {
        ("dial", 3): 3,
        ("dial", 5): 3,
        ("dial", 4): 3,
        ("email", 2): 2,
    }
    with bar.conversation("summarised"):
        assert '"Bolt": 2/3' in last_bar(bar.project(body([user("Another summary.")])))
    with bar.conversation("cut short"):
        assert bar.state(body([user()])).calls == {"dial": 1}
    with bar.conversation("held"):
        state = bar.state(talk["held"], "openai_responses")
    assert (state.complete, state.calls) == (True, {"dial": 1})
    with bar.conversation("new"):
        for merchant in ("Acme", "Acme", "Cogs", "Cogs"):
            dial(merchant)
    assert dialled == ["Acme", "Cogs"]


@pytest.mark.parametrize(("entry", "cause"), [('[4,{"type":"new"}]', "format 4.*upgrade"), ('[1,{"ty', "damaged")])
def test_a_newer_or_damaged_journal_is_refused_and_left_untouched(store, entry, cause):
    store.append(Entry("c", entry), "v1")
    bar = StatusBar([Quota("dial", 3)], store)
    dial, dialled = phone(bar)
    with bar.conversation("c"):
        assert "unknown" in last_bar(bar.project(body([user()])))
        assert isinstance(dial("Acme"), Refusal)
        with pytest.raises(StoreError, match=cause):
            bar.state(body([user()]))
    assert (dialled, list(store.read("c", Cursor()).entries), list(store.counters("c"))) == ([], [entry], [])
