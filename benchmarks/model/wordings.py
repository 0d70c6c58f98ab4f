"""Other endings for a quota's row, tried by rewriting the bars of a request before it is sent."""

import re

from benchmarks.model.chat import Json

# Arm: what follows "2/3 calls" under the limit, and what follows "3/3 calls".
ENDINGS = {
    "numbers": ("", ", limit reached"),
    "more": (", {left} more allowed", ", limit reached"),
    "no-more": (", {left} more allowed", ", limit reached, no more allowed"),
    "not-reached": (", limit not reached, {left} more allowed", ", limit reached"),
    "can": (", can call again", ", limit reached, cannot call again"),
}
_ROW = re.compile(r'^(dial ".*": (\d+)/(\d+) calls).*$', re.MULTILINE)


def reworded(messages: list[Json], arm: str) -> list[Json]:
    def row(found: re.Match[str]) -> str:
        left = int(found[3]) - int(found[2])
        return found[0] if left < 0 else found[1] + ENDINGS[arm][left == 0].format(left=left)

    return [
        message if message["role"] == "assistant" else message | {"content": _ROW.sub(row, message["content"])}
        for message in messages
    ]
