import pytest

from statusbar.apis.sse import EventDecoder

STREAM = ': ping\n\nevent: a\ndata: {"a":\ndata: "线\u2028"}\n\ndata: {broken\n\ndata:{"b": 2}\n\ndata: [DONE]\n\n'


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_events_are_the_same_wherever_the_bytes_are_cut(newline):
    data = STREAM.replace("\n", newline).encode()
    for size in range(1, len(data) + 1):
        decoder = EventDecoder()
        events = [event for start in range(0, len(data), size) for event in decoder.feed(data[start : start + size])]
        assert events == [{"a": "线\u2028", "type": "a"}, {"b": 2}]
