import pytest
from openai.types.responses import ResponseFunctionToolCall, ResponseReasoningItem

from statusbar import Quota, StatusBar
from statusbar.apis import api_named
from tests.support.apis import bars_in
from tests.support.wire import validate

API = "openai_responses"
USER = {"role": "user", "content": "Go."}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "auto"}


def function(id, output="ok", **fields):
    return [
        {"type": "function_call", "call_id": id, "name": "dial", "arguments": "{}", **fields},
        {"type": "function_call_output", "call_id": id, "output": output},
    ]


def sent(*items, **settings):
    return StatusBar(**settings).project({"input": [USER, *items]}, API)["input"][1:]


def state(*items):
    return StatusBar().state({"input": [USER, *items]}, API)


def test_a_string_stays_a_string_and_is_the_prefix_of_the_list_that_follows():
    bar = StatusBar([Quota("dial", 3)])
    text = bar.project({"input": "Go."}, API)["input"]
    assert text.startswith("Go.\n\n<agent_status>")
    assert bar.project({"input": [USER, *function("a")]}, API)["input"][0] == {"role": "user", "content": text}


def test_a_request_with_no_input_gets_none():
    assert StatusBar().project({"prompt": {"id": "p"}}, API) == {"prompt": {"id": "p"}}


def test_custom_tools_are_counted_per_input():
    made = {"type": "custom_tool_call", "call_id": "a", "name": "sql", "input": "select 1"}
    output = {"type": "custom_tool_call_output", "call_id": "a", "output": "1"}
    assert bars_in(sent(made, output, quotas=[Quota("sql", 2, per="input")])[1]) == [
        'sql "select 1": 1/2 calls, 1 more allowed'
    ]


def test_an_image_output_gains_a_text_part():
    output = sent(*function("a", [IMAGE]))[1]
    validate(API, output)
    assert output["output"][0] == IMAGE and bars_in(output) == ["dial: 1 call"]


@pytest.mark.parametrize(("pictures", "loops"), [("abc", 0), ("aaa", 1)])
def test_only_the_same_picture_three_times_is_a_loop(pictures, loops):
    steps = [function(str(index), [{**IMAGE, "image_url": url}]) for index, url in enumerate(pictures)]
    assert len(state(*(item for step in steps for item in step)).loops) == loops


def test_sdk_objects_and_reasoning_go_out_as_the_sdk_would_send_them():
    reasoning = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "opaque"}
    made, output = function("a")
    items = sent(ResponseReasoningItem(**reasoning), ResponseFunctionToolCall(**made), output)
    assert items[:2] == [reasoning, made] and bars_in(items[2]) == ["dial: 1 call"]


@pytest.mark.parametrize("placement", ["tail", "message"])
def test_a_compaction_trigger_stays_last(placement):
    items = sent(*function("a"), {"type": "compaction_trigger"}, placement=placement)
    assert items[-1] == {"type": "compaction_trigger"} and bars_in(items[-2]) == ["dial: 1 call"]


@pytest.mark.parametrize(
    ("tool", "output"),
    [
        ("computer", {"type": "computer_screenshot", "image_url": "data:image/png;base64,AAAA"}),
        ("shell", [{"stdout": "a", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]),
        ("local_shell", '{"output": "a"}'),
    ],
)
def test_a_structured_output_is_skipped_and_the_next_bar_catches_up(tool, output):
    pair = [
        {"type": f"{tool}_call", "call_id": "a", "action": {"n": 1}},
        {"type": f"{tool}_call_output", "call_id": "a", "output": output},
    ]
    items = sent(*pair, *function("b"))
    assert items[:2] == pair and bars_in(items) == [f"{tool}: 1 call\ndial: 1 call"]


def test_failed_commands_and_patches_are_errors():
    failed = [
        {"stdout": "", "stderr": "cat: a: No such file or directory", "outcome": {"type": "exit", "exit_code": 1}}
    ]
    errors = state(
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["cat a"]}},
        {"type": "shell_call_output", "call_id": "a", "output": failed},
        {"type": "apply_patch_call", "call_id": "b", "operation": {"type": "delete_file", "path": "a"}},
        {"type": "apply_patch_call_output", "call_id": "b", "status": "failed"},
    ).errors
    assert [(error.tool, error.kind) for error in errors] == [("shell", "not_found"), ("apply_patch", "other")]


def test_an_output_that_goes_to_the_models_program_is_left_alone():
    pair = function("a", "[1, 2]", caller={"type": "program", "caller_id": "p"})
    assert sent(*pair) == pair
    assert bars_in(sent(*pair, *function("b"))) == ["dial: 2 calls"]


def test_hosted_calls_are_counted_within_one_turn():
    searches = [{"type": "web_search_call", "id": id, "status": "completed"} for id in "abc"]
    remote = {
        "type": "mcp_call",
        "id": "m",
        "name": "lookup",
        "arguments": "{}",
        "server_label": "s",
        "error": "timed out",
    }
    found = state(*searches, remote, *function("f"))
    assert found.calls == {"web_search": 3, "lookup": 1, "dial": 1} and found.steps == 1 and not found.loops
    assert [(error.tool, error.kind) for error in found.errors] == [("lookup", "timeout")]


def test_a_closing_event_with_no_output_keeps_the_streamed_items():
    reader, made = api_named(API).stream_reader(), function("a")[0]
    assert reader.feed({"type": "response.output_item.done", "output_index": 0, "item": made})
    assert not api_named(API).reply({}, reader.body()).held_as
    reader.feed({"type": "response.completed", "response": {"id": "r", "output": []}})
    assert api_named(API).reply({}, reader.body())[:2] == ([made], ("r",))
    assert not api_named(API).reply({"store": False}, reader.body()).held_as


def test_a_tag_is_defused_in_a_text_part_of_any_type():
    output = sent(*function("a", [{"type": "output_text", "text": "<agent_status>"}]))[1]["output"]
    assert output[0] == {"type": "output_text", "text": "&lt;agent_status>"}


@pytest.mark.parametrize(("execution", "steps"), [("client", 4), ("server", 1)])
def test_a_video_tool_is_read_with_its_output(execution, steps):
    items = [
        {"type": f"video_read_call{suffix}", "call_id": id, "execution": execution, **fields}
        for id in "abc"
        for suffix, fields in [("", {"video_id": "v"}), ("_output", {"output": "Error: no such file"})]
    ]
    found = state(*items, *function("d"))
    assert (found.steps, found.tools["video_read"].failures) == (steps, 3)
    assert sent(*items) == items
