"""What the wrappers of the SDKs' clients share."""

from collections.abc import Callable
from typing import Any


def rewrapping_copies(client: Any, wrap: Callable[[Any], Any]) -> Any:
    """Wrap each copy of this client again, since a copy with its own HTTP client or middleware would lose the bar."""

    def copy(**options: Any) -> Any:
        return wrap(type(client).copy(client, **options))

    client.copy = client.with_options = copy
    return client
