"""Seeded, made-up runs of a refund agent, with errors, loops, TODOs and calls past a quota. No model is involved."""

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Exchange = tuple[str, Json, str]  # tool, arguments, result

CONFIG = """\
[[quotas]]
tool = "dial"
limit = 3
per = "merchant"
"""

_MERCHANTS = ("Acme", "Globex", "Hooli", "Initech", "Wonka", "Zenith", "Nova", "Summit")
_SIGNATURE = 7_000  # bytes that bring a step to about 10 kB, as in recorded sessions
_CHORES = ("find the orders", "phone the merchants", "write the report")
_NOTES = ("Paid by card.", "The parcel came late.", "The box was dented.", "A receipt is on file.", "Returned by post.")


def generated_run(steps: int, seed: int = 0) -> Json:
    """A Chat Completions request with `steps` turns of the model."""
    messages: list[Json] = [
        {"role": "system", "content": "You chase refunds for a customer. Never dial one merchant more than 3 times."},
        {"role": "user", "content": "Get my refunds, then write a short report."},
    ]
    for number, (tool, arguments, result) in enumerate(islice(_exchanges(random.Random(seed), steps), steps - 1)):
        call = {
            "id": f"call_{number}",
            "type": "function",
            "function": {"name": tool, "arguments": json.dumps(arguments)},
        }
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    messages.append({"role": "assistant", "content": "Some refunds are agreed. Others need another try tomorrow."})
    return {"model": "gpt-5.4", "messages": messages}


def write_log(path: Path, size: int, seed: int = 0) -> Path:
    """A session in Claude Code's form, of just over `size` bytes."""
    with path.open("w", encoding="utf-8") as file:

        def write(number: int, role: str, message: Json) -> None:
            ids = {"uuid": f"{role}-{number}", "parentUuid": None, "sessionId": f"session-{seed}"}
            time = datetime.fromtimestamp(1_800_000_000 + 10 * number, UTC).isoformat()
            print(json.dumps({"type": role, **ids, "timestamp": time, "message": {"role": role, **message}}), file=file)

        write(0, "user", {"content": "Get my refunds, then write a short report."})
        for number, (tool, arguments, result) in enumerate(_exchanges(random.Random(seed), 60), 1):
            usage = {"input_tokens": 500, "cache_read_input_tokens": 500 * (number % 300), "output_tokens": 40}
            thought = {"type": "thinking", "thinking": result, "signature": "s" * _SIGNATURE}
            use = {"type": "tool_use", "id": f"call_{number}", "name": tool, "input": arguments}
            write(
                number,
                "assistant",
                {"id": f"msg_{number}", "model": "claude-sonnet-4-5", "usage": usage, "content": [thought, use]},
            )
            write(
                number,
                "user",
                {
                    "content": [
                        {
                            "type": "tool_result",
                            "tool_use_id": use["id"],
                            "content": result,
                            "is_error": "Error" in result,
                        }
                    ]
                },
            )
            if file.tell() >= size:
                break
    return path


def _todos(completed: int) -> Exchange:
    statuses = ["completed"] * completed + ["in_progress"] + ["pending"] * len(_CHORES)
    todos = [{"content": chore, "status": status} for chore, status in zip(_CHORES, statuses, strict=False)]
    return "write_todos", {"todos": todos}, f"TODO list saved: {completed}/{len(todos)} completed."


def _exchanges(rng: random.Random, steps: int) -> Iterator[Exchange]:
    yield _todos(0)
    for case in count():
        # Ever more merchants, as the number of targets must not slow a long run.
        round_, place = divmod(case, len(_MERCHANTS))
        merchant = _MERCHANTS[place] + (f" {round_ + 1}" if round_ else "")
        order = {"order": rng.randrange(10_000, 99_999), "merchant": merchant, "total": rng.randrange(9, 400)}
        history = [{"day": day, "note": rng.choice(_NOTES)} for day in range(rng.randrange(5, 90))]
        yield "find_order", {"merchant": merchant}, json.dumps({**order, "history": history})
        if case == 0:
            yield _todos(1)
        if case == 0 or rng.random() < 0.12:
            yield from [("dial", {"merchant": merchant}, "Error: the line is busy")] * rng.randrange(5, 8)
        else:
            yield "dial", {"merchant": merchant}, f"Refund agreed, reference R{rng.randrange(1000, 9999)}."
        path = f"receipts/{order['order']}.txt"
        if rng.random() < 0.3:
            yield "read_file", {"path": path}, f"FileNotFoundError: [Errno 2] No such file or directory: '{path}'"
        else:
            yield "read_file", {"path": path}, " ".join(rng.choices(_NOTES, k=rng.randrange(10, 80)))
        if case == steps // 6:
            yield _todos(2)
