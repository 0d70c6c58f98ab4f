"""`statusbar replay`: what the bar would have done in a recorded run."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn, TypeVar

import typer
from typer import Argument, Option

from statusbar import private
from statusbar.apis import APIS, api_named
from statusbar.commands.stored import own_bar
from statusbar.config import read_config
from statusbar.hooks.places import CONFIG
from statusbar.replay.text import counted, visible
from statusbar.settings import Settings

_VIOLATED, _BAD_INPUT, _NOT_UNDERSTOOD = 1, 2, 3
_FILES_A_LINE = 100  # with no terminal to draw progress on, a line is printed after this many files
_AGENTS = "claude-code, codex or gemini"

T = TypeVar("T")


def replay(
    path: Annotated[
        Path | None,
        Argument(
            metavar="FILE_OR_FOLDER", help="This is the log to read, or a folder of logs. The format is detected."
        ),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Try the limits in this settings file. Its store is never opened.")
    ] = None,
    bar: Annotated[
        str | None,
        Option(
            metavar="MODULE:NAME",
            help="Try the limits of your application's bar, such as app:bar. Its store is never used.",
        ),
    ] = None,
    api: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help=f"Read messages in this API's format instead of detecting it. The names are {', '.join(APIS)}.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="Use this model's prices, in place of those of the model that the log names."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as one JSON object.")] = False,
    html: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also write the report to this file, as one web page that shows every step."),
    ] = None,
    check: Annotated[
        bool,
        Option(
            "--check", help="Exit with status 1 if a run goes past a limit, or 3 if some calls could not be checked."
        ),
    ] = False,
    no_tokens: Annotated[
        bool, Option("--no-tokens", help="Do not estimate tokens from the text, so that no vocabulary is downloaded.")
    ] = False,
    agent: Annotated[
        str | None,
        Option(metavar="NAME", help=f"Replay all the logs that a coding agent keeps on this machine. Name {_AGENTS}."),
    ] = None,
    suggest: Annotated[
        bool,
        Option(
            "--suggest",
            help="Print settings with limits drawn from the runs. Save them to a new file, not over your own.",
        ),
    ] = False,
) -> None:
    """Show a recorded run's calls, loops and errors, and what the bar would have said, refused and cost.

    Replay needs no model or key, and it changes no log or store. It tries limits only if you give --config or --bar.
    """
    # Imported here, so that the other commands start without them.
    from rich.console import Console

    from statusbar.replay.batch import replay_path
    from statusbar.replay.caveats import has_limits
    from statusbar.replay.files import SUFFIXES, NotUnderstood, Unreadable
    from statusbar.replay.page import render_page
    from statusbar.replay.profiles import Profile
    from statusbar.replay.suggest import suggestion
    from statusbar.replay.terminal import show

    path, files = _logs(path, agent)
    settings = _settings(config, bar, api)
    if suggest and (as_json or check):
        _fail("--suggest prints settings instead of a report, so it does not go with --json or --check.")
    if check and not has_limits(settings):
        _fail(
            "--check needs a limit to check. Give --config statusbar.toml or --bar MODULE:NAME, with a quota, a rule, "
            "a budget, max_steps or a loop rule that blocks."
        )
    if html and html.suffix.lower() in (*SUFFIXES, ".toml"):
        _fail(f"--html names the page to write, and {html} looks like an input. Choose a name such as replay.html.")
    if html and html.exists() and path.exists() and html.samefile(path):
        _fail(f"--html would overwrite {path}. Choose another name.")
    project = config.resolve().parent if config and config.name == CONFIG else None
    run = partial(replay_path, path, files=files, api=api, model=model, tokens=not no_tokens, progress=_with_progress)
    profiles: list[Profile] = []
    try:
        found = run(settings, project=project, profiles=profiles if suggest else None)
        suggested = suggestion(profiles, run) if suggest else ""
    except Unreadable as error:
        _fail(str(error), _NOT_UNDERSTOOD if check and isinstance(error, NotUnderstood) else _BAD_INPUT)
    except ImportError as error:  # the settings need an extra that is not installed
        _fail(str(error))
    if html:
        try:
            page = render_page(found)
            private.make_folder(html.parent)
            with open(html, "w", encoding="utf-8", opener=private.opener) as file:
                file.write(page)
        except OSError as error:
            _fail(f"{html}: {error.strerror}")
        typer.echo(f"Wrote {visible(str(html))}", err=True)
    if suggest:
        sys.stdout.flush()
        sys.stdout.buffer.write(f"{suggested}\n".encode())  # TOML is UTF-8, whatever the terminal's encoding is
        for problem in found.not_understood:
            typer.echo(f"Not counted: {visible(problem)}", err=True)
    elif as_json:
        typer.echo(found.as_json())
    else:
        show(found, Console(), in_full=not path.is_dir())
    if check and (found.not_understood or found.unchecked):
        problems = dict.fromkeys(
            [*found.unreadable, *found.not_understood, *(f"Not checked: {gap}" for gap in found.unchecked)]
        )
        verdict = f"--check: not everything could be checked; {counted(found.violations, 'violation')} in the rest."
        _fail("\n".join([*problems, verdict]), _NOT_UNDERSTOOD)
    if found.unreadable:
        _fail("\n".join(found.unreadable))
    if check and found.violations:
        _fail(f"--check: {counted(found.violations, 'violation')}.", _VIOLATED)


def _logs(path: Path | None, agent: str | None) -> tuple[Path, list[Path] | None]:
    from statusbar.replay.files import Unreadable
    from statusbar.replay.sessions import AGENT_FOLDERS, agent_logs

    if path and not agent:
        return path, None
    if path or not agent:
        _fail(f"Name either a file or folder, or --agent with {_AGENTS}, but not both.")
    if (agent := agent.removesuffix("-cli")) not in AGENT_FOLDERS:
        _fail(f"--agent: expected {_AGENTS}, not {agent!r}.")
    try:
        return agent_logs(agent)
    except Unreadable as error:
        _fail(str(error))


def _settings(config: Path | None, bar: str | None, api: str | None) -> Settings:
    try:
        if api is not None:
            api_named(api)
        if bar is not None:
            return own_bar(bar, config)._runtime.settings
        given = read_config(config) if config else {}
    except OSError as error:
        _fail(f"{config}: {error.strerror}")
    except ValueError as error:
        _fail(str(error))
    given.pop("store", None)
    return Settings(**given)


def _with_progress(groups: list[list[T]]) -> Iterator[list[T]]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if console.is_terminal:
        yield from track(groups, "Replaying", console=console, transient=True)
        return
    total, done = sum(map(len, groups)), 0
    typer.echo(f"Replaying {counted(total, 'file')}", err=True)
    for group in groups:
        yield group
        before, done = done, done + len(group)
        if done // _FILES_A_LINE > before // _FILES_A_LINE:
            typer.echo(f"{done:,} of {total:,}", err=True)


def _fail(message: str, status: int = _BAD_INPUT) -> NoReturn:
    typer.echo(visible(message, keep="\n"), err=True)
    raise typer.Exit(status)
