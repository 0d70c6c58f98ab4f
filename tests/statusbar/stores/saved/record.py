"""Saves stores of the current format, through `StatusBar` and a scripted model.

Run it once for each new format, and never for an old one: python -m tests.statusbar.stores.saved.record v3
"""

import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.stress.redis_server import RedisServer
from statusbar import Quota, StatusBar, time_row
from statusbar.stores import open_store
from statusbar.tracker.refusals import not_run
from tests.statusbar.stores.saved.dump import commands
from tests.support.chat import Scripted, answer, ask, asks, body, call, dials, run_rounds, step, user
from tests.support.providers import DIAL, ResponsesProvider

CENTURY = 100 * 365 * 86400
QUOTAS = [
    Quota("dial", 3, per="merchant"),
    Quota("dial", 5, scope="shared", refund_failures=True),
    Quota("dial", 4, per="merchant", scope="shared", window=CENTURY),
    Quota("email", 2),
]
TODOS = [{"content": "refund from 商家", "status": "in_progress"}, {"content": "report", "status": "pending"}]


def converse(url):
    """Uses every kind of journal entry and fact. Returns the requests that a test needs to carry on."""
    with closing(open_store(url)) as store:
        bar = StatusBar(QUOTAS, store, rows=[time_row])
        replies = iter(["Error: connection timed out", "on hold", "on hold", "on hold", "on hold"])
        dial = bar.guard(lambda merchant: next(replies), name="dial")
        model = Scripted(lambda _: asks(call("dial", merchant="Acme")))
        client = bar.wrap(model.client())
        with bar.conversation("ticket:1"):
            messages = [user(), *step("write_todos", "Saved.", todos=TODOS)]
            messages += step("email", not_run("the limit of 2 calls to email in this conversation was reached"))
            run_rounds(client, dial, messages, 4)
            messages += [answer("They are busy."), user("Go on.")]
            ask(client, list(messages))
        with bar.conversation("summarised"):
            kept = dials("Bolt", content="on hold")
            bar.project(body([user(), *dials("Bolt", content="on hold"), *kept]))
            bar.project(body([user("Summary: Bolt is busy."), *kept]))
        with bar.conversation("cut short"):
            dial("商家")
        chat = bar.conversation("held")  # it has no guard, so its call is counted from the history
        response = chat.wrap(ResponsesProvider([DIAL]).client()).responses.create(model="m", input="Get my refund.")
    output = {"type": "function_call_output", "call_id": response.output[-1].call_id, "output": "on hold"}
    held = {"previous_response_id": response.id, "input": [output]}
    return {"history": messages, "sent": model.requests[-1]["messages"], "held": held}


if __name__ == "__main__":
    folder = Path(__file__).with_name(sys.argv[1])
    folder.mkdir()
    saved = {"sqlite": converse(f"sqlite:///{folder.absolute()}/state.db")}
    with tempfile.TemporaryDirectory() as scratch, RedisServer(Path(scratch)) as server:
        saved["redis"] = converse(server.url)
        (folder / "redis.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in commands(server.client())))
    (folder / "requests.json").write_text(json.dumps(saved) + "\n")
