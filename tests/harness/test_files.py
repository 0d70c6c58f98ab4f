import os

import pytest

from harness import file_tools
from statusbar import classify


@pytest.fixture
def root(tmp_path):
    (tmp_path / "work" / "src").mkdir(parents=True)
    (tmp_path / "work" / "src" / "a.py").write_text("one\nTwo 退款\nthree\n")
    (tmp_path / "work-private").mkdir()
    (tmp_path / "work-private" / "secret.txt").write_text("hidden two")
    return tmp_path / "work"


@pytest.fixture
def call(results, root):
    return lambda name, **arguments: results(file_tools(root), (name, arguments))[0]


def test_write_then_read_list_and_search_in_one_turn(results, root):
    assert results(
        file_tools(root),
        ("write_file", {"path": "new/b.txt", "content": "two\n"}),
        ("read_file", {"path": "new/b.txt"}),
        ("list_files", {}),
        ("search_files", {"text": "TWO"}),
        ("search_files", {"text": "退款", "glob": "**/*.py"}),
        ("read_file", {"path": str(root / "src/a.py"), "start_line": 2, "max_lines": 1}),
    ) == [
        "wrote 4 bytes to new/b.txt",
        "new/b.txt, lines 1-1 of 1:\ntwo",
        "new/\nsrc/",
        "2 matches\nnew/b.txt:1: two\nsrc/a.py:2: Two 退款",
        "1 matches\nsrc/a.py:2: Two 退款",
        f"{root}/src/a.py, lines 2-2 of 3:\nTwo 退款",
    ]


@pytest.mark.parametrize(
    "path",
    ["../work-private/secret.txt", "{private}/secret.txt", "file", "folder/secret.txt", "dangling", "loop/../file"],
)
def test_no_path_leads_out_of_the_workspace(results, root, path):
    private = root.parent / "work-private"
    (root / "file").symlink_to(private / "secret.txt")
    (root / "folder").symlink_to(private)
    (root / "dangling").symlink_to(private / "new.txt")
    (root / "loop").symlink_to(root / "loop")
    path = path.format(private=private)
    *refused, search = results(
        file_tools(root),
        ("read_file", {"path": path}),
        ("write_file", {"path": path, "content": "changed"}),
        ("list_files", {"path": path}),
        ("search_files", {"text": "hidden", "path": path}),
        ("search_files", {"text": "hidden"}),
    )
    assert all("outside the workspace" in text and classify(text).kind == "permission" for text in refused)
    assert search.startswith("0 matches")
    assert {file.name: file.read_text() for file in private.iterdir()} == {"secret.txt": "hidden two"}


def test_a_symlink_that_stays_inside_works(call, root):
    (root / "alias").symlink_to(root / "src")
    assert "three" in call("read_file", path="alias/a.py")


def test_a_byte_order_mark_and_crlf_read_like_a_clean_file(call, root):
    clean = call("read_file", path="src/a.py")
    (root / "src/a.py").write_bytes("one\r\nTwo 退款\r\nthree\r\n".encode("utf-8-sig"))
    assert call("read_file", path="src/a.py") == clean


@pytest.mark.parametrize(
    ("path", "cause"),
    [("none", "No such file"), ("src", "is a directory"), ("binary", "UTF-8"), ("pipe", "regular"), ("big", "limit")],
)
def test_what_cannot_be_read_says_why(call, root, path, cause):
    (root / "binary").write_bytes(b"\x89PNG\0")
    os.mkfifo(root / "pipe")
    with open(root / "big", "wb") as big:
        big.truncate(10_000_001)
    text = call("read_file", path=path)
    assert text.startswith("Error: ")
    assert cause in text
    assert "3 files skipped" in call("search_files", text="x")


def test_a_search_says_when_it_stops_early(call, root):
    (root / "many").write_text("hit\n" * 500)
    assert call("search_files", text="hit").startswith("first 100 matches, of more")


def test_text_that_cannot_be_saved_leaves_the_file_as_it_was(root):
    with pytest.raises(ValueError, match=r"unicode|surrogate"):
        file_tools(root)[-1].run(path="src/a.py", content="\ud800")
    assert (root / "src/a.py").read_text().startswith("one")


@pytest.mark.parametrize(
    ("path", "glob", "count"),
    [
        (".", "src/**/*.py", 2),
        (".", "./src/sub/*.py", 1),
        ("src", "sub/*.py", 1),
        ("src/a.py", "*.py", 1),
        (".", "*.md", 0),
    ],
)
def test_a_glob_means_what_it_does_in_other_tools(call, root, path, glob, count):
    (root / "src/sub").mkdir()
    (root / "src/sub/b.py").write_text("one")
    assert call("search_files", text="one", path=path, glob=glob).startswith(f"{count} matches")


def test_braces_in_a_glob_are_not_reported_as_no_matches(call):
    assert classify(call("search_files", text="one", glob="*.{py,md}")).kind == "invalid_arguments"
