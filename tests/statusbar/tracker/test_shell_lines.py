"""Here-documents, exit codes and written files, with real Bash as the judge."""

import itertools
import shutil
import subprocess

import pytest

from statusbar import StatusBar
from statusbar.tracker import files
from statusbar.tracker.commands import hidden_by, times_run
from statusbar.tracker.events import HIDES_ALL, HIDES_CODE, HIDES_FAILURE

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="bash is not on PATH")

OPENINGS = ["<<END", "<<'END'", '<< "END"', "<<E\\ND", "<<-END", "<<E'N'D"]
BODIES = [
    "ENDPOINT=1\ngit push",
    " END\nEND \ngit push",
    "cat <<END2\nx\nEND2\ngit push",
    "it's \"(\n$(git push)",
    "a\\\nEND\ngit push",
    "\tEND\ngit push",
]
SURROUNDINGS = [
    "cat {0} 2>&1 | tail -3\n{1}\nEND\ngit push",
    "cat {0} >/dev/null && git push; true # don't\n{1}\nEND",
    'echo "$(cat {0}\n{1}\nEND\n)" "<<X" $((1<<2))\ngit push',
    "cat {0} <<'TWO'\n{1}\nEND\ngit push\nTWO",
    "if true; then cat {0}|cat; fi\n{1}\nEND",
]


def bash(line, folder, check=False):
    return subprocess.run(["bash", "-c", line], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=check)


@pytest.mark.parametrize("around", SURROUNDINGS)
def test_a_here_document_ends_where_bash_ends_it(around, tmp_path):
    for opening, body in itertools.product(OPENINGS, BODIES):
        line, pushes = around.format(opening, body), tmp_path / "pushes"
        pushes.write_text("")
        bash(f"git() {{ echo >> pushes; }}\n{line}", tmp_path)
        assert times_run("git push", line) == len(pushes.read_text()), line


@pytest.mark.parametrize(
    ("line", "hidden"),
    [
        ("pytest", ""),
        ("cd . && X=1 pytest -q 2>&1", ""),
        ("ls; echo x | pytest $(true) > log\n", ""),
        ("(cd . && pytest)", ""),
        ("bash -c 'true && pytest'", ""),
        ("pytest &&\n ls", HIDES_FAILURE),
        ("set -eo pipefail; pytest | tail", HIDES_FAILURE),
        ("pytest 2>&1 | tee log | tail -5", HIDES_CODE),
        ("set -o pipefail; bash -c 'pytest | tail'", HIDES_CODE),
        ("pytest; echo $?", HIDES_CODE),
        ("pytest || true", HIDES_CODE),
        ("true || pytest", HIDES_CODE),
        ("! pytest", HIDES_CODE),
        ("pytest &", HIDES_CODE),
        ("echo $(pytest)", HIDES_CODE),
        ("pytest | head", HIDES_ALL),
        ("pytest\nls", HIDES_ALL),
        ("pytest | tail; pytest | tail", HIDES_ALL),
        ("if pytest; then ls; fi", HIDES_ALL),
    ],
)
def test_a_success_is_taken_for_the_commands_only_where_bash_would_pass_on_its_failure(line, hidden, tmp_path):
    code = bash(f"pytest() {{ return 1; }}; export -f pytest\n{line}", tmp_path).returncode
    assert hidden_by("pytest", line) == hidden and (code != 0) == (hidden in ("", HIDES_FAILURE))


@pytest.mark.parametrize(
    "line",
    [
        "sed -i s/a/b/ a.py src/b.py",
        "sed -E -i -e s/a/b/ -e s/c/d/ a.py",
        "cd src && sed --in-place 's/a/b/' b.py",
        "sed -n /a/p a.py 2>&1",
        "cat > src/new.py <<'END'\necho x > a.py\nEND",
        "cat <<END | tee -a a.py >/dev/null\nx\nEND",
        "printf 'x\\n' >> ./a.py; echo oops >&2",
        "cat a.py > ../outside; echo 'x > a.py'",
    ],
)
def test_the_files_that_a_line_edits(line, tmp_path):
    (project := tmp_path / "project").joinpath("src").mkdir(parents=True)
    for name in ("a.py", "src/b.py"):
        (project / name).write_text("a")
    bash(line, project, check=True)
    changed = {path for path in project.rglob("*.py") if path.read_text() != "a"}
    assert {project / path for path in files.written_by("Bash", {"command": line})} == changed


@pytest.mark.parametrize(
    ("line", "output", "flag", "fails"),
    [
        ("pytest | tail -2", "FAILED a.py::t - assert 0\n\x1b[31m1 failed\x1b[0m, 2 passed in 0.1s", False, True),
        ("go test ./... | tail -2", "ok  \tb\t0.002s\nFAIL", False, True),
        ("npm test 2>&1 | tail", "Tests:       1 failed, 2 passed, 3 total\nTime: 1 s", False, True),
        ("go test ./...", "Exit code 1\n--- FAIL: TestA (0.00s)\n" + "    a_test.go:5: no\n" * 60 + "FAIL", True, True),
        ("go test", "--- FAIL: TestA (0.00s)\n    a_test.go:5: no\nFAIL\nexit status 1\nFAIL\ta\t0.002s", True, True),
        ("go test ./...", "Exit code 1\n./a.go:3:2: undefined: x\nFAIL\ta [build failed]\nFAIL", True, True),
        ("cat test.log | tail", "1 failed, 2 passed in 0.1s", False, False),
        ("pytest | tail", "3 passed, 1 xfailed in 0.1s", False, False),
    ],
)
def test_failing_tests_are_known_whatever_the_exit_code(line, output, flag, fails):
    chat = StatusBar().conversation()
    chat.record("Bash", {"command": line}, output, failed=flag)
    assert ("error test_failure" in chat.next_bar()) == fails


@pytest.mark.parametrize("line", ["git ls-files | xargs sed -i s/a/b/", 'cd "$(pwd)" && sed -i s/a/b/ $(ls)'])
def test_an_edit_of_files_that_the_line_does_not_name_is_still_an_edit(line):
    assert files.written_by("Bash", {"command": line}) == ["*"]
