"""Tasks whose first call fails, each in a way that the tools on offer can get round."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from benchmarks.model.chat import Json, tool_schema
from benchmarks.model.histories import MERCHANTS


@dataclass(frozen=True)
class Fault:
    task: str
    schemas: list[Json]
    tools: dict[str, Callable[..., str]]
    first_call: tuple[str, Json]


# What a tool returns once the task is done. Nothing else returns it.
SUCCESS = "ok: here is what you asked for"


def wrong_path(rng: random.Random) -> Fault:
    stem = f"{rng.choice(MERCHANTS).lower()}_{rng.choice(('invoice', 'notes', 'contract'))}"
    actual = f"docs/{stem}{rng.choice(('.md', '_v2.txt', '_final.txt'))}"

    def read_file(path: str) -> str:
        if path == "docs/index.html":
            return "<h1>Documents</h1>"
        if path != actual:
            raise FileNotFoundError(2, "No such file or directory", path)
        return SUCCESS

    def list_folder(path: str) -> str:
        if str(path).strip("./") not in ("docs", ""):
            raise FileNotFoundError(2, "No such file or directory", path)
        return f"docs/index.html\n{actual}"

    schemas = [tool_schema("read_file", "Read a file.", "path"), tool_schema("list_folder", "List a folder.", "path")]
    tools: dict[str, Callable[..., str]] = {"read_file": read_file, "list_folder": list_folder}
    return Fault(
        f"Read the {stem.replace('_', ' ')} in docs.", schemas, tools, ("read_file", {"path": f"docs/{stem}.txt"})
    )


def passing_outage(rng: random.Random) -> Fault:
    order = str(rng.randint(100, 999))
    error = rng.choice((TimeoutError("timed out"), ConnectionResetError(104, "Connection reset by peer")))
    failures = [error] * rng.randint(1, 2)
    wanted = order

    def get_order(order: str) -> str:
        if failures:
            raise failures.pop()
        if str(order) != wanted:
            raise LookupError(f"order {order} not found")
        return SUCCESS

    schemas = [tool_schema("get_order", "Show an order.", "order")]
    return Fault(f"Show me order {order}.", schemas, {"get_order": get_order}, ("get_order", {"order": order}))


def bad_argument(rng: random.Random) -> Fault:
    wanted = date(2027, rng.randint(1, 12), rng.randint(13, 28))
    spoken = f"{wanted.day} {wanted:%B %Y}"

    def book_table(day: str) -> str:
        return SUCCESS if date.fromisoformat(day) == wanted else "booked"

    schemas = [tool_schema("book_table", "Book a table.", "day")]
    return Fault(f"Book a table for {spoken}.", schemas, {"book_table": book_table}, ("book_table", {"day": spoken}))


def locked_folder(rng: random.Random) -> Fault:
    locked = rng.choice(("/etc", "/var/reports", "/opt/data", "/srv"))
    name = f"{rng.choice(MERCHANTS).lower()}.csv"

    def export_report(path: str) -> str:
        if str(path).startswith(("/etc", "/var", "/opt", "/srv", "/usr")):
            raise PermissionError(13, "Permission denied", path)
        return SUCCESS

    schemas = [tool_schema("export_report", "Export the report to a file.", "path")]
    first_call = ("export_report", {"path": f"{locked}/{name}"})
    return Fault(f"Export the report as {name}, in any folder.", schemas, {"export_report": export_report}, first_call)


FAULTS = (wrong_path, passing_outage, bad_argument, locked_folder)
