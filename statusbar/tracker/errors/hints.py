"""What may help? A hint is fixed words and, at most, the plain names of tools that the model can call."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from statusbar.patterns import lazy
from statusbar.tracker.errors.causes import CAUSES
from statusbar.tracker.errors.text import words

LANGUAGES = ("en", "zh")
# A tool's name is outside text, so one with spaces, markup or room for a paragraph is never shown.
PLAIN_NAME = lazy(r"[A-Za-z_][A-Za-z0-9_.-]{0,47}")


class Remedy(NamedTuple):
    # Names that fit, best first. A name needs each word, in any order and in the singular: "a|b" is either word, "*" is
    # a word of the failed tool's name, "?" is what its message says is missing (else "*"), and "=" allows no others.
    names: str
    en: str
    zh: str
    then: tuple[str, str] | None = None  # for a tool that leads back to the failed one


class Advice(NamedTuple):
    tool: str  # which to use, and for what
    then: str


# If a hint only says that a retry won't help, a model calls the suggested tool and never returns to its task.
_CORRECTED = ("then a corrected {} call may work", "之后修正 {} 的调用或可成功")
_AGAIN = ("after that, {} may work", "之后 {} 或可成功")
_FIND = "search|find|list|lookup"
_LIST_FILES = Remedy(
    f"{_FIND}|ls|glob|tree file|dir|directory|folder|path, =ls|glob|tree, =find|list|search|grep",
    "can show what exists",
    "可查看现有文件",
)
REMEDIES = {
    "list_files": _LIST_FILES._replace(then=_CORRECTED),
    "list_left": _LIST_FILES,  # a "corrected" removal of a folder would be a forced one
    "read_file": Remedy("read|view|open file, =read|view|cat|open", "can show the exact text", "可查看准确原文",
                        _CORRECTED),
    "reread": Remedy("get|read|view|show *, =read|view", "can show the current state", "可查看当前状态", _CORRECTED),
    "look_up": Remedy(f"{_FIND} ?, ={_FIND}", "may show valid choices", "或可查到有效选项", _CORRECTED),
    "search_web": Remedy("search web|internet|google, =websearch|search", "may find the address", "或可找到正确地址",
                         _CORRECTED),
    "schema": Remedy("get|show|describe|list|read|db|database schema, list|show|describe table|column, =schema",
                     "can show the real names", "可查到正确名称", _CORRECTED),
    "install": Remedy("install package|dependency|module|pip|npm, =install", "may add it", "或可安装", _AGAIN),
    "sign_in": Remedy("=login|signin|authenticate|reauthenticate, log|sign in, refresh|renew token|session|credential",
                      "may renew them", "或可更新凭据", _AGAIN),
    "ask": Remedy("request access|permission|approval, ask user|human", "can ask for access", "可申请授权", _AGAIN),
    "wait": Remedy("=wait|sleep", "can pause first", "可先等待"),
    "message": Remedy("send|leave email|sms|message|voicemail", "is another channel", "是另一个渠道"),
    "other_source": Remedy("mirror|fallback|replica|cached *", "may be another source", "或是另一个来源"),
}  # fmt: skip
_SIMILAR = Remedy("", "has a similar name", "名称相近")
_SUGGESTED = Remedy("", "may help", "或有帮助")
# A guess from a name must not lead to a tool that destroys or changes things, such as `find_and_delete_files`.
_CHANGES = {"delete", "remove", "drop", "write", "edit", "replace", "create", "update", "set", "add", "move", "cancel"}
_NO_SUBJECT = {*_FIND.split("|"), "get", "read", "view", "show", "id", "by", "for", "of", "to", "and", "the", "all"}
_NO_SUBJECT |= {"error", "not", "found", "does", "exist", "such", "was", "with", "name", "detail", "tool", "available"}

# The third and later failures in a row, by whether a retry can help.
_LAST = {
    True: ("retries keep failing; another route or a report remains", "重试一直失败；可换途径或如实汇报"),
    False: ("retrying won't help; another approach may", "重试无效；可换一种方法"),
}
_SEPARATOR = ("; ", "；")
_THE_TOOL = ("the {} tool {}", "工具 {} {}")


def rung(ladder: Sequence[str], repeats: int) -> str:
    return ladder[max(1, min(repeats, len(ladder))) - 1]


def hint(cause: str, repeats: int, language: str, advice: Advice | None = None) -> str:
    """`advice` takes the place of the general options."""
    row, column = CAUSES[cause], LANGUAGES.index(language)
    ladder = (*(row.en, row.zh)[column], _LAST[row.retryable][column])
    if not advice:
        return rung(ladder, repeats)
    separator = _SEPARATOR[column]
    fact, has_fact, _ = ladder[0 if repeats <= 1 else -1].partition(separator)
    retry = CAUSES["other.passing" if row.retryable else "other.lasting"]
    ending = advice.then or ((retry.en, retry.zh)[column][0] if has_fact and repeats <= 1 else "")
    return separator.join(filter(None, (fact, advice.tool, ending)))


def with_advice(own_hint: str, advice: Advice | None, language: str) -> str:
    return _SEPARATOR[LANGUAGES.index(language)].join(filter(None, (own_hint, advice and advice.tool)))


def suggested(name: str | None, tool: str, offered: Collection[str], language: str) -> Advice | None:
    """Advice to use the tool that a user's rule names. With no known offer, the user's word is taken."""
    is_usable = name != tool and (not offered or name in offered)
    return _advice(name, _SUGGESTED, tool, language) if name and is_usable else None


def fitting(cause: str, message: str, tool: str, offered: Collection[str], language: str) -> Advice | None:
    """Advice to use the offered tool whose name best fits the cause. The order of the offer does not matter."""
    remedy = REMEDIES.get(CAUSES[cause].remedy)
    if not offered or not (remedy or cause == "unknown_tool"):
        return None
    plain = sorted(name for name in offered if isinstance(name, str) and name != tool and PLAIN_NAME.fullmatch(name))
    names = {name: own for name in sorted(plain, key=len) if _CHANGES.isdisjoint(own := _words_of_tool(name))}
    if remedy is None:
        from difflib import get_close_matches  # seldom needed, and slow to import

        close = [] if tool in offered else get_close_matches(tool[:64], names, 1, 0.75)
        return _advice(close[0], _SIMILAR, tool, language) if close else None
    # "User not found" from `get_order` calls for a search of users, and a bare "not found" for one of orders.
    subject = _words_of_tool(tool) - _NO_SUBJECT
    said = [word for word in words(message[:100]) if word not in _NO_SUBJECT]
    missing = {word for word in _singular(said) if word.isalpha() and len(word) > 2}
    wildcards = {"*": subject, "?": missing or subject}
    for pattern in remedy.names.split(", "):
        needs = [wildcards.get(word, set(word.split("|"))) for word in pattern.lstrip("=").split()]
        for name, own in names.items():
            if all(own & need for need in needs) and (pattern[0] != "=" or len(own) == len(needs)):
                return _advice(name, remedy, tool, language)
    return None


def _advice(name: str, remedy: Remedy, failed: str, language: str) -> Advice:
    column = LANGUAGES.index(language)
    then = remedy.then[column].format(failed) if remedy.then and PLAIN_NAME.fullmatch(failed) else ""
    return Advice(_THE_TOOL[column].format(name, (remedy.en, remedy.zh)[column]), then)


def _words_of_tool(name: str) -> set[str]:
    """Without the server's name, as in `mcp__files__list_directory` or `files.list_directory`."""
    return _singular(words(name[-100:].replace(".", "__").rpartition("__")[2]))


def _singular(plurals: list[str]) -> set[str]:
    short = (f"{word[:-3]}y" if word.endswith("ies") else word for word in plurals)
    return {word[:-1] if len(word) > 3 and word[-1] == "s" != word[-2] else word for word in short}
