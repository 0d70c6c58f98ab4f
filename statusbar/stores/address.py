"""Store URLs. A URL can hold a password, so no message here repeats one, or any part that might be one."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

DEFAULT_TIMEOUT = 5.0

_REDIS = ("timeout", "retention", "prefix", "db", "username", "password")
_TLS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_cert_reqs", "ssl_check_hostname")
_POSTGRES = (
    *("timeout", "retention", "prefix", "host", "port", "dbname", "user", "password", "passfile", "service"),
    *("sslmode", "sslrootcert", "sslcert", "sslkey", "sslpassword", "sslcrl", "sslnegotiation", "gssencmode"),
    *("channel_binding", "require_auth", "target_session_attrs", "application_name", "options"),
)
_OPTIONS = {
    "memory": ("retention",),
    "sqlite": ("timeout", "retention"),
    "postgresql": _POSTGRES,
    "redis": _REDIS,
    "rediss": _REDIS + _TLS,
    "unix": _REDIS,
}
_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = {"timeout": "1h", "retention": "36500d"}


class Address(NamedTuple):  # not a dataclass, whose import would slow every hook's process
    scheme: str
    path: str  # a SQLite file or a Redis socket
    server: str  # host and port
    base: str  # the URL without its options
    options: Mapping[str, str]  # those left for the client library
    timeout: float
    retention: float | None
    prefix: str

    def __repr__(self) -> str:
        return f"<Address {self.scheme} {self.server or self.path}>"

    @classmethod
    def parse(cls, url: str) -> Self:
        scheme, separator, rest = url.strip().partition("://")
        scheme = "postgresql" if scheme.lower() == "postgres" else scheme.lower()
        if not separator or scheme not in _OPTIONS:
            raise ValueError(
                "A store URL starts with memory://, sqlite:///, postgresql://, redis://, rediss:// or unix://, "
                "as in 'sqlite:///state.db' or 'redis://localhost:6379/0'"
            )
        if "#" in rest:
            raise ValueError("A '#' in a store URL must be written as %23")
        place, _, query = rest.partition("?")
        path, server = _locate(scheme, place)
        options = _options(scheme, query)
        timeout, retention = (_duration(name, options.pop(name, None)) for name in ("timeout", "retention"))
        prefix = options.pop("prefix", "statusbar")
        if scheme == "postgresql" and not re.fullmatch(r"[A-Za-z0-9_.:-]{1,63}", prefix):
            raise ValueError("A PostgreSQL store's prefix names its schema: up to 63 letters, digits and _ . : -")
        return cls(scheme, path, server, f"{scheme}://{place}", options, timeout or DEFAULT_TIMEOUT, retention, prefix)


def quote(path: str) -> str:
    """A file's path for a store's URL or SQLite's own. Only these three characters mean anything there."""
    return path.replace("%", "%25").replace("?", "%3F").replace("#", "%23")


def unquote(text: str) -> str:
    if "%" not in text:
        return text
    from urllib import parse  # only when needed, as it would slow every hook's process

    return parse.unquote(text)


def _locate(scheme: str, place: str) -> tuple[str, str]:
    """The path and the server that a URL names."""
    if scheme == "memory":
        if place:
            raise ValueError("memory:// takes no host or path")
        return "", ""
    if scheme == "sqlite":
        if place == "/:memory:":
            raise ValueError("For a store in memory, use memory://")
        if not place.startswith("/") or place.endswith("/"):
            raise ValueError("A SQLite URL names a file: sqlite:///relative.db or sqlite:////absolute/path.db")
        return unquote(place[1:]), ""
    if scheme == "postgresql":
        return "", _postgres_server(place)
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(f"{scheme}://{place}")
        if scheme == "unix":
            if parts.path and not parts.hostname:
                return unquote(parts.path), ""
        elif parts.hostname and re.fullmatch(r"/?[0-9]*", parts.path):
            host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            return "", f"{host}:{parts.port or 6379}"
    except ValueError:
        pass  # its message quotes the "port", which is often the start of an unescaped password
    raise ValueError(
        "A Redis URL is redis://[user:password@]host[:port][/db] or unix:///path/to/socket; "
        "percent-encode any of / ? # @ [ ] in the password"
    )


def _postgres_server(place: str) -> str:
    from urllib.parse import urlsplit

    try:
        parts = urlsplit(f"postgresql://{place}")
        server = parts.netloc.rpartition("@")[2]
        if re.fullmatch(r"(/[^/@]*)?", parts.path) and "," not in server and parts.port != 0:
            return unquote(server) or "the host that its settings name"
    except ValueError:
        pass  # its message quotes the "port", which is often the start of an unescaped password
    raise ValueError(
        "A PostgreSQL URL is postgresql://[user[:password]@][host][:port][/database], with one host; "
        "percent-encode any of / ? # @ [ ] in the password"
    )


def _options(scheme: str, query: str) -> dict[str, str]:
    known = _OPTIONS[scheme]
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, value = map(unquote, pair.partition("=")[::2])
        if name not in known:
            from difflib import get_close_matches

            guess = "".join(f" (did you mean {match}?)" for match in get_close_matches(name, known, n=1))
            raise ValueError(f"The store URL has an unknown option{guess}; {scheme}:// takes {', '.join(known)}")
        if name in options or not value:
            raise ValueError(f"The store URL's option {name} needs exactly one value")
        options[name] = value
    return options


def _duration(name: str, text: str | None) -> float | None:
    if text is None:
        return None
    if not 0 < _seconds(text) <= _seconds(_LONGEST[name]):
        raise ValueError(
            f"The store URL's {name} must be a time above zero and at most {_LONGEST[name]}: "
            "a number of seconds, or a number with ms, s, m, h or d"
        )
    return _seconds(text)


def _seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]*\.?[0-9]+)(ms|s|m|h|d|)", text)
    return float(match[1]) * _UNITS[match[2]] if match else 0
