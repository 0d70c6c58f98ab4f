"""Replaying a file or a folder."""

from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from statusbar.replay.files import SUFFIXES, NotATranscript, Unreadable, files_in
from statusbar.replay.playback import play
from statusbar.replay.recordings import read_recordings
from statusbar.replay.report import Replay
from statusbar.replay.sandbox import guards_anything
from statusbar.replay.shapes import near_miss
from statusbar.replay.spending import Meter
from statusbar.settings import Settings
from statusbar.tokens import VocabularyUnavailable, count_tokens, load_vocabulary

_PATIENCE = 15  # seconds that the counts wait for tiktoken's download


def replay_path(
    path: Path,
    settings: Settings,
    *,
    api: str | None = None,
    model: str | None = None,
    tokens: bool = True,
    progress: Callable[[list[Path]], Iterable[Path]] = iter,
) -> Replay:
    """In a folder, a bad file is noted and the rest go on. Raises Unreadable if there is no run to show."""
    replay = Replay(str(path), notes=list(_caveats(settings)))
    folder = path.is_dir()
    meter = None
    for file in progress(files_in(path)) if folder else [path]:
        try:
            if folder and not file.is_file():
                raise NotATranscript(f"{file}: not a regular file")
            recordings = read_recordings(file, api)
        except Unreadable as error:
            if not folder:
                raise
            (replay.skipped if isinstance(error, NotATranscript) else replay.unreadable).append(str(error))
            continue
        if tokens and not replay.runs:
            meter = _meter(model, replay)
        replay.runs += [play(recording, settings, meter) for recording in recordings]
    if not replay.runs:
        nothing = f"{path}: no transcript in any file named *{', *'.join(SUFFIXES)}"
        raise Unreadable("\n".join([*replay.unreadable, *replay.skipped[:10], nothing]))
    replay.notes += _misspelt_tools(settings, replay.calls)
    if folder:
        replay.runs = replay.ranked()
    return replay


def has_limits(settings: Settings) -> bool:
    return guards_anything(settings) or settings.max_steps is not None


def _meter(model: str | None, replay: Replay) -> Meter | None:
    try:
        load_vocabulary(_PATIENCE)
    except VocabularyUnavailable as error:
        replay.notes.append(f"No tokens or money: {error}")
        return None
    return Meter(count_tokens, model)


def _misspelt_tools(settings: Settings, called: Collection[str]) -> Iterator[str]:
    """Such a quota limits nothing, and a report with no violations would hide that."""
    by_lower_case = {tool.lower(): tool for tool in called}
    for name in dict.fromkeys(quota.tool for quota in settings.quotas):
        meant = by_lower_case.get(near_miss(name, tuple(by_lower_case)) or name.lower())
        if meant and not any(fnmatchcase(tool, name) for tool in called):
            yield f"No call matches the quota on {name!r}; did you mean {meant!r}?"


def _caveats(settings: Settings) -> Iterator[str]:
    if not has_limits(settings):
        yield "No quota is set. With --config statusbar.toml, replay shows targets and where a quota would refuse."
    if any(quota.window for quota in settings.quotas):
        yield "A recording has no times, so each run is taken to fall within one window of a quota."
    if any(quota.scope == "shared" for quota in settings.quotas):
        yield "Each run starts its shared quotas at zero."
    if settings.rows:
        yield "The bars leave out your own rows, whose past values are unknown."
