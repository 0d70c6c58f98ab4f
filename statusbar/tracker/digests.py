"""Short fingerprints, so that content can be compared without being kept. Stored journals depend on these bytes."""

import json
from typing import Any

try:
    # This is hashlib's own class. Importing hashlib loads OpenSSL, which would slow every hook.
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b

_encode = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":"), default=repr).encode


def canonical(value: Any) -> str:
    try:
        return _encode(value)
    except Exception:  # an object's own repr may raise anything
        return f"<{type(value).__name__}>"


def digest(text: str) -> str:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=10).hexdigest()


def digest_value(value: Any) -> str:
    return digest(value if isinstance(value, str) else canonical(value))
