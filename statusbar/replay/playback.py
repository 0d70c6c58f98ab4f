"""Giving a recording to a conversation a turn at a time, and writing down what it says."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any

from statusbar import Outcome, ToolError, classify
from statusbar.agents import AGENTS, working_in
from statusbar.replay.commands import commands_of
from statusbar.replay.guarded import Asked, Played, blocks_loops, guards_anything, holds_finishing, ruled_tools
from statusbar.replay.recordings import Recording, item_of
from statusbar.replay.report import CallError, CallMade, LoopSeen, RunReport, Step, Violation, errors_of
from statusbar.replay.sandbox import LogClock, sandbox, spend
from statusbar.replay.shapes import ROLES, detect_api
from statusbar.replay.spending import Meter, RunMeter, measure_loops
from statusbar.replay.text import counted, excerpt, listed
from statusbar.settings import Settings
from statusbar.tracker.limits import covers
from statusbar.tracker.refusals import read_refusal
from statusbar.turns import Call, Result, Turn, pair_results, split_turns

_LONGEST_MESSAGE = 80  # as in the bar

Pairs = list[tuple[Call, Result | None]]


def play(recording: Recording, settings: Settings, meter: Meter) -> Played:
    """Report what did happen. The steps are returned too, so that `guard` can add the violations later."""
    with working_in(place := recording.workplace()):
        playback = _Playback(recording, settings, meter)
        return Played(playback.report(), playback.asked, place)


def _sorted_out(pairs: Pairs, outcomes: Sequence[Outcome]) -> tuple[list[Outcome], list[Outcome | None]]:
    """Split outcomes into those of earlier turns' calls, and one for each call of this turn. Ids may repeat."""
    ids = {"", *(call.id for call, _ in pairs)}
    own: dict[str, deque[Outcome]] = {}
    for outcome in outcomes:
        if outcome.call_id in ids:
            own.setdefault(outcome.tool, deque()).append(outcome)
    late = [outcome for outcome in outcomes if outcome.call_id not in ids]
    return late, [own[call.tool].popleft() if result and own.get(call.tool) else None for call, result in pairs]


def _error(tool: str, error: ToolError | None, step: int) -> CallError | None:
    if error is None:
        return None
    message = error.message if len(error.message) <= _LONGEST_MESSAGE else error.message[: _LONGEST_MESSAGE - 1] + "…"
    return CallError(step, tool, error.kind, message, error.hint, error.retryable)


class _Playback:
    def __init__(self, recording: Recording, settings: Settings, meter: Meter) -> None:
        self.asked: list[Asked] = []
        self._recording = recording
        self._settings = settings
        self._history = recording.history()
        self._items = [item_of(recording.api, message) for message in self._history]
        self._clock = LogClock()
        self._clock.move_to(min(recording.times.values(), default=None))
        self._chat = sandbox(settings, self._clock).conversation()
        self._tools_in_windows = [
            tool
            for quota in settings.quotas
            if quota.window
            for tool in ([quota.tool] if isinstance(quota.tool, str) else quota.tool)
        ]
        self._ruled_tools = ruled_tools(settings)
        self._meter = RunMeter(meter, recording)
        self._played = 0  # messages
        self._call_ids: set[str] = set()
        self._loops: dict[tuple[str, int], LoopSeen] = {}
        self._unpaired_results = 0
        self._unexplained_refusals: list[int] = []

    def report(self) -> RunReport:
        recording = self._recording
        timeline = [self._step(turn) for turn in split_turns(self._items)]
        state = self._chat.state()
        refused = sum(made.refused for step in timeline for made in step.calls)
        violations = []
        if (most := self._settings.max_steps) and state.steps > most:
            reason = f"the budget of {counted(most, 'step')} ran out"
            violations.append(Violation(most + 1, "", "", reason, False, "max_steps"))
        if self._unpaired_results and state.complete and not (state.calls or refused):
            recording.unread.append("there are results of tools, and no call that they answer")
        elif self._unpaired_results and state.complete:
            recording.gaps.append(f"it has {counted(self._unpaired_results, 'result')} of calls that it does not show")
        by_use = sorted(state.calls, key=lambda tool: (-state.calls[tool], tool))
        report = RunReport(
            name=recording.name,
            api="log" if recording.converted else recording.api.name,
            model=recording.model,
            steps=state.steps,
            complete=state.complete,
            calls={tool: state.calls[tool] for tool in by_use},
            refused=refused,
            tools={tool: state.tools[tool] for tool in by_use},
            targets=sorted(state.targets, key=lambda target: -target.calls),
            quotas=[use if recording.times else use.model_copy(update={"opens_in": None}) for use in state.quotas],
            violations=violations,
            loops=list(self._loops.values()),
            errors=[error for step in timeline for error in errors_of(step)],
            todos=list(state.todos),
            timeline=timeline,
            notes=[*recording.notes, *self._notes(state.complete)],
            format=recording.format,
            task=recording.task(),
            reward=recording.reward,
        )
        self._meter.add_totals(report)
        measure_loops(report)
        return report

    def _step(self, turn: Turn) -> Step:
        start, stop = self._played, turn.end + 1 or len(self._history)
        self._played, pairs = stop, list(zip(turn.calls, pair_results(turn.calls, turn.results), strict=True))
        items, times = self._items[start:stop], self._recording.times
        said = "\n".join(item.text for item in items if item.role == "model" and item.text)
        step = Step(0, turn.model, excerpt(said), [], [], excerpt(items[-1].text) if turn.user else "", "", "")
        self._meter.measure(step, self._history[start:stop], items)
        self._clock.move_to(next((times[index] for index in range(start, stop) if index in times), None))
        asked_at = self._clock.now
        self._spend(step, pairs)
        self._clock.move_to(times.get(stop - 1))
        messages = self._recording.request_for(self._history[start:stop]), self._recording.api.name
        state = self._chat.add_turn(*messages)
        late, own = _sorted_out(pairs, state.outcomes)
        step.number, step.calls = state.steps, self._calls(pairs, own, state.steps)
        step.late_errors = list(filter(None, self._other_errors(turn, late, step.number)))
        self._unpaired_results += max(len(turn.results) - len(state.outcomes), 0)
        if turn.end >= 0:
            step.bar, step.recorded_bar = state.bar, self._recorded_bar(turn.end)
        self._meter.count_bar(step)
        if state.todos is not None:
            step.todos = sum(todo.status == "completed" for todo in state.todos), len(state.todos)
        for loop in state.loops if turn.results else ():
            first = LoopSeen(loop.kind, loop.tools, loop.count, loop.since_step, step.number, step.number)
            seen = self._loops.setdefault((loop.kind, loop.since_step), first)
            seen.count, seen.until_step = max(seen.count, loop.count), step.number
        if guards_anything(self._settings):
            self._keep_for_the_guard(step, asked_at, pairs, messages, said)
        return step

    def _spend(self, step: Step, pairs: Pairs) -> None:
        """Tell the conversation what a history cannot: the turn's usage, and the times of the calls in a window."""
        if self._settings.budget and step.model:
            spend(self._chat, step)
        for call, result in pairs if self._tools_in_windows else ():
            was_refused = result and (result.skipped or read_refusal(result.value))
            if not was_refused and any(covers(tool, call.tool) for tool in self._tools_in_windows):
                value, failed = (result.value, result.failed) if result else (None, False)
                self._chat.record(call.tool, call.arguments, value, failed=failed)

    def _keep_for_the_guard(
        self, step: Step, time: float, pairs: Pairs, messages: tuple[dict[str, Any], str], said: str
    ) -> None:
        refunds = any(quota.refund_failures for quota in self._settings.quotas)
        ruled = [self._is_ruled(call, result) for call, result in pairs]
        calls = [
            (call, result if is_ruled or (refunds and made.error) else None)
            for (call, result), made, is_ruled in zip(pairs, step.calls, ruled, strict=True)
        ]
        turn = messages if blocks_loops(self._settings) else None
        answer = said if step.model and not pairs and holds_finishing(self._settings) else None
        self.asked.append(Asked(step, time, calls, turn, self._clock.now if any(ruled) else time, answer))

    def _is_ruled(self, call: Call, result: Result | None) -> bool:
        """Whether a rule or a fact may read this result. As in hooks, none reads that of an unfinished command."""
        if not (result and any(covers(tool, call.tool) for tool in self._ruled_tools)):
            return False
        return not any(agent.has_no_outcome(call.tool, result.value) for agent in AGENTS.values())

    def _calls(self, pairs: Pairs, outcomes: list[Outcome | None], step: int) -> list[CallMade]:
        calls = []
        for (call, result), outcome in zip(pairs, outcomes, strict=True):
            refused = bool(outcome and outcome.refused)
            made = CallMade(call.tool, excerpt(call.arguments), excerpt(result.value) if result else None, refused)
            made.error = _error(call.tool, outcome.error if outcome else None, step)
            made.commands = commands_of(call.tool, call.arguments)
            if result and not refused and read_refusal(result.value):
                self._unexplained_refusals.append(step)
            calls.append(made)
        return calls

    def _other_errors(self, turn: Turn, late: list[Outcome], step: int) -> Iterator[CallError | None]:
        """The errors of earlier turns' calls, and the failed results whose calls the log does not show."""
        yield from (_error(outcome.tool, outcome.error, step) for outcome in late)
        self._call_ids.update(call.id for call in turn.calls)
        for result in turn.results:
            if result.failed and result.call_id and result.call_id not in self._call_ids and "" not in self._call_ids:
                rules, language = self._settings.error_rules, self._settings.language
                error = classify(result.value, tool=result.tool, rules=rules, failed=True, language=language)
                yield _error(result.tool or "(unknown)", error, step)

    def _recorded_bar(self, index: int) -> str:
        following = self._items[index + 1 : index + 2]
        if following and following[0].role == "bar":
            return following[0].text
        return self._recording.sent_bars.get(index) or self._recording.api.detach(self._history[index])[1]

    def _notes(self, complete: bool) -> Iterator[str]:
        api = self._recording.api.name
        if not self._recording.converted and (detected := detect_api(self._history)) not in (None, api):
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
                "Replay trusts a refusal only for a tool that has a limit, so pass the --config that the run had."
            )
