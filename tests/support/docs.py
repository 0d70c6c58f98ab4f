"""The pages and the examples of the manual."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md"))]
_TOML = re.compile(r"^```toml\n(.*?)^```", re.DOTALL | re.MULTILINE)
_BLOCK = re.compile(r"(?:<!-- tested in (\S+) -->\s*)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
_OUTPUT = re.compile(r"\n\n(?:(?:(?!```|#)[^\n]+\n)+\n)?```text\n(.*?)^```", re.DOTALL | re.MULTILINE)


def marked_blocks(page):
    """(the test that runs it, or "", and the code) for each example of a page such as "docs/reference/stores.md"."""
    return _BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))


def outputs(page):
    """For each example, the text block that follows it within one paragraph, which is what it prints, or None."""
    text = (ROOT / page).read_text(encoding="utf-8")
    found = (_OUTPUT.match(text, example.end()) for example in _BLOCK.finditer(text))
    return [match and match[1] for match in found]


def blocks(page):
    return [code for _, code in marked_blocks(page)]


def settings_examples(page):
    """Each ```toml block that shows a statusbar.toml. The harness's own config file is the one with a `version`."""
    found = _TOML.findall((ROOT / page).read_text(encoding="utf-8"))
    return [text for text in found if "version" not in tomllib.loads(text)]
