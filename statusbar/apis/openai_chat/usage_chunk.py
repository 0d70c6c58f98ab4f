"""Keeping a stream's usage chunk from a caller who did not ask for it, and whose `chunk.choices[0]` it would break."""

from statusbar.apis.sse import EventDecoder


class UsageChunkFilter:
    """Passes each other event on byte for byte, as soon as it is whole."""

    def __init__(self) -> None:
        self._decoder = EventDecoder()
        self._event: list[bytes] = []

    def feed(self, chunk: bytes) -> bytes:
        passed = []
        for piece in chunk.splitlines(keepends=True):
            self._event.append(piece)
            if events := self._decoder.feed(piece):
                whole = self.rest()
                if events[0].get("choices") or not events[0].get("usage") or events[0].get("error"):
                    passed.append(whole)
            elif piece.isspace() and self._is_over():
                passed.append(self.rest())
        return b"".join(passed)

    def rest(self) -> bytes:
        whole, self._event = b"".join(self._event), []
        return whole

    def _is_over(self) -> bool:
        """For an event that holds no JSON, such as a comment or the closing [DONE]."""
        tail = b"".join(piece[-4:] for piece in self._event[-4:]).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return tail == b"\n" or tail.endswith(b"\n\n")
