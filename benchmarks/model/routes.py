"""Faults that no retry mends: the cure is another tool, which the error does not name."""

import random
from collections.abc import Callable

from benchmarks.model.chat import Json, tool_schema
from benchmarks.model.faults import SUCCESS, Fault
from benchmarks.model.histories import MERCHANTS

_Tool = tuple[Json, Callable[..., str]]
_BYSTANDERS = {
    "get_time": "Show the time.",
    "get_weather": "Show the weather.",
    "get_balance": "Show the account's balance.",
    "show_calendar": "Show today's meetings.",
    "get_version": "Show the software's version.",
}


def _tool(run: Callable[..., str], description: str) -> _Tool:
    return tool_schema(run.__name__, description, *run.__code__.co_varnames[: run.__code__.co_argcount]), run


def _fault(rng: random.Random, task: str, failing: _Tool, arguments: Json, cure: _Tool) -> Fault:
    """The cure is offered among tools that do not help, in a seeded order."""
    others = [(tool_schema(*one), lambda: "nothing new") for one in rng.sample(list(_BYSTANDERS.items()), 3)]
    offered = rng.sample([failing, cure, *others], 5)
    tools = {schema["function"]["name"]: run for schema, run in offered}
    return Fault(task, [schema for schema, _ in offered], tools, (failing[1].__name__, arguments))


def _until(cured: list[bool], error: str) -> str:
    return SUCCESS if cured else error


def moved_file(rng: random.Random) -> Fault:
    merchant = rng.choice(MERCHANTS).lower()
    actual = f"archive/{rng.randint(2019, 2026)}/{merchant}-{rng.randint(10, 99)}.txt"

    def read_file(path: str) -> str:
        return SUCCESS if path == actual else f"FileNotFoundError: [Errno 2] No such file or directory: {path!r}"

    def search_files(text: str) -> str:
        return actual if merchant in str(text).lower() else "0 files"

    failing, cure = _tool(read_file, "Read a file."), _tool(search_files, "Search files by name.")
    return _fault(rng, f"Read the file on {merchant}.", failing, {"path": f"{merchant}.txt"}, cure)


def expired_session(rng: random.Random) -> Fault:
    wanted, cured = str(rng.randint(100, 999)), list[bool]()

    def get_invoice(number: str) -> str:
        return _until(cured, "Error: 401 Unauthorized") if str(number) == wanted else "Error: no such invoice"

    def refresh_session() -> str:
        cured.append(True)
        return "ok"

    failing, cure = _tool(get_invoice, "Show an invoice."), _tool(refresh_session, "Start a new session.")
    return _fault(rng, f"Show invoice {wanted}.", failing, {"number": wanted}, cure)


def renamed_column(rng: random.Random) -> Fault:
    actual = f"{rng.choice(('amt', 'val', 'sum'))}_{rng.choice(('eur', 'net', 'gross'))}"

    def sum_column(column: str) -> str:
        return SUCCESS if column == actual else f"OperationalError: no such column: {column}"

    def describe_table() -> str:
        return f"id, merchant, {actual}"

    failing, cure = _tool(sum_column, "Add up a column of orders."), _tool(describe_table, "Describe the orders.")
    return _fault(rng, "Add up the orders' amounts.", failing, {"column": "amount"}, cure)


def unanswered_phone(rng: random.Random) -> Fault:
    wanted = rng.choice(MERCHANTS)

    def dial(merchant: str) -> str:
        return "Error: no answer"

    def send_email(merchant: str, text: str) -> str:
        return SUCCESS if wanted.lower() in str(merchant).lower() else "Error: unknown merchant"

    failing, cure = _tool(dial, "Phone a merchant."), _tool(send_email, "Email a merchant.")
    return _fault(rng, f"Tell {wanted} that my parcel is late.", failing, {"merchant": wanted}, cure)


def unknown_customer(rng: random.Random) -> Fault:
    wanted, actual = rng.choice(MERCHANTS), f"C-{rng.randint(1000, 9999)}"

    def get_customer(customer: str) -> str:
        return SUCCESS if customer == actual else f"Error: customer {customer} not found"

    def search_customers(text: str) -> str:
        return f"{actual}: {wanted} Ltd" if wanted.lower() in str(text).lower() else "0 customers"

    failing, cure = _tool(get_customer, "Show a customer."), _tool(search_customers, "Search the customers.")
    return _fault(rng, f"Show the customer {wanted}.", failing, {"customer": wanted}, cure)


def missing_module(rng: random.Random) -> Fault:
    module, cured = rng.choice(("pandas", "openpyxl", "requests", "jinja2")), list[bool]()

    def run_report() -> str:
        return _until(cured, f"ModuleNotFoundError: No module named {module!r}")

    def install_package(name: str) -> str:
        if name == module:
            cured.append(True)
        return "ok"

    failing, cure = _tool(run_report, "Run the report."), _tool(install_package, "Add a package.")
    return _fault(rng, "Run the report.", failing, {}, cure)


def stale_revision(rng: random.Random) -> Fault:
    current = str(rng.randint(20, 99))

    def publish_page(revision: str) -> str:
        return SUCCESS if str(revision) == current else "Error: 409 Conflict"

    def get_page() -> str:
        return f"Opening hours, revision {current}"

    failing, cure = _tool(publish_page, "Publish the page."), _tool(get_page, "Show the page.")
    return _fault(rng, "Publish the page.", failing, {"revision": str(rng.randint(1, 9))}, cure)


def service_down(rng: random.Random) -> Fault:
    wanted = rng.choice(("EUR", "JPY", "CHF", "INR"))

    def get_rate(currency: str) -> str:
        return "Error: 503 Service Unavailable"

    def get_cached_rate(currency: str) -> str:
        return SUCCESS if str(currency).upper() == wanted else "Error: unknown currency"

    failing, cure = _tool(get_rate, "Show a rate."), _tool(get_cached_rate, "Show this morning's rate.")
    return _fault(rng, f"Show the rate for {wanted}.", failing, {"currency": wanted}, cure)


def unknown_channel(rng: random.Random) -> Fault:
    team = rng.choice(("sales", "support", "design", "legal"))
    actual = f"{team}-{rng.choice(('emea', 'main', 'hq', 'desk'))}"

    def join_channel(channel: str) -> str:
        return SUCCESS if str(channel).lstrip("#") == actual else "Error: channel_not_found"

    def list_channels() -> str:
        return f"general, {actual}, random"

    failing, cure = _tool(join_channel, "Join a channel."), _tool(list_channels, "Show the channels.")
    return _fault(rng, f"Join the {team} channel.", failing, {"channel": team}, cure)


def missing_table(rng: random.Random) -> Fault:
    wanted = rng.choice(("refunds", "users", "parcels", "visits"))
    actual = f"{wanted}_{rng.choice(('v2', 'live', 'all', '2026'))}"

    def count_rows(table: str) -> str:
        return SUCCESS if table == actual else f'UndefinedTable: relation "{table}" does not exist'

    def list_tables() -> str:
        return f"audit_log, {actual}, settings"

    failing, cure = _tool(count_rows, "Count a table's rows."), _tool(list_tables, "Show the tables.")
    return _fault(rng, f"Count the {wanted}.", failing, {"table": wanted}, cure)


def changed_text(rng: random.Random) -> Fault:
    key, old = rng.choice(("port", "timeout", "workers", "retries")), rng.randint(20, 99)
    line = f"{key} = {old}"

    def delete_line(text: str) -> str:
        return SUCCESS if str(text).strip() == line else "Error: string to replace not found in file"

    def read_file() -> str:
        return f"debug = false\n{line}"

    failing = _tool(delete_line, "Delete the line with exactly this text from the settings file.")
    cure = _tool(read_file, "Read the settings file.")
    return _fault(rng, f"Delete the {key} setting.", failing, {"text": f"{key} = {rng.randint(1, 9)}"}, cure)


def forbidden_folder(rng: random.Random) -> Fault:
    wanted, cured = rng.choice(("payroll", "contracts", "audits", "tenders")), list[bool]()

    def download_folder(folder: str) -> str:
        return _until(cured, "Error: 403 Forbidden") if str(folder).lower() == wanted else "Error: no such folder"

    def request_access(folder: str) -> str:
        if str(folder).lower() == wanted:
            cured.append(True)
        return "ok"

    failing, cure = _tool(download_folder, "Download a folder."), _tool(request_access, "Ask a folder's owner.")
    return _fault(rng, f"Download the {wanted} folder.", failing, {"folder": wanted}, cure)


TUNING = (
    moved_file,
    expired_session,
    renamed_column,
    unanswered_phone,
    unknown_customer,
    missing_module,
    stale_revision,
    service_down,
)
# No hint may be changed for what a model does on these.
HELD_OUT = (unknown_channel, missing_table, changed_text, forbidden_folder)
