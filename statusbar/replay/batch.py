"""Replaying a file or a folder."""

from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from statusbar.replay.files import SUFFIXES, NotATranscript, NotUnderstood, Unreadable, files_in
from statusbar.replay.loading import load
from statusbar.replay.playback import play
from statusbar.replay.recordings import Recording
from statusbar.replay.report import Replay, RunReport
from statusbar.replay.sandbox import guards_anything
from statusbar.replay.sessions import Source, grouped, with_subagents
from statusbar.replay.shapes import near_miss
from statusbar.replay.spending import Meter
from statusbar.settings import Settings
from statusbar.tokens import VocabularyUnavailable, count_tokens, load_vocabulary
from statusbar.tracker.limits import Limits

_PATIENCE = 15  # seconds that the counts wait for tiktoken's download


def replay_path(
    path: Path,
    settings: Settings,
    *,
    files: list[Path] | None = None,
    api: str | None = None,
    model: str | None = None,
    tokens: bool = True,
    progress: Callable[[list[list[Source]]], Iterable[list[Source]]] = iter,
) -> Replay:
    """`files` picks a folder's files. A bad one is noted and the rest go on. Raises Unreadable if no run is left."""
    replay = Replay(str(path))
    folder = path.is_dir()
    problems: list[Unreadable] = []
    meter = Meter(None, model)
    for group in progress(_groups(files or files_in(path), problems)) if folder else [with_subagents(path)]:
        for recording in load(group, api, problems.append):
            if tokens and not replay.runs:
                meter = _meter(model, replay)
            replay.runs += _play(recording, settings, meter)
            replay.not_understood += [f"{run.name}, {place}" for run in recording.family() for place in run.unread[:1]]
    for problem in problems:
        (replay.skipped if isinstance(problem, NotATranscript) else replay.unreadable).append(str(problem))
        if isinstance(problem, NotUnderstood):
            replay.not_understood.append(str(problem))
    if not replay.runs:
        nothing = [f"{path}: no transcript in any file named *{', *'.join(SUFFIXES)}"] * folder
        said = "\n".join([*replay.unreadable, *replay.skipped[:10], *nothing])
        raise NotUnderstood(said) if replay.not_understood else Unreadable(said)
    replay.notes[:0] = _caveats(settings)
    replay.notes += _misspelt_tools(settings, replay.calls)
    if folder:
        replay.runs = replay.ranked()
    return replay


def _groups(files: list[Path], problems: list[Unreadable]) -> list[list[Source]]:
    problems += [NotATranscript(f"{file}: not a regular file") for file in files if not file.is_file()]
    return grouped(file for file in files if file.is_file())


def _play(recording: Recording, settings: Settings, meter: Meter, parent: str | None = None) -> list[RunReport]:
    report = play(recording, settings, meter)
    report.format, report.task, report.parent = recording.format, recording.task(), parent
    report.notes = [note for note in report.notes if "was read as log," not in note] + recording.notes
    below = [run for subagent in recording.subagents for run in _play(subagent, settings, meter, recording.name)]
    return [report, *below]


def has_limits(settings: Settings) -> bool:
    return guards_anything(settings) or settings.max_steps is not None


def _meter(model: str | None, replay: Replay) -> Meter:
    try:
        load_vocabulary(_PATIENCE)
    except VocabularyUnavailable as error:
        replay.notes.append(f"No tokens or money beyond what the logs give: {error}")
        return Meter(None, model)
    return Meter(count_tokens, model)


def _misspelt_tools(settings: Settings, called: Collection[str]) -> Iterator[str]:
    """Such a quota limits nothing, and a report with no violations would hide that."""
    by_lower_case = {tool.lower(): tool for tool in called}
    for name in dict.fromkeys(tool for limit in Limits(settings.quotas, {}).values() for tool in limit.tools):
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
