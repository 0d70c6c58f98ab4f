"""Masking keys, tokens, passwords and card numbers. Outside text passes through `mask` before it is cut or kept.

Every pattern starts at a fixed word, and either never backtracks or looks a bounded way ahead, so the time is linear.
Case is ignored, because a target is counted by its folded form, and two spellings of it must be treated alike.
"""

import re
from functools import partial
from typing import Any

from statusbar.patterns import lazy

_FLAGS = re.ASCII | re.IGNORECASE
_SHORTEST = 8
# A secret may directly follow a letter or a digit that is no part of any word: the end of a JSON escape such as \n,
# of a terminal's colour code, or of a URL's %3D.
_AFTER_ESCAPE = r"(?:(?<=\\[nrt])|(?<=\[[mk])|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)|(?<=[\[;]\d\d\dm)|(?<=%[23][\da-f]))"
_START = rf"(?:(?<!\w)(?<!\w-)|(?<=\\n-)|{_AFTER_ESCAPE})"  # a diff puts a minus sign before a line that was removed
_HAS_DIGIT = r"(?=[a-z_+/.~-]{0,60}\d)"
_IS_MIXED = _HAS_DIGIT + r"(?=[\d_+/.~-]{0,60}[a-z])"
_QUOTE = r"""\\{0,3}["']"""  # JSON inside JSON has up to three backslashes before a quote
_EQUALS = rf"(?:{_QUOTE})?[ \t]{{0,20}}+[:=][ \t]{{0,20}}+"
_ASSIGNED = rf"{_EQUALS}(?:{_QUOTE})?"
_PASSWORD = r"""[^\s"'`\\&,;<>(){}\[\]]"""
# In prose and in code, "password" is mostly followed by other words or by a variable, so a value needs a digit.
_PASSWORD_VALUE = rf"(?![$%/])(?![\w.]{{0,60}}+[(\[])(?={_PASSWORD}{{0,60}}?\d){_PASSWORD}{{6,}}+"
# After these words, "pass" is a ticket or a run of something, and is not short for "password".
_OTHER_PASSES = ("boarding", "bus", "rail", "day", "season", "tests", "first", "second", "last")
_NOT_ANOTHER_PASS = "".join(rf"(?<!\b{word})" for word in _OTHER_PASSES)
_PASSWORD_NAME = rf"(?:passw(?:or)?d|passphrase|pwd|{_NOT_ANOTHER_PASS}_pass)"
_PASSWORD_CUES = "passw|passphrase|pwd|_pass"
# These tokens only say where a listing goes on, or that a request is a repeat.
_NOT_A_CURSOR = "".join(
    f"(?<!{word})" for word in ("page", "next", "continuation", "pagination", "sync", "idempotency")
)
_KEY_NAME = (
    r"(?:(?:api|secret|access|private|account)[_ -]?key(?:_base)?|secret"
    rf"|(?:access|auth|api|refresh|session|bot)[_ -]?token|(?:(?<![\w-])|{_NOT_A_CURSOR}[_-])token)"
)
_IN_PEM = r"(?:(?!-----(?:BEGIN|END))[\s\S]){0,200}?"  # headers, and the line numbers or signs that a tool adds

# Each row has trigger words and a pattern. The pattern is compiled and run only on text that holds one of the words.
# The group `keep` is left as it is. The last four characters of the group `key` are kept too, so that a model can tell
# two keys apart.
_ROWS = (
    (
        "private key",
        rf"-----BEGIN [a-z ]{{0,20}}PRIVATE KEY[a-z ]{{0,6}}-----(?:{_IN_PEM}[a-z\d+/]{{32,}}+)*+"
        rf"(?:{_IN_PEM}-----END [a-z ]{{0,40}}-----|[a-z\d+/=\s\\]*+)",
    ),
    ("://", r"""(?P<keep>://[^\s/:"]{0,200}+:)(?!\d{1,5}[?#,]|\[secret|[$<{%*])[^\s/"]{1,500}(?=@)"""),
    ("sk-|xai-|glpat-|xox|xapp-", rf"{_START}(?P<key>(?:sk|xai|glpat|xox[abeprs]|xapp)-{_HAS_DIGIT}[\w-]{{20,}}+)"),
    ("k_live_|k_test_|whsec_|github_pat_", rf"{_START}(?P<key>(?:[sr]k_(?:live|test)|whsec|github_pat)_\w{{16,}}+)"),
    ("ghp_|gho_|ghu_|ghs_|ghr_|hf_|gsk_|npm_", rf"{_START}(?P<key>(?:gh[pousr]|hf|gsk|npm)_[a-z\d]{{30,}}+)"),
    ("akia|asia", rf"{_START}(?P<key>(?:akia|(?-i:ASIA)|asia{_HAS_DIGIT})[a-z\d]{{16}})(?![a-z\d])"),
    ("aiza|ya29.|pypi-age", rf"{_START}(?P<key>(?:aiza|ya29\.|pypi-age)[\w-]{{30,}}+)"),
    ("eyj|sg.", rf"{_START}(?P<key>(?:eyj[\w-]{{10,}}+\.eyj|sg\.[\w-]{{22}}\.)[\w-]{{10,}}+(?:\.[\w-]++)?)"),
    ("bearer ", rf"(?P<keep>bearer ){_HAS_DIGIT}(?P<key>[\w+/.~-]{{16,}}+=*+)"),
    ("authorization", rf"(?P<keep>authorization{_ASSIGNED}(?:basic|token) )[a-z\d+/]{{12,}}+=*+"),
    (
        "key|secret|token",
        rf"(?P<keep>{_KEY_NAME}{_ASSIGNED}|--(?:token|{_KEY_NAME}) (?:{_QUOTE})?)"
        rf"(?!/|--){_IS_MIXED}(?P<key>[\w+/~-]{{16,}}+=*+)(?![(\[]|\.\w)",
    ),
    ("://", rf"(?P<keep>https?://){_IS_MIXED}(?P<key>[\w-]{{20,200}}+)(?=@)"),
    (
        _PASSWORD_CUES,  # in quotes, a password may hold any punctuation
        rf"""(?P<keep>{_PASSWORD_NAME}{_EQUALS}{_QUOTE})(?![$%/<{{\[])(?=[^\s"'\\]{{0,60}}?\d)"""
        rf"""[^\s"'\\]{{6,200}}+(?={_QUOTE})""",
    ),
    (_PASSWORD_CUES, rf"(?P<keep>{_PASSWORD_NAME}{_ASSIGNED}|--password (?:{_QUOTE})?){_PASSWORD_VALUE}"),
    ("curl ", rf"(?P<keep> (?:-u|--user) (?:{_QUOTE})?[\w.@+-]{{1,100}}+:){_PASSWORD_VALUE}"),
    ("mysql", rf"(?P<keep>mysql\w{{0,5}} (?:[^\s|;&]{{1,100}}+ ){{0,10}}?-p(?:{_QUOTE})?){_PASSWORD_VALUE}"),
    ("cookie: ", r"""(?P<keep>cookie: )(?=[\w.-]{1,100}+=)[^\n"'\\]{16,}+"""),
)
_BY_WORD = [
    (word, pattern) for words, source in _ROWS for pattern in [lazy(source, _FLAGS)] for word in words.split("|")
]

# Digits in one run, or grouped as on a card, that are no part of a longer id or number. After a "#" they are taken for
# an order's number, unless the word before it is "card".
_GAPS = r" .\xa0\u202f-"  # with the spaces that do not break, as in text from a web page
_MAY_BE_CARD = lazy(rf"[2-6]\d{{3}}[{_GAPS}]?\d{{4}}[\d{_GAPS}]{{6}}", re.ASCII)
_DIGITS = lazy(
    rf"(?:(?<![a-z\d+#])(?<!\d[.-])|(?<=card#)|(?<=card #)|{_AFTER_ESCAPE})"
    rf"(?:\d{{14,19}}|\d{{4}}([{_GAPS}])(?:\d{{6}}\1\d{{4,5}}|\d{{4}}\1\d{{4}}\1\d{{4}}))(?![a-z\d]|[.-]\d)",
    _FLAGS,
)
# Visa, Mastercard, Discover and JCB; American Express; UnionPay; Diners Club.
_ISSUED = lazy(
    r"(?=.{16}$)(?:4|5[1-5]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720|6011|64[4-9]|65|35[2-8])|3[47].{13}$|62.{14}"
    r"|(?:30[0-5]|3[689].).{11}(?:..)?$"
)


def mask(text: str, salt: str | None = None) -> str:
    """The text without its secrets. Masking it again changes nothing.

    With a `salt`, each mask ends in a digest of its secret, for text whose calls will be counted later.
    """
    if len(text) >= _SHORTEST:
        lowered = text.lower()
        for word, pattern in _BY_WORD:
            if word in lowered:
                text = pattern.sub(partial(_for_secret, salt), text)
        if _MAY_BE_CARD.search(text):
            text = _DIGITS.sub(partial(_for_card, salt), text)
    return text


def mask_all(value: Any, salt: str | None = None, name: Any = "") -> Any:
    """A copy of a JSON value with each part masked. A field's `name` may be all that marks its value as a secret."""
    if type(value) is dict:
        return {mask_all(key, salt): mask_all(item, salt, key) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)([mask_all(item, salt) for item in value])
    start = f"{name}=" if type(name) is str and name.isidentifier() and mask(name) == name else ""
    text = f"{start}{value}" if isinstance(value, str) or (type(value) is int and abs(value) < 10**19) else ""
    return value if (masked := mask(text, salt)) == text else masked.removeprefix(start)


def _for_secret(salt: str | None, found: re.Match[str]) -> str:
    keep, key = found.groupdict().get("keep", ""), found.groupdict().get("key")
    end = f" *{key.rstrip('=')[-4:]}" if key else ""
    return f"{keep}[secret{end}{_tag(salt, found[0][len(keep) :])}]"


def _for_card(salt: str | None, found: re.Match[str]) -> str:
    digits = "".join(filter(str.isdigit, found[0]))
    luhn = sum(sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(digits)))
    return f"[card *{digits[-4:]}{_tag(salt, found[0])}]" if luhn % 10 == 0 and _ISSUED.match(digits) else found[0]


def _tag(salt: str | None, secret: str) -> str:
    if salt is None:
        return ""
    from hashlib import sha256  # a hook has no time to load it, and gives no salt

    return f" {sha256(ascii(salt + secret).encode()).hexdigest()[:6]}"
