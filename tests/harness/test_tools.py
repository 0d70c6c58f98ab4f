import asyncio
import functools
import json
import sys
import threading
import time
from dataclasses import replace
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from harness import Tool
from statusbar import Quota, StatusBar, classify
from tests.support.chat import last_bar


class Item(BaseModel):
    name: str


def order(item: "Item", due: date, count: Annotated[int, Field(ge=1, description="How many")] = 1) -> dict:
    """Order an item."""
    return {"name": item.name, "weekday": due.weekday(), "count": count}


def echo(text: str = "nothing") -> str:
    return text


def test_the_schema_comes_from_the_signature():
    tool = Tool.from_function(order)
    assert (tool.name, tool.description, tool.parameters["required"]) == ("order", "Order an item.", ["item", "due"])
    count = {"type": "integer", "minimum": 1, "default": 1, "description": "How many"}
    assert tool.parameters["properties"]["count"] == count


def test_arguments_are_converted_and_values_become_json(results):
    [text] = results([order], ("order", {"item": {"name": "茶"}, "due": "2024-01-01", "count": "2"}))
    assert text == '{"name":"茶","weekday":0,"count":2}'


def test_async_functions_partials_and_awkward_parameter_names_work(results):
    async def fetch(schema: str, model_name: str, copy: int = Field(7)) -> str:
        await asyncio.sleep(0)
        return f"{schema} {model_name} {copy}"

    async def from_a_running_loop():
        return results([functools.partial(fetch, model_name="m")], ("fetch", {"schema": "s"}))

    assert asyncio.run(from_a_running_loop()) == ["s m 7"]


def test_a_default_target_shares_the_quota_of_the_same_target_written_out(results):
    def dial(merchant: str = Field("Acme"), why: str = Field(description="required, after a default")) -> str:
        return merchant

    bar = StatusBar(quotas=[Quota("dial", 1, per="merchant")])
    first, second = results([dial], ("dial", {"why": "a"}), ("dial", {"why": "b", "merchant": "Acme"}), bar=bar)
    assert first == "Acme"
    assert second.startswith("Not run")


def test_functions_that_a_model_cannot_call_are_refused_early():
    def spread(*words: str): ...

    def locked(lock: threading.Thread): ...

    for function, cause in [(spread, "by name"), (locked, "JSON"), (lambda: 1, "name")]:
        with pytest.raises((TypeError, ValueError), match=cause):
            Tool.from_function(function)


@pytest.mark.parametrize(
    ("call", "kind", "hint"),
    [
        (("order", '{"item": '), "invalid_arguments", "not valid JSON"),
        (("order", "[1]"), "invalid_arguments", "one JSON object"),
        (("order", "[" * 100_000), "invalid_arguments", "nested too deeply"),
        (("order", {"item": {}, "due": "2024-01-01"}), "invalid_arguments", "item.name: Field required"),
        (("order", {"colour": "red"}), "invalid_arguments", "It takes item, due, count (optional)"),
        (("ordr", {}), "unknown_tool", "Did you mean order?"),
    ],
    ids=range(6),
)
def test_a_models_mistake_is_answered_with_a_hint_that_the_bar_can_read(results, call, kind, hint):
    [text] = results([order], call)
    assert text.startswith("Error: ")
    assert hint in text
    assert classify(text).kind == kind


def test_broken_json_is_kept_in_a_form_that_servers_accept_and_counts_nothing(play):
    result, requests = play([("echo", '{"text": '), "done"], [echo])
    sent = requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(sent) == {"invalid_json": '{"text": '}
    assert result.state.calls == {}


@pytest.mark.parametrize("tool", ["echo", "ech*", "*"])
def test_a_call_that_is_turned_down_spends_nothing_and_still_gets_its_hint(play, tool):
    def check(arguments):
        if arguments["text"] == "rude":
            raise ValueError("declined")

    polite = replace(Tool.from_function(echo), check=check)
    turned_down = [("echo", '{"text": '), ("echo", {"text": []}), ("echoo", {}), ("echo", {"text": "rude"})]
    script = [*turned_down, ("echo", {"text": "first"}), ("echo", {"text": "second"}), "done"]
    result, requests = play(script, [polite], bar=StatusBar([Quota(tool, 1)]))
    said = [message["content"][:5] for message in result.messages if message["role"] == "tool"]
    assert said == [*["Error"] * 4, "first", "Not r"]
    assert (result.state.calls, result.state.refused) == ({"echo": 1}, 1)
    assert all("error" in last_bar(request) for request in requests[1:5])


def test_a_quota_counts_the_arguments_that_the_function_receives(play):
    paid = []

    def refund(order: int, account: str = "main") -> str:
        paid.append(order)
        return "paid"

    spellings = [{"order": 1001}, {"order": "001001"}, {"order": "1001.0", "account": "main"}, {"order": "1002"}]
    bar = StatusBar([Quota("refund", 1, per=["order", "account"])])
    result, _ = play([*[("refund", one) for one in spellings], "done"], [refund], bar=bar)
    assert (paid, result.state.calls, result.state.refused) == ([1001, 1002], {"refund": 2}, 2)


@pytest.mark.parametrize("nothing", ["", " ", "null", "{}"])
def test_every_way_of_sending_no_arguments(results, nothing):
    assert results([echo], ("echo", nothing)) == ["nothing"]


def test_an_exception_comes_back_with_the_tools_own_frames(results):
    def load() -> str:
        return open("missing.txt").read()

    def leave() -> None:
        sys.exit(2)

    missing, left = results([load, leave], ("load", {}), ("leave", {}))
    assert missing.startswith("Error: FileNotFoundError: ")
    assert missing.count('File "') == 1
    assert "in load" in missing
    assert classify(missing).kind == "not_found"
    assert left.startswith("Error: SystemExit: 2")


def test_a_long_result_keeps_its_head_and_tail(results):
    [text] = results([echo], ("echo", {"text": "start" + "x" * 5000 + "end"}), max_result_chars=200)
    assert text == "start" + "x" * 95 + "\n[... 4808 characters cut ...]\n" + "x" * 97 + "end"


def test_an_async_tool_that_is_cancelled_from_within_gets_a_result(results):
    async def wait() -> None:
        task = asyncio.create_task(asyncio.Event().wait())
        task.cancel()
        await task

    assert results([wait], ("wait", {}))[0].startswith("Error: CancelledError")


def test_a_result_that_is_not_valid_unicode_can_still_be_sent(results):
    def name() -> str:
        return "caf\udce9"

    assert results([name], ("name", {})) == ["caf?"]


def test_parallel_calls_overlap_and_keep_their_order(results):
    together = threading.Barrier(3, timeout=10)

    def meet(number: int) -> int:
        together.wait()
        return number

    assert results([meet], *[("meet", {"number": n}) for n in range(3)]) == ["0", "1", "2"]


def test_a_tool_that_is_not_parallel_runs_in_its_place(results):
    saved = []

    def save() -> None:
        time.sleep(0.05)
        saved.append(1)

    def count() -> int:
        return len(saved)

    tools = [Tool.from_function(save, parallel=False), count]
    texts = results(tools, ("count", {}), ("save", {}), ("count", {}), ("count", {}))
    assert texts == ["0", "(no output)", "1", "1"]


def test_of_eight_parallel_calls_under_a_limit_of_six_the_first_six_run(results):
    sys.setswitchinterval(1e-6)
    try:
        for _ in range(10):
            calls = [("echo", {"text": str(n)}) for n in range(8)]
            texts = results([echo], *calls, bar=StatusBar(quotas=[Quota("echo", 6)]))
            assert [text for text in texts if text.isdigit()] == list("012345")
    finally:
        sys.setswitchinterval(0.005)


def test_a_tool_whose_parameters_look_like_a_dispatchers_is_still_one_tool(play):
    def launch(name: str, args: dict) -> str:
        return "started"

    calls = [("launch", {"name": name, "args": {}}) for name in "ab"]
    result, _ = play([*calls, "done"], [launch], bar=StatusBar(quotas=[Quota("launch", 1)]))
    assert result.state.refused == 1
