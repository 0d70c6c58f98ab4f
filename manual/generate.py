"""`python -m manual.generate` rewrites the files that are made from the source. A test fails when they are stale."""

import json

from manual import ROOT, commands_page, python_page, schema, settings_page


def generated() -> dict[str, str]:
    """The text that each file should have, by its path."""
    return {
        "docs/reference/python.md": python_page.page(),
        "docs/reference/commands.md": commands_page.page(),
        "docs/reference/settings.md": settings_page.page(),
        "statusbar/statusbar.schema.json": json.dumps(schema.schema(), indent=2) + "\n",
    }


def main() -> None:
    for name, text in generated().items():
        path = ROOT / name
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8", newline="\n")
            print(f"Wrote {name}")


if __name__ == "__main__":
    main()
