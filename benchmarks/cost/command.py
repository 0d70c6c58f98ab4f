"""`python -m benchmarks cost`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from openai import OpenAI, OpenAIError
from pydantic import BaseModel
from rich.console import Console
from rich.progress import track
from typer import Option

from benchmarks.cost.arms import model_turns, without_bars
from benchmarks.cost.report import write_report
from benchmarks.cost.server import measure_hits, write_check
from benchmarks.cost.trials import Trial, trials_of
from benchmarks.replay.runs import generated_run
from statusbar.apis.base import Json
from statusbar.config import read_config
from statusbar.prices import UnknownModel
from statusbar.replay.files import NotATranscript, files_in
from statusbar.replay.loading import read_recordings
from statusbar.replay.text import visible
from statusbar.tokens import VocabularyUnavailable, count_tokens

_QUICK_RUNS = 8
_GENERATED_STEPS = (5, 10, 20, 40, 80)
_LONGEST_RUN = 500  # every request is built, so a run's cost here grows with the square of its length, or faster
_SLOW_SERVER = 600  # seconds


def cost(
    data: Annotated[
        Path | None, Option(exists=True, help="A file or folder of recorded runs. Without it, runs are generated.")
    ] = None,
    out: Annotated[Path | None, Option(file_okay=False, help="Write trials.jsonl and report.md here.")] = None,
    config: Annotated[
        Path | None, Option(help="Take the bar's settings from this statusbar.toml. Its store is never opened.")
    ] = None,
    base_url: Annotated[str | None, Option(help="Also check the cache hits against this llama.cpp server.")] = None,
    model: Annotated[str | None, Option(help="The model's name on that server.")] = None,
    page: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="Rewrite the marked tables of this page: docs/measurements/cost.md."),
    ] = None,
    quick: Annotated[bool, Option("--quick", help=f"Use at most {_QUICK_RUNS} of the runs.")] = False,
) -> None:
    """Compute tokens and money for no bar, our bar, only the newest bar, and a bar in the system prompt."""
    if (base_url is None) != (model is None):
        _fail("Give both --base-url and --model, or neither.")
    try:
        settings = {**(read_config(config) if config else {}), "store": None}
        runs = _recorded(data) if data else _generated()
        if quick:
            runs = runs[:: max(len(runs) // _QUICK_RUNS, 1)][:_QUICK_RUNS]
        source = "recorded" if data else "generated"
        trials: list[Trial] = []
        for name, run in track(runs, "Computing", console=Console(stderr=True), transient=True):
            trials += trials_of(name, source, run, settings, count_tokens)
        _save(out, "trials.jsonl", _lines(trials))
        report = write_report(trials)
        _save(out, "report.md", report)
        typer.echo(report)
        _rewrite(page, "computed", report)
        if base_url and model:
            key = os.environ.get("OPENAI_API_KEY") or "none"
            with OpenAI(base_url=base_url, api_key=key, timeout=_SLOW_SERVER, max_retries=0) as client:
                hits = list(measure_hits(client, model, settings, count_tokens))
            _save(out, "cache-hits.jsonl", _lines(hits))
            _save(out, "report.md", f"{report}\n\n{write_check(hits)}")
            typer.echo(f"\n{write_check(hits)}")
            _rewrite(page, "measured", write_check(hits))
    except OpenAIError as error:
        _fail(f"The cache check needs a llama.cpp server at {base_url}: {error}")
    except (OSError, ValueError, VocabularyUnavailable, UnknownModel) as error:
        _fail(str(error))


def _recorded(data: Path) -> list[tuple[str, Json]]:
    runs = []
    for file in files_in(data) if data.is_dir() else [data]:
        try:
            recordings = read_recordings(file)
        except NotATranscript:
            continue
        for recording in recordings:
            name = recording.name.removeprefix(f"{data}{os.sep}")
            if recording.api.name == "openai_chat" and 0 < len(model_turns(recording.request)) <= _LONGEST_RUN:
                runs.append((name, without_bars(recording.request)))
            else:
                typer.echo(
                    visible(f"Left out {name}: not a Chat Completions run of 1 to {_LONGEST_RUN} steps."), err=True
                )
    if not runs:
        raise ValueError(f"{data} holds no run in the Chat Completions form")
    return runs


def _generated() -> list[tuple[str, Json]]:
    return [
        (f"{steps} steps, seed {seed}", generated_run(steps, seed)) for steps in _GENERATED_STEPS for seed in range(4)
    ]


def _lines(records: Iterable[BaseModel]) -> str:
    return "\n".join(record.model_dump_json() for record in records)


def _save(out: Path | None, name: str, text: str) -> None:
    if out:
        out.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(f"{text}\n", encoding="utf-8")


def _rewrite(page: Path | None, mark: str, text: str) -> None:
    if page:
        start, end = f"<!-- {mark} -->", f"<!-- end of {mark} -->"
        before, _, rest = page.read_text(encoding="utf-8").partition(start)
        _, found, after = rest.partition(end)
        if not found:
            raise ValueError(f"{page} has no part marked {start} ... {end}")
        page.write_text(f"{before}{start}\n{text}\n{end}{after}", encoding="utf-8")


def _fail(message: str) -> NoReturn:
    typer.echo(visible(message, keep="\n"), err=True)
    raise typer.Exit(2)
