"""Short names for the commands that a shell call ran, such as "git push"."""

import re
from collections.abc import Sequence
from typing import Any

from statusbar.agents import command_of
from statusbar.tracker.shell_wrappers import program_name, skip_options

_WORD = re.compile(r"[\w.:+-]{1,40}")
_WITH_SUBCOMMANDS = frozenset(
    [
        "apt",
        "apt-get",
        "aws",
        "brew",
        "bun",
        "bundle",
        "cargo",
        "conda",
        "deno",
        "docker",
        "dotnet",
        "gcloud",
        "gh",
        "git",
        "go",
        "gradle",
        "helm",
        "just",
        "kubectl",
        "make",
        "mise",
        "mvn",
        "npm",
        "npx",
        "pip",
        "pip3",
        "pnpm",
        "poetry",
        "terraform",
        "uv",
        "uvx",
        "yarn",
    ]
)
_WITH_VALUES = "-C -c -f -n --git-dir --namespace --context --prefix"
# These only start other commands, which are listed themselves, or change the shell's own state.
_LEFT_OUT = frozenset(
    ["bash", "cd", "env", "exec", "export", "nice", "nohup", "set", "sh", "sudo", "time", "timeout", "xargs", "zsh"]
)
_KEYWORDS = frozenset(["done", "esac", "fi"])  # the parser takes these for commands


def commands_of(tool: str, arguments: Any) -> list[str]:
    """Empty for a call to anything but a shell."""
    if not _is_shell(tool) or (line := command_of(tool, arguments)) is None:
        return []
    from statusbar.tracker.shell import commands_in  # the parser is loaded only for a run that needs it

    found, _ = commands_in(line if isinstance(line, str) else tuple(line))
    return list(dict.fromkeys(name for words, _ in found if words and (name := _name(words))))


def _is_shell(tool: str) -> bool:
    """Editors take an argument named `command` too."""
    return bool(re.search("bash|shell|terminal|command|^run$|^execute$", tool, re.IGNORECASE))


def _name(words: Sequence[str]) -> str:
    program = program_name(words[0])
    runs_a_module = program.startswith("python") and "-m" in words[1:2]
    if runs_a_module or program in _LEFT_OUT or program in _KEYWORDS or not _WORD.fullmatch(program):
        return ""
    rest = skip_options(words[1:], _WITH_VALUES)[1] if program in _WITH_SUBCOMMANDS else ()
    return f"{program} {rest[0]}" if rest and _WORD.fullmatch(rest[0]) else program
