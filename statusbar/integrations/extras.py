"""Saying which extra to install."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Goes round an integration's imports."""
    try:
        yield
    except ImportError as error:
        cure = f"in a checkout of agent-statusbar, run pip install '.[{extra}]'"
        raise ImportError(f"This needs the {extra} extra: {cure} ({error})") from error
