"""Token counts for reports. No bar depends on them."""

from functools import cache

import tiktoken


class VocabularyUnavailable(RuntimeError):
    pass


@cache
def _encoding() -> tiktoken.Encoding:
    try:
        return tiktoken.get_encoding("o200k_base")
    except (OSError, ValueError) as error:
        raise VocabularyUnavailable(
            f"tiktoken could not download its o200k_base vocabulary ({type(error).__name__}). Run once with network "
            "access, or set TIKTOKEN_CACHE_DIR to a folder that tiktoken has filled on another machine."
        ) from error


def count_tokens(text: str) -> int:
    return len(_encoding().encode_ordinary(text))
