"""A wrapped client's copies carry the bar, whatever they are given."""

import pytest

from statusbar import StatusBar
from tests.support.apis import bars_in
from tests.support.providers import AnthropicProvider, ResponsesProvider


@pytest.mark.parametrize("method", ["with_options", "copy"])
def test_an_openai_client_with_another_http_client(method):
    first, second = ResponsesProvider(), ResponsesProvider()
    client = getattr(StatusBar(max_steps=2).wrap(first.client()), method)(http_client=second.http())
    client.with_options(timeout=3).responses.create(model="scripted", input="Go.")
    assert (len(first.requests), len(bars_in(second.requests[0]))) == (0, 1)


def test_an_anthropic_client_with_other_middleware():
    server, seen = AnthropicProvider(), []
    client = StatusBar(max_steps=2).wrap(server.client())
    client = client.with_options(middleware=[lambda request, send: seen.append(request) or send(request)])
    client.messages.create(model="scripted", max_tokens=9, messages=[{"role": "user", "content": "Go."}])
    assert (len(seen), len(bars_in(server.requests[0]))) == (1, 1)
