"""Reading a folder of recorded runs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]


class Run(NamedTuple):
    name: str
    messages: list[Json]
    facts: Json  # what the folder's index says of it

    def requests(self) -> Iterator[Json]:
        """The request behind each of the model's turns, and one with the whole history."""
        ends = [index for index, message in enumerate(self.messages) if index and message["role"] == "assistant"]
        for end in [*ends, len(self.messages)]:
            yield {"model": "recorded", "messages": self.messages[:end]}


def load_runs(folder: Path) -> list[Run]:
    transcripts = folder / "transcripts"
    index = json.loads((transcripts / "index.json").read_bytes())
    return [
        Run(name, json.loads((transcripts / name).read_bytes())["messages"], facts) for name, facts in index.items()
    ]


def load_labelled_results(folder: Path) -> list[Json]:
    return [json.loads(line) for line in (folder / "errors.jsonl").read_bytes().splitlines() if line.strip()]
