"""The settings under which a Redis server can lose counts."""

from typing import Any

from redis import exceptions


def risks_of(connection: Any) -> list[str]:
    """List each risky setting with its cure. An account may be denied INFO or CONFIG, so the list may be partial."""
    found: dict[bytes, bytes] = {}
    for section in (b"persistence", b"memory"):
        found.update(line.partition(b":")[::2] for line in (_ask(connection, b"INFO", section) or b"").splitlines())
    words = _ask(connection, b"CONFIG", b"GET", b"*append*") or []
    if b"maxmemory" not in found:
        words += _ask(connection, b"CONFIG", b"GET", b"maxmemory*") or []
    found.update(zip(words[::2], words[1::2], strict=True))
    risks = []
    if found.get(b"aof_enabled") == b"0" or found.get(b"appendonly") == b"no":
        risks.append("it has no append-only file, so set appendonly yes and appendfsync always")
    elif found.get(b"appendfsync", b"always") != b"always":
        risks.append("it does not sync every write, so set appendfsync always")
    elif found.get(b"no-appendfsync-on-rewrite") == b"yes":
        risks.append("it does not sync while it rewrites its file, so set no-appendfsync-on-rewrite no")
    policy = found.get(b"maxmemory_policy") or found.get(b"maxmemory-policy", b"noeviction")
    if found.get(b"maxmemory") != b"0" and policy != b"noeviction":
        risks.append("it may evict keys, so set maxmemory-policy noeviction")
    return risks


def _ask(connection: Any, *words: bytes) -> Any:
    connection.send_command(*words)
    try:
        return connection.read_response()
    except exceptions.ResponseError:
        return None
