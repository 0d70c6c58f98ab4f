import sys
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.checks import print_checks
from benchmarks.overhead.steps import project_checks
from benchmarks.recorded import measures
from benchmarks.recorded.runs import load_labelled_results, load_runs
from statusbar.tokens import VocabularyUnavailable, count_tokens


def recorded(
    folder: Annotated[
        Path,
        typer.Argument(help="A folder that holds transcripts/index.json, the runs that it lists, and errors.jsonl."),
    ],
    speed: Annotated[bool, typer.Option(help="Also time one more step at 100, 1,000 and 10,000 steps.")] = True,
) -> None:
    """Check counts, prefixes, bar sizes, errors, loops and speed. The exit status is 1 if a target is missed."""
    try:
        runs, labelled = load_runs(folder), load_labelled_results(folder)
        count_tokens("")
    except (OSError, ValueError, VocabularyUnavailable) as error:
        sys.exit(str(error))
    checks = [*measures.exactness(runs), *measures.sizes(runs), *measures.quiet(runs)]
    checks += [*measures.errors(labelled), *measures.loops(runs)]
    if speed:
        calls = [
            run.messages[index : index + 2]
            for run in runs
            for index, message in enumerate(run.messages[:-1])
            if len(message.get("tool_calls") or ()) == 1 and run.messages[index + 1]["role"] == "tool"
        ]
        checks += project_checks("recorded steps", calls, (100, 1_000, 10_000))
    print_checks(checks)
