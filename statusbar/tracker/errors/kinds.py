"""From the words of a message, or an HTTP status, to the cause of a failure."""

import re

from statusbar.tracker.errors.phrases import PHRASES

# Names say nothing about the cause: 'timeout.py' can be missing.
_NAMES = re.compile(
    r"""(?<!\w)(?:'[^']{1,80}'|"[^"]{1,80}"|`[^`]{1,300}`|`[^`']{1,80}')(?!\w)|(?<!\S)[^\s/]{0,60}/[!-~]*"""
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z][a-z0-9]*")
_STATUS = re.compile(
    r"(?:\bhttp(?:/[\d.]+)?|status|\bcode|error|returned|responded with|状态码)[\W_]{0,4}([45]\d\d)\b(?![.,]\d)"
    r"|(?:^|\W)([45]\d\d)\W{1,3}(?:client error|server error|not found|forbidden|unauthorized|bad |service un)"
)
_BY_STATUS = {
    401: "auth",
    402: "rate_limit.quota",
    403: "permission",
    404: "not_found.url",
    407: "auth",
    408: "timeout",
    409: "conflict",
    410: "not_found.url",
    412: "conflict",
    413: "invalid_arguments.size",
    423: "conflict.locked",
    429: "rate_limit",
    451: "rejected",
    501: "other",
    504: "timeout",
    524: "timeout",
}
# Services use these statuses for several things; the message may say which.
_ALSO_MEANS = {
    400: ("auth", "invalid_arguments", "rate_limit", "rejected.funds", "syntax", "conflict", "not_found"),
    403: ("auth", "rate_limit"),
    404: ("not_found.",),
    409: ("conflict",),
    422: ("invalid_arguments", "conflict"),
    429: ("rate_limit",),
}


def _index() -> tuple[dict[str, list[tuple[int, list[str]]]], list[tuple[int, str]]]:
    """English phrases by their first word, so that a message is compared with few of them; Chinese ones in order."""
    english: dict[str, list[tuple[int, list[str]]]] = {}
    chinese = []
    for rank, (_, listed) in enumerate(PHRASES):
        for phrase in map(str.strip, listed.split(",")):
            if phrase.isascii():
                parts = [f" {part.strip()} " for part in phrase.split("~")]
                english.setdefault(phrase.split()[0], []).append((rank, parts))
            else:
                chinese.append((rank, phrase))
    return english, chinese


_ENGLISH, _CHINESE = _index()


def words(message: str) -> list[str]:
    return " ".join(_WORD.findall(message.replace("'", "").replace("’", ""))).lower().split()


def cause_of(message: str) -> str | None:
    """The cause that a failure's message names, if it names one."""
    message = message[:600]
    unnamed = _NAMES.sub(" ", message)
    cause = _by_phrase(unnamed)
    if ("4" in message or "5" in message) and (status := _STATUS.search(message.lower())):
        return cause_of_status(int(status[1] or status[2]), cause)
    return cause or (_by_phrase(message) if unnamed != message else None)


def cause_of_status(status: int, named: str | None = None) -> str:
    """The cause behind an HTTP error status; `named` is the cause that the body's words name."""
    if named and named.startswith(_ALSO_MEANS.get(status, ())):
        return named
    return _BY_STATUS.get(status, "invalid_arguments" if status < 500 else "unavailable")


def _by_phrase(message: str) -> str | None:
    found = words(message)
    spaced = f" {' '.join(found)} "
    best = len(PHRASES)
    for word in _ENGLISH.keys() & found:
        for rank, parts in _ENGLISH[word]:
            if rank < best and parts[0] in spaced and _in_order(parts, spaced):
                best = rank
    if not message.isascii():
        best = next((rank for rank, phrase in _CHINESE if rank < best and phrase in message), best)
    return PHRASES[best][0] if best < len(PHRASES) else None


def _in_order(parts: list[str], text: str) -> bool:
    position = 0
    for part in parts:
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part) - 1
    return True
