"""The manual's examples run, against a scripted model on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.chat import answer, asks, call, completion, stream_events
from tests.support.docs import ROOT, marked_blocks, outputs

PAGES = ["README.md", *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md"))]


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


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", (ROOT / page).read_text(encoding="utf-8"))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def test_the_home_page_lists_every_page():
    home = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    others = [page.removeprefix("docs/") for page in PAGES[1:] if page != "docs/index.md"]
    assert [page for page in others if f"({page})" not in home] == []


def test_the_readme_opens_with_a_bar_and_a_refusal_that_its_example_prints():
    shown = outputs("README.md")[0]  # test_examples_run compares this with what is printed
    assert "<agent_status>" in shown and "Not run: " in shown
