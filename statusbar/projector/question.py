"""The row that repeats the user's question. Without it, a small model may answer the bar and forget the question."""

from statusbar.patterns import lazy
from statusbar.projector.layout import Need, Row
from statusbar.projector.text import quote
from statusbar.projector.wording import Wording

# The "?" in an address asks nothing.
QUESTION_MARK = lazy(r"？|[?؟][\"'”)*_]*(?=\s|$)")
_LONGEST = 120  # bytes


def question_rows(message: str, wording: Wording) -> list[Row]:
    """All of the message up to its last question mark, or nothing, since a part of it could mean something else."""
    end = max((mark.end() for mark in QUESTION_MARK.finditer(message)), default=0)
    question = message[:end].strip()
    if not question or len(question.encode("utf-8", "replace")) > _LONGEST:
        return []
    return [Row(wording.question.format(text=quote(question, _LONGEST)), Need.QUESTION)]
