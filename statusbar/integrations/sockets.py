"""A budget cannot see what is sent over a WebSocket, so it gets the chance to refuse before one is opened."""

from functools import reduce, wraps
from typing import Any

from statusbar.conversation.requester import Requester


def asking_first(resource: Any, requester: Requester, *paths: str) -> Any:
    """Wrap the `connect` method at each dotted path below the resource. The empty path is the resource itself."""
    for path in paths if requester.runtime.needs_usage else ():
        owner = reduce(lambda one, name: getattr(one, name, None), filter(None, path.split(".")), resource)
        if hasattr(owner, "connect"):
            owner.connect = _asking(owner.connect, requester)
    return resource


def _asking(connect: Any, requester: Requester) -> Any:
    @wraps(connect)
    def asking(*args: Any, **kwargs: Any) -> Any:
        from statusbar.apis.routes import SOCKET

        requester.aside({}, SOCKET)
        return connect(*args, **kwargs)

    return asking
