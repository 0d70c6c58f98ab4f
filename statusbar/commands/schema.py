"""`statusbar schema`: the JSON Schema of `statusbar.toml`, which `python -m manual.generate` writes."""

from importlib import resources

import typer


def schema() -> None:
    """Print the JSON Schema of statusbar.toml, with which an editor can complete and check that file."""
    typer.echo(resources.files("statusbar").joinpath("statusbar.schema.json").read_text(encoding="utf-8"), nl=False)
