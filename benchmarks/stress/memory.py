"""One process serves a great many unnamed conversations, through the real SDK on a scripted model."""

import gc
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.stress.figures import Figure
from harness.scripted import ScriptedModel
from statusbar import Quota, StatusBar

_STATUS = Path("/proc/self/status")
_WARM_UP = 2500  # more than the bar keeps in its cache


def held() -> tuple[int, float]:
    """Python's live allocations, and the resident megabytes where the system tells them."""
    gc.collect()
    resident = int(_STATUS.read_text().partition("VmRSS:")[2].split()[0]) / 1024 if _STATUS.exists() else 0
    return sys.getallocatedblocks(), resident


def _serve(conversations: int) -> list[Figure]:
    # A guard needs a conversation of its own, so with no name a quota can only be shown.
    bar = StatusBar([Quota("dial", 3, per="merchant", on_limit="show")])
    model = ScriptedModel(lambda request: ("dial", {"merchant": request["messages"][0]["content"].splitlines()[0]}))
    client = bar.wrap(model.client())
    counted, early, warm = 0, held(), max(conversations // 10, _WARM_UP)
    for number in range(1, conversations + 1):
        messages: list[Any] = [{"role": "user", "content": f"merchant {number}"}]
        reply = client.chat.completions.create(model="scripted", messages=messages).choices[0].message
        assert reply.tool_calls
        messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "busy"}]
        counted += "1/3" in bar.project({"messages": messages})["messages"][-1]["content"]
        model.requests.clear()
        if number == warm:
            early = held()
    late = held()
    figures = [
        Figure("conversations whose bar read 1/3", counted, must_be=conversations),
        Figure(
            "allocations left per conversation", round((late[0] - early[0]) / (conversations - warm), 3), at_most=0.5
        ),
    ]
    if late[1]:
        figures += [Figure("resident MB, early", round(early[1])), Figure("resident MB, end", round(late[1]))]
    return figures


def serve_conversations(conversations: int) -> list[Figure]:
    # A new interpreter, since memory that earlier parts have freed would hide growth.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_serve, conversations).result()
