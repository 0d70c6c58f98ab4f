"""The commands that a shell line runs, read with tree-sitter's Bash grammar.

The grammar finds quotes, comments, substitutions, operators, loops and functions. It is not trusted to
group words into commands: it gives `push` in `git >log push` to the redirection, and sometimes joins two lines. So the
tree's tokens are taken in order, and a command ends at an operator or a line break.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from itertools import dropwhile
from typing import TYPE_CHECKING, NamedTuple

from tree_sitter import Language, Node, Parser

from statusbar.patterns import lazy
from statusbar.tracker.shell_wrappers import UNKNOWN, Script, program_name, started_by

if TYPE_CHECKING:
    from statusbar.tracker.shell_documents import Document


def _grammar() -> Language:
    """Loads the compiled part alone if it can: the package's other imports would take a tenth of a hook's time."""
    package = PathFinder.find_spec("tree_sitter_bash")
    part = package and PathFinder.find_spec("tree_sitter_bash._binding", package.submodule_search_locations)
    if not (part and part.loader):
        return Language(import_module("tree_sitter_bash").language())
    part.loader.exec_module(module := module_from_spec(part))
    return Language(module.language())


_BASH = _grammar()

# Limits on the work for one line. They count steps, not time, so a line always gives the same answer.
_MOST_BYTES_READ = 400_000
_MOST_STEPS = 50_000
_DEEPEST = 24
_CHUNK = 256

_BREAK = "\0"  # This separates the words that one variable expands to.
_SEPARATORS = {";", ";;", ";&", ";;&", "&", "&&", "||", "|", "|&", "(", ")"}
_REDIRECTIONS = {"<", ">", ">>", "&>", "&>>", "<&", ">&", ">|", "<<<"}
_SKIPPED = {"comment", "file_descriptor", "<&-", ">&-"}
_EXPANSIONS = {"simple_expansion", "expansion", "arithmetic_expansion", "array", "subscript", "test_command"}
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "coproc"}
_ASSIGNMENT = lazy(r"([A-Za-z_]\w*)\+?=(.*)", re.DOTALL)
_SPECIAL = lazy(
    r"""\\(?P<escaped>[$`"\\\n]) | `(?P<backticks>(?:\\.|[^\\`])*+)` | (?P<opening>\$\((?!\())
    | \$(?P<brace>\{)?(?P<name>[A-Za-z_]\w*|[0-9@*])(?(brace)\})""",
    re.DOTALL | re.VERBOSE,
)

Found = tuple[tuple[str, ...], int]  # a command's words, and how many times it runs


class _Unreadable(Exception):
    """The line does not parse, or is past a limit."""


class Reading(NamedTuple):
    """What a line runs, wrappers included. The other fields name a command by its place in `found`."""

    found: Sequence[Found]
    is_whole: bool  # all of the line could be read
    deciding: int  # if the line succeeds, so have all the commands from this one on
    ends: dict[int, int]  # for each command, the first one after all those that it starts
    outputs: dict[int, list[str]]  # for each command, the files to which its output is redirected
    given_text: set[int]  # the commands whose input is text that is written in the line


def commands_in(line: str | tuple[str, ...]) -> tuple[Sequence[Found], bool]:
    """The commands that a line or argument list runs, and whether all of it could be read."""
    return read_line(line)[:2]


@lru_cache(maxsize=8)  # several quotas ask about one line
def read_line(line: str | tuple[str, ...]) -> Reading:
    shell, is_whole = _Shell(), True
    try:
        if isinstance(line, str) or len(line) == 1:
            shell.run_script("".join(line))
        else:
            shell.run_command(line, "")
        shell.run_uncalled_functions()
    except _Unreadable:
        is_whole = False
    deciding = shell.deciding if is_whole and not shell.branches else len(shell.found)
    return Reading(shell.found, is_whole, deciding, shell.ends, shell.outputs, shell.given_text)


class _Shell:
    """Goes through a line as a shell would, but takes every branch and only notes what it would run."""

    def __init__(self) -> None:
        self.found: list[Found] = []
        self.variables: dict[str, str] = {}
        self.times = 1
        self.documents: dict[str, Document] = {}
        self.ends: dict[int, int] = {}
        self.outputs: dict[int, list[str]] = {}
        self.given_text: set[int] = set()
        self.deciding = 0
        self.branches = False  # True if the line may succeed even though one of its commands fails.
        self.keeps_failure = False  # True if the latest operator makes the line fail when the command before it fails.
        self.pipefail = False
        self._functions: dict[str, tuple[bytes, Node]] = {}
        self._uncalled: set[str] = set()
        self._bytes_read = self._steps = self._depth = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise _Unreadable

    def _without_documents(self, text: str, *, is_code: bool = True) -> str:
        if "<<" not in text:
            return text
        from statusbar.tracker.shell_documents import without_documents

        return without_documents(text, self.documents, is_code=is_code)

    def run_script(self, text: str) -> None:
        self.spend(len(text) // 1024)
        source = _encode(self._without_documents(text))
        root = self._parse(source)
        if root.has_error:
            raise _Unreadable
        outer, self.pipefail = self.pipefail, False
        self.run_nodes(source, [root])
        self.pipefail = outer

    def run_nodes(self, source: bytes, nodes: Sequence[Node]) -> None:
        with self._nested():
            reader = _Reader(self, source)
            reader.read(nodes)
            reader.end_command()

    def run_command(self, words: Sequence[str], stdin: str) -> None:
        self.spend(len(words))
        if words:
            at = len(self.found)
            self.found.append((tuple(words), self.times))
            if stdin:
                self.given_text.add(at)
            if words[0] == "set" and "pipefail" in words:
                self.pipefail = words[words.index("pipefail") - 1].startswith("-")
            self._run_started(words, stdin)
            self.ends[at] = len(self.found)

    def _run_started(self, words: Sequence[str], stdin: str) -> None:
        if words[0] in self._functions:
            self._uncalled.discard(words[0])
            source, body = self._functions.pop(words[0])  # so that a function that calls itself counts once
            with self._nested(words[1:]):
                self.run_nodes(source, [body])
            self._functions[words[0]] = source, body
            return
        for started in started_by(words, stdin):
            if isinstance(started, Script):
                with self._nested(started.arguments):
                    self.run_script(started.text)
            else:
                with self._nested():
                    self.run_command(started, stdin)

    def define(self, name: str, source: bytes, body: Node) -> None:
        self._functions[name] = source, body
        self._uncalled.add(name)

    def run_uncalled_functions(self) -> None:
        """Count functions that are defined but not called. A later line could call one without showing its commands."""
        for name in reversed(list(self._functions)):
            if name in self._uncalled:
                self.branches = True
                self.run_command([name], "")

    def expand(self, text: str) -> str:
        """What text means between double quotes. Its substitutions are run."""
        parts, at = [], 0
        while match := _SPECIAL.search(text, at):
            parts.append(text[at : match.start()])
            at, value = match.end(), UNKNOWN
            if match["escaped"]:
                value = match["escaped"].strip("\n")
            elif match["name"]:
                value = self.variables.get(match["name"], UNKNOWN)
            elif match["opening"]:
                at = match.start() + self._run_substitution(text, match.start())
            else:
                self.run_script(re.sub(r"\\([$`\\])", r"\1", match["backticks"]))
            self.spend(1 + len(value) // 16)
            parts.append(value)
        return "".join(parts) + text[at:]

    def expand_document(self, text: str) -> str:
        self.spend(len(text) // 1024)
        with self._nested():
            return self.expand(self._without_documents(text, is_code=False))

    def _run_substitution(self, text: str, start: int) -> int:
        """Run the `$(...)` that starts here, and return its length. Only the parser can tell where it ends."""
        size = 16
        while True:
            end = text.find(")", start + size) + 1 or len(text)
            source = _encode(text[start:end])
            opening = self._parse(source).descendant_for_byte_range(0, 2)
            node = opening.parent if opening else None
            if node and node.type == "command_substitution" and not node.has_error:
                self.run_nodes(source, node.children[1:-1])
                return len(_decode(source[: node.end_byte]))
            if end == len(text):
                raise _Unreadable
            size = 4 * (end - start)

    def _parse(self, source: bytes) -> Node:
        def read(offset: int, _: object) -> bytes:
            # The parser goes back over some input many times, so what it reads is counted, not the line's length.
            chunk = source[offset : offset + _CHUNK]
            self._bytes_read += len(chunk)
            return chunk if self._bytes_read <= _MOST_BYTES_READ else b""

        root = Parser(_BASH).parse(read).root_node
        if self._bytes_read > _MOST_BYTES_READ:
            raise _Unreadable
        return root

    @contextmanager
    def _nested(self, arguments: Sequence[str] = ()) -> Iterator[None]:
        if self._depth == _DEEPEST:
            raise _Unreadable
        given = {str(number): word for number, word in enumerate(arguments[:9], 1)}
        if arguments:
            given |= {"@": _BREAK.join(arguments), "*": " ".join(arguments)}
        outer = {name: self.variables.get(name, UNKNOWN) for name in given}
        self.variables |= given
        self._depth += 1
        yield
        self._depth -= 1
        self.variables |= outer


class _Reader:
    """Gathers a tree's tokens into words and commands."""

    def __init__(self, shell: _Shell, source: bytes) -> None:
        self._shell, self._source = shell, source
        self._words: list[str] = []
        self._pieces: list[str] = []  # of the word being read
        self._redirection = ""  # the operator whose target is being read
        self._stdin = ""
        self._outputs: list[str] = []

    def read(self, nodes: Sequence[Node]) -> None:
        stack, at = list(reversed(nodes)), nodes[0].start_byte if nodes else 0
        while stack:  # not recursion, since a chain of `&&` is as deep as it is long
            node = stack.pop()
            self._shell.spend(1)
            if node.start_byte > at:
                self._unquoted(_decode(self._source[at : node.start_byte]))
                at = node.start_byte
            if self._take(node):
                at = max(at, node.end_byte)
            else:
                stack += reversed(node.children)

    def end_command(self, piped: bool = False) -> None:
        self._end_word()
        words, stdin = self._words, self._stdin
        if not words:
            return
        shell, outputs = self._shell, self._outputs
        self._words, self._stdin, self._outputs = [], "", []
        shell.branches |= words[0] in _KEYWORDS
        if not shell.keeps_failure:
            shell.deciding = len(shell.found)
        shell.keeps_failure = False
        words = list(dropwhile(_KEYWORDS.__contains__, words))
        if words[:2] == ["time", "{"]:
            del words[:2]
        command = list(dropwhile(_ASSIGNMENT.match, words))
        if not command or command[0] in ("export", "local", "declare", "readonly"):
            self._shell.variables.update((found[1], found[2]) for found in map(_ASSIGNMENT.match, words) if found)
        if outputs and command:
            shell.outputs[len(shell.found)] = outputs
        shell.run_command(command, stdin)
        if piped and command:  # what a shell would read in `echo "git push" | sh`
            printed = " ".join(dropwhile(lambda word: word.startswith(("-", "%")), command[1:])).replace("\\n", "\n")
            self._stdin = {"echo": printed, "printf": printed, "cat": stdin}.get(program_name(command[0]), "")

    def _take(self, node: Node) -> bool:
        """Deal with a node as a whole, or return False to have its children read."""
        kind, shell = node.type, self._shell
        if kind in _SEPARATORS:
            self.end_command(piped=kind in ("|", "|&"))
            shell.keeps_failure |= kind == "&&" or (shell.pipefail and kind in ("|", "|&"))
            shell.branches |= kind in ("||", "&")
        elif kind in _REDIRECTIONS:
            self._end_word()
            self._redirection = kind
        elif kind in _SKIPPED:
            self._end_word()
        elif kind == "heredoc_start":  # the grammar sees a here-document where we saw none
            raise _Unreadable
        elif kind == "raw_string":
            self._pieces.append(self._text(node)[1:-1])
        elif kind == "ansi_c_string":
            self._pieces.append(re.sub(r"\\(x[0-9a-fA-F]{1,2}|[0-7]{1,3}|.)", _unescape, self._text(node)[2:-1]))
        elif kind == "string":
            if self._pieces[-1:] == ["$"]:  # $"..." is a string to be translated
                self._pieces.pop()
            self._pieces.append(shell.expand(self._text(node).lstrip()[1:-1]))
        elif kind in ("command_substitution", "process_substitution") and self._source[node.end_byte - 1] == ord(")"):
            shell.run_nodes(self._source, node.children[1:-1])
            self._pieces.append(UNKNOWN)
        elif kind in _EXPANSIONS or kind == "command_substitution":
            value = shell.expand(self._text(node))
            self._pieces.append(_BREAK.join(value.split()) if kind in ("simple_expansion", "expansion") else UNKNOWN)
        elif kind == "case_item":
            self.end_command()
            shell.run_nodes(self._source, list(dropwhile(lambda child: child.type != ")", node.children)))
        elif kind == "for_statement":
            self._loop(node)
        elif kind == "function_definition":
            self.end_command()
            name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
            if name and body:
                shell.define(self._text(name), self._source, body)
        elif node.child_count:
            return False
        else:
            self._unquoted(self._text(node))
        return True

    def _loop(self, node: Node) -> None:
        self.end_command()
        shell, values = self._shell, []
        for value in node.children_by_field_name("value"):
            if value.type == "brace_expression":
                first, last = (int(self._text(number)[:18]) for number in value.named_children)
                values.append((UNKNOWN, abs(last - first) + 1))
            else:
                reader = _Reader(shell, self._source)
                reader.read([value])
                reader._end_word()
                values += [(word, 1) for word in reader._words]
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        assert variable and body
        for word, times in values or [(UNKNOWN, 1)]:
            shell.variables[self._text(variable)] = word
            shell.times *= times
            shell.run_nodes(self._source, [body])
            shell.times //= times

    def _unquoted(self, text: str) -> None:
        for piece in re.findall(r"\\\r?\n|\\.|\s|[^\\\s]+", text):
            if piece == "\n":
                self.end_command()
            elif piece.isspace():
                self._end_word()
            elif not piece.endswith("\n"):
                self._pieces.append(piece.removeprefix("\\"))

    def _end_word(self) -> None:
        if not self._pieces:
            return
        word = "".join(self._pieces)
        if self._redirection == "<<<":
            self._stdin = word
        elif self._redirection == "<" and (document := self._shell.documents.get(word)):
            self._stdin = document.text if document.is_literal else self._shell.expand_document(document.text)
        elif self._redirection in (">", ">>", ">|", "&>", "&>>"):
            self._outputs.append(word)
        elif not self._redirection:
            self._words += [word.replace(_BREAK, " ")] if _ASSIGNMENT.match(word) else word.split(_BREAK)
        self._pieces, self._redirection = [], ""

    def _text(self, node: Node) -> str:
        self._shell.spend((node.end_byte - node.start_byte) // 64)
        return _decode(self._source[node.start_byte : node.end_byte])


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "01234567" or len(code) > 1:
        return chr(int(code[1:], 16) if code[0] == "x" else int(code, 8))
    return {"n": "\n", "t": "\t"}.get(code, code)


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _decode(source: bytes) -> str:
    return source.decode(errors="replace")
