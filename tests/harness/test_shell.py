import os
import select

from harness import shell_tool
from statusbar import Calls, Prerequisite, StatusBar, classify


def test_the_exit_code_comes_first_and_the_bar_reads_it(tmp_path):
    (tmp_path / "work").mkdir()
    shell = shell_tool(tmp_path / "work").run
    assert shell(command="pwd; cat") == f"exit code: 0\n{tmp_path / 'work'}"
    assert classify(shell(command="echo error")) is None
    assert shell(command="echo out; echo err >&2; exit 3") == "exit code: 3\nout\nerr"
    assert classify(shell(command="no-such-program")).kind == "dependency"


def test_the_time_limit_ends_the_command_and_its_children(tmp_path):
    os.mkfifo(tmp_path / "held")
    held = os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)
    text = shell_tool(tmp_path, timeout=1).run(command="echo begun; sleep 60 > held & wait")
    assert text.startswith("exit code: 124")
    assert text.endswith("begun")
    assert classify(text).kind == "timeout"
    # The pipe reads as closed only once the child that held it has gone.
    assert select.select([held], [], [], 10)[0]
    assert os.read(held, 1) == b""
    os.close(held)


def test_endless_output_is_stopped(tmp_path):
    assert "The output passed" in shell_tool(tmp_path).run(command="yes")[:100]


def test_keys_stay_out_of_the_commands_environment(tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "MY_TOKEN", "MY_COLOUR"):
        monkeypatch.setenv(name, name.lower())
    text = shell_tool(tmp_path, hide_env=["MY_TOKEN"]).run(command='echo "$OPENAI_API_KEY$MY_TOKEN$MY_COLOUR"')
    assert text == "exit code: 0\nmy_colour"


def test_a_prerequisite_follows_a_commands_exit_code(play, tmp_path):
    check, send = [("shell", {"command": command}) for command in ("cat ready", "mkdir sent")]
    rule = Prerequisite("shell", command="mkdir", after=Calls("shell", command="cat"))
    script = [check, send, ("shell", {"command": "touch ready"}), check, send, "done"]
    result, _ = play(script, [shell_tool(tmp_path)], bar=StatusBar(rules=[rule]))
    assert result.state.refused == 1 and "failed" in result.messages[5]["content"] and (tmp_path / "sent").exists()
