"""The situations in which the design does not define one right number. They are called open places here.

In the first five, the simulation changes or drops a step so that the situation does not arise.

1. A call that only a history counts could pass for one that was counted before, because its history has been edited
   or is one of several in the conversation. Either it has no unique id, or it has the arguments and the result of an
   earlier call and is not in the latest reply, as an old call would be if the client had given it a new id.
2. In an outage a worker goes by what it last read, and keeps what it cannot store until its next write. So the
   conversation stays with that worker until then, with no restart, and no edit drops a call that is still to be
   counted. Nor is a call made whose verdict depends on whether the worker had read that a limit is used up. Where a
   budget lets an outage pass, only the worker that last served the conversation knows what is left, so it serves it.
3. A first history counts its calls "less those already admitted". If an admitted call is not in that history,
   or equal calls came out differently under a refund, nothing says which of its calls to leave out.
4. A request with no name repeats its opening, as another user's might, or an edit leaves it only the calls of its
   opening, of an earlier turn or of an earlier conversation as proof, so that it may be a new branch.
5. A result is recorded with no admission while the store is down. It may be the result of a call that another worker
   has admitted.

In three more places, either of two answers is right.

6. No guard has charged a shared, tenant or windowed quota for some of a conversation's calls. A bar with a guard for
   that quota shows the store's count. One with none shows the conversation's own, or for a window no figure.
7. A history is submitted twice. It gets its first bar again or a true new one, and a later request may carry either.
   That holds even if the budget refused one of the two.
8. A cancelled call's guard may be shared with a child or a second history. The guard does not know which of them asked
   for the call, so it may leave the failure for a history to give. The call itself counts all the same.
"""

from collections.abc import Collection

from benchmarks.simulation.case import Step
from benchmarks.simulation.generate import ANSWERS, REQUESTS
from benchmarks.simulation.limits import CALLS, KINDS, Amount
from benchmarks.simulation.member import Member
from benchmarks.simulation.reference import Agent, Book, Call, Key, Reference
from benchmarks.simulation.transcript import Message


class NoOneAnswer(Exception):
    """The case has come to an open place that no change to its next step would avoid, so it ends here."""


def figures_for(reference: Reference, book: Book, key: Key) -> set[Amount]:
    """What may be shown as used, which is one number except in the sixth place."""
    used = reference.used(book, key)
    if not KINDS[key.limit].in_store or "window" in KINDS[key.limit].quota:
        return {used}
    return {used, max(used, reference.used_here(book, key))}


def may_lack_figure(reference: Reference, book: Book, key: Key) -> bool:
    is_uncharged = any(key in use.amounts and not use.reached_store for use in reference.uses(book))
    return is_uncharged and "window" in KINDS[key.limit].quota


def _has_an_equal(call: Call, book: Book) -> bool:
    return any((call.tool, call.arguments) == (old.tool, old.arguments) for old in book.known)


class Unsettled:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._held_by: dict[Book, int] = {}  # the worker that has something left to store
        self._served_by: dict[Book, int | None] = {}  # None once that worker has restarted
        self._latest: dict[Agent, list[Message]] = {}  # the last history that the store took in
        self._has_refunds = any("refund_failures" in KINDS[name].quota for name in reference.case.limits)
        self._with_tabs = {user.parent for user in reference.case.users.values() if user.role == "tab"} - {None}

    def settle(self, member: Member, step: Step) -> Step | None:
        """The step, or the nearest one that has one right answer."""
        book, user, changes = member.agent.book, member.user, dict[str, object]()
        if self.is_open(member, step):
            return None
        worker = self._held_by.get(book, step.worker) if book.is_stored else 0
        if self._reference.cannot_read(book):
            if self._reference.case.budget and not self._reference.refuses_in_outage(book):
                if (latest := self._served_by.get(book, worker)) is None:
                    return None
                worker = latest
            self._held_by[book] = worker
        if worker != step.worker:
            changes["worker"] = worker
        if step.edit and not self._may_edit(member, step):
            changes["edit"] = None
        is_uneven = step.do == "retry" or (step.do in ("fail", "raise") and self._has_refunds)
        if is_uneven and not book.is_opened and user.kind != "events":
            changes["do"] = "run"
        if step.do in REQUESTS and user.ids != "unique" and self.has_tabs(member):
            changes["calls"] = tuple(key for key in step.calls if CALLS[key][0] in book.guarded)
        return step.model_copy(update=changes) if changes else step

    def before_reading(self, member: Member, agent: Agent, messages: list[Message], calls: Collection[Call]) -> None:
        """Ends the case if a new call could pass for an admitted one in a first history, or for an old one later."""
        book, user, latest = agent.book, member.user, self._latest.get(agent, [])
        self._latest[agent] = messages
        if not book.is_opened:
            admitted_elsewhere = {call.tool for call in book.known if call not in calls}
            if any(call.tool in admitted_elsewhere and call not in book.known for call in calls):
                raise NoOneAnswer
        if not member.was_edited or messages[: len(latest)] == latest:
            return
        last = next((turn.calls for turn in reversed(member.transcript.turns) if turn.is_reply), [])
        for call in [call for call in calls if call not in book.known and call.tool not in book.guarded]:
            is_equal, is_earlier = _has_an_equal(call, book), call not in last
            if (user.twin and is_equal and is_earlier) if user.ids == "unique" else (is_equal or is_earlier):
                raise NoOneAnswer

    def stored(self, book: Book) -> None:
        self._held_by.pop(book, None)

    def served(self, book: Book, worker: int) -> None:
        self._served_by[book] = worker

    def restarted(self, worker: int) -> None:
        self._served_by = {book: None if by == worker else by for book, by in self._served_by.items()}

    def has_tabs(self, member: Member) -> bool:
        return (member.user.parent or member.name) in self._with_tabs

    def may_share_a_guard(self, member: Member) -> bool:
        user, others = member.user, self._reference.case.users.values()
        return user.role != "child" if user.parent else any(other.parent == member.name for other in others)

    def may_restart(self, worker: int) -> bool:
        return worker not in self._held_by.values()

    def may_record(self) -> bool:
        return not self._reference.down

    def is_open(self, member: Member, step: Step) -> bool:
        reference, book, user = self._reference, member.agent.book, member.user
        if step.do == "abandon":
            if user.has_no_name:
                return member.proof.requests < 2
            return not book.is_opened and user.kind != "events" and not book.known.isdisjoint(member.transcript.batch)
        calls = member.queued if step.do == "work" else member.transcript.open_calls()
        if step.do not in ("run", "work", *ANSWERS) or not calls:
            return False
        if not (reference.cannot_read(book) and reference.case.on_store_error == "allow"):
            return False
        times = 2 if step.do == "retry" else 1
        return any(
            reference.used(book, key) + times * (amount or 0) > reference.ceiling(book, key)
            for key, amount in reference.amounts(calls[0].tool, calls[0].arguments).items()
            if not KINDS[key.limit].in_store
        )

    def _may_edit(self, member: Member, step: Step) -> bool:
        book, user = member.agent.book, member.user
        if not book.is_opened and (book.known or member.last or self._reference.cannot_read(book)):
            return False
        calls = [call for turn in member.transcript.unedited for call in turn.calls]
        new = [call for call in calls if call not in book.known and call.tool not in book.guarded]
        if new and (self._reference.cannot_read(book) or (member.last and member.last.in_outage)):
            return False
        if user.ids != "unique":
            # A reply that was thrown away may have asked for the very calls that the edit puts last.
            is_abandoned = any(turn.was_sent for turn in member.transcript.turns[-1:])
            has_unguarded = any(call.tool not in book.guarded for call in calls)
            if (is_abandoned and has_unguarded) or any(_has_an_equal(call, book) for call in new):
                return False
        if not (user.has_no_name and member.last):
            return True
        if member.transcript.turns[-1].was_sent:  # its latest reply has been thrown away
            return False
        trial = member.transcript.copy()
        trial.prepare(step.edit, step.keep)
        if step.edit == "restore":
            return not member.has_lost_proof
        # A trim keeps the first turn, which may be an earlier one of this conversation.
        is_sure = member.proof.is_sure_in(trial.turns[step.edit == "trim" :])
        return is_sure or not member.proof.is_in([turn for turn in trial.turns if turn.calls])
