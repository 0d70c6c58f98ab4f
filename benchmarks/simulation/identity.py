"""When unnamed users truly cannot be told apart. Only then may a warning excuse a wrong count."""

from collections import defaultdict
from itertools import takewhile

from benchmarks.simulation.case import Case
from benchmarks.simulation.reference import Call, Reference
from benchmarks.simulation.transcript import Message


class Identities:
    def __init__(self, case: Case, reference: Reference) -> None:
        self.confused: set[str] = set()
        self._users, self._reference = case.users, reference
        self._unnamed = [name for name, user in case.users.items() if user.kind == "unnamed"]
        self._history: dict[str, list[Message]] = {}  # each user's latest
        self._known_ids: dict[str, set[str | None]] = defaultdict(set)
        self._replies: dict[str, list[Call]] = defaultdict(list)  # each user's latest, if a wrapped client saw it
        self._opening: dict[str, int] = {}  # the length of each user's first request
        self._opened_twice: set[str] = set()
        self._left_open: list[Call] = []
        self._latest: dict[str, str] = {}  # for each thread, who last offered tools on it
        self._order: dict[str, list[str]] = defaultdict(list)  # and all who have

    def restart(self) -> None:
        for name in self._unnamed:
            self._history.pop(name, None)
            self._known_ids.pop(name, None)
            self._opening.pop(name, None)

    def request(self, name: str, thread: str, messages: list[Message], reply: list[Call]) -> bool:
        """Note a request, and say whether it proves that it continues the user's last."""
        user, before = self._users[name], self._history.get(name, [])
        ids = {message.get("tool_call_id") for message in messages} - {None}
        own = before[max(self._opening.get(name, 0) - 1, 1) :]  # all but the end of an opening may be every user's
        same_objects = not user.rebuilds and any(one is old for one in messages for old in own)
        # An opening that is sent twice could be a constant that two users share, so it proves nothing afterwards.
        same_objects &= name not in self._opened_twice
        self._opened_twice.discard(name)
        if len(messages) == self._opening.setdefault(name, len(messages)) and messages == before:
            self._opened_twice.add(name)
            same_objects = False
        proven = user.kind != "unnamed" or same_objects or (user.ids == "unique" and bool(ids & self._known_ids[name]))
        if not proven and any(message["role"] == "assistant" for message in messages):
            self._compare_histories(name, messages, before)
        # Calls stay open in a conversation that the user seems to have left.
        if messages == before or not _starts(messages, before) or not proven:
            self._left_open += [call for call in self._replies[name] if not call.attempted]
        self._history[name], self._latest[thread] = messages, name
        self._order[thread].append(name)
        self._replies[name] = reply if user.wrapped else []
        if not proven:
            self._opening[name] = len(messages)
            # The ids in an opening may be a worked example's, unless they end it
            last = takewhile(lambda message: message["role"] == "tool", reversed(messages))
            ids = {message.get("tool_call_id") for message in last} - {None}
        elif user.kind == "unnamed":
            ids -= {message.get("tool_call_id") for message in before} - self._known_ids[name]
        self._known_ids[name] = ids | {call.id for call in self._replies[name]}
        return proven

    def suspects(self, call: Call, thread: str, first_attempt: bool) -> set[str]:
        """The users whose call the guard could take this one for: nobody, if the design's rules find its own."""
        user = self._users[call.user]
        if user.kind != "unnamed":
            return set()
        replies = [other for name, reply in self._replies.items() if name != call.user for other in reply]
        alike = [other for other in (*replies, *self._left_open) if other.same_as(call)]
        # The thread's latest may also be trying its call again.
        may_repeat = self.confused | {self._latest.get(thread)}
        rivals = {other.user for other in alike if not other.attempted or other.user in may_repeat}
        is_open, is_latest = user.wrapped and first_attempt, self._latest.get(thread) == call.user
        if is_open and is_latest:  # only one who has asked between this user's requests is clearly still there
            order = self._order[thread]
            since = set(takewhile(lambda name: name != call.user, reversed(order[:-1])))
            rivals &= since if call.user in order[:-1] else set()
        if is_open or is_latest:
            return rivals and {call.user, *rivals}
        return {*self._unnamed, *(other.user for other in alike), self._latest.get(thread, call.user)}

    def _compare_histories(self, name: str, messages: list[Message], before: list[Message]) -> None:
        guarded = [call for call in self._reference.calls if call.attempted]
        # Looking alike is no proof: it could as well be a new user's, who has none of the hidden executions.
        if any(call.user == name and (call.hidden or (not call.visible and call.sent)) for call in guarded):
            self.confused.add(name)
        own = len(before) if _starts(messages, before) else 0
        for other in self._unnamed:
            theirs = self._history.get(other, [])
            fits_as_well = other != name and len(theirs) >= max(own, 1) and _starts(messages, theirs)
            if fits_as_well and any(call.user in (name, other) for call in guarded):
                self.confused |= {name, other}


def _starts(messages: list[Message], prefix: list[Message]) -> bool:
    return messages[: len(prefix)] == prefix
