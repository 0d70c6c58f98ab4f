"""`python -m benchmarks replay`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

from benchmarks.checks import print_checks
from benchmarks.replay.growth import growth
from benchmarks.replay.held_out import held_out


def replay(
    out: Annotated[Path | None, Option(help="Keep the generated logs, their settings and their pages here.")] = None,
    quick: Annotated[
        bool, Option("--quick", help="Use logs of a tenth the size, or only one split of the recorded runs.")
    ] = False,
    data: Annotated[
        Path | None,
        Option(help="Time nothing, and test suggested limits on the runs in this folder's transcripts/index.json."),
    ] = None,
) -> None:
    """Time `statusbar replay` on generated logs. With --data, test its suggested limits on unseen runs."""
    if data:
        print_checks(held_out(data / "transcripts", splits=1 if quick else 20))
        return
    with TemporaryDirectory() as scratch:
        folder = out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        print_checks(growth(folder, scale=1 if quick else 10))
