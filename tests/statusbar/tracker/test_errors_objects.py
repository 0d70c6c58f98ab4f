"""Exceptions, library objects, stack frames, and results that are hard to read."""

import asyncio
import errno
import io
import subprocess
import sys
import urllib.error

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.types import CallToolResult, TextContent
from pydantic import TypeAdapter, ValidationError

from statusbar.tracker.errors import ErrorRule, ToolError, classify
from statusbar.tracker.errors.text import lazy
from statusbar.tracker.errors.values import message_of
from statusbar.tracker.errors.verdict import examine

REQUEST = httpx.Request("GET", "https://example.com")


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (FileNotFoundError("timeout.txt"), "not_found"),
        (PermissionError(), "permission"),
        (TimeoutError(), "timeout"),
        (ConnectionResetError(), "network"),
        (OSError(errno.ENOTEMPTY, "x"), "conflict"),
        (httpx.ReadTimeout(""), "timeout"),
        (httpx.ConnectError(""), "network"),
        (httpx.HTTPStatusError("no", request=REQUEST, response=httpx.Response(429)), "rate_limit"),
        (urllib.error.HTTPError("https://example.com", 401, "no", {}, io.BytesIO()), "auth"),
        (subprocess.CalledProcessError(2, "ls", stderr=b"ls: a: No such file or directory"), "not_found"),
        (subprocess.TimeoutExpired("make", 5), "timeout"),
        (RuntimeError("line busy"), "unavailable"),
        (caused(RuntimeError("it broke"), TimeoutError()), "timeout"),
        (ExceptionGroup("tasks", [ExceptionGroup("inner", [PermissionError()])]), "permission"),
        (AttributeError("no attribute timeout"), "other"),
        (KeyboardInterrupt(), "cancelled"),
        (asyncio.CancelledError(), "cancelled"),
        (asyncio.CancelledError("the user declined"), "cancelled"),
        (caused(TimeoutError(), asyncio.CancelledError()), "timeout"),
    ],
    ids=repr,
)
def test_exceptions(error, kind):
    assert classify(error).kind == kind


def test_a_validation_error():
    with pytest.raises(ValidationError) as raised:
        TypeAdapter(int).validate_python("timeout")
    assert classify(raised.value).kind == "invalid_arguments"


def test_processes_as_objects_and_printed():
    def run(code):
        return subprocess.run([sys.executable, "-Sc", code], capture_output=True, check=False)

    assert classify(run("print('Error: only a word')")) is None
    crashed = run("import no_such_module")
    for result in (crashed, repr(crashed)):
        assert classify(result).message == "ModuleNotFoundError: No module named 'no_such_module'"


def test_http_responses():
    assert classify(httpx.Response(200, text="Error: a history of the word")) is None
    assert classify(httpx.Response(200, json={"ok": False, "error": "invalid_auth"})).kind == "auth"
    error = classify(httpx.Response(503, json={"message": "back at noon"}))
    assert (error.kind, error.message, error.retryable) == ("unavailable", "back at noon", True)


def test_a_streamed_response_is_not_consumed():
    response = httpx.Response(404, content=iter([b"gone"]))
    assert classify(response).kind == "not_found"
    assert response.read() == b"gone"


@pytest.mark.parametrize("form", [lambda result: result, str, repr, CallToolResult.model_dump_json])
def test_mcp_results(form):
    def result(text, is_error):
        return form(CallToolResult(content=[TextContent(type="text", text=text)], is_error=is_error))

    assert classify(result("saved", False)) is None
    assert classify(result("it broke", True)).message == "it broke"
    assert classify(result('{"isError": true, "content": "no such deck"}', False)).kind == "not_found"


def test_frames_of_a_raised_exception_are_the_users_own():
    with pytest.raises(httpx.InvalidURL) as raised:
        httpx.URL("http://a:b")
    # This test's own file is the only one outside site-packages.
    assert [frame.partition(":")[0] for frame in classify(raised.value).frames] == ["test_errors_objects.py"]


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        (
            "Error: KeyError: 'a'\nTraceback (most recent call last):\n"
            '  File "/app/app.py", line 12, in main\n    load()\n'
            '  File "C:\\app\\store.py", line 4, in load\n    get()\n'
            '  File "/venv/lib/python3.12/site-packages/lib/core.py", line 90, in get\n    x["a"]',
            ("app.py:12 in main", "store.py:4 in load"),
        ),
        (
            "TypeError: x is not a function\n    at load (/app/store.js:4:9)\n"
            "    at run (/app/node_modules/lib/index.js:1:1)\n    at /app/app.js:12:1\n",
            ("app.js:12", "store.js:4 in load"),
        ),
        (
            'Exception in thread "main" java.lang.NullPointerException\n'
            "\tat java.base/java.util.Objects.requireNonNull(Objects.java:209)\n\tat shop.App.main(App.java:12)",
            ("App.java:12 in main",),
        ),
        (
            "panic: boom\n\ngoroutine 1 [running]:\nmain.load(0x1)\n\t/app/store.go:4 +0x1d\nexit status 2",
            ("store.go:4 in main.load",),
        ),
    ],
    ids=["python", "node", "java", "go"],
)
def test_frames_in_text(text, frames):
    assert classify(text).frames == frames


def test_at_most_three_frames_and_the_innermost():
    frames = "".join(f'  File "a.py", line {line}, in f\n    f()\n' for line in range(1, 9))
    error = classify(f"Traceback (most recent call last):\n{frames}KeyError: 1")
    assert error.frames == ("a.py:6 in f", "a.py:7 in f", "a.py:8 in f")


def test_objects_that_raise_cycles_and_deep_nesting():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    class Touchy:
        def __getattr__(self, name):
            raise RuntimeError

    cycle = {}
    cycle.update(result=cycle, content=cycle, output=cycle)
    for rules in ([], [ErrorRule("never")]):
        assert classify(Unprintable(), rules=rules).message == "Unprintable"
        for result in (Touchy(), cycle, "[" * 40_000, '{"result":' * 4000):
            assert classify(result, rules=rules) is None
            assert classify(result, rules=rules, failed=True).kind == "other"


PIECES = ["Error: ", "exit code: 2", "\n", " ", "{", "}", "[", "]", '"', "'", "\\", ":", "error", "ls: ", "<output>"]
TEXTS = st.lists(st.sampled_from([*PIECES, "\ud800", "失败", 'File "a", line 1']) | st.text(max_size=4)).map("".join)
KEYS = st.sampled_from(["error", "status", "content", "result", "exit_code", "isError", "code", "type", "text", "ok"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_any_value_is_read_without_the_last_resort_and_can_be_stored(value):
    before = repr(value)
    examine(value, "", True)
    message_of(value)
    error = classify(value, failed=True)
    assert error == classify(value, failed=True)
    assert len(error.message) <= 300
    assert ToolError.model_validate_json(error.model_dump_json()) == error
    assert repr(value) == before


def test_importing_compiles_no_pattern_and_an_exit_code_needs_one():
    program = """
import re, sys
callers, compile = [], re.compile
re.compile = lambda *given, **named: callers.append(sys._getframe(1).f_globals["__name__"]) or compile(*given, **named)
from statusbar.tracker.errors import classify
ours = lambda: sum(name.startswith(("statusbar.tracker.errors", "statusbar.patterns")) for name in callers)
print(ours(), classify("exit code: 0\\nfine"), ours())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["0", "None", "1"]


def test_every_pattern_compiles():
    modules = [module for name, module in sys.modules.items() if name.startswith("statusbar.tracker.errors.")]
    patterns = [each for module in modules for each in vars(module).values() if type(each) is type(lazy(""))]
    assert len(patterns) > 30
    assert all(each.pattern for each in patterns)
