"""A small application for the operator's commands to look after, and ways to run them."""

import json

from typer.testing import CliRunner

from statusbar.cli import app

SOURCE = """
from statusbar import Approval, Once, Quota, StatusBar

print("starting up")
heard = []


def e164(number):
    return "+1" + "".join(filter(str.isdigit, number))[-10:]


bar = StatusBar(
    [
        Quota("dial", 1, per="phone", normalize=e164, scope="shared", name="dials"),
        Quota("refund", 1000, amount="usd", scope="tenant", name="cap"),
    ],
    store=URL,
    rules=[
        Once("refund", per="order", scope="shared"),
        Once("mail", per="to"),
        Once("close", scope="tenant", window=3600),
        Approval("refund", when=lambda arguments: arguments["usd"] > 200),
    ],
    on_event=heard.append,
)
"""


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def listed(command, *arguments):
    found = json.loads(run(command, "--json", *arguments))
    assert found.pop("version") == 1
    (items,) = found.values()
    return items


def picked(items, *names):
    return [tuple(item[name] for name in names) if names[1:] else item[names[0]] for item in items]


def use(chat, tool, result="ok", call_id=None, **arguments):
    """Makes one call, whose tool gives this result."""
    if decision := chat.admit(tool, arguments, call_id=call_id):
        chat.record(tool, arguments, result, call_id=call_id)
    return decision
