"""A request with no name: it continues a conversation, departs from one, or starts one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from statusbar.apis.base import Api
from statusbar.conversation.agent import Agent, History
from statusbar.conversation.directory import Directory
from statusbar.history.forks import calls_of, keep_budget, pending_events, take_over
from statusbar.history.losses import has_hidden_use, has_less
from statusbar.history.misplaced import INTERLEAVED, explains, strangers
from statusbar.history.proofs import End, Proof
from statusbar.history.recognition import ReadTurn, read_turns, turn_of_executions
from statusbar.history.sync import Sync
from statusbar.history.transcript import Transcript, copy_message, read_message
from statusbar.journal.journal import Journal
from statusbar.reporting import BIND
from statusbar.runtime import Runtime
from statusbar.tracker.events import Answered, Ran, Refused
from statusbar.turns import Item, last_reply_on


def new_transcript(runtime: Runtime, api: Api) -> Transcript:
    settings = runtime.settings
    return Transcript(api, own_message=settings.placement == "message", defused=settings.defuse)


def new_unnamed(runtime: Runtime, api: Api, caller: str = "", tenant: str | None = None) -> Agent:
    agent = Agent(Journal(runtime, None, tenant), follows_history=True)
    agent.journal.keeps_events = True  # so that a history which departs from this one can take its turns' along
    agent.caller, agent.histories = caller, [History(new_transcript(runtime, api))]
    return agent


class UnnamedRequest:
    def __init__(
        self, directory: Directory, api: Api, messages: list[Any], objects: Sequence[Any] | None, requester: object
    ) -> None:
        """`objects` are the caller's own messages, one for each of `messages`."""
        self._directory, self._api, self._messages, self._objects = directory, api, messages, objects
        self._requester = requester
        self.caller, self.looking, self.compacts = "", False, False
        self.tenant: str | None = None
        self.offered: Sequence[str] = ()
        self.carried = False  # whether the calls before this request are in its counts
        self.unchanged = False

    @contextmanager
    def synced(self, holder: Agent | None) -> Iterator[Agent]:
        """Its conversation, locked and up to date. `holder` is one that it is already proven to belong to."""
        parent = None
        for proof in self._proofs(holder):
            agent = proof.agent
            with agent.journal.lock:
                common = agent.histories[0].transcript.common(self._messages)
                if self._continues(agent, common):
                    yield self._go_on(agent, common)
                    return
            parent = proof if parent is None or (proof.by_id and not parent.by_id) else parent
        agent = new_unnamed(self._directory.runtime, self._api, self.caller, self.tenant)
        with agent.journal.lock:
            self._start(agent, parent)
            yield agent

    def _proofs(self, holder: Agent | None) -> Iterator[Proof]:
        trail = self._directory.router.trail.get()
        found = self._directory.proofs.find(self._api, self._messages, self._objects, self.caller)
        tried: list[Proof] = []
        for proof in chain([Proof(holder, True)] if holder else [], found):
            # Of the branches of one conversation, this thread's own is the likeliest.
            own = [one for one in trail.agents if one.journal.owner == proof.agent.journal.owner] if trail else []
            for agent in [proof.agent] if proof.by_id else [*own, proof.agent]:
                is_ours = agent.follows_history and (agent.caller, agent.journal.tenant) == (self.caller, self.tenant)
                if is_ours and agent.histories[0].transcript.api is self._api and (agent, proof.by_id) not in tried:
                    tried.append(Proof(agent, proof.by_id))
                    yield tried[-1]

    def _continues(self, agent: Agent, common: int) -> bool:
        transcript, messages = agent.histories[0].transcript, self._messages
        if common < len(transcript.seen):
            return False
        if agent.requests.guessed and strangers(agent, self._latest_turn(agent, common)):
            return False
        if common == len(messages):
            # Any number of users may open with one and the same message object.
            is_opening = common == agent.opening and bool(transcript.items) and transcript.items[-1].role == "user"
            return self.looking or (agent.requests.requester == self._requester and not is_opening)
        if transcript.items and transcript.items[-1].role == "result":
            following = read_message(self._api, copy_message(messages[common]))[0]
            return not following.results or following.role == "model"  # one more result moves its batch's bar
        return True

    def _latest_turn(self, agent: Agent, common: int) -> list[Item]:
        """What the request adds to this conversation."""
        items = [read_message(self._api, copy_message(message))[0] for message in self._messages[common:]]
        return last_reply_on(items) if common < len(agent.histories[0].transcript.seen) else items

    def _settle(self, agent: Agent, common: int) -> None:
        self._directory.router.settle(agent)
        self._check_given_away(agent, common)

    def _check_given_away(self, agent: Agent, common: int) -> None:
        """Warn if its history shows a call that its thread's other conversation was charged for."""
        given_away, agent.requests.given_away = agent.requests.given_away, []
        if given_away and any(explains(agent, self._latest_turn(agent, common), call) for call in given_away):
            agent.warn("bind", INTERLEAVED)

    def _go_on(self, agent: Agent, common: int) -> Agent:
        transcript = agent.histories[0].transcript
        self.unchanged = common == len(self._messages)
        if self.looking:
            agent, transcript = agent.scratch(), transcript.copy()
            agent.histories = [History(transcript, agent.histories[0].open_calls)]
        elif not self.unchanged:
            self._settle(agent, common)
        before = agent.tally.end
        transcript.follow(self._messages, common)
        start = transcript.turns[-1].end + 1 if transcript.turns else 0
        turns = read_turns(transcript, agent.runtime.rules, start, unanswered=self.looking)
        pending = pending_events(agent)
        self.carried = bool(pending) or any(read.calls for read in turns)
        self._sync(agent, turns).run()
        if not self.looking and (ran_in := turn_of_executions(turns, calls_of(pending))):
            index = len(transcript.turns) - len(turns) + turns.index(ran_in)
            transcript.turns[index] = transcript.turns[index]._replace(executions=tuple(pending))
            agent.journal.unsaved, agent.requests.guessed = [], set()
        self._remember(agent, turns, common, before)
        return agent

    def _sync(self, agent: Agent, turns: list[ReadTurn]) -> Sync:
        agent.offered = self.offered or agent.offered
        sync = Sync(agent, agent.histories[0].transcript, looking=self.looking, compacts=self.compacts)
        sync.turns = turns
        return sync

    def _start(self, agent: Agent, proof: Proof | None) -> None:
        directory, transcript = self._directory, agent.histories[0].transcript
        agent.journal.writes, agent.opening = not self.looking, len(self._messages)
        transcript.follow(self._messages, 0)
        turns = read_turns(transcript, agent.runtime.rules, 0, unanswered=self.looking)
        sync = self._sync(agent, turns)
        parent = proof.agent if proof and self._inherit(agent, proof, turns, sync) else None
        lookalikes, goes_on = ([], False) if parent else directory.proofs.lookalikes(self.caller, turns)
        if lookalikes:
            sync.first_bar = lookalikes[0].first_bar
            trail = directory.router.trail.get()
            for earlier in trail.agents if trail and goes_on and not self.looking else ():
                if any(earlier.tally is one.tally for one in lookalikes):
                    earlier.requests.outgrown = True
                    self._check_given_away(earlier, earlier.histories[0].transcript.common(self._messages))
        sync.run()
        agent.journal.unsaved = []
        self.carried |= bool(turns and turns[-1].calls)
        if parent:
            if has_less(agent, parent.journal.totals):
                agent.warn(
                    "bind", f"A history with no id has lost some of its calls, which refills their quota. {BIND}"
                )
        elif goes_on and any(has_hidden_use(agent, one.tally, turns) for one in lookalikes):
            agent.warn(
                "bind",
                "A request looks like the next of a conversation whose history does not show all that it has used, but "
                f"nothing proves that it is the same user's, so that use is not counted. {BIND}",
            )
        self._remember(agent, turns, 0 if parent else max(len(self._messages) - 1, 0), "", inherited=bool(parent))

    def _inherit(self, agent: Agent, proof: Proof, turns: list[ReadTurn], sync: Sync) -> bool:
        parent = proof.agent
        with parent.journal.lock:
            old = parent.histories[0].transcript
            common = old.common(self._messages)
            if not self.looking:
                self._settle(parent, common)
            pending = pending_events(parent)
            if parent.requests.guessed and (foreign := strangers(parent, self._latest_turn(parent, common))):
                pending = [event for event in pending if getattr(event, "ticket", "") not in foreign]
                pending = [event for event in pending if isinstance(event, Ran | Refused | Answered)]
                agent.warn("bind", INTERLEAVED)
            keeps_latest = take_over(parent, common, turns, pending, by_id=proof.by_id)
            is_own = parent.requests.requester == self._requester
            is_retry = common == len(self._messages) == len(old.seen) and is_own and not pending
            if keeps_latest is None:
                # An opening that got no reply is being sent again.
                same_list = self._directory.proofs.has_list(parent, self._objects)
                if (
                    is_retry
                    and not self.looking
                    and (parent.requests.awaits_reply or (same_list and not parent.requests.sees_replies))
                ):
                    self._directory.retire(parent, None)
                return False
            agent.journal.owner, agent.opening = parent.journal.owner, min(parent.opening, common)
            agent.requests.tools, agent.requests.at = parent.requests.tools.copy(), parent.requests.at
            agent.offered = self.offered or parent.offered
            sync.first_bar = min(old.bars, default=None)
            sync.edited = any(read.bar is not None and read.turn.end >= common for read in turns[:-1])
            if agent.runtime.settings.budget:
                keep_budget(parent, agent, turns)
            self.carried = True
            if keeps_latest and not self.looking and (is_own or common < len(old.seen)):
                self._directory.retire(parent, agent)
            return True

    def _remember(
        self, agent: Agent, turns: list[ReadTurn], start: int, before: str, *, inherited: bool = False
    ) -> None:
        """Note what will prove a later request to be this conversation's."""
        if self.looking:
            return
        proofs, transcript = self._directory.proofs, agent.histories[0].transcript
        is_first = not before and not inherited
        items = transcript.items
        # A worked example in an opening may be in every user's.
        own = turns[-1:] if is_first else turns[-16:] if inherited else turns
        own = [read for read in own if not (inherited and read.turn.end < agent.opening - 1)]
        start = max(start, agent.opening - 1, len(items) - 64, 0)
        indexes = [index for index in range(start, len(items)) if items[index].role in ("user", "model", "result")]
        proofs.sent(agent, self._objects, indexes, [call.id for read in own for call in read.calls if call.id])
        for read in turns[-4:]:
            agent.requests.tools.update([call.tool for call in read.calls])
        if turns:
            first_bar = None if agent.runtime.settings.backfill else min(transcript.bars, default=turns[-1].turn.end)
            proofs.ends_at(self.caller, agent.tally.end, before, End(agent.tally, first_bar))
