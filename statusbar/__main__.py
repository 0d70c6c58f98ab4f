"""Where the `statusbar` command starts. A hook runs at every event of an agent, so it must not wait for typer."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"]:
        from statusbar.hooks.__main__ import answer

        answer(sys.argv[2:])
    else:
        from statusbar.cli import app

        app(prog_name="statusbar")


if __name__ == "__main__":
    main()
