"""The files that a call is about, and those that a shell line writes."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from statusbar import agents
from statusbar.patterns import lazy

ARGUMENTS = ("file_path", "path", "notebook_path", "filePath", "absolute_path")  # those that name a call's file
_FOLDERS = ("workdir", "dir_path", "directory")  # those that say where a command runs
# When these programs' output is redirected, it is a file's new text and not a log.
_PRINTERS = ("cat", "echo", "printf")
_MAY_WRITE = lazy(r"(?:^|[\s/;&|(\"'])(?:(g?sed|perl|tee|rm|mv|cp|patch|apply)|cat|echo|printf)\b")
_SOME = "*"  # stands for files whose names are known only when the line runs, as after `xargs`
_WRITES_NOTHING = {"--help", "--version", "--dry-run", "--check", "--stat", "--numstat", "--cached"}
_RECURSIVE = lazy(r"-[a-zA-Z]*[rRa][a-zA-Z]*|--recursive|--archive")
_DIFFED = lazy(r"(?m)^\+\+\+ (?:b/)?(\S+)")
_SCRIPT_OPTIONS = ("-e", "-E", "-f", "--expression", "--file")


def named_by(tool: str, arguments: Any) -> Sequence[str]:
    if patched := agents.paths_of(tool, arguments):
        return patched
    given = arguments if isinstance(arguments, Mapping) else {}
    return [path for name in ARGUMENTS if isinstance(path := given.get(name), str) and path][:1]


def written_by(tool: str, arguments: Any) -> Sequence[str]:
    """The project's files that a shell call plainly edits. What a script or a formatter writes cannot be seen."""
    return list(dict.fromkeys(path for _, path in writes_in(tool, arguments)))


def writes_in(tool: str, arguments: Any) -> Sequence[tuple[int, str]]:
    """Each such write, as the place of its command in the line and the file that it writes."""
    line = agents.command_of(tool, arguments) or ""
    text = line if isinstance(line, str) else " ".join(line)
    # Codex's hooks name the shell "Bash", and report a patch in a shell line again as a call of its own. So under that
    # name the patch is left out here, or it would count twice.
    is_patch = tool != "Bash" and "apply_patch" in text and "*** Begin Patch" in text
    if not (is_patch or any(found[1] or ">" in text for found in _MAY_WRITE.finditer(text))):
        return ()  # most lines end here, and the parser is never loaded
    from statusbar.tracker.shell import read_line
    from statusbar.tracker.shell_wrappers import UNKNOWN, program_name

    reading = read_line(line if isinstance(line, str) else tuple(line))
    folder = next((arguments[name] for name in _FOLDERS if isinstance(arguments.get(name), str)), "")
    writes: list[tuple[int, str]] = []
    for at, (words, _) in enumerate(reading.found):
        program, written = program_name(words[0]), list[str]()
        if program == "cd" and words[1:]:
            folder = folder if UNKNOWN in words[-1] else posixpath.join(folder, words[-1])
        elif program == "apply_patch" and is_patch:
            written += agents.paths_of(program, text) or ()
        elif program in _PRINTERS:
            written += reading.outputs.get(at, ())
        elif program == "tee" and at in reading.given_text:
            written += [word for word in words[1:] if not word.startswith("-")]
        elif program in ("sed", "gsed", "perl"):
            written += [_SOME if UNKNOWN in one else one for one in _edited_in_place(words[1:], program == "perl")]
        else:
            written += _moved_or_patched(program, words[1:], text)
        writes += [(at, posixpath.join(folder, path)) for path in written]
    outside = ("../", ".git/", "~", UNKNOWN)
    names = {path: agents.locate(path)[0] for _, path in writes}
    inside = {path for path, name in names.items() if not (agents.is_absolute(name) or name.startswith(outside))}
    return [(at, path) for at, path in writes if path in inside]


def _moved_or_patched(program: str, arguments: Sequence[str], line: str) -> Sequence[str]:
    """These commands do what Codex's patch tool does. Removing or copying a whole folder is taken for housekeeping."""
    if program == "git" and arguments and arguments[0] in ("rm", "mv", "apply"):
        program, arguments = arguments[0].replace("apply", "patch"), arguments[1:]
    options = {word for word in arguments if word.startswith("-")}
    operands = [word for word in arguments if word not in options]
    if options & _WRITES_NOTHING:
        return ()
    if program == "patch":
        return [path for path in _DIFFED.findall(line) if path != "/dev/null"] or [_SOME]
    if program in ("rm", "cp") and any(map(_RECURSIVE.fullmatch, options)):
        return ()
    return {"rm": operands, "mv": operands, "cp": operands[-1:]}.get(program, ())


def _edited_in_place(arguments: Sequence[str], is_perl: bool) -> Sequence[str]:
    in_place = has_script = False
    operands, words = [], iter(arguments)
    for word in words:
        if not word.startswith("-"):
            operands += [word] if word else []  # BSD's `sed -i ""` has an empty word for the backup's suffix.
            continue
        letters = "" if word.startswith("--") else word.partition(".")[0]
        in_place |= word.startswith("--in-place") or ("i" in letters and not letters.startswith(("-M", "-I")))
        has_script |= word.startswith(("--expression=", "--file="))
        if (f"-{letters[-1:]}" if letters else word) in _SCRIPT_OPTIONS and (is_perl or not word.endswith("E")):
            has_script = next(words, None) is not None
    return (operands[not has_script :] or [_SOME]) if in_place else ()
