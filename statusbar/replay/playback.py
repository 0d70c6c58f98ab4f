"""Feeding a recording to the tracker and the projector a turn at a time, and writing down what they say."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from statusbar.history.sync import Sync
from statusbar.history.transcript import read_message
from statusbar.history.turns import Turn, pair_results, split_turns
from statusbar.history.unnamed import new_unnamed
from statusbar.replay.recordings import Recording
from statusbar.replay.report import CallMade, Failure, LoopSeen, RunReport, Step, Violation, errors_of
from statusbar.replay.sandbox import GuardedRun, guards_anything, sandbox
from statusbar.replay.shapes import ROLES, detect_api
from statusbar.replay.spending import Meter, RunMeter, measure_loops
from statusbar.replay.text import counted, excerpt, listed
from statusbar.settings import Settings
from statusbar.state import state_of
from statusbar.tracker.events import Answered, Ran, TodosWritten, TrackerEvent
from statusbar.tracker.refusals import read_refusal


def play(recording: Recording, settings: Settings, meter: Meter | None = None) -> RunReport:
    """Without a meter, there are no tokens and no money."""
    return _Playback(recording, settings, meter).report()


def _answers(events: Sequence[TrackerEvent]) -> tuple[list[Answered], list[Answered | None]]:
    """The late results of earlier turns' calls, and then the answer to each of this turn's."""
    late: list[Answered] = []
    own: list[Answered | None] = []
    # Calls are entered in order: one that ran is Ran and then Answered, a refused one only Answered.
    for event in events:
        if isinstance(event, Ran):
            own.append(None)
        elif isinstance(event, Answered):
            if event.refused:
                own.append(event)
            elif own:
                own[-1] = event
            else:
                late.append(event)
    return late, own


def _failure(answer: Answered | None, step: int) -> Failure | None:
    if answer is None or (found := answer.failure) is None:
        return None
    return Failure(step, answer.call.tool, found.kind, found.excerpt, found.hint, found.retryable)


class _Playback:
    def __init__(self, recording: Recording, settings: Settings, meter: Meter | None) -> None:
        self._recording = recording
        self._settings = settings
        self._history = recording.history()
        self._items = [read_message(recording.api, message)[0] for message in self._history]
        self._agent = new_unnamed(sandbox(settings), recording.api)
        self._transcript = self._agent.histories[0].transcript
        self._guarded = GuardedRun(settings) if guards_anything(settings) else None
        self._meter = RunMeter(meter, recording) if meter else None
        self._loops: dict[tuple[str, int], LoopSeen] = {}
        self._unpaired_results = 0
        self._unexplained_refusals: list[int] = []

    def report(self) -> RunReport:
        timeline = []
        fed: list[Any] = []
        last = None
        for turn in split_turns(self._items):
            if turn.end < 0:
                last = turn
                break
            start = len(fed)
            fed += self._history[start : turn.end + 1]
            timeline.append(self._step(turn, self._advance(fed), start, len(fed)))
        events = self._advance(self._history, last=True) if len(fed) < len(self._history) else []
        state = state_of(self._agent.scratch(), "")
        if last:
            timeline.append(self._step(last, events, len(fed), len(self._history)))
        calls = [call for step in timeline for call in step.calls]
        violations = [call.violation for call in calls if call.violation]
        if (budget := self._settings.max_steps) and state.steps > budget:
            violations.append(Violation(budget + 1, "", "", f"the budget of {counted(budget, 'step')} ran out", False))
        by_use = sorted(state.calls, key=lambda tool: (-state.calls[tool], tool))
        report = RunReport(
            name=self._recording.name,
            api=self._recording.api.name,
            model=self._recording.model,
            steps=state.steps,
            complete=state.complete,
            calls={tool: state.calls[tool] for tool in by_use},
            refused=state.refused,
            tools={tool: state.tools[tool] for tool in by_use},
            targets=sorted(state.targets, key=lambda target: -target.calls),
            quotas=list(state.quotas),
            violations=sorted(violations, key=lambda violation: violation.step),
            loops=list(self._loops.values()),
            errors=[error for step in timeline for error in errors_of(step)],
            todos=list(state.todos),
            timeline=timeline,
            notes=list(self._notes(state.complete)),
        )
        if self._meter:
            self._meter.add_totals(report)
        measure_loops(report)
        return report

    def _advance(self, messages: list[Any], *, last: bool = False) -> list[TrackerEvent]:
        journal = self._agent.journal
        self._transcript.follow(messages, len(self._transcript.seen))
        Sync(self._agent, self._transcript, looking=last).run()
        events, journal.unsaved = [event for _, event in journal.unsaved], []
        self._agent.tally.ended.clear()
        return events

    def _step(self, turn: Turn, events: Sequence[TrackerEvent], start: int, stop: int) -> Step:
        tally, bars = self._agent.tally, self._transcript.bars
        items = self._items[start:stop]
        late, answers = _answers(events)
        self._unpaired_results += max(len(turn.results) - len(late) - len(answers) + answers.count(None), 0)
        step = Step(
            number=tally.steps,
            model=turn.model,
            said=excerpt("\n".join(item.text for item in items if item.role == "model" and item.text)),
            calls=self._calls(turn, answers, tally.steps),
            late_errors=[error for answer in late if (error := _failure(answer, tally.steps))],
            user=excerpt(items[-1].text) if turn.user else "",
            bar=bars.get(turn.end, ""),
            recorded_bar=self._recorded_bar(turn.end) if turn.end >= 0 else "",
        )
        if any(isinstance(event, TodosWritten) for event in events):
            step.todos = sum(todo.status == "completed" for todo in tally.todos), len(tally.todos)
        if (loop := tally.watch.loop) and turn.results:
            first = LoopSeen(loop.kind, loop.tools, loop.times, loop.since_step, step.number, step.number)
            seen = self._loops.setdefault((loop.kind, loop.since_step), first)
            seen.count, seen.until_step = max(seen.count, loop.times), step.number
        if self._meter:
            self._meter.measure(step, self._history[start:stop], items)
        return step

    def _calls(self, turn: Turn, answers: Sequence[Answered | None], step: int) -> list[CallMade]:
        results = pair_results(turn.calls, turn.results)
        calls = []
        for call, result, answer in zip(turn.calls, results, answers, strict=True):
            refused = bool(answer and answer.refused)
            made = CallMade(call.tool, excerpt(call.arguments), excerpt(result.value) if result else None, refused)
            made.error = _failure(answer, step)
            if result and not refused and read_refusal(result.value):
                self._unexplained_refusals.append(step)
            calls.append(made)
        if self._guarded:
            violations = self._guarded.play(turn, step, [made.refused for made in calls])
            for made, violation in zip(calls, violations, strict=True):
                made.violation = violation
        return calls

    def _recorded_bar(self, index: int) -> str:
        following = self._items[index + 1 : index + 2]
        if following and following[0].role == "bar":
            return following[0].text
        return self._recording.sent_bars.get(index) or self._recording.api.detach(self._history[index])[1]

    def _notes(self, complete: bool) -> Iterator[str]:
        api = self._recording.api.name
        if (detected := detect_api(self._history)) not in (None, api):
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
