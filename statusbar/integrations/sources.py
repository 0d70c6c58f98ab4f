"""What an adapter is given: a bar or one conversation, and perhaps a way to tell each run's tenant."""

from collections.abc import Callable
from typing import Any
from uuid import UUID

from statusbar import Conversation, StatusBar

Name = str | int | UUID | None
Tenant = Name | Callable[[Any], Name]


class Source:
    def __init__(self, bar: StatusBar | Conversation, tenant: Tenant) -> None:
        if not isinstance(bar, StatusBar | Conversation):
            raise TypeError(f"an adapter takes a StatusBar or one of its conversations, not {type(bar).__name__}")
        if tenant is not None and isinstance(bar, Conversation):
            raise TypeError(
                "tenant= cannot be used with a conversation, which already has its tenant. "
                "Pass the bar instead, or use bar.conversation(id, tenant=...)"
            )
        self.bar, self._tenant = bar, tenant

    def tenant(self, context: Any) -> Name:
        """`context` is the object that the user gave the framework for this run."""
        return self._tenant(context) if callable(self._tenant) else self._tenant

    def current(self, id: object, context: Any) -> Conversation | None:
        return self.bar.current(None if id is None else str(id), tenant=self.tenant(context))
