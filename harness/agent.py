"""The agent loop."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from openai import OpenAI

from harness.model import Model, ModelError, Reply
from harness.outcome import Ending, Outcome, Result
from harness.toolbox import Toolbox
from harness.tools import Tool
from harness.trace import Record, Transcript, open_trace
from statusbar import State, StatusBar, StoreError

DEFAULT_MAX_STEPS = 30
MAX_IDLE_REPLIES = 3

SYSTEM_PROMPT = "You complete the user's task with the tools you are given, then reply with the result."
EMPTY_REMINDER = "Your reply was empty. Call a tool, or write your answer."
CALL_REMINDER = "That call was plain text, so it did not run. Send it again in the exact format for tool calls."
TODO_REMINDER = "Your TODO list has open items. Finish them, or cancel them with write_todos and say why. Then answer."


class Agent:
    """Runs tasks on a Chat Completions model. Runs share no history, and may go on in several threads at once.

    `bar` is a StatusBar, True for a default one, or False for no bar, guard or TODO list. The step limit is the
    bar's `max_steps`, else `max_steps`. `request_options` go to every `chat.completions.create` call. `on_record`
    receives each line of the trace, as a dict, when it happens.
    """

    def __init__(
        self,
        client: OpenAI,
        model: str,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        *,
        bar: StatusBar | bool = True,
        max_steps: int | None = None,
        system: str = SYSTEM_PROMPT,
        todos: bool = True,
        max_result_chars: int = 8000,
        request_options: Mapping[str, Any] | None = None,
        trace: str | os.PathLike[str] | None = None,
        on_record: Callable[[Record], None] | None = None,
    ) -> None:
        self._max_steps = _step_limit(bar, max_steps)
        self._bar = StatusBar(max_steps=self._max_steps) if bar is True else bar or None
        self._toolbox = Toolbox(tools, self._bar, todos=todos, max_result_chars=max_result_chars)
        self._model = Model(client, model, self._bar, self._toolbox.schemas, request_options or {})
        self._system = f"{system} {self._bar.system_note}" if self._bar else system
        self._trace = trace
        self._on_record = on_record

    def run(self, task: str, *, conversation: str | None = None) -> Result:
        """Work on `task` until it ends. Runs that name one `conversation` share its counts, steps and TODO list."""
        if not task.strip():
            raise ValueError("the task is empty")
        with open_trace(self._trace) as write, self._conversation(conversation):
            run = Transcript([write, self._on_record])
            run.start(**self._model.settings(), max_steps=self._max_steps, conversation=conversation)
            run.add({"role": "system", "content": self._system})
            run.add({"role": "user", "content": task})
            try:
                ending = self._loop(run)
            except ModelError as error:
                ending = Ending(Outcome.ERROR, str(error))
            except StoreError as error:
                return run.finish(Ending(Outcome.ERROR, f"the status bar's store failed: {error}"), None)
            except KeyboardInterrupt:
                run.finish(Ending(Outcome.INTERRUPTED, "stopped by the user"), None)
                raise
            return run.finish(ending, self._state(run))

    def _loop(self, run: Transcript) -> Ending:
        reminded = False
        idle_replies = 0
        for steps_left in range(self._steps_left(run), 0, -1):
            last = steps_left == 1
            reply = self._model.ask(run.messages, allow_tools=not last)
            run.add_reply(reply)
            idle_replies = 0 if reply.calls or reply.is_answer else idle_replies + 1

            if reply.calls and last:
                run.add(*self._toolbox.skip(reply.calls, "no steps are left"))
            elif reply.calls:
                batch = self._toolbox.run(reply.calls)
                run.add(*batch.messages)
                if batch.exceeded:
                    return Ending(Outcome.QUOTA_EXCEEDED, str(batch.exceeded))
            elif reply.declined:
                return Ending(Outcome.NO_ANSWER, f"the model declined: {reply.declined}")
            elif idle_replies == MAX_IDLE_REPLIES:
                return Ending(Outcome.NO_ANSWER, f"{idle_replies} replies in a row held neither a call nor an answer")
            elif not reply.is_answer:
                if not last:
                    run.add({"role": "user", "content": CALL_REMINDER if reply.text else EMPTY_REMINDER})
            elif self._open_todos(run) and not reminded and not last:
                reminded = True
                run.add({"role": "user", "content": TODO_REMINDER})
            else:
                return self._judge_answer(run, reply, last)
        return Ending(Outcome.STEP_LIMIT, f"no answer within the limit of {self._max_steps} steps")

    def _judge_answer(self, run: Transcript, reply: Reply, last: bool) -> Ending:
        if reply.finish_reason == "length":
            return Ending(Outcome.UNFINISHED, "the answer was cut off at the model's token limit", reply.text)
        if still_open := self._open_todos(run):
            return Ending(Outcome.UNFINISHED, f"TODO items are still open: {'; '.join(still_open)}", reply.text)
        if last and self._toolbox.schemas:
            detail = f"the step limit of {self._max_steps} was reached, so the model had to answer without tools"
            return Ending(Outcome.FORCED_ANSWER, detail, reply.text)
        return Ending(Outcome.ANSWERED, answer=reply.text)

    def _state(self, run: Transcript) -> State | None:
        return self._bar.state(self._model.request(run.messages)) if self._bar else None

    def _steps_left(self, run: Transcript) -> int:
        """What the bar will show. In a named conversation, earlier runs have used some."""
        state = self._state(run)
        return self._max_steps if state is None or state.steps_left is None else state.steps_left

    def _open_todos(self, run: Transcript) -> list[str]:
        state = self._state(run)
        return [todo.content for todo in state.todos if todo.status in ("pending", "in_progress")] if state else []

    @contextmanager
    def _conversation(self, given: str | None) -> Iterator[None]:
        if self._bar is None:
            yield
            return
        name = given or f"run-{uuid.uuid4().hex}"
        try:
            with self._bar.conversation(name):
                yield
        finally:
            if not given:
                with suppress(StoreError):  # A leftover entry is no reason to lose the run's result.
                    self._bar.forget(name)


def _step_limit(bar: StatusBar | bool, asked: int | None) -> int:
    shown = None if isinstance(bar, bool) else bar.max_steps
    if asked is not None and asked < 1:
        raise ValueError(f"max_steps must be at least 1, not {asked}")
    if asked and shown and asked != shown:
        raise ValueError(f"max_steps is {asked}, but the bar would tell the model {shown}; set it on the bar alone")
    return shown or asked or DEFAULT_MAX_STEPS
