"""Finding, or starting, the unnamed conversation of one request."""

from dataclasses import dataclass
from typing import Any

from statusbar.apis.base import Api
from statusbar.ledger.conversation import Conversation
from statusbar.ledger.directory import Directory
from statusbar.ledger.lineage import Kinship, continues_exactly, other_kinship, own_kinship, possible_tails
from statusbar.ledger.services import Services
from statusbar.ledger.unnamed import UnnamedConversation

Found = tuple[UnnamedConversation, int]  # with its lock held, and how many of the messages it knows


@dataclass(slots=True)
class Search:
    services: Services
    directory: Directory
    dialect: Api
    messages: list[Any]
    caller: str
    requester: object
    looking: bool

    def find(self, latest: Conversation | None) -> Found:
        own = latest if isinstance(latest, UnnamedConversation) and self._may_be(latest) else None
        if own and (found := self._surely_own(own)):
            return found
        length = len(self.messages)
        others = [
            other
            for other in self.directory.ending_at(possible_tails(self.dialect, self.messages))
            # Any number of users may open with these very words, and none of them has anything to pass on.
            if other is not own and other.opening != length and self._may_be(other)
        ]
        return self._given_this_reply(others) or self._nearest_kin(own, others)

    def _may_be(self, conversation: UnnamedConversation) -> bool:
        return conversation.history.dialect is self.dialect and conversation.caller == self.caller

    def _surely_own(self, own: UnnamedConversation) -> Found | None:
        messages = self.messages
        with own.lock:
            common = own.history.common(messages)
            just_sent = self.looking and common == len(messages) == len(own.history.seen)
            if own.reply is None:
                continues = own_kinship(own, messages, common, self.requester) is Kinship.CONTINUES
            else:
                continues = continues_exactly(own, messages, common)
            return _locked(own, common) if just_sent or continues else None

    def _given_this_reply(self, others: list[UnnamedConversation]) -> Found | None:
        def matches(other: UnnamedConversation) -> bool:
            with other.lock:
                return continues_exactly(other, self.messages, other.history.common(self.messages))

        for twin in _safest_first(list(filter(matches, others))):
            with twin.lock:
                if matches(twin):
                    return _locked(twin, len(twin.history.seen))
        return None

    def _nearest_kin(self, own: UnnamedConversation | None, others: list[UnnamedConversation]) -> Found:
        def kinship_of(candidate: UnnamedConversation) -> tuple[Kinship, int]:
            with candidate.lock:
                common = candidate.history.common(self.messages)
                judge = own_kinship if candidate is own else other_kinship
                return judge(candidate, self.messages, common, self.requester), common

        kin = [other for other in others if kinship_of(other)[0] is not Kinship.STRANGER]
        nearest = [other for other in kin if len(other.history.seen) == len(kin[0].history.seen)]
        parent = heir = None
        for candidate in [*([own] if own else []), *_safest_first(nearest)]:
            with candidate.lock:
                kinship, common = kinship_of(candidate)
                if kinship is Kinship.CONTINUES:
                    return _locked(candidate, common)
                if heir is None and kinship is not Kinship.STRANGER:
                    parent, heir = candidate, candidate.heir(common, kinship is Kinship.INHERITS_PENDING)
        if parent and not self.looking and (parent.requester == self.requester or not parent.sees_replies):
            self.directory.retire(parent)
        return _locked(heir or UnnamedConversation(self.services, self.dialect), 0)


def _safest_first(twins: list[UnnamedConversation]) -> list[UnnamedConversation]:
    """Nothing tells these apart. To lose a charge is worst, and to pass on another user's bars comes next."""
    if len(twins) < 2:
        return twins
    usable = [twin for twin in twins if twin.books.pending or not twin.personal]
    return sorted(usable, key=lambda twin: -len(twin.books.pending))


def _locked(conversation: UnnamedConversation, common: int) -> Found:
    conversation.lock.acquire()
    return conversation, common
