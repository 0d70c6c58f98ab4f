"""Small helpers for reading text cheaply."""

from statusbar.masking import mask
from statusbar.patterns import lazy

# Characters read from each end of a long result.
WINDOW = 4000
_SEAM = 400  # on each side of a cut

_COLOUR = lazy(r"\x1b\[[\d;?]{0,20}[A-Za-z]")
_WORD = lazy(r"[A-Z]+(?![a-z])|[A-Z]?[a-z][a-z0-9]*")


def clip(text: str) -> str:
    """Keep the head and the tail, where results say how they went."""
    return text if len(text) <= 2 * WINDOW else f"{head_of(text)}\n{_tail_of(text)}"


def head_of(text: str) -> str:
    """The start of a text. A secret that the cut would split is masked now, and others only if the text is shown."""
    return text[: WINDOW - _SEAM] + mask(text[WINDOW - _SEAM : WINDOW + _SEAM])[:_SEAM]


def _tail_of(text: str) -> str:
    return mask(text[-WINDOW - _SEAM : _SEAM - WINDOW])[-_SEAM:] + text[_SEAM - WINDOW :]


def plain(text: str) -> str:
    """The ends of a text, without terminal colours."""
    text = clip(text) if len(text) > WINDOW else text
    return (_COLOUR.sub("", text) if "\x1b" in text else text).strip().lstrip("\ufeff")


def decode(data: bytes | bytearray) -> str:
    return (data if len(data) <= 16 * WINDOW else data[: 8 * WINDOW] + b"\n" + data[-8 * WINDOW :]).decode(
        errors="replace"
    )


def words(text: str) -> list[str]:
    return " ".join(_WORD.findall(text.replace("'", "").replace("’", ""))).lower().split()
