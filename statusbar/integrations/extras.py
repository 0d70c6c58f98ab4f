"""Saying which extra to install."""

from collections.abc import Iterator
from contextlib import contextmanager

from statusbar.installing import how_to_add


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Goes round an integration's imports."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"This needs the {extra} extra: {how_to_add(extra)} ({error})") from error
