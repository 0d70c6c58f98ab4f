"""The examples of the API pages, run against scripted servers."""

import pytest

from tests.support.apis import bars_in
from tests.support.chat import Scripted, answer, asks, call
from tests.support.docs import blocks
from tests.support.providers import DIAL, AnthropicProvider, GeminiProvider, ResponsesProvider


@pytest.mark.parametrize(
    ("page", "constructor", "server"),
    [
        ("docs/reference/anthropic.md", "Anthropic()", AnthropicProvider),
        ("docs/reference/gemini.md", "genai.Client()", GeminiProvider),
    ],
)
def test_the_example_stops_at_the_limit(page, constructor, server):
    provider = server(*[[DIAL]] * 4)
    (code,) = blocks(page)
    exec(code.replace(constructor, "scripted"), {"scripted": provider.client()})
    assert "3/3" in bars_in(provider.contexts[-1])[-1] and "Not run" in str(provider.contexts[-1][-1])


def test_the_openai_examples_stop_at_the_limit():
    chat = Scripted(lambda request: answer() if request["messages"][8:] else asks(call("dial", merchant="Acme")))
    first, *others = blocks("docs/reference/openai.md")
    exec(first.replace("OpenAI()", "scripted"), namespace := {"scripted": chat.client()})
    assert "Not run" in chat.requests[-1]["messages"][-1]["content"]
    for code in others:
        provider = ResponsesProvider(*[[DIAL]] * 4)
        namespace["bar"].forget("ticket-42")
        namespace["client"] = namespace["chat"].wrap(provider.client())
        exec(code, namespace)
        assert "3/3" in bars_in(provider.contexts[-1])[-1] and "Not run" in provider.contexts[-1][-1]["output"]
