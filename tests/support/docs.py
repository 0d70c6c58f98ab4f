"""The Python examples of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_BLOCK = re.compile(r"(?:<!-- tested in (\S+) -->\s*)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def marked_blocks(page):
    """(the test that runs it, or "", and the code) for each example of a page such as "docs/stores.md"."""
    return _BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))


def blocks(page):
    return [code for _, code in marked_blocks(page)]
