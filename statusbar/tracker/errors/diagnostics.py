"""The lines that shells, Unix programs and compilers print when they fail."""

import re

# These print their own name before a colon only to complain. Names that are common as keys (date, file) are left out.
_PROGRAMS = (
    "awk basename bash bzip2 cat cd chgrp chmod chown cmp comm cp curl cut dash dd df diff dirname du egrep expr find"
    " gawk git grep gunzip gzip head jq kill ln ls mawk md5sum mkdir mktemp mount mv paste patch printf ps readlink"
    " realpath rg rm rmdir rsync scp sed seq sh sha1sum sha256sum shasum sort split ssh stat sudo tac tail tar tee"
    " touch tr uniq unzip wc wget xargs xz zcat zsh base64 column fold join nc nl od pgrep pkill rev strings xxd"
)
_FROM_PROGRAM = re.compile(rf"-?(?:(?:/usr)?/s?bin/)?(?:{'|'.join(_PROGRAMS.split())}): (?=.*[A-Za-z] \S)")
_HARMLESS = re.compile(
    r"[Ww]arning|Removing leading|creat(?:ed|ing) dir|removing dir|binary file matches|Broken pipe|by signal 13"
    r"|not dumped|file changed as|file truncated|job control|process group|no version information|^\S+ /\S+(?: /\S+)*$"
)
_SYSTEM_ERRORS = (
    "No such file or directory|(?:command )?not found|Permission denied|Is a directory|Not a directory|File exists"
    "|Operation not permitted|Directory not empty|No module named|Connection refused|No space left on|Read-only file"
    "|Name or service not known|Temporary failure in name|Connection timed out|Network is unreachable|No route to host"
    "|No such (?:device|process)|Invalid argument|Argument list too long|Too many (?:levels|open)|Exec format error"
    "|Address already in use|Device or resource busy|Input/output error|Inappropriate ioctl|File name too long"
    "|cannot execute|bad interpreter|没有那个文件|未找到命令|权限不够"
)
_FROM_ANYTHING = re.compile(
    rf"(?:(?:/[\w.+-]+){{0,8}}/?[a-z][\w+-]{{0,30}}(?:\.\d+)?|[\w./-]{{1,80}}\.sh): (?:.{{0,250}}(?:: |\] )|(?=[A-Z]))"
    rf"(?:{_SYSTEM_ERRORS})"
    r"|[a-z-][\w.+-]{0,30}: (?:error: |(?:invalid|unrecognized|illegal|unknown) (?:option|date|argument)|missing op)"
    r"|[a-z][\w+-]{0,30}: (?:cannot|can't|could not|couldn't|failed to|unable to) .{0,200}(?:: \w|['`‘/])"
    r"|.{0,250}: (?:-c: )?line \d+: (?:syntax error|unexpected EOF|.{1,80}: command not found)"
    r"|fatal: |make(?:\[\d+\])?: \*\*\* |E: [A-Z]|ERROR \d{4} \(\w{5}\)|CONFLICT \(|npm (?:ERR!|error) "
    r"|ERROR: (?:No matching dist|Could not (?:find|install|open)|file or directory not found|not found: )"
    r"|error(?:\[E\d+\]: |: could not compile|: failed to push|: pathspec)"
    r"|\S{1,200}(?::\d+:\d+|\(\d+,\d+\))(?::| -) (?:fatal )?error\b|error [A-Z]{2}\d{4}: "
)
_WITHOUT_COLON = re.compile(
    r"Try '\S+ --help'|npm (?:ERR!|error) |BUILD FAIL|Found [1-9]\d* errors?(?: in |\.$)|\[(?:The c|C)ommand timed out"
    r"|Segmentation fault|Aborted \(core|Killed$|thread '\S+' panicked at |'\S+' is not recognized as an internal"
)
# With nothing about its options, a usage line is a complaint and not the help that was asked for.
_USAGE = re.compile(r"[Uu]sage: [a-z./][\w./-]{0,60} [\[(<\"-][^\n]{0,200}(?:\n[^\n]{1,200}){0,2}")


def is_usage(text: str) -> bool:
    return _USAGE.fullmatch(text) is not None


def is_diagnostic(line: str) -> bool:
    line = line[:400].rstrip()
    if ": " not in line:
        return _WITHOUT_COLON.match(line) is not None
    if _FROM_PROGRAM.match(line):
        return not _HARMLESS.search(line)
    return _FROM_ANYTHING.match(line) is not None


def is_complaint_of_program(line: str) -> bool:
    """A standard program that complains, and names no other cause, was called wrongly."""
    return _FROM_PROGRAM.match(line) is not None and not _HARMLESS.search(line)
