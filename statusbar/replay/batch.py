"""Replaying a file or a folder."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from statusbar import LimitWarning
from statusbar.agents import Workplace
from statusbar.replay.caveats import caveats, has_limits, misspelt_tools, unchecked
from statusbar.replay.files import (
    SUFFIXES,
    NotATranscript,
    NotUnderstood,
    Unreadable,
    everything_in,
    has_a_logs_name,
    hidden_logs,
    why_not_read,
)
from statusbar.replay.guarded import Family, Opening, Played, guard, guards_anything, reaches
from statusbar.replay.loading import load
from statusbar.replay.playback import play
from statusbar.replay.profiles import Profile, profile_of
from statusbar.replay.recordings import Recording
from statusbar.replay.report import Replay
from statusbar.replay.sessions import Source, grouped, with_subagents
from statusbar.replay.spending import Meter
from statusbar.settings import Settings
from statusbar.tokens import VocabularyUnavailable, count_tokens, load_vocabulary

_PATIENCE = 15  # seconds that the counts wait for tiktoken's download


@contextmanager
def _without_advice() -> Iterator[None]:
    """A bar's warnings tell how to set up a live program. What a reader of a report needs is in its notes."""
    with warnings.catch_warnings(action="ignore", category=LimitWarning):
        yield


@_without_advice()
def replay_path(
    path: Path,
    settings: Settings,
    *,
    files: list[Path] | None = None,
    project: Path | None = None,
    api: str | None = None,
    model: str | None = None,
    tokens: bool = True,
    progress: Callable[[list[list[Source]]], Iterable[list[Source]]] = iter,
    profiles: list[Profile] | None = None,
) -> Replay:
    """A bad file is noted and the rest go on. Raises Unreadable if no run is left.

    `files` picks among a folder's files, and `project` is the folder of the settings' file.
    Each run's profile is added to `profiles`, if that is given.
    """
    replay = Replay(str(path))
    folder = path.is_dir()
    problems: list[Unreadable] = []
    meter = Meter(None, model)
    across_runs = any(scope != "conversation" for scope, _ in reaches(settings))
    together: list[Family] = []
    places: dict[object, Workplace] = {}  # one for each coding agent, or for none
    for group in progress(_groups(files or everything_in(path), problems)) if folder else [with_subagents(path)]:
        for recording in load(group, api, problems.append):
            if tokens and not replay.runs:
                meter = _meter(model, replay)
            if project:
                recording.name_files_from(project)
            family = Family(list(_play(recording, settings, meter)), recording.tenant)
            if recording.copied and guards_anything(settings):
                steps = play(recording.copied, settings, meter).report.timeline
                family = family._replace(opening=Opening(recording.copied.request, steps))
            reports = [played.report for played in family.runs]
            replay.runs += reports
            places |= {place.agent and place.agent.name: place for _, _, place in family.runs}
            replay.not_understood += [f"{run.name}, {place}" for run in recording.family() for place in run.unread[:1]]
            if has_limits(settings):
                replay.unchecked += [f"{run.name}: {gap}" for run in recording.family() for gap in run.gaps]
            if profiles is not None:
                profiles.append(profile_of(recording, reports))
            if across_runs and recording.times:
                together.append(family)
            elif guards_anything(settings):
                guard([family], settings)
    if together:
        guard(together, settings)
    for problem in problems:
        (replay.skipped if isinstance(problem, NotATranscript) else replay.unreadable).append(str(problem))
        if isinstance(problem, NotUnderstood):
            replay.not_understood.append(str(problem))
    if not replay.runs:
        nothing = [f"{path}: no transcript in any file named *{', *'.join(SUFFIXES)}"] * folder
        said = "\n".join([*replay.unreadable, *replay.skipped[:10], *nothing])
        raise NotUnderstood(said) if replay.not_understood else Unreadable(said)
    replay.notes[:0] = caveats(settings, replay.runs, tenants=all(family.tenant is not None for family in together))
    replay.notes += misspelt_tools(settings, replay.calls, [*places.values()])
    replay.unchecked += unchecked(settings, replay.runs)
    if folder and not files and has_limits(settings):
        replay.unchecked += [
            f"{one}: it is hidden and seems to hold a log; replay it by name" for one in hidden_logs(path)
        ]
    if folder:
        replay.runs = replay.ranked()
    return replay


def _groups(files: list[Path], problems: list[Unreadable]) -> list[list[Source]]:
    logs = dict.fromkeys(file for file in files if has_a_logs_name(file) and file.is_file())
    problems += filter(None, (why_not_read(file) for file in files if file not in logs))
    return grouped(logs)


def _play(recording: Recording, settings: Settings, meter: Meter, parent: str | None = None) -> Iterator[Played]:
    played = play(recording, settings, meter)
    played.report.parent = parent
    yield played
    for subagent in recording.subagents:
        yield from _play(subagent, settings, meter, recording.name)


def _meter(model: str | None, replay: Replay) -> Meter:
    try:
        load_vocabulary(_PATIENCE)
    except VocabularyUnavailable as error:
        replay.notes.append(f"No tokens or money beyond what the logs give: {error}")
        return Meter(None, model)
    return Meter(count_tokens, model)
