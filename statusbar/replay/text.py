"""Small pieces of wording, and making outside text safe to look at."""

from collections.abc import Sequence
from typing import Any

from statusbar.masking import mask
from statusbar.tracker.digests import canonical

_LONGEST_EXCERPT = 600


def excerpt(value: Any, longest: int = _LONGEST_EXCERPT) -> str:
    text = mask(value if isinstance(value, str) else canonical(value))
    if len(text) <= longest:
        return text
    tail = longest // 3
    return f"{text[: longest - tail]} … {text[-tail:]}"


def visible(text: str, keep: str = "") -> str:
    """Control codes, direction overrides and lone surrogates are spelt out, so that they cannot act."""
    if (text := mask(text)).isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in keep or char in "\xa0\u3000" else ascii(char)[1:-1] for char in text
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(values: Sequence[object], most: int = 5) -> str:
    shown = ", ".join(map(str, values[:most]))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}" if amount >= 0.001 else f"${amount:.6f}"


def spent(calls: int, tokens: int, usd: float) -> str:
    return ", ".join([counted(calls, "call"), *[counted(tokens, "token")] * bool(tokens), *[dollars(usd)] * bool(usd)])


def share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "n/a"
