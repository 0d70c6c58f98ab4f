"""The manual's examples run, against a scripted model on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from statusbar import StatusBar
from tests.support.chat import answer, asks, call, completion, stream_events
from tests.support.docs import PAGES, ROOT, marked_blocks, outputs, settings_examples
from tests.support.links import broken_links

# The other pages link to the manual, so their links are checked too.
LINKING = [*PAGES, "CHANGELOG.md"]
LINKING += sorted(
    str(page.relative_to(ROOT)) for top in ("examples", "benchmarks") for page in (ROOT / top).rglob("*.md")
)


class KeepsDialling(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        offered = '"dial"' in json.dumps(request.get("tools"))
        refused = "Not run" in json.dumps(request["messages"][-1])
        message = asks(call("dial", merchant="Acme")) if offered and not refused else answer()
        streamed = request.get("stream")
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        self.wfile.write(b"".join(stream_events(message)) if streamed else json.dumps(completion(message)).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def model_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), KeepsDialling) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


@pytest.mark.parametrize("page", [page for page in PAGES if marked_blocks(page)])
def test_examples_run(page, model_url, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", model_url)
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    namespace = {"__name__": "__main__"}
    for (tested_in, code), output in zip(marked_blocks(page), outputs(page), strict=True):
        if tested_in:
            assert page in (ROOT / tested_in).read_text(encoding="utf-8")
        else:
            exec(compile(code, page, "exec"), namespace)
            printed = capsys.readouterr().out
            assert output is None or printed.strip() == output.strip()


@pytest.mark.parametrize("page", [page for page in PAGES if settings_examples(page)])
def test_settings_examples_make_a_bar(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in settings_examples(page):
        (tmp_path / "statusbar.toml").write_text(text, encoding="utf-8")
        StatusBar.from_toml()


@pytest.mark.parametrize("page", LINKING)
def test_links_lead_to_a_file_and_a_heading(page):
    assert broken_links(ROOT / page) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# A `chat.admit` call\n\n```\n# Code\n```\n")
    right = ["other.md", "other.md#a-chatadmit-call", "#top", "https://example.com/#nowhere"]
    wrong = ["gone.md", "other.md#code", "other.md#top", "#bottom"]
    links = " ".join(f"[a]({link})" for link in right + wrong)
    (tmp_path / "page.md").write_text(f"# Top\n\n`[code](gone.md)`\n\n| Table |\n|---|\n| {links} |\n")
    assert broken_links(tmp_path / "page.md") == wrong


def test_the_navigation_lists_every_page_once():
    def leaves(node):
        children = node.values() if isinstance(node, dict) else node
        return [node] if isinstance(node, str) else [leaf for child in children for leaf in leaves(child)]

    listed = leaves(yaml.load((ROOT / "mkdocs.yml").read_text(encoding="utf-8"), yaml.BaseLoader)["nav"])
    assert sorted(listed) == sorted([*[page.removeprefix("docs/") for page in PAGES[1:]], "repository/CHANGELOG.md"])


def test_the_home_page_lists_every_page():
    home = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    others = [page.removeprefix("docs/") for page in PAGES[1:] if page != "docs/index.md"]
    assert [page for page in others if f"({page})" not in home] == []


def test_the_readme_opens_with_a_bar_and_a_refusal_that_its_example_prints():
    shown = outputs("README.md")[0]  # test_examples_run compares this with what is printed
    assert "<agent_status>" in shown and "Not run: " in shown
