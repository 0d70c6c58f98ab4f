"""Where the `statusbar` command starts. A hook runs at every event of an agent, so it must not wait for typer."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"]:
        from statusbar.hooks.__main__ import answer

        answer(sys.argv[2:])
    elif sys.argv[1:] == ["--version"]:
        print(version())
    else:
        from statusbar.cli import app

        app(prog_name="statusbar")


def version() -> str:
    from importlib import metadata

    try:
        return f"statusbar {metadata.version('agent-statusbar')}"
    except metadata.PackageNotFoundError:
        return "statusbar, from a source folder that is not installed"


if __name__ == "__main__":
    main()
