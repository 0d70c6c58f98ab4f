"""The examples of each release's manual run on today's code, as they were written, apart from those in breaks.toml."""

import json
import re
import traceback

import pytest

from tests.release.checkout import RELEASES, listed
from tests.release.programs import programs_of
from tests.support.providers import DIAL, AnthropicProvider, GeminiProvider, ResponsesProvider
from tests.support.proxy import Chat, on_loopback

PAGES = [(release, page) for release in RELEASES for page in programs_of(release) if page.endswith(".md")]
ROUTES = {
    "/completions": Chat,
    "/responses": ResponsesProvider,
    "/messages": AnthropicProvider,
    ":generateContent": GeminiProvider,
}


class DialsFourTimes:
    """A scripted model, in whichever API an example speaks."""

    provider = None

    def handle(self, request):
        if self.provider is None:
            (kind,) = [kind for route, kind in ROUTES.items() if request.url.path.endswith(route)]
            self.provider = kind(*[[DIAL]] * 4)
        return self.provider.handle(request)

    def run(self, code, page, namespace):
        """Some SDKs hand a tool's exception to the model, so an example that ends may still have failed."""
        self.provider = None
        exec(compile(code, page, "exec"), namespace)
        if self.provider:
            read = json.dumps(self.provider.contexts[-1])
            assert "3/3 calls" in read and "Not run: the limit of 3 calls" in read, read


@pytest.fixture
def model(monkeypatch):
    model = DialsFourTimes()
    with on_loopback(model.handle) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        for name in ("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
            monkeypatch.setenv(name, url)
        for name in ("OPENAI", "ANTHROPIC", "GOOGLE"):
            monkeypatch.setenv(f"{name}_API_KEY", "scripted")
        for name in ("OPENAI_API_BASE", "GOOGLE_GENAI_USE_VERTEXAI"):
            monkeypatch.delenv(name, raising=False)
        yield model


@pytest.mark.parametrize(("release", "page"), PAGES)
def test_a_pages_examples_run_unless_a_break_is_listed(release, page, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    signs = {number: one["sign"] for one in listed("breaks", release) for number in one["examples"].get(page, ())}
    namespace = {"__name__": "__main__"}
    for number, code in enumerate(programs_of(release)[page], 1):
        if number in signs:
            with pytest.raises(Exception) as raised:
                model.run(code, page, namespace)
            assert re.search(signs[number], "".join(traceback.format_exception(raised.value)))
        else:
            model.run(code, page, namespace)


@pytest.mark.parametrize(
    ("release", "page"),
    [(release, page) for release, page in PAGES if any(page in one["examples"] for one in listed("breaks", release))],
)
def test_a_broken_page_runs_after_the_upgrade_step(release, page, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = [step for one in listed("breaks", release) if page in one["examples"] for step in one["upgrade"]]
    namespace = {"__name__": "__main__"}
    for code in programs_of(release)[page]:
        for old, new in steps:
            code = code.replace(old, new)
        model.run(code, page, namespace)


def test_each_break_has_a_reason_and_names_real_examples(release):
    programs = programs_of(release)
    for one in listed("breaks", release):
        assert one["reason"]
        assert all(
            1 <= number <= len(programs[page]) for page, numbers in one["examples"].items() for number in numbers
        )
