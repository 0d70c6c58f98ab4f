"""Feeding a recording to the tracker and the projector a turn at a time, and writing down what they say."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from statusbar.apis import APIS
from statusbar.conversation.readings import counter_of
from statusbar.history.sync import Sync
from statusbar.history.transcript import read_message
from statusbar.history.unnamed import new_unnamed
from statusbar.journal.journal import new_id
from statusbar.replay.commands import commands_of
from statusbar.replay.guarded import Asked, Played, guards_anything
from statusbar.replay.recordings import Recording
from statusbar.replay.report import CallError, CallMade, LoopSeen, RunReport, Step, Violation, errors_of
from statusbar.replay.sandbox import Sandbox, spent_by
from statusbar.replay.shapes import ROLES, detect_api
from statusbar.replay.spending import Meter, RunMeter, measure_loops
from statusbar.replay.text import counted, excerpt, listed
from statusbar.settings import Settings
from statusbar.state import state_of
from statusbar.stores.protocol import Charge
from statusbar.tracker.amounts import number_of
from statusbar.tracker.events import Answered, CallSummary, Failure, Ran, TodosWritten, TrackerEvent, UserSpoke
from statusbar.tracker.refusals import read_refusal
from statusbar.turns import Turn, pair_results, split_turns

Outcomes = list[tuple[CallSummary, Answered | None]]


def play(recording: Recording, settings: Settings, meter: Meter) -> Played:
    """What did happen. The report lacks the guard's violations, for which the steps come with it."""
    playback = _Playback(recording, settings, meter)
    return Played(playback.report(), playback.asked)


def _outcomes(events: Sequence[TrackerEvent]) -> tuple[list[Answered], Outcomes]:
    """The late results of earlier turns' calls, and then each of this turn's calls with its answer."""
    late: list[Answered] = []
    own: Outcomes = []
    # Calls are entered in order: one that ran is Ran and then Answered, a refused one only Answered.
    for event in events:
        if isinstance(event, Ran):
            own.append((event.call, None))
        elif isinstance(event, Answered):
            answer = event._replace(failure=event.failure and event.failure._replace(detail=None))
            if event.refused:
                own.append((event.call, answer))
            elif own:
                own[-1] = event.call, answer
            else:
                late.append(answer)
    return late, own


def _error(tool: str, failure: Failure | None, step: int) -> CallError | None:
    return CallError(step, tool, failure.kind, failure.excerpt, failure.hint, failure.retryable) if failure else None


class _Playback:
    def __init__(self, recording: Recording, settings: Settings, meter: Meter) -> None:
        self.asked: list[Asked] = []
        self._recording = recording
        self._settings = settings
        self._history = recording.history()
        self._items = [read_message(recording.api, message)[0] for message in self._history]
        self._runtime = runtime = Sandbox(settings)
        # With times, the store can tell which calls are still inside a window. Otherwise all of them are.
        runtime.alone = not (recording.times and any(limit.window for limit in runtime.limits.values()))
        runtime.guarded.update(runtime.limits)
        runtime.move_to(min(recording.times.values(), default=None))
        self._agent = new_unnamed(runtime, recording.api)
        self._transcript = self._agent.histories[0].transcript
        self._meter = RunMeter(meter, recording)
        self._fed: list[Any] = []
        self._call_ids: set[str] = set()
        self._loops: dict[tuple[str, int], LoopSeen] = {}
        self._unpaired_results = 0
        self._unexplained_refusals: list[int] = []

    def report(self) -> RunReport:
        recording = self._recording
        timeline = [self._step(turn) for turn in split_turns(self._items)]
        if len(self._fed) < len(self._history):
            self._advance(len(self._history), last=True)
        state = state_of(self._agent.scratch(), "")
        violations = []
        if (most := self._settings.max_steps) and state.steps > most:
            reason = f"the budget of {counted(most, 'step')} ran out"
            violations.append(Violation(most + 1, "", "", reason, False, "max_steps"))
        if self._unpaired_results and state.complete and not (state.calls or state.refused):
            recording.unread.append("there are results of tools, and no call that they answer")
        by_use = sorted(state.calls, key=lambda tool: (-state.calls[tool], tool))
        report = RunReport(
            name=recording.name,
            api=recording.api.name,
            model=recording.model,
            steps=state.steps,
            complete=state.complete,
            calls={tool: state.calls[tool] for tool in by_use},
            refused=state.refused,
            tools={tool: state.tools[tool] for tool in by_use},
            targets=sorted(state.targets, key=lambda target: -target.calls),
            quotas=list(state.quotas),
            violations=violations,
            loops=list(self._loops.values()),
            errors=[error for step in timeline for error in errors_of(step)],
            todos=list(state.todos),
            timeline=timeline,
            notes=[*recording.notes, *self._notes(state.complete)],
            format=recording.format,
            task=recording.task(),
        )
        self._meter.add_totals(report)
        measure_loops(report)
        return report

    def _advance(self, stop: int, *, last: bool) -> list[TrackerEvent]:
        journal = self._agent.journal
        self._fed += self._history[len(self._fed) : stop]
        self._transcript.follow(self._fed, len(self._transcript.seen))
        Sync(self._agent, self._transcript, looking=last).run()
        events, journal.unsaved = [event for _, event in journal.unsaved], []
        self._agent.tally.ended.clear()
        return events

    def _step(self, turn: Turn) -> Step:
        start, stop = len(self._fed), turn.end + 1 or len(self._history)
        items, times = self._items[start:stop], self._recording.times
        said = "\n".join(item.text for item in items if item.role == "model" and item.text)
        step = Step(0, turn.model, excerpt(said), [], [], excerpt(items[-1].text) if turn.user else "", "", "")
        self._meter.measure(step, self._history[start:stop], items)
        self._runtime.move_to(next((times[index] for index in range(start, stop) if index in times), None))
        asked_at = self._runtime.clock()
        self._spend(turn, step)
        self._runtime.move_to(times.get(stop - 1))
        events = self._advance(stop, last=turn.end < 0)
        tally, (late, own) = self._agent.tally, _outcomes(events)
        step.number, step.calls = tally.steps, self._calls(turn, own, tally.steps)
        step.late_errors = list(filter(None, self._other_errors(turn, late, step.number)))
        self._unpaired_results += max(len(turn.results) - len(late) - sum(bool(answer) for _, answer in own), 0)
        if turn.end >= 0:
            step.bar, step.recorded_bar = self._transcript.bars.get(turn.end, ""), self._recorded_bar(turn.end)
        self._meter.count_bar(step)
        if any(isinstance(event, TodosWritten) for event in events):
            step.todos = sum(todo.status == "completed" for todo in tally.todos), len(tally.todos)
        if (loop := tally.watch.loop) and turn.results:
            first = LoopSeen(loop.kind, loop.tools, loop.times, loop.since_step, step.number, step.number)
            seen = self._loops.setdefault((loop.kind, loop.since_step), first)
            seen.count, seen.until_step = max(seen.count, loop.times), step.number
        if guards_anything(self._settings):
            self.asked.append(Asked(step, asked_at, own, [event for event in events if isinstance(event, UserSpoke)]))
        return step

    def _spend(self, turn: Turn, step: Step) -> None:
        """Enters what the bar shows and a history does not say: the turn's usage, and when its calls were made."""
        runtime = self._runtime
        if runtime.settings.budget and turn.model:
            self._agent.add(spent_by(step))
        for call, result in (
            () if runtime.alone else zip(turn.calls, pair_results(turn.calls, turn.results), strict=True)
        ):
            if result and (result.skipped or read_refusal(result.value)):
                continue
            for id, use in runtime.rules.summarize(*call).uses.items():
                limit = runtime.limits[id]
                if limit.live and not (
                    limit.refunds and result and runtime.rules.error(call.tool, result.value, result.failed)
                ):
                    counter = counter_of(limit, use.key, self._agent.journal.owner, None)
                    runtime.store.admit([Charge(counter, None, number_of(use.amount))], new_id())

    def _calls(self, turn: Turn, outcomes: Outcomes, step: int) -> list[CallMade]:
        results = pair_results(turn.calls, turn.results)
        calls = []
        for call, result, (_, answer) in zip(turn.calls, results, outcomes, strict=True):
            refused = bool(answer and answer.refused)
            made = CallMade(call.tool, excerpt(call.arguments), excerpt(result.value) if result else None, refused)
            made.error = _error(call.tool, answer.failure if answer else None, step)
            made.commands = commands_of(call.tool, call.arguments)
            if result and not refused and read_refusal(result.value):
                self._unexplained_refusals.append(step)
            calls.append(made)
        return calls

    def _other_errors(self, turn: Turn, late: list[Answered], step: int) -> Iterator[CallError | None]:
        """Of earlier turns' calls, and those that the log flags on a call that it lacks."""
        yield from (_error(answer.call.tool, answer.failure, step) for answer in late)
        self._call_ids.update(call.id for call in turn.calls)
        for result in turn.results:
            if result.failed and result.call_id and result.call_id not in self._call_ids and "" not in self._call_ids:
                failure = self._runtime.rules.failure(result.tool, {}, result.value, True, ("", 0), ())
                yield _error(result.tool or "(unknown)", failure, step)

    def _recorded_bar(self, index: int) -> str:
        following = self._items[index + 1 : index + 2]
        if following and following[0].role == "bar":
            return following[0].text
        return self._recording.sent_bars.get(index) or self._recording.api.detach(self._history[index])[1]

    def _notes(self, complete: bool) -> Iterator[str]:
        api = self._recording.api.name
        if api in APIS and (detected := detect_api(self._history)) not in (None, api):
            yield f"The history was read as {api}, but looks like {detected}."
        if not complete:
            yield "The provider holds the start of this history, so earlier calls are unknown."
        elif self._unpaired_results:
            yield f"Left out: {counted(self._unpaired_results, 'result')} with no call in the history."
        roles = Counter(
            str(message["role"]) for message in self._history if type(message) is dict and message.get("role")
        )
        if unknown := [role for role in roles if role.lower() not in ROLES]:
            messages = counted(sum(roles[role] for role in unknown), "message")
            yield f"Left out: {messages} of unknown role ({listed([excerpt(role, 30) for role in unknown])})."
        if steps := self._unexplained_refusals:
            yield (
                f"The counts include {counted(len(steps), 'call')} answered by a refusal (step {listed(steps)}). "
                "A refusal is believed only for a tool with a limit: pass the --config that the run had."
            )
