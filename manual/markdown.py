"""Writing Markdown that reads well as a file, on GitHub and in the site."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path

WIDTH = 120
CODE = re.compile(r"`[^`]*`")

# A line is never broken inside code or a link, or before a word that would begin a list or a heading.
_UNBROKEN = re.compile(r"\[[^\]]*\]\([^)]*\)|`[^`]*`| (?:[-+*>#]|\d+[.)])(?= )")


def anchor(heading: str) -> str:
    """The id that GitHub and the site both give to a heading."""
    return re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-")


def paragraph(text: str, first: str = "", rest: str = "") -> str:
    joined = _UNBROKEN.sub(lambda found: found[0].replace(" ", "\0"), " ".join(text.split()))
    lines = textwrap.fill(
        joined, WIDTH, initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
    return lines.replace("\0", " ")


def bullets(items: Iterable[str]) -> str:
    return "\n".join(paragraph(item, "- ", "  ") for item in items)


def listed(words: list[str], conjunction: str) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(block for block in blocks if block)


def filled(template: str, parts: dict[str, str]) -> str:
    """The template of this name, with each line such as `{{ stores }}` replaced by that part."""
    text = (Path(__file__).parent / "templates" / template).read_text(encoding="utf-8")
    for name, part in parts.items():
        if f"{{{{ {name} }}}}" not in text:
            raise ValueError(f"manual/templates/{template} needs a section with the line {{{{ {name} }}}}")
        text = text.replace(f"{{{{ {name} }}}}", part)
    note = f"<!-- Made by `python -m manual.generate`. Edit the source or manual/templates/{template} instead. -->"
    title, _, body = text.partition("\n")
    return f"{title}\n\n{note}\n{body}"
