"""`statusbar proxy`: the bar and its quotas for an agent in any language."""

from contextlib import closing, nullcontext
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, NoReturn

import typer
from typer import Option

from statusbar import private
from statusbar.commands.stored import BarFlag, own_bar
from statusbar.config import settings_of
from statusbar.installing import how_to_add
from statusbar.masking import mask
from statusbar.proxy.options import Options
from statusbar.settings import Mode
from statusbar.stores import MemoryStore, StoreError
from statusbar.stores.protocol import Cursor

_DEFAULT_CONFIG = Path("statusbar.toml")


def proxy(
    upstream: Annotated[
        str, Option(metavar="URL", help="The model's server, which is the base URL that the agent used before.")
    ],
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. With 0, a free port is picked.")] = 8787,
    config: Annotated[
        Path | None, Option(help="The settings file. The default is statusbar.toml, if there is one.")
    ] = None,
    bar: BarFlag = None,
    host: Annotated[str, Option(help="The address to listen on. The proxy has no TLS and no login.")] = "127.0.0.1",
    store: Annotated[
        str | None, Option(metavar="URL", help="Where to keep counts. The default is the settings' store, or memory.")
    ] = None,
    workers: Annotated[int, Option(min=1, help="How many processes to run. Several need a store that they share.")] = 1,
    show_only: Annotated[bool, Option("--show-only", help="The same as --mode show.")] = False,
    max_reasks: Annotated[
        int, Option(min=0, help="How many times one request asks the model again after all its calls were refused.")
    ] = Options.max_reasks,
    max_body: Annotated[
        int, Option(min=1, metavar="BYTES", help="The largest request body to accept, as sent or unpacked.")
    ] = Options.max_body,
    timeout: Annotated[
        float,
        Option(min=0.001, metavar="SECONDS", help="How long to wait for a silent upstream, or for a request's body."),
    ] = Options.timeout,
    mode: Annotated[
        Mode | None,
        Option(help="Overrides the settings' mode. In show no call is refused, and in observe no bar is sent either."),
    ] = None,
    record: Annotated[
        Path | None, Option(metavar="FOLDER", help="Record each conversation in this folder, for statusbar replay.")
    ] = None,
) -> None:
    """Run a proxy that gives the bar, quotas, rules and budgets to an agent that changes only its base URL."""
    if not (find_spec("starlette") and find_spec("uvicorn")):
        _fail(f"The proxy needs the proxy extra: {how_to_add('proxy')}")
    from statusbar.proxy.server import serve

    if bar is not None:
        own_bar(bar, config)
    elif config is None and _DEFAULT_CONFIG.exists():
        config = _DEFAULT_CONFIG
    if show_only and mode not in (None, "show"):
        _fail(f"--show-only is --mode show, so it cannot go with --mode {mode}.")
    config_file, folder = (str(path) if path else None for path in (config, record))
    options = Options(upstream, config_file, store, show_only, max_reasks, max_body, timeout, mode, folder, bar)
    try:
        _check(options, workers)
    except (OSError, ValueError, ImportError, StoreError) as error:
        _fail(str(error))
    serve(options, host, port, workers)


def _check(options: Options, workers: int) -> None:
    """Fail here, once and plainly, rather than in each worker."""
    from statusbar.proxy.upstream import parse_upstream

    parse_upstream(options.upstream)
    store = options.bar()._runtime.store
    # A lone worker runs in this process, and goes on with the store that the application has opened.
    with nullcontext() if options.application else closing(store):
        if workers > 1 and isinstance(store, MemoryStore):
            raise ValueError("Several workers need a store that they share, such as --store redis://localhost:6379/0")
        store.read("~", Cursor())
    if options.record:
        private.make_folder(options.record)
        TemporaryFile(dir=options.record).close()
    settings = settings_of(options.read())
    if any(quota.refund_failures for quota in settings.quotas):
        typer.echo("refund_failures is ignored: the proxy runs no tools, so a released call stays spent.", err=True)
    if settings.mode == "enforce" and not settings.enforces:
        typer.echo("No quota is set, so the proxy refuses nothing. Add one to statusbar.toml or --config.", err=True)


def _fail(message: str) -> NoReturn:
    typer.echo(mask(message), err=True)
    raise typer.Exit(2)
