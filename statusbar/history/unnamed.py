"""A request with no name: it continues a conversation, departs from one, or starts one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from statusbar.apis.base import Api
from statusbar.conversation.agent import Agent, History
from statusbar.conversation.directory import Directory
from statusbar.conversation.routing import BIND
from statusbar.history.finder import End, Proof, ids_of, take_over
from statusbar.history.recognition import ReadTurn, read_turns, turn_of_executions
from statusbar.history.sync import Sync
from statusbar.history.transcript import Transcript, copy_message, read_message
from statusbar.journal.journal import Journal
from statusbar.runtime import Runtime
from statusbar.tracker.events import Adjusted, Answered, CallSummary, Ran, Refused, TodosWritten, TrackerEvent
from statusbar.tracker.limits import Limit
from statusbar.tracker.tally import Tally, Totals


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
        if agent.requests.guessed and self._strangers(agent, common):
            return False
        if common == len(messages):
            # Any number of users may open with one and the same message object.
            is_opening = common == agent.opening and bool(transcript.items) and transcript.items[-1].role == "user"
            return self.looking or (agent.requests.requester == self._requester and not is_opening)
        if transcript.items and transcript.items[-1].role == "result":
            following = read_message(self._api, copy_message(messages[common]))[0]
            return not following.results or following.role == "model"  # one more result moves its batch's bar
        return True

    def _strangers(self, agent: Agent, common: int) -> set[str]:
        """The executions that it was given by a guess, and that the model's latest turn gives no sign of."""
        items = [read_message(self._api, copy_message(message))[0] for message in self._messages[common:]]
        if common < len(agent.histories[0].transcript.seen):
            ends = [index + 1 for index, item in enumerate(items[:-1]) if items[index + 1].role == "model" != item.role]
            items = items[ends[-1] if ends else 0 :]
        asked = [agent.runtime.rules.summarize(*call) for item in items for call in item.calls]
        text = " ".join(item.text for item in items)
        guessed = {ticket: one.call for ticket, one in agent.tally.attempts.items() if ticket in agent.requests.guessed}
        return {ticket for ticket, call in guessed.items() if not _explains(asked, text, call)}

    def _go_on(self, agent: Agent, common: int) -> Agent:
        transcript = agent.histories[0].transcript
        self.unchanged = common == len(self._messages)
        if self.looking:
            agent, transcript = agent.scratch(), transcript.copy()
            agent.histories = [History(transcript, agent.histories[0].open_calls)]
        elif not self.unchanged:
            self._directory.router.settle(agent)
        before = agent.tally.end
        transcript.follow(self._messages, common)
        start = transcript.turns[-1].end + 1 if transcript.turns else 0
        turns = read_turns(transcript, agent.runtime.rules, start, unanswered=self.looking)
        pending = _executions(agent)
        self.carried = bool(pending) or any(read.calls for read in turns)
        self._sync(agent, turns).run()
        if not self.looking and (ran_in := turn_of_executions(turns, ids_of(pending))):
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
        lookalike = None if parent else directory.proofs.lookalike(self.caller, turns)
        if lookalike:
            sync.first_bar = lookalike[0].first_bar
        sync.run()
        agent.journal.unsaved = []
        self.carried |= bool(turns and turns[-1].calls)
        if parent:
            if _has_less(agent, parent.journal.totals):
                agent.warn(
                    "bind", f"A history with no id has lost some of its calls, which refills their quota. {BIND}"
                )
        elif lookalike and lookalike[1] and _has_hidden_use(agent, lookalike[0].tally, turns):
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
                self._directory.router.settle(parent)
            pending = _executions(parent)
            if parent.requests.guessed and (strangers := self._strangers(parent, common)):
                pending = [event for event in pending if getattr(event, "ticket", "") not in strangers]
                pending = [event for event in pending if isinstance(event, Ran | Refused | Answered)]
                agent.warn("bind", f"One thread has run a tool between the requests of two conversations. {BIND}")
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
                _keep_budget(parent, agent, turns)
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


def _explains(asked: list[CallSummary], text: str, execution: CallSummary) -> bool:
    """Whether a history shows this execution, as a call or in words. A target that it lacks was added by the loop."""
    if not asked:
        labels = [use.label for use in execution.uses.values() if use.label]
        return all(label in text for label in labels or [execution.tool])
    return any(
        call.tool == execution.tool
        and all(use.key in ("", execution.uses.get(id, use).key) for id, use in call.uses.items())
        for call in asked
    )


def _executions(agent: Agent) -> list[TrackerEvent]:
    """What the guard has done since the latest request."""
    return [
        event
        for _, event in agent.journal.unsaved
        if isinstance(event, Ran | Refused | Answered | Adjusted | TodosWritten)
    ]


def _keep_budget(parent: Agent, agent: Agent, turns: list[ReadTurn]) -> None:
    """What was spent on the model stays spent. The turns that are about to be folded will add their own steps."""
    spent, steps = parent.journal.totals.spending, sum(read.turn.model for read in turns)
    unpaid = bool(turns) and turns[-1].turn.model and turns[-1].bar is None and not parent.tally.step_paid
    agent.journal.totals.spending = spent._replace(steps=max(spent.steps + unpaid - steps, 0))
    if parent.tally.last_turn is not None:
        agent.tally.last_turn = parent.tally.last_turn + unpaid - steps


def _held_here(agent: Agent, id: str) -> Limit | None:
    """The limit, if it refuses calls and each conversation has a count of its own."""
    limit = agent.runtime.limits.get(id)
    return limit if limit and limit.refuses and limit.scope == "conversation" else None


def _has_less(agent: Agent, earlier: Totals) -> bool:
    """Whether a limit has more room in this conversation than it had in the earlier one."""
    return any(
        count.used > agent.tally.count(key).used and (limit := _held_here(agent, key[0])) and not limit.window
        for key, count in list(earlier.counts.items())
    )


def _has_hidden_use(agent: Agent, earlier: Tally, turns: list[ReadTurn]) -> bool:
    """Whether the earlier conversation has used something that this history cannot show."""
    totals = earlier.totals
    if (agent.runtime.settings.budget and (totals.spending.tokens or totals.spending.usd)) or _has_less(agent, totals):
        return True
    for key, count in list(totals.counts.items()):
        if (limit := _held_here(agent, key[0])) and limit.window and count.used > count.uncharged:
            return True
    ran = [
        one.call
        for one in list(earlier.attempts.values())
        if one.ran and any(_held_here(agent, id) for id in one.call.uses)
    ]
    shown = Counter(call.signature for read in turns[-2:] for call in read.calls)
    return any(times > max(shown[signature], 1) for signature, times in Counter(call.signature for call in ran).items())
