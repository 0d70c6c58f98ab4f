"""`OpenAI` and `AsyncOpenAI`, and their Azure forms."""

from typing import Any

from openai import AsyncOpenAI, OpenAI

from statusbar.dialects import APIS, dialect_for
from statusbar.integrations.http import carrying_bar
from statusbar.ledger.ledger import Ledger


def wrap(client: Any, ledger: Ledger) -> OpenAI | AsyncOpenAI:
    if not isinstance(client, OpenAI | AsyncOpenAI):
        raise TypeError(f"wrap the client itself, such as OpenAI(), not {type(client).__name__}")
    dialects = [dialect_for(api) for api in APIS if api.startswith("openai")]
    # The SDK has no middleware, and `parse` and `with_options` would slip past a patched method.
    return client.with_options(http_client=carrying_bar(client._client, ledger, dialects))
