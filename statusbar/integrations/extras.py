"""Saying which extra to install. The words repeat `installing.py`, because an adapter imports only public names."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Put this around an integration's imports, so that a missing package names the extra that has it."""
    try:
        yield
    except ImportError as error:
        cure = f"in a checkout of agent-statusbar, run pip install '.[{extra}]'"
        raise ImportError(f"This integration needs the {extra} extra: {cure} ({error})") from error
