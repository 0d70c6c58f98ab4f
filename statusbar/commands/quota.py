"""`statusbar quota`: list, raise and reset the counts in a durable store, and forget its conversations."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich.cells import cell_len
from typer import Argument, Option

from statusbar.commands.quota_counts import Counts
from statusbar.config import read_config
from statusbar.conversation.agent import Agent
from statusbar.journal.format import hidden_journal
from statusbar.journal.journal import Journal, stored_name
from statusbar.projector.text import duration
from statusbar.runtime import Runtime
from statusbar.settings import Settings
from statusbar.stores import MemoryStore, StoreError, open_store
from statusbar.stores.protocol import Cursor
from statusbar.tracker.amounts import amount_of, text_of

app = typer.Typer(help="List, raise and reset the quotas in a store.", no_args_is_help=True)

_DEFAULT_CONFIG = Path("statusbar.toml")

StoreFlag = Annotated[str | None, Option(metavar="URL", help="The store. Else the config file's.")]
ConfigFlag = Annotated[
    Path | None, Option(help="Gives the store and the limits. Without --store, the default is statusbar.toml.")
]
TargetFlag = Annotated[str | None, Option(help="Only this target.")]
TenantFlag = Annotated[str | None, Option(help="The tenant whose counts or conversation these are.")]
ConversationFlag = Annotated[str | None, Option(metavar="ID", help="This conversation's own counts.")]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
QUOTA_HELP = "A quota's name as listed, such as \"dial per merchant\", or its tool's name."


@app.command()
def show(
    quota: Annotated[str | None, Argument(help=QUOTA_HELP)] = None,
    target: TargetFlag = None,
    tenant: TenantFlag = None,
    conversation: ConversationFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List what has been used and granted of the shared quotas and the tenants', or of a conversation's own."""
    with _opened(store, config) as runtime:
        counts = Counts(_agent(runtime, conversation, tenant))
        rows = counts.rows(counts.select(quota, target))
    typer.echo(_json(rows) if as_json else _table(rows) or f"No {_kind(conversation, tenant)} has calls that match.")


@app.command()
def grant(
    quota: Annotated[str, Argument(help=QUOTA_HELP)],
    target: TargetFlag = None,
    amount: Annotated[str, Option(metavar="NUMBER", help="How much more to allow.")] = "1",
    tenant: TenantFlag = None,
    conversation: ConversationFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
) -> None:
    """Raise one limit for one target."""
    with _opened(store, config) as runtime:
        try:
            name, key = Counts(_agent(runtime, conversation, tenant)).grant(quota, target, amount)
        except ValueError as error:
            _fail(f"Nothing was granted: {error}", 1)
    typer.echo(f"Granted {amount.strip()} more of {_quoted(name)}{f' to {_quoted(key)}' if key else ''}.")


@app.command()
def reset(
    quota: Annotated[str, Argument(help=QUOTA_HELP)],
    target: TargetFlag = None,
    tenant: TenantFlag = None,
    conversation: ConversationFlag = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask before resetting several counts.")] = False,
    store: StoreFlag = None,
    config: ConfigFlag = None,
) -> None:
    """Set a quota back to zero and drop its grants, for one target or for all."""
    with _opened(store, config) as runtime:
        counts = Counts(_agent(runtime, conversation, tenant))
        chosen = counts.select(quota, target)
        if not chosen:
            _fail(f"Nothing was reset: {_why_no_match(counts, quota, target, _kind(conversation, tenant))}", 1)
        names = ", ".join(sorted({_quoted(count.quota) for count in chosen}))
        if len(chosen) > 1 and not yes:
            typer.confirm(f"Reset {len(chosen):,} counts of {names}?", abort=True)
        counts.reset(chosen)
    typer.echo(f"Reset {len(chosen):,} count{'' if len(chosen) == 1 else 's'} of {names}.")


@app.command("conversation")
def show_conversation(
    id: str, tenant: TenantFlag = None, store: StoreFlag = None, config: ConfigFlag = None, as_json: JsonFlag = False
) -> None:
    """Show a named conversation's calls, TODO list and own quotas."""
    with _opened(store, config) as runtime:
        counts = Counts(agent := _agent(runtime, id, tenant))
        rows = counts.rows(counts.all)
    tally, spending = agent.tally, agent.journal.totals.spending.used
    calls = dict(sorted(tally.tools.items()))
    spent = (
        {"tokens": spending.tokens, "usd": Decimal(text_of(spending.usd))} if spending.tokens or spending.usd else {}
    )
    if as_json:
        todos = [{"content": todo.content, "status": todo.status} for todo in tally.plan.todos]
        typer.echo(_json({"steps": tally.steps, **spent, "calls": calls, "todos": todos, "quotas": rows}))
        return
    lines = [f"steps: {tally.steps}", *(f"{kind} spent: {_number(amount)}" for kind, amount in spent.items())]
    lines += [f"calls to {_quoted(tool)}: {count}" for tool, count in calls.items()]
    lines += [f"todo {todo.status}: {_quoted(todo.content)}" for todo in tally.plan.todos]
    typer.echo("\n".join([*lines, _table(rows)]).rstrip())


@app.command()
def forget(id: str, tenant: TenantFlag = None, store: StoreFlag = None, config: ConfigFlag = None) -> None:
    """Delete all that is kept of a named conversation. What it spent of shared quotas stays spent."""
    with _opened(store, config) as runtime:
        with suppress(StoreError):  # a journal that cannot be read may still be deleted
            _agent(runtime, id, tenant)
        runtime.store.forget(name := stored_name(id, tenant))
        runtime.store.forget(hidden_journal(name))
    typer.echo(f"Forgot {_quoted(id)}.")


@contextmanager
def _opened(url: str | None, config: Path | None) -> Iterator[Runtime]:
    if url is None and config is None and _DEFAULT_CONFIG.exists():
        config = _DEFAULT_CONFIG
    try:
        settings = read_config(config) if config else {}
        configured = settings.pop("store", None)
        store = open_store(configured if url is None else url, create=False)
    except (OSError, ValueError, ImportError) as error:
        _fail(str(error), 2)
    if isinstance(store, MemoryStore):
        _fail("Name a SQLite or Redis store, with --store URL or with `store` in the --config file.", 2)
    try:
        with closing(store):
            yield Runtime(Settings(**settings), store, silent=True)
    except StoreError as error:
        _fail(str(error), 1)


def _fail(message: str, status: int) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(status)


def _agent(runtime: Runtime, id: str | None, tenant: str | None) -> Agent:
    """A mistyped id must not start a conversation."""
    store, journal = runtime.store, Journal(runtime, id, tenant)
    if tenant == "":
        _fail("--tenant cannot be empty.", 2)
    if id is not None and not (
        id and (store.read(journal.owner, Cursor()).entries or any(store.counters(journal.owner)))
    ):
        whose = ". For a tenant's, give --tenant" if tenant is None else f" of the tenant {_quoted(tenant)}"
        _fail(f"The store has no conversation {_quoted(id)}{whose}.", 1)
    return Agent(journal)


def _kind(conversation: str | None, tenant: str | None) -> str:
    return "quota of this conversation" if conversation else "quota of this tenant" if tenant else "shared quota"


def _why_no_match(counts: Counts, quota: str, target: str | None, kind: str) -> str:
    if target is not None and counts.select(quota, None):
        return f"{_quoted(quota)} has no calls to {_quoted(target)}."
    names = {count.quota for count in counts.all}
    guess = "".join(f" Did you mean {_quoted(name)}?" for name in get_close_matches(quota, names, n=1, cutoff=0.3))
    return f"no {kind} {_quoted(quota)} has calls.{guess}"


def _json(value: Any) -> str:
    """`json` can write a decimal only as a float, which is not exact."""
    if isinstance(value, dict):
        return "{" + ", ".join([f"{json.dumps(key)}: {_json(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_json, value)) + "]"
    return _number(value) if isinstance(value, Decimal) else json.dumps(value)


def _number(number: Any) -> str:
    return text_of(amount_of(number))


def _table(rows: list[dict[str, Any]]) -> str:
    """Laid out by hand, since rich takes minutes over the million rows that a store can hold."""
    if not rows:
        return ""
    names = ["quota", "tenant", "target"] if any("tenant" in row for row in rows) else ["quota", "target"]
    cells = [[*names, "used"], *([*(_quoted(row.get(name, "")) for name in names), _used(row)] for row in rows)]
    widths = [min(max(cell_len(line[column]) for line in cells), 48) for column in range(len(names))]
    return "\n".join("  ".join([*map(_padded, line, widths), line[-1]]) for line in cells)


def _used(row: dict[str, Any]) -> str:
    used = text_of(amount_of(row["used"]) + amount_of(row.get("unguarded", 0)))
    parts = [used if row["limit"] is None else f"{used}/{_number(row['limit'])}"]
    parts += [f"{_number(row[part])} {part}" for part in ("unguarded", "granted") if part in row]
    parts += [] if row["opens_in"] is None else [f"next in {duration(row['opens_in'])}"]
    return ", ".join(parts)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _quoted(text: str) -> str:
    """A model chose much of this text, so none of it may reach the terminal as a control code."""
    return json.dumps(text, ensure_ascii=not text.isprintable())
