"""`python -m benchmarks COMMAND`. Only the command that runs is imported, so none needs another's dependencies."""

import pkgutil
import sys

import typer

# Command name: ("module:function", one line of help). The function's parameters are the command's typer options.
COMMANDS: dict[str, tuple[str, str]] = {
}


def build_app(requested: str | None) -> typer.Typer:
    """An app that lists every command and can run the requested one."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Measure what the status bar does and what it costs.")(lambda: None)
    for name, (target, summary) in COMMANDS.items():
        app.command(name, short_help=summary)(pkgutil.resolve_name(target) if name == requested else lambda: None)
    return app


def main(arguments: list[str]) -> None:
    requested = arguments[0] if arguments else None
    try:
        app = build_app(requested)
    except ModuleNotFoundError as error:
        sys.exit(f'{requested} needs the module {error.name}. From the checkout, run: pip install ".[bench]"')
    app(arguments, prog_name="python -m benchmarks")


if __name__ == "__main__":
    main(sys.argv[1:])
