"""The Python examples of a release's README and manual, and the programs that its framework recipes are taken from."""

import tomllib

from tests.release.checkout import PRODUCT
from tests.support.docs import marked_blocks


def programs_of(release):
    """Each page's examples, in order. Later ones use the names that earlier ones made."""
    return tomllib.loads((release.folder / "programs.toml").read_text(encoding="utf-8"))


def record(release):
    programs = {}
    for page in [PRODUCT / "README.md", *sorted(PRODUCT.glob("docs/**/*.md"))]:
        # A recipe is a few lines of one of the whole programs below.
        programs[page] = [code for test, code in marked_blocks(page) if not test.endswith("test_examples.py")]
    programs |= {file: [file.read_text(encoding="utf-8")] for file in sorted(PRODUCT.glob("examples/frameworks/*.py"))}
    entries = [
        f'"{file.relative_to(PRODUCT)}" = [' + ", ".join(f"'''\n{code}'''" for code in examples) + "]\n"
        for file, examples in programs.items()
        if examples
    ]
    (release.folder / "programs.toml").write_text("\n".join(entries), encoding="utf-8")
