"""Wrapping the methods with which HTTP libraries send a request, so that `retries.py` sees each attempt.

They are wrapped once a call has a budget of tokens or dollars, and do nothing outside the `with` block of such a call.
"""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from threading import RLock
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakSet

from statusbar.conversation.retries import Attempt, Request, attempt_at


class _Sender(NamedTuple):
    cls: str
    methods: tuple[str, ...]  # the first that the class has is wrapped
    describe: Callable[..., Request]
    is_async: bool


def _of_httpx(request: Any, **options: Any) -> Request:
    return Request(request.method, str(request.url), getattr(request, "_content", None))  # a streamed body has none


def _of_httpcore(request: Any) -> Request:
    body = getattr(request.stream, "_stream", None)
    return Request(request.method.decode(), request.url.target.decode(errors="replace"), body)


def _of_botocore(request: Any) -> Request:
    return Request(request.method, request.url, request.body)


def _of_aiohttp(method: str, str_or_url: object, **options: Any) -> Request:
    return Request(method, str(str_or_url), options.get("data") or options.get("json"))


_HTTPX = (
    _Sender("Client", ("_send_single_request", "send"), _of_httpx, False),
    _Sender("AsyncClient", ("_send_single_request", "send"), _of_httpx, True),
)
# An httpx transport may retry by itself, and then only the layer below it sees each attempt.
_HTTPCORE = (
    _Sender("ConnectionPool", ("handle_request",), _of_httpcore, False),
    _Sender("AsyncConnectionPool", ("handle_async_request",), _of_httpcore, True),
)
_SENDERS = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "httpcore": _HTTPCORE,
    "httpcore2": _HTTPCORE,
    "botocore.httpsession": (_Sender("URLLib3Session", ("send",), _of_botocore, False),),
    "aiohttp": (_Sender("ClientSession", ("_request",), _of_aiohttp, True),),
}
_OURS: WeakSet[Callable[..., Any]] = WeakSet()
_WRAPPING = RLock()


def wrap_http_libraries() -> list[str]:
    """Return the classes that have no method which we know. No library is imported here.

    This runs for each call, because a test's patch that is undone may take our wrapper with it.
    """
    with _WRAPPING:
        if _ON_IMPORT not in sys.meta_path and PathFinder in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _ON_IMPORT)
        return [cls for name in _SENDERS for cls in _wrap(name, sys.modules.get(name))]


def _wrap(name: str, module: ModuleType | None) -> list[str]:
    unknown = []
    for sender in _SENDERS[name]:
        if not isinstance(cls := getattr(module, sender.cls, None), type):
            continue
        if (method := next((one for one in sender.methods if hasattr(cls, one)), None)) is None:
            unknown.append(f"{name}.{sender.cls}")
        elif inspect.isfunction(send := getattr(cls, method)) and not _is_wrapped(send):  # a mock is left as it is
            setattr(cls, method, _watched(send, sender))
    return unknown


def _is_wrapped(send: Callable[..., Any]) -> bool:
    return inspect.unwrap(send, stop=_OURS.__contains__) in _OURS


def _watched(send: Callable[..., Any], sender: _Sender) -> Callable[..., Any]:
    def attempt_of(args: Sequence[Any], kwargs: dict[str, Any]) -> Attempt | None:
        return attempt_at(lambda: sender.describe(*args, **kwargs))

    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (attempt := attempt_of(args, kwargs)) is None:
            return send(self, *args, **kwargs)
        attempt.pay()
        with attempt:
            return attempt.answered(send(self, *args, **kwargs))

    async def awatched(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (attempt := attempt_of(args, kwargs)) is None:
            return await send(self, *args, **kwargs)
        await attempt.apay()
        with attempt:
            return attempt.answered(await send(self, *args, **kwargs))

    wrapper: Any = wraps(send)(awatched if sender.is_async else watched)
    wrapper.__signature__ = inspect.signature(send)  # respx reads the names of the arguments
    _OURS.add(wrapper)
    return wrapper  # type: ignore[no-any-return]


class _WrappingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _wrap(self.name, module)


class _OnImport:
    """A framework may import its provider's SDK only as it sends its first request, which is inside the call."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _SENDERS else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _WrappingLoader(name, spec.loader.path)
        return spec


_ON_IMPORT = _OnImport()
