"""Adding up a stream."""

from statusbar.apis.base import Json, StreamReader


class ResponsesStream(StreamReader):
    """Every item comes whole when it is done, so the deltas are not needed."""

    def __init__(self) -> None:
        self._response: Json = {"status": "in_progress"}
        self._items: list[tuple[int, Json]] = []

    def feed(self, event: Json) -> bool:
        kind = event.get("type")
        if kind == "response.output_item.done":
            self._items.append((event.get("output_index", len(self._items)), event["item"]))
            return str(event["item"].get("type")).endswith("_call")
        if isinstance(event.get("response"), dict):
            ended = kind in ("response.completed", "response.incomplete", "response.failed")
            self._response = {"status": str(kind).removeprefix("response.") if ended else "in_progress"}
            self._response.update(event["response"])
            return ended
        return False

    def body(self) -> Json:
        # Some servers leave the output out of the closing event.
        done = [item for _, item in sorted(self._items, key=lambda entry: entry[0])]
        return {**self._response, "output": self._response.get("output") or done}
