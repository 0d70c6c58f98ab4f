"""Token counts for reports. No bar depends on them."""

from functools import cache
from threading import Thread

import tiktoken

# tiktoken panics on a million spaces in a row. A cut changes the count by a token or so.
_PIECE = 100_000


class VocabularyUnavailable(RuntimeError):
    pass


def _unavailable(cause: str) -> VocabularyUnavailable:
    return VocabularyUnavailable(
        f"tiktoken could not download its o200k_base vocabulary ({cause}). Run once with network "
        "access, or set TIKTOKEN_CACHE_DIR to a folder that tiktoken has filled on another machine."
    )


@cache
def _encoding() -> tiktoken.Encoding:
    try:
        return tiktoken.get_encoding("o200k_base")
    except (OSError, ValueError) as error:
        raise _unavailable(type(error).__name__) from error


def load_vocabulary(patience: float) -> None:
    """Raises VocabularyUnavailable after `patience` seconds at most, since tiktoken's download has no time limit."""
    outcome: list[VocabularyUnavailable | None] = []

    def load() -> None:
        try:
            _encoding()
            outcome.append(None)
        except VocabularyUnavailable as error:
            outcome.append(error)

    loader = Thread(target=load, daemon=True)
    loader.start()
    loader.join(patience)
    if problem := outcome[0] if outcome else _unavailable(f"no answer in {patience:g} seconds"):
        raise problem


def count_tokens(text: str) -> int:
    encode = _encoding().encode_ordinary
    return sum(len(encode(text[start : start + _PIECE])) for start in range(0, len(text), _PIECE))
