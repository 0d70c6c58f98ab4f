"""The words of a failed result, without its wrapping."""

from collections.abc import Mapping

from statusbar.tracker.errors import fields as names
from statusbar.tracker.errors import literals
from statusbar.tracker.errors.exceptions import line_of
from statusbar.tracker.errors.model import clip
from statusbar.tracker.errors.objects import decode

MAX_DEPTH = 10
MAX_VISITS = 40

# Where to look, best first.
_PLACES = (
    (*names.ERRORS, *names.MESSAGES, "messages"),
    ("stderr", *names.WRAPPED, "stdout"),
    ("status", "outcome", "状态"),
)


def output_of(fields: Mapping[str, object]) -> str:
    """Everything that a command printed."""
    return "\n".join(said(fields[name]) for name in names.OUTPUTS if fields.get(name))


def said(value: object) -> str:
    return _said(value, [MAX_VISITS], 0)


def _said(value: object, budget: list[int], depth: int) -> str:
    budget[0] -= 1
    if value is None or isinstance(value, int | float) or depth > MAX_DEPTH or budget[0] < 0:
        return ""
    if isinstance(value, str | bytes | bytearray):
        text = clip(value if isinstance(value, str) else decode(value)).strip()
        return (_said(literals.parse(text), budget, depth + 1) if literals.OPENING.match(text) else "") or text
    if isinstance(value, BaseException):
        return line_of(value)
    if isinstance(value, list | tuple):
        return "\n".join(filter(None, (_said(item, budget, depth + 1) for item in value[:2])))
    fields = names.named_fields(value)
    # A code such as "rate_limit_exceeded" often says more than the message beside it.
    parts = [code for name in ("code", "type") if isinstance(code := fields.get(name), str) and _is_code(code)]
    for place in _PLACES:
        present = [fields[name] for name in place if fields.get(name)][:2]
        if found := [text for inner in present if (text := _said(inner, budget, depth + 1))]:
            return ": ".join(dict.fromkeys(parts + found))
    return ": ".join(parts)


def _is_code(label: str) -> bool:
    is_block = label.endswith(("_result", "_text"))
    return len(label) <= 40 and ("_" in label or label.isupper()) and not is_block
