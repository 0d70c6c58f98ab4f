"""The agent loop."""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from openai import OpenAI

from harness.model import Model, ModelError, Reply
from harness.outcome import Ending, Outcome, Result
from harness.toolbox import Approver, Toolbox
from harness.tools import Tool
from harness.trace import Record, Transcript, open_trace
from statusbar import BudgetExceeded, Conversation, State, StatusBar, StoreError

DEFAULT_MAX_STEPS = 30
MAX_IDLE_REPLIES = 3

SYSTEM_PROMPT = "You complete the user's task with the tools you are given, then reply with the result."
# The tag tells the bar that no person wrote the message. A person's turn would reset the checks for loops and TODOs.
_REMINDER = "<system_reminder>{}</system_reminder>"
EMPTY_REMINDER = _REMINDER.format("Your reply was empty. Call a tool, or write your answer.")
CALL_REMINDER = _REMINDER.format(
    "That call was plain text, so it did not run. Send it again in the exact format for tool calls."
)


class Agent:
    """A small agent loop that runs tasks on a Chat Completions model.

    Runs share no history, and may go on in several threads at once.

    Args:
        client: The OpenAI client, for any server that speaks Chat Completions.
        model: The model's name.
        tools: The tools to offer. A plain function is converted by `Tool.from_function`.
        bar: A `StatusBar`, `True` for a default one, or `False` for no bar, no guard and no TODO list.
        max_steps: The most turns of the model, which is 30 by default. If you pass a bar, set `max_steps` on the bar
            instead. A limit that is given only here is enforced, but your bar cannot show it.
        system: The system prompt. The bar's `system_note` is added to it.
        todos: Whether to offer the TODO tool.
        max_result_chars: The length to which a tool's result is cut before the model reads it.
        request_options: Further arguments for every `chat.completions.create` call.
        trace: A file to which each run is written, as lines of JSON.
        on_record: A function that receives each line of the trace, as a dict, when it happens.
        approver: A function that is asked about each call that needs a person's approval. It approves by returning
            `True`.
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
        approver: Approver | None = None,
    ) -> None:
        self._max_steps = _step_limit(bar, max_steps)
        self._bar = StatusBar(max_steps=self._max_steps) if bar is True else bar or None
        self._toolbox = Toolbox(tools, self._bar, todos=todos, max_result_chars=max_result_chars)
        self._model = Model(client, model, self._toolbox.schemas, request_options or {})
        if self._bar:  # A quota on an argument that its tool lacks raises now, and not in the first run.
            self._toolbox.bound(self._bar.conversation())
        self._system = f"{system} {self._bar.system_note}" if self._bar else system
        self._trace = trace
        self._on_record = on_record
        self._approver = approver

    def run(self, task: str, *, conversation: str | None = None) -> Result:
        """Work on a task, with a new history, until the model answers or a limit ends the run.

        Args:
            task: What the user asks for.
            conversation: An id under which several runs share their counts, steps and TODO list. A run with no id
                starts at zero, even inside a `with bar.conversation(...)` block.
        """
        if not task.strip():
            raise ValueError("the task is empty; say what the agent should do")
        with open_trace(self._trace) as write, self._conversation(conversation) as chat:
            transcript = Transcript([write, self._on_record])
            toolbox = self._toolbox.bound(chat, self._approver) if chat else self._toolbox
            run = _Run(chat, self._model, toolbox, transcript, self._max_steps)
            transcript.start(**run.model.settings(), max_steps=self._max_steps, conversation=conversation)
            transcript.add({"role": "system", "content": self._system})
            transcript.add({"role": "user", "content": task})
            try:
                ending = run.loop()
            except ModelError as error:
                ending = Ending(Outcome.ERROR, str(error))
            except StoreError as error:
                return transcript.finish(Ending(Outcome.ERROR, f"the status bar's store failed: {error}"), None)
            except BudgetExceeded as error:
                ending = Ending(Outcome.BUDGET_EXCEEDED, str(error))
            except KeyboardInterrupt:
                transcript.finish(Ending(Outcome.INTERRUPTED, "stopped by the user"), None)
                raise
            return transcript.finish(ending, run.state())

    @contextmanager
    def _conversation(self, given: str | None) -> Iterator[Conversation | None]:
        if self._bar is None:
            yield None
            return
        name = given or f"run-{uuid.uuid4().hex}"
        try:
            # The block is for tools that use `bar.guard` or `bar.wrap` themselves. The loop's own parts are bound.
            with self._bar.conversation(name) as chat:
                yield chat
        finally:
            if not given:
                with suppress(StoreError):  # A leftover entry is no reason to lose the run's result.
                    self._bar.forget(name)


class _Run:
    """One task, with a client and tools that are bound to its conversation."""

    def __init__(
        self, chat: Conversation | None, model: Model, toolbox: Toolbox, transcript: Transcript, max_steps: int
    ) -> None:
        self._chat, self._transcript, self._max_steps = chat, transcript, max_steps
        self.model = model.bound(chat) if chat else model
        self._toolbox = toolbox

    def loop(self) -> Ending:
        """The last step allows no tools, so that the model can still answer; calls that it makes anyway are not run.

        Before that, the model is sent back if its reply is empty, is a call in plain text, or leaves TODO items open.
        """
        transcript, idle_replies = self._transcript, 0
        for steps_left in range(self._steps_left(), 0, -1):
            last = steps_left == 1
            reply = self.model.ask(transcript.messages, allow_tools=not last)
            transcript.add_reply(reply)
            idle_replies = 0 if reply.calls or reply.is_answer else idle_replies + 1

            if reply.calls and last:
                transcript.add(*self._toolbox.skip(reply.calls, "no steps are left"))
            elif reply.calls:
                batch = self._toolbox.run(reply.calls)
                transcript.add(*batch.messages)
                if batch.exceeded:
                    return Ending(Outcome.QUOTA_EXCEEDED, str(batch.exceeded))
            elif reply.declined:
                return Ending(Outcome.NO_ANSWER, f"the model declined: {reply.declined}")
            elif idle_replies == MAX_IDLE_REPLIES:
                return Ending(Outcome.NO_ANSWER, f"{idle_replies} replies in a row held neither a call nor an answer")
            elif not reply.is_answer:
                if not last:
                    transcript.add({"role": "user", "content": CALL_REMINDER if reply.text else EMPTY_REMINDER})
            elif self._chat and not last and (reminder := self._chat.unfinished(reply.text)):
                transcript.add({"role": "user", "content": reminder})
            else:
                return self._judge_answer(reply, last)
        return Ending(Outcome.STEP_LIMIT, f"no answer within the limit of {self._max_steps} steps")

    def state(self) -> State | None:
        return self._chat.state(self.model.request(self._transcript.messages)) if self._chat else None

    def _judge_answer(self, reply: Reply, last: bool) -> Ending:
        if reply.finish_reason == "length":
            return Ending(Outcome.UNFINISHED, "the answer was cut off at the model's token limit", reply.text)
        todos = state.todos if (state := self.state()) else ()
        if still_open := [todo.content for todo in todos if todo.status in ("pending", "in_progress")]:
            return Ending(Outcome.UNFINISHED, f"TODO items are still open: {'; '.join(still_open)}", reply.text)
        if waiting := self._chat and [f"{one.tool} ({one.id})" for one in self._chat.approvals()]:
            return Ending(Outcome.UNFINISHED, f"calls wait for a person's approval: {', '.join(waiting)}", reply.text)
        if last and self._toolbox.schemas:
            detail = f"the step limit of {self._max_steps} was reached, so the model had to answer without tools"
            return Ending(Outcome.FORCED_ANSWER, detail, reply.text)
        return Ending(Outcome.ANSWERED, answer=reply.text)

    def _steps_left(self) -> int:
        """The steps left, as the bar will show them. In a named conversation, earlier runs have used some."""
        state = self.state()
        return self._max_steps if state is None or state.steps_left is None else min(state.steps_left, self._max_steps)


def _step_limit(bar: StatusBar | bool, asked: int | None) -> int:
    shown = None if isinstance(bar, bool) else bar.max_steps
    if asked is not None and asked < 1:
        raise ValueError(f"max_steps must be at least 1, not {asked}")
    if asked and shown and asked != shown:
        raise ValueError(f"max_steps is {asked}, but the bar would tell the model {shown}; set it on the bar alone")
    return shown or asked or DEFAULT_MAX_STEPS
