"""`statusbar quota`: look at a durable store, reset its shared quotas, and forget its conversations."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich.cells import cell_len
from typer import Argument, Option

from statusbar.config import read_config
from statusbar.journal.format import hidden_journal
from statusbar.journal.journal import Journal
from statusbar.projector.text import duration
from statusbar.runtime import Runtime
from statusbar.settings import Settings
from statusbar.stores import MemoryStore, StoreError, open_store
from statusbar.stores.protocol import Charge, Counter, Cursor
from statusbar.tracker.amounts import number_of
from statusbar.tracker.targets import find_target

app = typer.Typer(help="Inspect and reset the quotas in a store.", no_args_is_help=True)

_DEFAULT_CONFIG = Path("statusbar.toml")
_BATCH = 500  # counters in one step, so that running workers are not held up
_OWN_NORMALISER = re.compile(r" \(\w+\)")

StoreFlag = Annotated[str | None, Option(metavar="URL", help="The store. Else the config file's.")]
ConfigFlag = Annotated[
    Path | None, Option(help="Gives the store and the limits. Without --store, the default is statusbar.toml.")
]
TargetFlag = Annotated[str | None, Option(help="Only this target.")]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
QUOTA_HELP = "A quota's name as listed, such as \"dial per merchant\", or its tool's name."


@app.command()
def show(
    quota: Annotated[str | None, Argument(help=QUOTA_HELP)] = None,
    target: TargetFlag = None,
    store: StoreFlag = None,
    config: ConfigFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """List what has been used of the shared quotas."""
    with _opened(store, config) as runtime:
        rows = _rows(runtime, _select(runtime, quota, target))
    typer.echo(json.dumps(rows) if as_json else _table(rows) or "No shared quota has calls that match.")


@app.command()
def reset(
    quota: Annotated[str, Argument(help=QUOTA_HELP)],
    target: TargetFlag = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask before resetting several counts.")] = False,
    store: StoreFlag = None,
    config: ConfigFlag = None,
) -> None:
    """Set a shared quota back to zero, for one target or for all."""
    with _opened(store, config) as runtime:
        counters = _select(runtime, quota, target)
        if not counters:
            _fail(f"Nothing was reset: {_why_no_match(runtime, quota, target)}", 1)
        names = ", ".join(sorted({_quoted(counter.quota) for counter in counters}))
        if len(counters) > 1 and not yes:
            typer.confirm(f"Reset {len(counters):,} counts of {names}?", abort=True)
        for batch in _batches(counters):
            runtime.store.reset(batch)
    typer.echo(f"Reset {len(counters):,} count{'' if len(counters) == 1 else 's'} of {names}.")


@app.command()
def conversation(id: str, store: StoreFlag = None, config: ConfigFlag = None, as_json: JsonFlag = False) -> None:
    """Show a named conversation's calls, TODO list and own quotas."""
    with _opened(store, config) as runtime:
        _require_conversation(runtime, id)
        journal = Journal(runtime, id)
        journal.catch_up()
        rows = _rows(runtime, sorted((counter for counter, _ in runtime.store.counters(id)), key=_order))
    tally = journal.tally("")
    calls = dict(sorted(tally.tools.items()))
    if as_json:
        todos = [{"content": todo.content, "status": todo.status} for todo in tally.todos]
        typer.echo(json.dumps({"steps": tally.steps, "calls": calls, "todos": todos, "quotas": rows}))
        return
    lines = [f"steps: {tally.steps}", *(f"calls to {_quoted(tool)}: {count}" for tool, count in calls.items())]
    lines += [f"todo {todo.status}: {_quoted(todo.content)}" for todo in tally.todos]
    typer.echo("\n".join([*lines, _table(rows)]).rstrip())


@app.command()
def forget(id: str, store: StoreFlag = None, config: ConfigFlag = None) -> None:
    """Delete all that is kept of a named conversation. What it spent of shared quotas stays spent."""
    with _opened(store, config) as runtime:
        with suppress(StoreError):  # a journal that cannot be read may still be deleted
            _require_conversation(runtime, id)
        runtime.store.forget(id)
        runtime.store.forget(hidden_journal(id))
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


def _require_conversation(runtime: Runtime, name: str) -> None:
    store = runtime.store
    if not name or not (store.read(name, Cursor()).entries or any(store.counters(name))):
        _fail(f"The store has no conversation {_quoted(name)}.", 1)


def _select(runtime: Runtime, quota: str | None, target: str | None) -> list[Counter]:
    counters = [counter for counter, _ in runtime.store.counters()]
    if quota is not None:
        named = [counter for counter in counters if counter.quota == quota]
        counters = named or [counter for counter in counters if counter.quota.partition(" ")[0] == quota]
    if target is not None:
        keys = {name: _keys(name, target) for name in {counter.quota for counter in counters}}
        counters = [counter for counter in counters if counter.target in keys[counter.quota]]
    return sorted(counters, key=_order)


def _keys(quota: str, target: str) -> set[str]:
    """The target as listed, and as the quota would count it. A quota's name says when it does not fold case."""
    return {target, find_target("t", "exact" if _OWN_NORMALISER.search(quota) else "fold", {"t": target}).key}


def _why_no_match(runtime: Runtime, quota: str, target: str | None) -> str:
    if target is not None and _select(runtime, quota, None):
        return f"{_quoted(quota)} has no calls to {_quoted(target)}."
    names = {counter.quota for counter, _ in runtime.store.counters()}
    guess = "".join(f" Did you mean {_quoted(name)}?" for name in get_close_matches(quota, names, n=1, cutoff=0.3))
    return f"no shared quota {_quoted(quota)} has calls.{guess}"


def _order(counter: Counter) -> tuple[str, str]:
    return counter.quota, counter.target


def _batches(counters: list[Counter]) -> Iterable[list[Counter]]:
    return (counters[start : start + _BATCH] for start in range(0, len(counters), _BATCH))


def _rows(runtime: Runtime, counters: list[Counter]) -> list[dict[str, Any]]:
    limits = {id: number_of(limit.cap) for id, limit in runtime.limits.items() if limit.cap is not None}
    rows = []
    for batch in _batches(counters):
        charges = [Charge(counter, limits.get(counter.quota)) for counter in batch]
        for (counter, limit, _), usage in zip(charges, runtime.store.usage(charges), strict=True):
            rows.append({"quota": counter.quota, "target": counter.target, "limit": limit, **usage._asdict()})
    return rows


def _table(rows: list[dict[str, Any]]) -> str:
    """Laid out by hand, since rich takes minutes over the million rows that a store can hold."""
    if not rows:
        return ""
    cells = [("quota", "target", "used")]
    for row in rows:
        used = str(row["used"]) + ("" if row["limit"] is None else f"/{row['limit']}")
        opens = "" if row["opens_in"] is None else f", next in {duration(row['opens_in'])}"
        cells.append((_quoted(row["quota"]), _quoted(row["target"]), used + opens))
    first, second = (min(max(cell_len(line[column]) for line in cells), 48) for column in (0, 1))
    return "\n".join(f"{_padded(quota, first)}  {_padded(target, second)}  {used}" for quota, target, used in cells)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _quoted(text: str) -> str:
    """A model chose much of this text, so none of it may reach the terminal as a control code."""
    return json.dumps(text, ensure_ascii=not text.isprintable())
