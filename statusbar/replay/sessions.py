"""Which files belong together: a session and its subagents, a session and its copy, or a folder of single events."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from statusbar.logs.node import Node
from statusbar.replay.files import Unreadable, read_records
from statusbar.replay.readers import GLANCE, READERS
from statusbar.replay.readers.base import Session
from statusbar.replay.readers.tau2 import is_index

# For each agent: the variable that moves its folder, what follows that variable's value, and where its logs lie.
AGENT_FOLDERS = {
    "claude-code": ("CLAUDE_CONFIG_DIR", "projects", ".claude/projects", "*/**/*.jsonl"),
    "codex": ("CODEX_HOME", "", ".codex", "*sessions/**/rollout-*.json*"),
    "gemini": ("GEMINI_CLI_HOME", ".gemini/tmp", ".gemini/tmp", "*/chats/**/*.json*"),
}
_HEAD = 1_000_000  # bytes in which a file must say which session it is
_EVENT_FILE = re.compile(r"(?:event-)?(\d+)(?:-[\w-]+)?\.json")


@dataclass(slots=True, eq=False)
class Source:
    path: Path
    files: list[Path]  # several, where each event has a file
    session: Session | None = None
    parent: "Source | None" = None
    origin: "Source | None" = None  # the source whose turns this one begins with


def agent_logs(agent: str) -> tuple[Path, list[Path]]:
    """A coding agent's own folder, and the logs in it."""
    variable, below, usual, pattern = AGENT_FOLDERS[agent]
    folder = Path(moved, below) if (moved := os.environ.get(variable)) else Path.home() / usual
    if not (files := sorted(folder.glob(pattern))):
        raise Unreadable(
            f"{folder}: no log of {agent} here; if it keeps them elsewhere, set {variable} or name the folder"
        )
    return folder, files


def with_subagents(file: Path) -> list[Source]:
    if simulations := _simulations_of(file):
        return simulations
    session = _session_of(file)
    nearby = {found for pattern in (session.nearby if session else ()) for found in file.parent.glob(pattern)}
    group = next(group for group in grouped([file, *sorted(nearby - {file})], whole_folder=False) if _has(group, file))
    kept = [source for source in group if source.path == file]
    for source in group:  # parents come first
        if source.parent in kept:
            kept.append(source)
    kept[0].parent = kept[0].origin = None
    return kept


def _has(group: list[Source], file: Path) -> bool:
    return any(source.path == file for source in group)


def grouped(files: Iterable[Path], whole_folder: bool = True) -> list[list[Source]]:
    """In a group, each source comes after its parent and its origin."""
    sources = list(_sources(files)) if whole_folder else [Source(file, [file], _session_of(file)) for file in files]
    by_id: dict[str, list[Source]] = {}
    for source in sources:
        if source.session:
            by_id.setdefault(source.session.id, []).append(source)

    def closest(id: str, source: Source) -> Source | None:
        others = [other for other in by_id.get(id, ()) if id and other is not source]
        return max(others, key=lambda other: len({*other.path.parents} & {*source.path.parents}), default=None)

    for source in sources:
        if source.session:
            source.parent, source.origin = (
                closest(source.session.parent, source),
                closest(source.session.copy_of, source),
            )
            if _line_of(source)[-1] is source and len(_line_of(source)) > 1:  # files that name each other
                source.parent = source.origin = None
    groups: dict[Source, list[Source]] = {}
    for line in sorted(map(_line_of, sources), key=len):
        groups.setdefault(line[-1], []).append(line[0])
    return list(groups.values())


def _line_of(source: Source) -> list[Source]:
    """The source and those that it descends from. In a circle, it ends with the source again."""
    line = [source]
    while (above := line[-1].parent or line[-1].origin) and (len(line) == 1 or line[-1] is not source):
        line.append(above)
    return line


def _sources(files: Iterable[Path]) -> Iterator[Source]:
    known = dict.fromkeys(files)
    events: dict[Path, list[tuple[int, Path]]] = {}
    for file in known:
        if file.parent.name == "events" and (numbered := _EVENT_FILE.fullmatch(file.name)):  # as OpenHands saves them
            events.setdefault(file.parent, []).append((int(numbered[1]), file))
    for folder, numbered_files in events.items():
        state = folder.parent / "base_state.json"
        parts = [*(file for _, file in sorted(numbered_files)), *[state] * (state in known)]
        yield Source(folder, parts)
        for file in parts:
            del known[file]
    for index in list(known):
        if simulations := _simulations_of(index):
            yield from simulations
            for file in {file for source in simulations for file in source.files}:
                known.pop(file, None)
    for file in known:
        # To resume a session-*.json, Gemini CLI copies it to a .jsonl and leaves it behind.
        if not (file.name.startswith("session-") and file.with_name(f"{file.name}l") in known):
            yield Source(file, [file], _session_of(file))


def _simulations_of(index: Path) -> list[Source]:
    """τ²-bench may save each simulation in a file of its own, and what they share beside their folder."""
    files = sorted(index.parent.glob("simulations/*.json")) if index.name == "results.json" else []
    with suppress(Unreadable):  # it is reported when it is read by itself
        if files and any(is_index(record.value) for record in read_records(index, [])):
            return [Source(file, [index, file]) for file in files if file.is_file()]
    return []


def _session_of(file: Path) -> Session | None:
    """A file that cannot be read is reported later, when it is read in full."""
    if file.suffix != ".jsonl" or not file.is_file():
        return None
    with suppress(OSError, ValueError, RecursionError), file.open("rb") as opened:
        for _ in range(GLANCE):
            if line := opened.readline(_HEAD).strip():
                record = Node(json.loads(line), "")
                if session := next(filter(None, (reader.session(file, record) for reader in READERS)), None):
                    return session
            if opened.tell() > _HEAD:
                break
    return None
