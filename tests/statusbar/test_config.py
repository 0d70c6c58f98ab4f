"""`statusbar.toml` as people save it, and what is said of a mistake in it."""

import pytest

from statusbar import StatusBar
from statusbar.config import LARGEST_FILE, read_config
from tests.support.chat import body, dials, last_bar, user

CLEAN = """\
language = "zh"  # 中文

[[quotas]]
tool = "dial"
limit = 3
per = "merchant"

[[error_rules]]
pattern = "打不通"
hint = '''
换个号码'''
"""
QUOTA = '[[quotas]]\ntool = "dial"\n'


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(content):
        (tmp_path / "statusbar.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return "statusbar.toml"

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n\n" + CLEAN.replace("\n[", "\n\n \n[").rstrip(),
    ],
    ids=["byte-order mark", "CRLF", "CR", "blank lines"],
)
def test_it_reads_like_a_clean_file(saved, content):
    assert read_config(saved(content)) == read_config(saved(CLEAN))
    bar = StatusBar.from_toml(saved(content))
    assert "换个号码" in last_bar(bar.project(body([user(), *dials("星巴克", content="打不通")])))


MISTAKES = [
    (QUOTA + "limt = 3", ", line 3: quotas[0].limt: unknown key; did you mean 'limit'?"),
    (QUOTA, ", line 1: quotas[0].limit: this key is required"),
    (QUOTA + 'limit = "3"', ", line 3: quotas[0].limit: expected a whole number, not '3'"),
    (f"{QUOTA}limit = 3\r\n\r\n{QUOTA}limit = true", ", line 7: quotas[1].limit: expected a whole number"),
    (QUOTA + "limit = 3\nmax_steps = 3", ", line 4: quotas[0].max_steps: unknown key here; it belongs above"),
    ('[quotas]\ntool = "dial"', ", line 1: quotas: expected a list of tables, each headed [[quotas]]"),
    ("\n[[quota]]", ", line 2: quota: unknown key; did you mean 'quotas'?"),
    ('language = "ZH"', ", line 1: language: expected 'en' or 'zh', not 'ZH'"),
    ("store = 1", ", line 1: store: expected a URL"),
    ('[[error_rules]]\npattern = "a"\nretryable = "no"', ", line 3: error_rules[0].retryable: expected true or false"),
    ('"\\u001b[2J" = 1', r": \x1b[2J: unknown key"),
    ('[[quotas]]\ntool = "di', ", line 2: not TOML (Unterminated string, where the file ends)"),
    ("\nlanguage = “zh”\n", ", line 2: not TOML (Invalid value): 'language = “zh”'"),
    ('language =\xa0"zh"\n', r'''not TOML (Invalid value): 'language =\xa0"zh"'''),
    (("\n" * 20_000 + "# 中文").encode("gbk"), ", line 20001: not UTF-8 text"),
    (CLEAN.encode("utf-16"), ", line 1: not UTF-8 text"),
    ("#" * (LARGEST_FILE + 1), ": larger than the limit of 1,000,000"),
    ("a = " + "[" * 30 + "]" * 30, ": nested deeper than the limit of 20"),
    ("a = " + "[" * 100_000, ": nested deeper than the limit of 20"),
    ("a." * 400_000 + "a = 1", ": nested deeper than the limit of 20"),
    ("max_steps = " + "9" * 5000, "digits"),
]


@pytest.mark.parametrize(("content", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_gets_the_file_and_the_place(saved, content, message):
    with pytest.raises(ValueError, match=r"^statusbar\.toml") as raised:
        StatusBar.from_toml(saved(content))
    assert message in str(raised.value)
