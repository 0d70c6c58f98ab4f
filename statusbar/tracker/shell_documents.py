"""Taking the here-documents out of a shell line, by Bash's own rules, before the grammar reads it.

The grammar ends a document at any line that begins with its delimiter, and cannot read much of what may follow `<<`.
So each document becomes a redirection from a made-up file, which the grammar reads well.
"""

import re
from typing import NamedTuple

from statusbar.patterns import lazy

_IN_TEXT = lazy(r"""\\.|["`]|\$\(\(|\$[({]""", re.DOTALL)
_IN_CODE = lazy(
    r"""\\.|\$'(?:\\.|[^\\'])*+'|'[^']*+'|["`]|\$?\(\(|\$[({]|[()}\n]|<<<|<<-?|(?<=[\w$])\[[\w <>+*-]*+\]
    |(?<![^\s;&|(])(?:\#|(?:case(?=[ \t]+\S+\s+in\s)|esac\b))""",
    re.DOTALL | re.VERBOSE,
)
_DELIMITER = lazy(r"""[ \t]*+((?:\\.|'[^']*+'|"(?:\\.|[^"\\])*+"|[^ \t\n;&|<>()`'"\\])++)""", re.DOTALL)
_QUOTED = lazy(r"""\\\n|\\(.)|\$?'([^']*)'|\$?"((?:\\.|[^"\\])*)\"""", re.DOTALL)
_LINE = lazy(r"[^\n]*+")
_CONTINUED_LINE = lazy(r"(?:\\.|[^\n])*+", re.DOTALL)
_CODE = ("", "$(", "(", "`", "case")  # the surroundings in which `<<` begins a document
_OWN_LINES = ("", "$(", "`")  # A line break inside one of these does not end the line around it.


class Document(NamedTuple):
    text: str
    is_literal: bool  # its delimiter is quoted, so nothing in it is expanded


class _Announced(NamedTuple):
    name: str
    delimiter: str
    drops_tabs: bool
    depth: int


def without_documents(text: str, documents: dict[str, Document], *, is_code: bool = True) -> str:
    """Returns the text with each here-document replaced by a made-up file name, and adds it to `documents`.

    Pass `is_code=False` for text that is not a script. Such text can still have documents inside a `$(...)`.
    """
    inside, waiting = ["" if is_code else "text"], list[_Announced]()
    parts, copied, at, depth = list[str](), 0, 0, 0
    while found := (_IN_TEXT if inside[-1] in ('"', "text") else _IN_CODE).search(text, at):
        token, at, around = found[0], found.end(), inside[-1]
        if token in ("<<", "<<-") and around in _CODE and (word := _DELIMITER.match(text, at)):
            waiting.append(_Announced(f"__here_document_{len(documents)}", word[1], token == "<<-", depth))
            documents[waiting[-1].name] = Document("", True)
            parts += text[copied : found.start()], f"< {waiting[-1].name} "
            copied = at = word.end()
        elif token == "\n" and around in _CODE and waiting and waiting[-1].depth >= depth:
            parts.append(text[copied:at])
            for one in [one for one in waiting if one.depth >= depth]:
                documents[one.name], at = _read(text, at, one, {"$(": ")", "`": "`"}.get(around, ""))
            copied, waiting = at, [one for one in waiting if one.depth < depth]
        elif token == "#" and around in _CODE:
            at = _end_of(_LINE, text, at)
        elif (around, token) in (('"', '"'), ("`", "`"), ("${", "}"), ("case", "esac")) or (
            token == ")" and around in ("$(", "(", "((")
        ):
            depth -= inside.pop() in _OWN_LINES
        elif token in ("$((", "(("):
            inside += "((", "(("
        elif token == "(" and around != "${":
            inside.append("((" if around == "((" else token)
        elif token in ("$(", "${", "`") or (token == '"' and around != "text") or (token == "case" and around in _CODE):
            inside.append(token)
            depth += token in _OWN_LINES
    return "".join(parts) + text[copied:]


def _read(text: str, at: int, announced: _Announced, closer: str) -> tuple[Document, int]:
    """The document that starts here, and where the code goes on. A substitution's `closer` may end its last line."""
    is_literal = any(quote in announced.delimiter.replace("\\\n", "") for quote in "'\"\\")
    delimiter = _QUOTED.sub(lambda part: "".join(filter(None, part.groups())), announced.delimiter)
    lines = []
    while at < len(text):
        end = _end_of(_LINE if is_literal else _CONTINUED_LINE, text, at)
        line = text[at:end].replace("\\\n", "")
        line = line.lstrip("\t") if announced.drops_tabs else line
        if line == delimiter:
            at = end + 1
            break
        if closer and line.startswith(delimiter) and closer in line[len(delimiter) :]:
            at = end - len(line) + len(delimiter)
            break
        lines.append(line + "\n")
        at = end + 1
    return Document("".join(lines), is_literal), min(at, len(text))


def _end_of(line: re.Pattern[str], text: str, at: int) -> int:
    found = line.match(text, at)
    return found.end() if found else at
