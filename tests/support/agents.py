"""What the framework tests share: a scripted model that plays given turns, and a phone with no guard of its own."""

import sys
from pathlib import Path

import httpx2

from statusbar import Quota, StatusBar
from tests.support.chat import Scripted, answer, asks, call
from tests.support.providers import ResponsesProvider

PHONE_SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("phone_server.py"))]}
ACME = ("dial", {"merchant": "Acme"})
TODOS = ("write_todos", {"todos": [{"content": "refund from Acme", "status": "in_progress"}]})


def three_a_merchant(**settings):
    return StatusBar([Quota("dial", 3, per="merchant")], **settings)


def message_for(turn):
    return answer(turn) if isinstance(turn, str) else asks(*(call(tool, **arguments) for tool, arguments in turn))


def playing(*turns):
    """Each turn is a text or a list of (tool, arguments). After the last, the model answers "Done."."""
    left = iter(turns)
    return Scripted(lambda request: message_for(next(left, "Done.")))


def dialling(times):
    """Dials Acme that many times after each user message, so one model can serve many users at once."""

    def script(request):
        roles = [message["role"] for message in reversed(request["messages"])]
        return message_for([ACME] if roles[: roles.index("user")].count("tool") < times else "Done.")

    return Scripted(script)


def bare_phone(reply="busy"):
    dialled = []

    def dial(merchant: str, note: int = 0) -> str:
        """Phone a merchant."""
        dialled.append((merchant, note) if note else merchant)
        if isinstance(reply, Exception):
            raise reply
        return reply

    return dial, dialled


def numbered_dials(count):
    return [("dial", {"merchant": "Acme", "note": note}) for note in range(1, count + 1)]


class Compacting(ResponsesProvider):
    def without_the_model(self, request, body):
        if request.url.path.endswith("/compact"):
            output = [{"type": "compaction", "id": "cmp_1", "encrypted_content": "opaque"}]
            return httpx2.Response(
                200, json={"id": "c", "object": "response.compaction", "output": output, "created_at": 1, "usage": None}
            )
        return None
