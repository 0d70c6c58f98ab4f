"""`python -m manual.site` builds the manual into build/site with Zensical, and fails on a broken link or anchor.

The pages are written to be read as files, so they link to files outside docs/, such as the examples. The repository has
no public address to send those links to. The site is therefore built from a copy of docs/, in which every outside file
that a page leads to is a page too, under repository/.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from manual import ROOT

_OUTSIDE = "repository"
_LANGUAGES = {".py": "python", ".toml": "toml", ".sh": "sh", ".sql": "sql", ".yml": "yaml", ".txt": "text", "": "text"}
_UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n\n"
# Code comes first, so that what only looks like a link inside it is passed over.
_LINK = re.compile(r"^ *```.*?^ *```|`[^`\n]*`|(?<=\]\()(?P<path>(?!\w+:)[^)#\s]+)", re.DOTALL | re.MULTILINE)


def stage(root: Path, copy: Path) -> list[str]:
    """Copy the manual and all that its links lead to, with each link pointing at the copy. Returns the broken links."""
    broken: list[str] = []
    waiting = [path for path in (root / "docs").rglob("*") if path.is_file()]
    waiting.append(root / "CHANGELOG.md")  # the navigation lists it
    while waiting:
        source = waiting.pop()
        target = copy / _place(root, source)
        if target.exists():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.suffix == ".md":
            text, linked = _relinked(root, source, broken)
            target.write_text(text, encoding="utf-8")
            waiting += linked
        else:
            shutil.copyfile(source, target)
    return broken


def _place(root: Path, source: Path) -> Path:
    """Where a file or a folder of the repository stands in the site's sources."""
    if source.is_relative_to(root / "docs"):
        return source.relative_to(root / "docs")
    # The site leaves out whatever begins with a dot, as .ci/ does.
    place = Path(_OUTSIDE, *[re.sub(r"^\.", "dot-", part) for part in source.relative_to(root).parts])
    if source.is_dir():
        return place / "README.md"
    return place.with_name(f"{place.name}.md") if source.suffix in _LANGUAGES else place


def _markdown(root: Path, source: Path) -> str:
    """A page as it is, a source file as a page that shows it, or a folder as a list of its files."""
    title = f"{_UNSEARCHED}# {source.relative_to(root).as_posix()}\n\n".replace("__", r"\_\_")
    if source.is_dir():
        names = sorted(one.name for one in source.iterdir() if not one.name.startswith((".", "__pycache__")))
        return title + "".join(f"- [`{name}`]({name})\n" for name in names)
    text = source.read_text(encoding="utf-8")
    return text if source.suffix == ".md" else f"{title}`````{_LANGUAGES[source.suffix]}\n{text}`````\n"


def _relinked(root: Path, source: Path, broken: list[str]) -> tuple[str, list[Path]]:
    """The page for a source, and the files that it links to."""
    text, linked = _markdown(root, source), []
    if source.is_file() and source.suffix != ".md":
        return text, []

    def relink(found: re.Match[str]) -> str:
        if not found["path"]:
            return found[0]
        path = ((source if source.is_dir() else source.parent) / found["path"]).resolve()
        if not (path.exists() and path.is_relative_to(root)):
            broken.append(f"{source.relative_to(root)} links to {found['path']}, which is not in the repository")
            return found[0]
        linked.append(path / "README.md" if (path / "README.md").exists() else path)
        return Path(os.path.relpath(_place(root, linked[-1]), _place(root, source).parent)).as_posix()

    return _LINK.sub(relink, text), linked


def build(root: Path) -> int:
    """The exit status of the build. mkdocs.yml names the same folders."""
    copy = root / "build" / "site-sources"
    shutil.rmtree(copy, ignore_errors=True)
    broken = stage(root, copy)
    status = subprocess.run([sys.executable, "-m", "zensical", "build", "--strict", "--clean"], cwd=root).returncode
    for line in broken:
        print(line, file=sys.stderr)
    return 1 if broken else status


if __name__ == "__main__":
    sys.exit(build(ROOT))
