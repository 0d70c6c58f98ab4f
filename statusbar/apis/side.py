"""What the billed routes that carry no bar have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

from statusbar.apis.base import Json, StreamReader
from statusbar.apis.billing import Billing, Terms
from statusbar.prices import Billed
from statusbar.turns import Call, Item


class LatestFields(StreamReader):
    """Only the usage is wanted of these streams, so the latest value of each field is all that is kept."""

    def __init__(self, inside: str = "") -> None:
        """`inside` is the field of an event that holds the reply, if the event itself is not a part of it."""
        super().__init__(lambda _: Item("other"))
        self._inside = inside
        self._body: Json = {}

    def feed(self, event: Json) -> Sequence[Call]:
        if isinstance(fields := event.get(self._inside) if self._inside else event, dict):
            self._body.update({key: value for key, value in fields.items() if value is not None})
        return ()

    def body(self) -> Json:
        return self._body


class SideRoute(Billing):
    def capped(self, request: Mapping[str, Any], cap: int, provider: str) -> dict[str, Any]:
        """Most of these routes have no cap. Their terms are `uncappable`, so the budget never asks for one."""
        return dict(request)

    def steps(self, request: Mapping[str, Any]) -> int:
        return 0

    def with_usage(self, request: Json) -> Json:
        """The request, asking for usage where a stream has none unless asked."""
        return request

    def unfinished(self, body: Json) -> str:
        """The id by which the rest of the reply may be fetched, if the model is still at work."""
        return ""

    def stream_reader(self) -> StreamReader:
        return LatestFields()


class Unseen(SideRoute):
    """The provider bills work that goes on after the request, and that nothing here can bound or count."""

    def __init__(self, what: str, cure: str = "") -> None:
        self.what = what
        self.cure = cure or "send it straight to the provider with a client that is not wrapped"

    def terms(self, request: Mapping[str, Any]) -> Terms:
        return Terms(cap=0)

    def billed(self, request: Mapping[str, Any], body: Mapping[str, Any]) -> list[Billed]:
        return []


def uncappable(model: str, output: int, **others: Any) -> Terms:
    """A request that goes only if the budget can pay for this much output, since it cannot be asked for less."""
    return Terms(model=model, cap=output, least=output, **others)
