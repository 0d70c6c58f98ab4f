"""Compressed requests, which some coding agents send."""

import gzip
import sys
import zlib
from importlib import import_module
from io import BytesIO
from typing import Any

from statusbar.installing import how_to_add
from statusbar.proxy.errors import ProxyError, too_large


def _zstd() -> Any:
    try:
        return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    except ImportError:
        raise ProxyError(415, "compressed_request", f"zstd needs the proxy extra: {how_to_add('proxy')}") from None


def decompress(body: bytes, encoding: str, limit: int) -> bytes:
    """Stops reading at the limit, so a small request cannot swell to fill the memory."""
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "zstd"):
        raise ProxyError(415, "compressed_request", "a request to the model may be compressed only with gzip or zstd")
    codec, damaged = (gzip, zlib.error) if encoding == "gzip" else (_zstd(), _zstd().ZstdError)
    try:
        with codec.open(BytesIO(body)) as file:
            content: bytes = file.read(limit + 1)
    except (OSError, EOFError, damaged):
        raise ProxyError(400, "bad_request", f"the body is not valid {encoding}") from None
    if len(content) > limit:
        raise too_large(limit)
    return content
