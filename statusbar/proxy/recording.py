"""Writing each conversation as a log for `statusbar replay`. A change to a field needs a new version.

A file has one JSON line for each turn of the model, with what the model was newly told and what it answered. No header,
system prompt or tool definition is written.
"""

import json
import re
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

from statusbar import private
from statusbar.apis.base import Api, Json
from statusbar.apis.rewrite import Rewriter
from statusbar.history.transcript import read_message
from statusbar.masking import mask_all
from statusbar.proxy.call_ids import looks_random
from statusbar.proxy.callers import Caller
from statusbar.proxy.coding_agents import api_for, workplace_of
from statusbar.proxy.model_turns import model_turns
from statusbar.reporting import Reporter
from statusbar.tracker.digests import digest
from statusbar.tracker.refusals import read_refusal
from statusbar.turns import Item

FORMAT, VERSION = "statusbar-proxy-log", 1
_SHORTEST_KEY = 8  # a shorter one is a stand-in, such as "dummy", and may be an ordinary word
_MOST_OPEN = 100_000  # rows of ends; the oldest go first
_BEGIN = """
    PRAGMA synchronous = OFF;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS ends (turn TEXT NOT NULL, file TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS by_turn ON ends (turn);
    CREATE INDEX IF NOT EXISTS by_file ON ends (file);
"""
_TOTALS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cached": "cache_read_tokens",
    "cache_write": "cache_write_tokens",
}


class Recordings:
    """The folder. A conversation with no id finds its file by the turn that the file ends in.

    Those ends are listed in a hidden database in the folder, so that any worker can go on with any file.
    """

    def __init__(self, folder: Path, reporter: Reporter, host: str = "") -> None:
        self.folder, self.reporter = folder, reporter
        self.provider = f"https://{host}" if host else ""  # it selects the prices, and holds no key

    def take(self, end: str) -> Path | None:
        """A file that has this end. Several have it if their conversations are alike so far, and any of them does."""
        with self._ends() as ends:
            found = ends.execute("SELECT file FROM ends WHERE turn = ? ORDER BY rowid DESC", [end]).fetchone()
            if found:
                ends.execute("DELETE FROM ends WHERE file = ?", found)
        return self.folder / found[0] if found and (self.folder / found[0]).exists() else None

    def leave(self, names: Iterable[str], path: Path) -> None:
        """Note the names of the turn in which this file ends."""
        with self._ends() as ends:
            ends.executemany("INSERT INTO ends VALUES (?, ?)", [(name, path.name) for name in names])
            ends.execute("DELETE FROM ends WHERE rowid <= (SELECT max(rowid) FROM ends) - ?", [_MOST_OPEN])

    @contextmanager
    def _ends(self) -> Iterator[sqlite3.Connection]:
        private.make_file(path := str(self.folder / ".ends.db"))
        with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as ends:
            ends.executescript(_BEGIN)
            yield ends
            ends.commit()


class Recorder:
    """Serves one request. Its `keys` are blanked wherever a message repeats them."""

    def __init__(self, recordings: Recordings, rewriter: Rewriter, caller: Caller, keys: Collection[str]) -> None:
        self._recordings, self._rewriter, self._caller = recordings, rewriter, caller
        self._api = api_for(rewriter.api, caller.client)
        self._keys = [json.dumps(key)[1:-1] for key in keys if len(key) >= _SHORTEST_KEY]

    def write(self, request: Json, body: Json, refused: Mapping[int, str], *, aside: bool) -> None:
        api, caller = self._api, self._caller
        if aside and not caller.conversation:
            return
        messages, reply, billed = api.messages(request), api.reply(request, body), api.billing.billed(request, body)
        said = [api.read(message) for message in reply.messages]
        try:
            path, known = self._file(request)
            line = {
                "format": FORMAT,
                "version": VERSION,
                "time": round(time.time(), 3),
                "tenant": caller.tenant,
                "subagent": caller.subagent,
                "aside": aside,
                "model": api.billing.model(request, body),
                "provider": self._recordings.provider,
                "usage": {key: sum(part.units.get(unit, 0) for part in billed) for key, unit in _TOTALS.items()},
                "billed": [{**part._asdict(), "context": dict(part.context)} for part in billed],
                "told": [] if aside else list(_entries(_news(api, messages, known))),
                "reply": [] if aside else list(_entries(said)),
                "refused": self._refusals(said, body, refused),
            }
            if caller.client:  # the prompt that says so is not recorded, and a rule's names depend on both
                line |= {"agent": caller.client.name, "folder": workplace_of(caller, request).project}
            # Replay must tell two secrets apart. The caller's keys are in no file, so a reader cannot test a guess.
            salt = "".join(sorted(self._keys))
            line |= {part: mask_all(line[part], salt) for part in ("told", "reply", "refused")}
            self._append(path, json.dumps(line, default=str))
            if not caller.conversation:
                latest = [name for name, _ in self._turns_in([*messages, *reply.messages])[-1:]]
                self._recordings.leave([*map(self._name_of, reply.held_as), *latest], path)
        except (OSError, sqlite3.Error) as error:
            message = f"A turn could not be recorded ({error}). Make sure that the folder of --record can be written."
            self._recordings.reporter.warn("record", message)

    def _name_of(self, id: str) -> str:
        return digest(self._caller.id + id)

    def _turns_in(self, messages: list[Any]) -> list[tuple[str, int]]:
        """A name for each of the model's turns, with the index at which the turn ends.

        A turn is named by the latest random call id and its distance from that, which a trim does not change. Before
        the first such id, it is named by all that leads up to it.
        """
        found, anchor, distance = [], "", 0
        for turn in model_turns(self._rewriter, self._caller, messages):
            proof = next(filter(looks_random, turn.call_ids), "")
            anchor, distance = (proof, 0) if proof else (anchor, distance + 1)
            found.append((self._name_of(f"{anchor} {distance}") if anchor else turn.place, turn.end))
        return found

    def _file(self, request: Json) -> tuple[Path, int | None]:
        """The conversation's file, and how many of the request's messages it holds already.

        None stands for all the messages up to the end of the model's last turn.
        """
        caller, recordings, messages = self._caller, self._recordings, self._api.messages(request)
        if name := caller.stored_name:
            readable = re.sub(r"[^\w-]+", "-", name.rpartition(":")[2])[:60]
            path = recordings.folder / f"{readable}-{digest(name)[:12]}.jsonl"
            return path, None if path.exists() else 0
        if parent := self._api.parent(request):
            ends = [(self._name_of(parent), 0)]
        else:
            ends = self._turns_in(messages)[:-3:-1]
        for end, known in ends:
            if found := recordings.take(end):
                return found, known
        return recordings.folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{token_hex(6)}.jsonl", 0

    def _refusals(self, said: list[Item], body: Json, refused: Mapping[int, str]) -> list[str | None]:
        """One for each of the reply's calls. Those that the provider ran were not judged, and have no position."""
        judged = list(enumerate(self._rewriter.calls(body)))[::-1]
        made = (call for item in said for call in item.calls)
        return [refused.get(judged.pop()[0]) if judged and judged[-1][1] == call else None for call in made]

    def _append(self, path: Path, text: str) -> None:
        for key in self._keys:
            text = text.replace(key, "[key]")
        # One unbuffered write, so that the lines of several workers do not mix.
        with open(path, "ab", buffering=0, opener=private.opener) as file:
            file.write(f"{text}\n".encode())


def _news(api: Api, messages: list[Any], known: int | None) -> Iterator[Item]:
    """The messages that the file lacks, with each result as the client means it."""
    items = [read_message(api, message)[0] for message in messages]
    if known is None:
        known = max((at + 1 for at, item in enumerate(items) if item.role == "model"), default=0)
    calls = [call for item in items for call in item.calls]
    tools = {call.id: call.tool for call in calls}
    has_refusals = bool(known) or not calls  # the line before has those of its own turn
    for item in items[known:]:
        has_refusals &= item.role != "model"
        kept = (result for result in item.results if not (has_refusals and read_refusal(result.value)))
        yield item._replace(results=tuple(api.outcome(tools.get(one.call_id, one.tool), one) or one for one in kept))


def _entries(items: Iterable[Item]) -> Iterator[Json]:
    for item in items:
        if item.role in ("user", "model", "result"):
            calls = [{"id": call.id, "tool": call.tool, "arguments": call.arguments} for call in item.calls]
            results = [{"id": one.call_id, "value": one.value, "failed": one.failed} for one in item.results]
            yield {"role": item.role, "text": item.text, "calls": calls, "results": results}
