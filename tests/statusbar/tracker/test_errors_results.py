"""What counts as a failure, and of which kind. The examples are written for these tests."""

import json

import pytest

from statusbar.tracker.errors import ErrorRule, classify


def traceback_of(line):
    return f'Traceback (most recent call last):\n  File "/app/run.py", line 3, in <module>\n    main()\n{line}'


def mcp_repr(text, is_error=False):
    """A router's printed result, with a server's JSON result inside it."""
    inner = json.dumps({"content": [{"type": "text", "text": text}], "isError": is_error}, indent=2)
    return f"meta=None content=[TextContent(type='text', text={inner!r}, annotations=None)] isError=False"


FAILURES = {
    "not_found": [
        "fatal: pathspec 'a' did not match any files",
        "mv: overwrite it? " * 40 + "mv: cannot stat 'b': No such file or directory",
        "Error: customer not found",
        "Error: delivery method not found",
        "Error: ENOENT: no such file or directory, open 'timeout.json'",
        "Error: FileNotFoundError: [Errno 2] No such file or directory: 'permission.txt'",
        "[Errno 2] No such file or directory: 'a.txt'",
        "cat: notes.md: No such file or directory",
        "Sheet 'Q3 totals' does not exist",
        "File lib/a.py not found\n(Open file: n/a)\n(Current directory: /src)\nbash-$",
        "ERROR:\nNo replacement was performed, old_str `x = 1` did not appear verbatim in /src/a.py.",
        'ERROR:  relation "invoices" does not exist',
        "404 Client Error: Not Found for url: https://example.com/a",
        {"detail": "Not Found"},
        {"ok": False, "error": "channel_not_found"},
        {"status_code": 404},
        {"errors": [{"message": "No such invoice"}], "data": None},
        mcp_repr('{"error": "Deck \'d1\' not found"}'),
        "错误：文件不存在",
        {"code": 1004, "msg": "订单不存在"},
        "ERROR:\nThe text `def f():\n    timeout = 1\n    pass\n    return` did not appear verbatim in a.py.",
        "Sheet Q3 does not exist.\nAvailable sheets: Q1, Q2",
        {"/srv/a.txt": {"result": "error", "reason": "File not found"}},
        {"status": False, "message": "No such parcel"},
        "convert: unable to open image 'a.png': No such file or directory",
        "读取 notes 文件失败：路径不存在",
    ],
    "permission": [
        "Writing to /etc was blocked. Use the workspace.",
        "bash: ./deploy.sh: Permission denied",
        "Error: Access denied - path outside allowed directories: /etc",
        "HTTP/1.1 403 Forbidden\nServer: x\n\nno",
        "权限不足",
    ],
    "invalid_arguments": [
        "Error: TypeError: dial() got an unexpected keyword argument 'shop'",
        "Error: 1 validation error for Dial\ntimeout\n  Field required [type=missing]",
        "MCP error -32602: Invalid arguments for tool add",
        "An error occurred while running the tool. Please try again. Error: Invalid JSON input for tool dial",
        "cut: the delimiter must be a single character\nTry 'cut --help' for more information.",
        "cp: -r not specified; omitting directory 'src'",
        {"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "no"}},
        {"error": "", "response": "{'title': 'Bad Request', 'status': 400, 'trace': 'a1'}"},
        {"detail": [{"type": "missing", "loc": ["body", "name"], "msg": "Field required"}]},
        "参数错误：日期格式不正确",
        "Usage: resize.py <image> [width]",
        "Malformed request",
        "Parameter `path` is required for this command.",
        "I encountered an error: 2 validation errors for Dial",
    ],
    "unknown_tool": [
        {"error": "No such function name: check_api_key"},
        "Error: dail is not a valid tool, try one of [dial].",
        "Unknown tool: dail",
        "Error: Tool 'dail' not found",
        {"jsonrpc": "2.0", "id": 1, "error": {"code": -32601, "message": "Method not found"}},
    ],
    "timeout": [
        "Command timed out",
        "exit code: 124\n== 1 failed in 3s ==",
        "exit code: 124\nError: the command timed out after 5 seconds and was stopped.",
        "building\nstill building\n[The command timed out after 120 seconds.]",
        f"The last command <command>make</command> timed out and has been killed.\n{traceback_of('KeyError: 1')}",
        {"stdout": "", "timed_out": True},
        "请求超时",
    ],
    "rate_limit": [
        "Error code: 429 - slow down",
        {"error": {"code": "rate_limit_exceeded", "message": "Wait a little."}},
        {"status": 403, "message": "API rate limit exceeded"},
        "请求过于频繁，请稍后再试",
    ],
    "auth": [
        "401 Unauthorized",
        {"message": "Invalid API key."},
        {"status": {"code": 401, "message": "who are you"}, "results": []},
        {"errcode": 40014, "errmsg": "invalid access_token"},
        "请先登录",
    ],
    "network": [
        "curl: (6) Could not resolve host: example.invalid",
        "Error: connect ECONNREFUSED 127.0.0.1:5432",
        "ConnectionError('Connection aborted.')",
        "TypeError: fetch failed",
        "Unable to connect: Unreachable",
        "连接失败：网络不可达",
        "telnet: lookup example.invalid: Name or service not known",
        {"messages": "The host is unreachable"},
    ],
    "unavailable": [
        "busy",
        "Busy.",
        "line busy",
        "The line is busy, try later",
        "no answer",
        "占线",
        "对方无人接听",
        "Error: the line is busy",
        "Acme: no answer",
        '"busy"',
        {"merchant": "Acme", "status": "busy"},
        {"call_id": "c1", "status": "no-answer"},
        "<html><head><title>502 Bad Gateway</title></head><body>nginx</body></html>",
        "Failed to fetch https://example.com/timeout - status code 503",
    ],
    "conflict": [
        "mkdir: cannot create directory 'out': File exists",
        "Auto-merging a.py\nCONFLICT (content): Merge conflict in a.py\nexit code: 1",
        {"statusCode": 409},
        "创建失败：用户名已存在",
    ],
    "syntax": [
        "  File \"a.py\", line 1\n    x = (\n        ^\nSyntaxError: '(' was never closed",
        "{}': -c: line 1: unexpected EOF while looking for matching `''",
        "Your proposed edit has introduced new syntax error(s). Read this and retry.\n\nERRORS:\n- E999",
        'Error: near "FORM": syntax error',
        "Step parsing failed on line 4 due to: IndentationError",
    ],
    "dependency": [
        traceback_of("ModuleNotFoundError: No module named 'yaml'"),
        "sh: 1: yarn: not found",
        "<returncode>127</returncode>\n<output>\n</output>",
        "'rg' is not recognized as an internal or external command,\noperable program or batch file.",
        "bash: jq: 未找到命令",
        traceback_of("Starting\nVersion: 2\nImportError: no `f`").replace("\n    main()", ""),
        "-\nModuleNotFoundError   Traceback (most recent call last)\nCell In[1], line 1\nModuleNotFoundError: yaml",
        "src/a.ts:1:8 - error TS2307: Cannot find module 'left'",
    ],
    "test_failure": [
        "FAILED t.py::test_a - FileNotFoundError\n===== 1 failed, 3 passed in 0.12s =====",
        "Ran 2 tests in 0.1s\n\nFAILED (failures=1)",
        "Tests:       1 failed, 4 passed, 5 total\nTime: 1 s",
        "--- FAIL: TestSum (0.00s)\nFAIL\nexit status 1",
        "\x1b[31m1 failed\x1b[0m, 2 passed in 0.3s",
    ],
    "rejected": [
        "Error: a shipped parcel cannot be redirected",
        {"success": False, "reason": "insufficient funds"},
        "User declined the call.",
        "patch rejected: empty patch",
        "exec command rejected by user",
        "余额不足",
        "Shop2 billing hook error: refunds are not allowed",
        "❌ The seat is sold out",
    ],
    "other": [
        "Page at example.com:\n<error>The page is empty</error>",
        traceback_of("AttributeError: 'Job' object has no attribute 'timeout'"),
        traceback_of("ValueError: invalid literal for int()"),
        "Command failed",
        "Unable to save: the moon is full",
        {"exit_code": 1},
        "\ufeffError: oops\r\n",
        {"success": False},
        {"output": "boom", "metadata": {"exit_code": 3}},
        mcp_repr("it broke", is_error=True),
        mcp_repr("x" * 100_000, is_error=True),
        json.dumps({"stdout": "x" * 100_000, "exit_code": 2}),
        '{"error": "it broke", "log": "cut sho',
        "Segmentation fault (core dumped)",
        traceback_of("KeyError: 1") + "\nprinted earlier" * 9,
        traceback_of("json.decoder.JSONDecodeError: Expecting value: line 1"),
        "Step failed at line 'f(timeout)' due to: NameError: no timeout here",
        {"success": "false"},
    ],
}

SUCCESSES = [
    "Page at example.com:\nSome text\n<error>The rest was cut off</error>",
    None,
    "",
    404,
    False,
    [],
    b"\xff\xfe\x00",
    {"error": None},
    {"error": ""},
    {"error": "none", "errors": []},
    {"error": 0.03, "estimate": 2.5},
    {"error": {"code": 0, "message": "fine"}},
    {"failed": 0},
    {"errors": 3, "warnings": 1},
    {"errcode": 0, "errmsg": "ok"},
    {"code": 415, "city": "San Francisco"},
    {"success": True, "message": "Old copy not found, so none was removed"},
    {"build_id": 7, "status": "failed"},
    {"order_id": "W1", "status": "cancelled"},
    {"path": "app.log", "content": "Error: disk full"},
    {"matches": ["ERROR: disk full"]},
    {"data": {"user": {"name": "A"}}, "errors": [{"message": "no avatar"}]},
    {"exit_code": 0, "stderr": "error: retrying"},
    {"exit_code": 1, "stdout": "", "stderr": ""},
    {"status_code": 200, "body": "Error: a history of the word"},
    [{"error": "disk full", "host": "a"}, {"error": "disk full", "host": "b"}],
    "[('error', 3), ('not found', 1)]",
    "{'error': None, 'rows': [1, 2]}",
    json.dumps({"jobs": [{"log": "x" * 100_000, "exit_code": 2}]}),
    mcp_repr("Saved the deck."),
    "exit code: 1",
    "0\nexit code: 1",
    "grep -r needle .\n[Command finished with exit code 1]",
    "<returncode>1</returncode>\n<output>\n</output>",
    f"{traceback_of('ValueError: shown on purpose')}\nexit code: 0",
    "app.log:12: ERROR connection refused",
    "app.log:Error: not found\napp.log:Error: timed out",
    "2025-01-02 10:00:01 ERROR permission denied",
    "ERROR: disk full\nINFO: cleaned up",
    "Found 3 lines matching 'error'",
    "No matches found",
    "No errors found.",
    "0 tests failed",
    "5 passed, 0 failed in 0.2s",
    "Errors: 0",
    "Error: none",
    "Standard error: 0.25",
    "Error handling in Rust\n\nRust has no exceptions.",
    "Failed payments are retried after a day.",
    'raise ValueError("user not found")',
    "exit_code = 1\nprint(exit_code)",
    '     1\tTraceback (most recent call last):\n     2\t  File "a.py", line 1, in f\n     3\tKeyError: 1',
    "    LookupError: If the key is missing.",
    "except Exception:\n    pass",
    "name: api\nretry: cannot exceed 3",
    "tar: Removing leading `/' from member names",
    "mkdir: created directory 'out'",
    "Busy Bee Bakery opens at nine",
    "Timeout set to 30 seconds",
    "Connected. The refund is approved.",
    "操作成功，错误数：0",
    "未找到相关结果",
    "<returncode>1</returncode>\n<output>\n</output>\nYou have 9 steps left.",
    "usage: resize.py [-h] image\n\noptions:\n  -h  show this help",
    "Usage: 42% of 10 GB",
    "❌ lint\n✅ tests",
    "\n    error: str | None\n    code: int",
    "Mean squared error: 0.25 on the test set",
    {"name": "dark mode", "status": False},
    {"last_build": {"status": "failed"}},
    {"/srv/a.log": {"content": "Error: disk full"}},
    "本次没有失败。",
    "同步失败：0",
    "Unable to attend: Bob, Alice",
    "Cannot come: bob@example.com and Alice Ng\nComing: Eve",
    "Claim rejected: the receipt is from last year",
    "orders rejected: none",
    "global _poll_timed_out",
    {"output": "Error: connection refused", "metadata": {"exit_code": 0}},
]


def short(value):
    return ascii(value)[:50]


@pytest.mark.parametrize(("kind", "result"), [(k, r) for k, results in FAILURES.items() for r in results], ids=short)
def test_a_failure_gets_its_kind(kind, result):
    error = classify(result)
    assert error is not None
    assert error.kind == kind


@pytest.mark.parametrize("result", SUCCESSES, ids=short)
def test_a_success_is_left_alone(result):
    assert classify(result) is None


@pytest.mark.parametrize("write", [json.dumps, repr, lambda value: json.dumps(value).encode()])
def test_a_value_reads_the_same_when_written_out(write):
    for kind, results in FAILURES.items():
        for result in results:
            if isinstance(result, dict):
                assert classify(write(result)).kind == kind, result
    for result in SUCCESSES:
        if isinstance(result, dict | list):
            assert classify(write(result)) is None, result


@pytest.mark.parametrize(
    "line",
    [
        "exit code: 2",
        "Exit code 2",
        "exit status 2",
        "exitcode: 2 (execution failed)",
        "Return code: 2",
        "[Command finished with exit code 2]",
        "[The command completed with exit code 2.]",
        "Process exited with code 2",
        "退出码：2",
    ],
)
def test_exit_codes_in_many_spellings_at_either_end(line):
    for text in (f"{line}\nsome output", f"some output\r\n{line}\r\n"):
        assert classify(text).message == "some output"
        assert classify(text.replace("2", "0")) is None


def test_a_file_that_ends_in_a_traceback_is_data_to_a_reading_tool():
    log = f"starting\n{traceback_of('KeyError: 1')}"
    assert classify(log, tool="read_file") is None
    assert classify(log, tool="run") is not None
    assert classify("Error: no such file", tool="read_file") is not None


def test_a_flag_makes_an_error():
    assert classify("the seat is sold out", failed=True).kind == "rejected"
    assert classify(None, failed=True).kind == "other"


@pytest.mark.parametrize("log", ["Error: connection refused", '{"error": "disk full"}', traceback_of("KeyError: 1")])
def test_a_client_that_flags_every_failure_is_believed(log):
    assert classify(log, tool="Bash", flags_all=True) is None
    assert classify(log, tool="Bash", failed=False) is not None


def test_an_exception_and_a_users_rule_outrank_a_missing_flag():
    assert classify(TimeoutError(), flags_all=True).kind == "timeout"
    assert classify("on hold", rules=[ErrorRule("hold", "queued")], flags_all=True).kind == "queued"


@pytest.mark.parametrize("failed", [None, True])
@pytest.mark.parametrize(
    "wrap",
    [
        "Exit code 141\n{}".format,
        "<returncode>141</returncode>\n<output>\n{}</output>".format,
        lambda output: {"output": output, "exit_code": 141},
        lambda output: {"stdout": output, "returncode": -13, "is_error": True},
        lambda output: json.dumps({"output": output, "metadata": {"exit_code": 141}}),
    ],
)
def test_after_a_closed_pipe_the_output_decides(wrap, failed):
    assert classify(wrap("a.py\nb.py\n"), failed=failed) is None
    assert classify(wrap("cat: a: No such file or directory\nb\n"), failed=failed).kind == "not_found"


def command_result(code, output):
    return json.dumps({"chunk_id": "a1", "wall_time_seconds": 0.1, "exit_code": code, "output": output})


@pytest.mark.parametrize("as_blocks", [False, True])
@pytest.mark.parametrize(
    ("status", "printed", "message"),
    [
        ("failed", [], "Script failed"),
        ("failed", ["Script error:\nReferenceError: x is not defined"], "ReferenceError: x is not defined"),
        ("completed", [command_result(1, "it broke")], "it broke"),
        ("completed", [*[command_result(0, "ok")] * 6, command_result(2, "it broke"), "done"], "it broke"),
        ("completed", [f'[{{"status":"fulfilled","value":{command_result(1, "it broke")}}}]'], "it broke"),
        ("completed", ['{"exit_code":1}'], "exit code 1"),
        ("completed", ["ls: cannot access 'a': Not a directory"], "ls: cannot access 'a': Not a directory"),
        ("completed", [command_result(0, command_result(1, "a saved result"))], None),
        ("completed", [command_result(1, "")], None),
        ("completed", ["Script failed"], None),
        ("completed", [], None),
    ],
)
def test_a_script_that_runs_commands(status, printed, message, as_blocks):
    parts = [f"Script {status}\nWall time 0.1 seconds\nOutput:\n", *printed]
    error = classify([{"type": "input_text", "text": part} for part in parts] if as_blocks else "\n".join(parts))
    assert (error and error.message) == message


@pytest.mark.parametrize(
    "wrap",
    [
        "Chunk ID: a1\nWall time: 0.1 seconds\nProcess exited with code 1\nOutput:\n{}".format,
        lambda output: {
            "llmContent": f"<untrusted_context>\nOutput: {output or '(empty)'}\nExit Code: 1\n"
            "Process Group PGID: 7\n</untrusted_context>",
            "returnDisplay": output,
        },
    ],
)
def test_a_shells_envelope_is_not_output(wrap):
    assert classify(wrap("it broke")).message == "it broke"
    assert classify(wrap("")) is None


def test_the_message_is_the_telling_line_and_short():
    assert classify("exit code: 2\nstep 1\nld: cannot find -lz\ncleaning up").message == "ld: cannot find -lz"
    assert classify(mcp_repr('It\'s "gone"', is_error=True)).message == 'It\'s "gone"'
    assert len(classify("Error: " + "long " * 1000).message) <= 300


def test_the_recorded_results(data_dir):
    rows = [json.loads(line) for line in (data_dir / "errors.jsonl").read_text(encoding="utf-8").splitlines()]
    judged = [(row, classify(row["result"], tool=row["tool"])) for row in rows if not row["ambiguous"]]
    errors = [(row, error) for row, error in judged if row["is_error"]]
    alarms = [error is not None for row, error in judged if not row["is_error"]]
    assert sum(error is not None for _, error in errors) >= 0.93 * len(errors) > 0
    assert sum(error is not None and error.kind == row["kind"] for row, error in errors) >= 0.8 * len(errors)
    assert sum(alarms) < 0.04 * len(alarms)
