"""Running `statusbar replay` on files that a test writes."""

import json

import pytest
import tiktoken
from typer.testing import CliRunner

from statusbar import tokens
from statusbar.cli import app
from tests.support.apis import strings_in
from tests.support.chat import BAR
from tests.support.docs import ROOT

TRACE = ROOT / "tests/harness/fixtures/trace-v1.jsonl"
THREE_DIALS = '[[quotas]]\ntool = "dial"\nlimit = 3\nper = "merchant"\n'


@pytest.fixture
def byte_tokens(monkeypatch):
    """A real tiktoken encoding with one token a byte, so that nothing is downloaded and sums are easy to check."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("bytes", pat_str=r"[\s\S]{1,64}", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tokens, "_encoding", lambda: encoding)


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


class Replayer:
    def __init__(self, folder):
        self.folder = folder

    def save(self, content, name="run.json"):
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1, ensure_ascii=False)
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode("utf-8", "backslashreplace"))
        return path

    def __call__(self, source, *flags, config=None):
        """`source` is a path, or what to save in a file."""
        path = source if hasattr(source, "exists") else self.save(source)
        if config is not None:
            flags = (*flags, "--config", self.save(config, "statusbar.toml"))
        return CliRunner().invoke(app, ["replay", *map(str, (path, *flags))], catch_exceptions=False)

    def json(self, source, *flags, config=None):
        result = self(source, "--json", *flags, config=config)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def run(self, source, *flags, config=None):
        (run,) = self.json(source, *flags, config=config)["runs"]
        return run

    def error(self, source, *flags, config=None):
        result = self(source, "--json", *flags, config=config)
        assert (result.exit_code, result.stdout) == (2, "")
        return result.stderr.replace(f"{self.folder}/", "")


def whole_bars(request):
    """Every bar in a request of any API, with its tags."""
    return [bar for text in strings_in(request) for bar in BAR.findall(text)]
