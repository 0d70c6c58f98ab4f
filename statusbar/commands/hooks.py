"""`statusbar hooks`: give a coding agent the bar and its limits."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from statusbar.commands.in_words import limits_in_words
from statusbar.hooks import install as installer
from statusbar.hooks import launcher, places
from statusbar.hooks.config import cautions, checked_settings, has_rule_on_finishing
from statusbar.hooks.dialects import DIALECTS, Dialect
from statusbar.hooks.notes import Notes, sqlite_fault
from statusbar.hooks.trial import denies_a_test_call

app = typer.Typer(help="Give Claude Code, Codex or Gemini CLI the bar and its limits.", no_args_is_help=True)


class AgentName(StrEnum):
    CLAUDE_CODE = "claude-code"
    CODEX = "codex"
    GEMINI = "gemini"


AgentArgument = Annotated[AgentName, Argument(help="The coding agent whose settings to change.")]
UserFlag = Annotated[bool, Option("--user", help="Use your own settings, which apply to every project.")]
LocalFlag = Annotated[bool, Option("--local", help="Use Claude Code's settings.local.json, which is not committed.")]


def hook(agent: AgentName) -> None:
    """Answer one event of a coding agent, which sends it on standard input."""
    from statusbar.hooks.__main__ import answer

    answer([agent])


@app.command()
def install(
    agent: AgentArgument,
    user: UserFlag = False,
    local: LocalFlag = False,
    finish_todos: Annotated[
        bool | None,
        Option(help="Send the model back once when it stops with open TODO items. An earlier choice is kept."),
    ] = None,
) -> None:
    """Add the hooks to the agent's settings in this folder, and write a statusbar.toml if there is none."""
    dialect, project = DIALECTS[agent], Path.cwd()
    with _failing_plainly():
        scope = _scope(user, local)
        if fault := sqlite_fault():
            raise ValueError(fault)
        typer.echo(installer.install(dialect, scope, project, finish_todos))
        if scope == "project" and (advice := launcher.only_in_this_environment()):
            typer.echo(advice)
        if starter := installer.write_starter(scope, project):
            typer.echo(f"Wrote {starter}, with examples to switch on.")
        problems = list(installer.obstacles(dialect, installer.open_settings(dialect, scope, project)))
    problems += _show_config(dialect, project)
    if scope == "project":
        typer.echo(f"To share the limits, commit {dialect.folder}/{dialect.file} and {places.CONFIG}.")
    typer.echo(dialect.first_use)
    _end_with(problems)


@app.command()
def uninstall(agent: AgentArgument, user: UserFlag = False, local: LocalFlag = False) -> None:
    """Remove the hooks from the agent's settings. The statusbar.toml and the counts are kept."""
    dialect, project = DIALECTS[agent], Path.cwd()
    with _failing_plainly():
        file = installer.open_settings(dialect, _scope(user, local), project)
        events = installer.uninstall(file)
    typer.echo(
        f"Removed hooks from {file.path}: {', '.join(events)}." if events else f"No hooks of ours are in {file.path}."
    )
    for scope, path in _survey(dialect, project)[0].items():
        flag = "no flag" if scope == "project" else f"--{scope}"
        typer.echo(f"Hooks are still in {path}. To remove them, run this again with {flag}.")


@app.command()
def status(
    agent: Annotated[AgentName | None, Argument(help="The agent to check. By default, all three are checked.")] = None,
) -> None:
    """Try the hooks on a test call, list the limits, and say what would keep one from holding."""
    project, problems, hooked = Path.cwd(), list[str](), []
    problems += filter(None, [sqlite_fault()])
    with closing(Notes()) as notes:
        here = [seen for seen in notes.conversations() if places.is_same_project(seen.project, str(project))]
    for dialect in [DIALECTS[agent]] if agent else DIALECTS.values():
        paths, found = _survey(dialect, project)
        problems += found + (
            installer.without_stop(dialect, str(project)) * has_rule_on_finishing(dialect, str(project))
        )
        if not paths:
            typer.echo(f"{dialect.agent.title}: not installed.")
            continue
        hooked.append(dialect)
        last = next((seen.seen for seen in here if seen.agent == dialect.agent.name), None)
        ran = (
            time.strftime("Last ran here on %Y-%m-%d at %H:%M.", time.localtime(last)) if last else "Not yet run here."
        )
        typer.echo(f"{dialect.agent.title}: installed in {' and '.join(map(str, paths.values()))}. {ran}")
        if not found:
            problems += [problem for scope in paths for problem in _try(dialect, scope, project)]
        if not last:
            typer.echo(f"  {dialect.first_use}")
    _end_with(problems + [one for dialect in hooked for one in _show_config(dialect, project, dialect is hooked[0])])


def _try(dialect: Dialect, scope: launcher.Scope, project: Path) -> list[str]:
    file = installer.open_settings(dialect, scope, project)
    line = installer.installed(file)[dialect.event_for("before")]
    # A project's settings may come from a stranger, so only the line that we would write ourselves is run.
    if line != launcher.line_for(dialect, scope, "before"):
        typer.echo(f"  The hook in {file.path} was not tried, because this installer would write another command.")
    elif denies_a_test_call(line, dialect):
        typer.echo("  The hook works: it denied a test call.")
    else:
        return [f"The hook in {file.path} let a test call through, so no limit holds. Install statusbar again."]
    return []


def _scope(user: bool, local: bool) -> launcher.Scope:
    if user and local:
        raise ValueError("--user and --local name different settings files, so give only one of them.")
    return "user" if user else "local" if local else "project"


def _survey(dialect: Dialect, project: Path) -> tuple[dict[launcher.Scope, Path], list[str]]:
    """The files that have our hooks, and the problems in any of the agent's files."""
    paths, problems = {}, []
    for scope in installer.scopes(dialect):
        try:
            file = installer.open_settings(dialect, scope, project)
        except (OSError, ValueError) as error:
            problems.append(str(error))
            continue
        problems += installer.obstacles(dialect, file)
        if installer.installed(file):
            paths[scope] = file.path
    return paths, problems


def _show_config(dialect: Dialect, project: Path, aloud: bool = True) -> list[str]:
    try:
        settings, doubts = checked_settings(dialect, str(project))
    except (OSError, ValueError) as error:
        return [str(error)]
    if not aloud:
        return []
    if paths := places.configs(str(project)):
        limits, where = [f"  {sentence}" for sentence in limits_in_words(settings)], " and ".join(paths)
        typer.echo("\n".join([f"The limits in {where}:", *limits]) if limits else f"No limit is set in {where}.")
        if limits and (mode := settings.get("mode", "enforce")) != "enforce":
            typer.echo(f'None of them is enforced, because mode = "{mode}".')
    for caution in [*cautions(settings, str(project)), *(text for text, is_wrong in doubts if not is_wrong)]:
        typer.echo(caution)
    return [text for text, is_wrong in doubts if is_wrong]


def _end_with(problems: list[str]) -> None:
    if problems:
        typer.echo("\n".join(dict.fromkeys(problems)), err=True)
        raise typer.Exit(1)


@contextmanager
def _failing_plainly() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        typer.echo(error, err=True)
        raise typer.Exit(2) from None
