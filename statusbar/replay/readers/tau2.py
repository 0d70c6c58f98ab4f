"""τ²-bench: a file of results, or its simulations one to a file. The simulated user's own calls are not the agent's."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from statusbar.logs.node import Node
from statusbar.replay.readers.base import Reader
from statusbar.replay.readers.log import Log, Usage, as_text
from statusbar.replay.readers.tau import log_of
from statusbar.replay.text import excerpt

_ORDINARY_ENDS = ("", "user_stop", "agent_stop")


def is_index(value: Any) -> bool:
    """Whether these are the results of a run whose simulations are in a folder beside them."""
    return _is_header(record := Node(value, "")) and not record["simulations"]


def _is_header(record: Node) -> bool:
    return "agent_info" in record.maybe("info") and ("simulations" in record or "tasks" in record)


def _is_simulation(record: Node) -> bool:
    has_talk = "messages" in record or "ticks" in record
    return has_talk and all(key in record for key in ("task_id", "termination_reason", "start_time"))


def _read(records: Iterable[Node]) -> Iterator[Log]:
    info = Node(None, "")
    for record in records:
        if _is_header(record):
            info = record["info"]
        for run in record["simulations"] if _is_header(record) else [record]:
            if "messages" not in run and "ticks" not in run:
                raise run["messages"].wrong("a list of messages")
            log = log_of(run, run["reward_info"]["reward"])
            log.model = info.maybe("agent_info", "llm").text
            if (reason := run["termination_reason"].text) not in _ORDINARY_ENDS:
                log.notes.append(f"The benchmark ended the run: {excerpt(reason, 60)}.")
            if policy := run["policy"].text or info.maybe("environment_info", "policy").text:
                log.prompt(policy, from_user=False)
            if run["ticks"]:
                _Simulation(log).read_ticks(run["ticks"])
            else:
                _Simulation(log).read_messages(run["messages"])
            yield log


class _Simulation:
    def __init__(self, log: Log) -> None:
        self._log = log
        # Some models give no ids, or the same one twice. Results come in the order of their calls.
        self._waiting: dict[str, deque[str]] = {}
        self._numbers = count()

    def read_messages(self, messages: Node) -> None:
        log = self._log
        for index, message in enumerate(messages):
            role, content, time = message["role"].name, message["content"].value, message["timestamp"].time
            if role == "tool":
                self._add_results(message["tool_messages"] or [message])
            elif role == "assistant" and (index or message["tool_calls"] or message["usage"]):
                log.end_reply()
                log.reply(time).say(as_text(content))
                log.pass_over(message["content"])
                self._add_calls(message["tool_calls"], time)
                self._add_usage(message)
            elif role in ("assistant", "system"):  # the opening greeting is the benchmark's, and no model wrote it
                log.prompt(content, time, from_user=False)
            elif role != "user":
                raise message["role"].wrong("'system', 'user', 'assistant' or 'tool'")
            elif not message["tool_calls"]:  # the agent never sees a message in which the user calls a tool
                log.prompt(content, time)

    def read_ticks(self, ticks: Node) -> None:
        """In a spoken run, each tick holds a fraction of a second of both voices."""
        log, heard = self._log, ""
        for tick in ticks:
            said, words = tick["agent_chunk"]["content"].text, tick["user_chunk"]["content"].text
            calls, time = tick["agent_tool_calls"], tick["timestamp"].time
            heard += words
            if heard and (calls or (said and not words)):
                log.prompt(heard, time)
                heard = ""
            if said or calls:
                log.reply(time).text += said
                self._add_calls(calls, time)
            self._add_results(tick["agent_tool_results"])
        if heard:
            log.prompt(heard)
        log.notes.append("Speech has no turns, so a step is what the agent said and called between two answers.")

    def _add_calls(self, calls: Node, time: float | None) -> None:
        for call in calls:
            named, key = call["function"] or call, str(next(self._numbers))
            self._waiting.setdefault(call["id"].id, deque()).append(key)
            self._log.call(self._log.reply(time), key, named["name"].name, named["arguments"].value)

    def _add_results(self, results: Iterable[Node]) -> None:
        for result in results:
            if result["requestor"].text != "user":
                waiting = self._waiting.get(result.first("tool_call_id", "id").id)
                key, time = waiting.popleft() if waiting else "unknown", result["timestamp"].time
                self._log.result(key, result["content"].value, time, failed=result["error"].flag)

    def _add_usage(self, message: Node) -> None:
        if usage := message["usage"]:
            cached = message.maybe("raw_data", "usage", "prompt_tokens_details", "cached_tokens").count
            usd = message["cost"].number or None  # it writes 0 for a model whose price it does not know
            spent = Usage(usage["prompt_tokens"].count, usage["completion_tokens"].count, cached, usd=usd)
            self._log.reply().usage.append(spent)


READER = Reader(
    "tau2-bench",
    "τ²-bench",
    "simulations reward_info termination_reason requestor turn_idx agent_info",
    lambda record: _is_header(record) or _is_simulation(record),
    _read,
)
