"""Erasing a customer's text from a whole store, without changing any count.

A counter whose target holds the text is renamed to a digest of that target, which is called its seal. Every admission
checks both names, so the limit goes on holding. Journal entries and stored bars are rewritten with "[erased]".
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from statusbar.conversation.pins import PINS
from statusbar.journal import format
from statusbar.journal.editing import ERASED, Editor
from statusbar.journal.journal import APPROVALS, ATTEMPTS, TENANT, TOO_BUSY
from statusbar.stores import Store, StoreError
from statusbar.stores.protocol import Cursor
from statusbar.stores.seals import seal
from statusbar.tracker.targets import target_of

_FEWEST_BYTES = 3
_SHORTEST_PART = 4  # this many letters or digits next to a "…" are taken to be a part of the text that was cut
# The punctuation that may stand between two letters or digits, and how much of it.
_MARK, _USUAL_MARKS = r"(?:[\W_]|\\[nt]|&lt;)", 3
_SIGNS = r"[+(]{0,2}"  # in front of a phone number
# The fields of a message that the provider has chosen, in which a match is chance.
_NAMES = ("role", "type", "signature", "encrypted_content", "thoughtSignature", "thought_signature")
_OUR_PREFIX = re.compile(r"^(?:~hidden )?(?:~tenant |~[0-9a-f]+$)?")


class Erasure(NamedTuple):
    """What `StatusBar.erase` found and changed.

    Attributes:
        conversations: How many conversations held one of the texts. The turns that the proxy hid from an agent count as
            a conversation of their own.
        counts: How many counters held one of the texts.
    """

    conversations: int
    counts: int


class _Spellings:
    """Finds a text in any case and with any punctuation, and its ends where a bar or an excerpt has cut it."""

    def __init__(self, texts: Iterable[str]) -> None:
        whole, parts = [], []
        for text in sorted(texts, key=len, reverse=True):
            letters = [re.escape(letter) for letter in text if letter.isalnum()]
            marks = max([_USUAL_MARKS, *map(len, re.findall(r"[\W_]+", text))])
            between = f"{_MARK}{{0,{marks}}}"
            # "Ann" is not in "planning", but a phone number is in the same number with its country's code.
            start = r"(?:(?<![a-z])|(?<=\\[nt]))" if re.match("[a-zA-Z]", letters[0]) else _SIGNS
            end = "(?![a-z])" if re.match("[a-zA-Z]", letters[-1]) else ""
            whole.append(start + between.join(letters) + end)
            for size in range(min(len(letters) - 1, 100), _SHORTEST_PART - 1, -1):
                parts.append(f"{start}{between.join(letters[:size])}[ -]?(?=…)")
                parts.append(f"(?<=…)[ -]?{between.join(letters[-size:])}{end}")
        self.whole, self._cut = (re.compile("|".join(one), re.IGNORECASE) for one in (whole, whole + parts))

    def erase(self, text: str) -> str:
        pattern = self._cut if "…" in text else self.whole
        return ERASED.join([pattern.sub(ERASED, part) for part in text.split(ERASED)])


def erase(store: Store, texts: Sequence[str]) -> Erasure:
    """Each step leaves every count whole, so an erasure that was interrupted can be run again."""
    if not texts or not all(isinstance(text, str) and _is_telling(text) for text in texts):
        raise ValueError("give each text to erase as a string with at least three letters or digits")
    eraser, names, shared = _Eraser(store, texts), list(store.conversations()), list(store.counters())
    owners = [*[_OUR_PREFIX.sub("", name) for name in names], *[one.quota.partition(TENANT)[2] for one, _ in shared]]
    if named := next(filter(eraser.spellings.whole.search, owners), None):
        raise ValueError(
            f"the text is in the id of a conversation or a tenant ({named}), by which its "
            "counts are found. Forget that conversation, or reset that tenant's quotas, and erase again"
        )
    eraser.learn([name for name in names if not name.startswith(format.hidden_journal(""))])
    moved = [counter for counter, _ in shared if eraser.is_doomed(counter.target) and counter.quota != PINS]
    for counter in moved:
        store.rename(counter, counter._replace(target=seal(counter.target)))
    done = list(map(eraser.erase_in, [name for name in names if name != APPROVALS]))
    return Erasure(sum(one.conversations for one in done), len(moved) + sum(one.counts for one in done))


def _is_telling(text: str) -> bool:
    return len("".join(filter(str.isalnum, text)).encode()) >= _FEWEST_BYTES


class _Eraser:
    def __init__(self, store: Store, texts: Sequence[str]) -> None:
        self._store, self._texts = store, {*texts, *[text.casefold() for text in texts]}
        self.spellings = _Spellings(self._texts)
        self._keys: set[str] = set()  # the keys of the targets whose label has the text
        self._sealed: set[str] = set()  # the seals in the journal at hand

    def learn(self, names: list[str]) -> None:
        """Find the other spellings of the texts.

        A quota's `normalize` may give a key that looks nothing like its label. If either has a text, both are erased.
        """

        def note(key: str, label: str) -> tuple[str, str]:
            in_key, in_label = map(self.spellings.whole.search, (key, label))
            self._keys.update([key] if in_label else ())
            self._texts.update([label] if in_key and not in_label and _is_telling(label) else ())
            return key, label

        for name in names:
            for text in self._store.read(name, Cursor()).entries:
                format.loads(text)  # a newer format is refused before anything changes
                _edited(text, Editor(note, str, str).entry)
        self.spellings = _Spellings(self._texts)

    def is_doomed(self, key: str) -> bool:
        return (key in self._keys or self.spellings.erase(key) != key) and seal(key) != key

    def erase_in(self, name: str) -> Erasure:
        """Erase in one conversation. Its journal is rewritten first, since that tells workers to look for seals."""
        store, edit = self._store, self._hidden_turn if name.startswith(format.hidden_journal("")) else self._entry
        counters = [counter for counter, _ in store.counters(name)]
        for _ in range(ATTEMPTS):
            self._sealed.clear()
            journal = store.read(name, Cursor())
            entries = {at: new for at, text in enumerate(journal.entries) if (new := _edited(text, edit))}
            values = dict(store.values(name))
            checkpoint = values.pop(format.CHECKPOINT, None)
            values = {
                key: new for key, text in values.items() if text[:1] == "[" and (new := _edited(text, self._value))
            }
            # A checkpoint holds nothing that the entries do not, and a later write makes another.
            dropped = {format.CHECKPOINT: ""} if checkpoint else {}
            if not (entries or values) or store.rewrite(name, journal.cursor, entries, values | dropped):
                break
        else:
            raise StoreError(TOO_BUSY)
        moved = [one for one in counters if seal(one.target) != one.target]
        moved = [one for one in moved if seal(one.target) in self._sealed or self.is_doomed(one.target)]
        for counter in moved:
            store.rename(counter, counter._replace(target=seal(counter.target)))
        return Erasure(int(bool(entries or values)), len(moved))

    def _target(self, key: str, label: str) -> tuple[str, str]:
        key, label = (seal(key), ERASED) if self.is_doomed(key) else (key, self.spellings.erase(label))
        self._sealed.add(key)
        return key, label

    def _entry(self, entry: Any) -> Any:
        return Editor(self._target, self.spellings.erase, self.spellings.erase).entry(entry)

    def _value(self, value: Any) -> Any:
        """Erase in a stored value, which holds the bars sent at one place, or else a reply that the provider holds."""
        if type(value[0]) is int:
            return [value[0], list(map(self.spellings.erase, value[1]))]
        Editor(self._target, str, str).calls(value)
        return value

    def _hidden_turn(self, entry: Any) -> Any:
        record = entry[2]
        record |= {part: self._said(record[part]) for part in ("messages", "refusals")}
        # These calls are counted again from their arguments, so an argument with the text is replaced by its target's
        # seal.
        for call in (*record.get("spent", ()), *record.get("asked", ())):
            call[2] = self._said(call[2], as_target=True)
        return entry

    def _said(self, value: Any, *, as_target: bool = False) -> Any:
        """Erase in any part of a provider's message. Signed thinking cannot be changed, so it is dropped instead."""
        if type(value) is dict:
            kept = {key: value[key] for key in _NAMES if type(value.get(key)) is str and not as_target}
            return {key: self._said(item, as_target=as_target) for key, item in value.items()} | kept
        if type(value) is list:
            pairs = [(item, self._said(item, as_target=as_target)) for item in value]
            return [new for old, new in pairs if old == new or not (type(old) is dict and "signature" in old)]
        if type(value) is str and value[:1] in ("{", "["):  # arguments, which must stay JSON
            with suppress(ValueError):
                edited = self._said(inner := json.loads(value), as_target=as_target)
                return value if edited == inner else json.dumps(edited)
        if type(value) not in (str, int) or (new := self.spellings.erase(str(value))) == str(value):
            return value
        return seal(target_of([value], "fold").key) if as_target else new


def _edited(text: str, edit: Callable[[Any], Any]) -> str | None:
    """The JSON text after the edit, or None if the edit changes nothing."""
    try:
        new = edit(json.loads(text))
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise format.damaged() from error
    return None if new == json.loads(text) else format.dumps(new)
