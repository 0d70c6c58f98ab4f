"""Programs that run another command, such as `sudo`, `xargs` and `bash -c`, and how to find that command."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile, takewhile
from typing import NamedTuple

UNKNOWN = "\ufffd"  # stands for text that is known only when the line runs


class Script(NamedTuple):
    """Text that a shell will read."""

    text: str
    arguments: Sequence[str] = ()  # $1 and so on


class _Wrapper(NamedTuple):
    with_values: str = ""  # the options that take a value
    operands: int = 0  # how many operands come before the command
    runs_nothing: str = ""  # the options with which it only looks the command up
    script: str = ""  # the options whose value is a shell line
    joins: bool = False  # it joins its operands into a shell line


_UV = "--with --python -p --project --directory --package --extra --group --env-file --from"
_WRAPPERS = {
    "builtin": _Wrapper(),
    "bundle exec": _Wrapper(),
    "busybox": _Wrapper(),
    "caffeinate": _Wrapper("-t -w"),
    "chroot": _Wrapper("--userspec --groups", operands=1),
    "chrt": _Wrapper(operands=1),
    "command": _Wrapper(runs_nothing="-v -V"),
    "conda run": _Wrapper("-n --name -p --prefix --cwd"),
    "docker exec": _Wrapper("-e --env --env-file -u --user -w --workdir", operands=1),
    "doas": _Wrapper("-u -C"),
    "env": _Wrapper("-u --unset -C --chdir -a --argv0 -P", script="-S --split-string"),
    "eval": _Wrapper(joins=True),
    "exec": _Wrapper("-a"),
    "flock": _Wrapper("-w --wait --timeout -E --conflict-exit-code", operands=1, script="-c --command"),
    "ionice": _Wrapper("-c --class -n --classdata"),
    "nice": _Wrapper("-n --adjustment"),
    "nohup": _Wrapper(),
    "npx": _Wrapper("-p --package", script="-c --call"),
    "pipenv run": _Wrapper(),
    "poetry run": _Wrapper(),
    "setsid": _Wrapper(),
    "ssh": _Wrapper("-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -R -S -W -w", operands=1, joins=True),
    "stdbuf": _Wrapper("-i --input -o --output -e --error"),
    "strace": _Wrapper("-e -o -p -s -u -E -P"),
    "su": _Wrapper("-s --shell -g --group", operands=1, script="-c --command"),
    "sudo": _Wrapper(
        "-u --user -g --group -C --close-from -D --chdir -h --host -p --prompt -R --chroot -r --role -t --type -T "
        "--command-timeout -U --other-user",
        runs_nothing="-l --list -e --edit",
    ),
    "taskset": _Wrapper(operands=1),
    "time": _Wrapper("-f --format -o --output"),
    "timeout": _Wrapper("-s --signal -k --kill-after", operands=1),
    "uv run": _Wrapper(_UV),
    "uvx": _Wrapper(_UV),
    "watch": _Wrapper("-n --interval", joins=True),
    "xargs": _Wrapper(
        "-a --arg-file -d --delimiter -E -I -J -L -n --max-args -P --max-procs -s --max-chars --process-slot-var"
    ),
}
_SHELLS = {"sh", "bash", "zsh", "dash", "ash", "ksh", "fish", "source", "."}
_WINDOWS_SHELLS = {"cmd": ("/c", "/k"), "powershell": ("-command", "-c"), "pwsh": ("-command", "-c")}


def program_name(word: str) -> str:
    """The name without its folder or Windows ending, in lower case since some file systems ignore case."""
    name = word.replace("\\", "/").rpartition("/")[2].lower()
    return name[:-4] if name.endswith((".exe", ".cmd", ".bat")) else name


def skip_options(words: Sequence[str], with_values: str) -> tuple[dict[str, str], Sequence[str]]:
    """The leading options with their values, as `getopt` reads them, and the words that follow."""
    valued, options, at = with_values.split(), {}, 0
    while at < len(words) and words[at].startswith("-"):
        word, at = words[at], at + 1
        if word == "--":
            break
        name, _, value = word.partition("=")
        if not word.startswith("--"):
            for place, letter in enumerate(word[1:], 2):
                name, value = f"-{letter}", word[place:]
                if name in valued:
                    break
                options[name] = ""
        if name in valued and not value and not word.endswith("=") and at < len(words):
            value, at = words[at], at + 1
        options[name] = value
    return options, words[at:]


def started_by(words: Sequence[str], stdin: str) -> Iterator[Script | Sequence[str]]:
    """The scripts and argument lists that a command runs in its turn."""
    program, arguments = program_name(words[0]), words[1:]
    if arguments and f"{program} {arguments[0]}" in _WRAPPERS:
        program, arguments = f"{program} {arguments[0]}", arguments[1:]
    if words[0] in (UNKNOWN, ""):  # as in `$SUDO git push`
        yield arguments
    elif program in _WRAPPERS:
        yield from _wrapped(_WRAPPERS[program], arguments, stdin if program == "ssh" else "")
    elif program in _SHELLS:
        dashed = [f"-{word[1:]}" if word.startswith("+") else word for word in arguments]  # +x turns off -x
        options, after = skip_options(dashed, "-o -O --rcfile --init-file")
        operands = arguments[len(arguments) - len(after) :]
        if "-c" in options:
            yield from (Script(text, operands[2:]) for text in operands[:1])
        elif "-n" not in options:
            yield Script(stdin) if "-s" in options or not operands else operands
    elif program in _WINDOWS_SHELLS:  # read as Bash, which is near enough for plain commands
        before = list(takewhile(lambda word: word.lower() not in _WINDOWS_SHELLS[program], arguments))
        yield Script(" ".join(arguments[len(before) + 1 :]))
    elif program == "find":
        rest = iter(arguments)
        for word in rest:
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                yield list(takewhile(lambda word: word not in (";", "+"), rest))
    elif program == "trap":
        yield from (Script(text) for text in skip_options(arguments, "")[1][:1])
    elif program.rstrip("0123456789.") in ("python", "py"):
        options, operands = skip_options(arguments, "-W -X -c")
        if "-c" not in options:
            yield operands  # a module after -m, or a file


def _wrapped(wrapper: _Wrapper, arguments: Sequence[str], stdin: str) -> Iterator[Script | Sequence[str]]:
    valued = f"{wrapper.with_values} {wrapper.script}"
    options, rest = skip_options(arguments, valued)
    if wrapper.operands:
        later, rest = skip_options(rest[wrapper.operands :], valued)
        options |= later
    if options.keys() & wrapper.runs_nothing.split():
        return
    if scripts := [options[name] for name in wrapper.script.split() if name in options]:
        yield Script(" ".join([*scripts, *rest]))
    elif wrapper.joins:
        yield Script(" ".join(rest) or stdin)
    else:
        yield list(dropwhile(lambda word: "=" in word, rest))  # `env` and `sudo` take assignments
