"""docs/reference/commands.md, from the commands' own help.

It reads the commands' objects, and not their printed help, whose layout changes with the version of Typer.
"""

import inspect
import re
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import typer.main

import harness.cli
import statusbar.cli
from manual.markdown import anchor, bullets, filled, joined, listed, paragraph

_PLACEHOLDERS = {Path: "PATH", int: "INTEGER", float: "NUMBER"}


def page() -> str:
    apps = {"statusbar": statusbar.cli.app, "statusbar-agent": harness.cli.app}
    parts = {name: joined(_command(name, typer.main.get_command(app))) for name, app in apps.items()}
    return filled("commands.md", parts)


def _command(name: str, command: Any) -> Iterator[str]:
    inner = {word: one for word, one in getattr(command, "commands", {}).items() if not one.hidden}
    hints = get_type_hints(inspect.unwrap(command.callback)) if command.callback else {}
    shown = [one for one in command.params if not one.hidden]
    arguments = [one for one in shown if one.param_type_name == "argument"]
    options = [one for one in shown if one.param_type_name == "option"]
    usage = [name, *["[OPTIONS]"] * bool(options), *map(_in_usage, arguments), *["COMMAND"] * bool(inner)]
    yield f"#{'#' * len(name.split())} `{name}`"
    yield f"```text\n{' '.join(usage)}\n```"
    yield from _help(command.help)
    for heading, group in (("Arguments", arguments), ("Options", options)):
        if group:
            yield f"**{heading}**"
            yield bullets(_parameter(one, hints[one.name]) for one in group)
    yield from _help(command.epilog)
    if inner:
        yield "**Commands**"
        yield bullets(f"[`{word}`](#{anchor(f'{name} {word}')}): {_summary(one)}" for word, one in inner.items())
    for word, one in inner.items():
        yield from _command(f"{name} {word}", one)


def _help(text: str | None) -> Iterator[str]:
    for block in inspect.cleandoc(text or "").split("\n\n"):
        is_verbatim = block.startswith(("\b", "  "))
        yield f"```text\n{inspect.cleandoc(block.lstrip(chr(8)))}\n```" if is_verbatim else paragraph(_escaped(block))


def _summary(command: Any) -> str:
    return _escaped(inspect.cleandoc(command.help).split("\n\n")[0])


def _escaped(text: str) -> str:
    """Help is plain text. A flag, or a word that Markdown would take for markup, becomes code."""
    special = r"`[^`]*`|(?<![\w-])--\w[\w-]*|[^\s`]*[*<\[][^\s`]*[^\s`.,;:]|\*"
    return re.sub(special, lambda found: f"`{found[0].strip('`')}`", text.replace("\\[", "["))


def _name(argument: Any) -> str:
    return str(argument.metavar or argument.name.upper()).strip("[].")


def _in_usage(argument: Any) -> str:
    word = _name(argument) + ("" if argument.nargs == 1 else "...")
    return word if argument.required else f"[{word}]"


def _parameter(parameter: Any, hint: Any) -> str:
    kinds = list(_kinds(hint))
    sentences = [_escaped(parameter.help or "")]
    if choices := [f"`{one}`" for one in kinds if isinstance(one, str)]:
        sentences.append(f"The choices are {listed(choices, 'and')}.")
    if parameter.param_type_name == "argument":
        name = f"`{_name(parameter)}`"
    elif parameter.is_flag:
        name = " or ".join(f"`{flag}`" for flag in [*parameter.opts, *parameter.secondary_opts])
    else:
        placeholder = parameter.metavar or ("CHOICE" if choices else _PLACEHOLDERS.get(kinds[0], "TEXT"))
        name = " or ".join(f"`{flag} {placeholder}`" for flag in parameter.opts)
        sentences += ["It is required."] * parameter.required
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    if parameter.show_default and default is not False and default not in (None, ""):
        sentences.append(f"The default is `{default}`.")
    if parameter.envvar:
        sentences.append(f"It can also be set by the environment variable `{parameter.envvar}`.")
    return f"**{name}**: {' '.join(sentences)}".rstrip(": ")


def _kinds(hint: Any) -> Iterator[Any]:
    """The classes in an annotation, with the values of an enumeration or a `Literal` in its place."""
    if get_origin(hint) is Literal:
        yield from get_args(hint)
    elif get_args(hint):
        yield from (kind for one in get_args(hint) for kind in _kinds(one))
    elif isinstance(hint, type) and issubclass(hint, Enum):
        yield from (member.value for member in hint)
    else:
        yield hint
