"""Releasing the conversation of a session whose id ADK made up, once that session is gone from its memory.

Nothing on a session says who chose its id, so the service's two methods are wrapped to take note. They do no more.
"""

from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

from google.adk.sessions import InMemorySessionService

from statusbar import Conversation

# For each service, the sessions with such ids, and the conversation that each bar has for them.
_MADE_UP: WeakKeyDictionary[Any, dict[str, dict[int, Conversation]]] = WeakKeyDictionary()


@cache
def watch_sessions() -> None:
    create, delete = InMemorySessionService.create_session, InMemorySessionService.delete_session

    @wraps(create)
    async def create_session(service: Any, **given: Any) -> Any:
        session = await create(service, **given)
        if not given.get("session_id"):
            _MADE_UP.setdefault(service, {})[session.id] = {}
        return session

    @wraps(delete)
    async def delete_session(service: Any, **given: Any) -> None:
        await delete(service, **given)
        if given["session_id"] not in service.sessions.get(given["app_name"], {}).get(given["user_id"], ()):
            _MADE_UP.get(service, {}).pop(given["session_id"], None)

    InMemorySessionService.create_session, InMemorySessionService.delete_session = create_session, delete_session


def tie_to_session(context: Any, bar: Any, chat: Conversation) -> None:
    """A conversation that the user gave, or a subagent's, is not the session's."""
    service = context.session_service
    held = _MADE_UP.get(service, {}).get(context.session.id) if isinstance(service, InMemorySessionService) else None
    if held is not None and bar.current() is None and chat.make_temporary():
        held[id(bar)] = chat
