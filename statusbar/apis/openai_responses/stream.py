"""Adding up a Responses stream. Every item comes whole when it is done, so the deltas are not needed."""

from collections.abc import Callable, Sequence

from statusbar.apis.base import Json, StreamReader
from statusbar.turns import Call, Item


class ResponsesStream(StreamReader):
    def __init__(self, read: Callable[[Json], Item]) -> None:
        super().__init__(read)
        self._response: Json = {"status": "in_progress"}
        self._items: list[tuple[int, Json]] = []

    def feed(self, event: Json) -> Sequence[Call]:
        kind = event.get("type")
        if kind == "response.output_item.done":
            self._items.append((event.get("output_index", len(self._items)), event["item"]))
            if calls := self._read(event["item"]).calls:
                self._reach("first call")  # a caller may leave here, and continue from the response's id
            return calls
        if isinstance(event.get("response"), dict):
            ended = kind in ("response.completed", "response.incomplete", "response.failed")
            self._response = {"status": str(kind).removeprefix("response.") if ended else "in_progress"}
            self._response.update(event["response"])
            if ended:
                self._reach("end")
        return ()

    def body(self) -> Json:
        # Some servers leave the output out of the closing event.
        done = [item for _, item in sorted(self._items, key=lambda entry: entry[0])]
        return {**self._response, "output": self._response.get("output") or done}
