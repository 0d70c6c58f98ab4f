"""Small helpers for reading text cheaply."""

from statusbar.patterns import lazy

# Characters read from each end of a long result.
WINDOW = 4000

_COLOUR = lazy(r"\x1b\[[\d;?]{0,20}[A-Za-z]")
_WORD = lazy(r"[A-Z]+(?![a-z])|[A-Z]?[a-z][a-z0-9]*")


def clip(text: str) -> str:
    """Keep the head and the tail, where results say how they went."""
    return text if len(text) <= 2 * WINDOW else f"{text[:WINDOW]}\n{text[-WINDOW:]}"


def plain(text: str) -> str:
    """The ends of a text, without terminal colours."""
    text = clip(text) if len(text) > WINDOW else text
    return (_COLOUR.sub("", text) if "\x1b" in text else text).strip().lstrip("\ufeff")


def decode(data: bytes | bytearray) -> str:
    return (data if len(data) <= 16 * WINDOW else data[:WINDOW] + b"\n" + data[-WINDOW:]).decode(errors="replace")


def words(text: str) -> list[str]:
    return " ".join(_WORD.findall(text.replace("'", "").replace("’", ""))).lower().split()
