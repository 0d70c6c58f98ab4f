"""Links that leave docs/ work in the site, and a broken link stops its build."""

import shutil

import pytest

from manual import ROOT, site
from tests.support.links import broken_links


@pytest.fixture
def root(tmp_path):
    files = {
        "docs/index.md": "# Home\n\n[Guide](guides/a.md#steps)\n",
        "docs/guides/a.md": "# A\n\n## Steps\n\n[One](../../examples/one) [All](../../examples) [CI](../../.ci/run)\n",
        "examples/one/README.md": "# One\n\n[`Code`](app.py) ![Map](chart.png) [Up](../../docs/guides/a.md#steps)\n",
        "examples/one/app.py": "handlers[0](gone)\n",
        "examples/one/chart.png": "pixels",
        "examples/one/unlinked.py": "",
        ".ci/run": "pytest\n",
        "CHANGELOG.md": "# Changelog\n\n`a[0](gone)`\n\n```python\nb[0](gone)\n```\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_each_outside_file_that_a_page_leads_to_is_in_the_site(root):
    copy = root / "build/site-sources"
    assert site.stage(root, copy) == []
    outside = copy / "repository"
    assert sorted(str(path.relative_to(outside)) for path in outside.rglob("*") if path.is_file()) == [
        "CHANGELOG.md",
        "dot-ci/run.md",
        "examples/README.md",
        "examples/one/README.md",
        "examples/one/app.py.md",
        "examples/one/chart.png",
    ]
    assert [link for page in copy.rglob("*.md") for link in broken_links(page)] == []
    assert "python\nhandlers[0](gone)\n" in (outside / "examples/one/app.py.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "builds"),
    [("guides/a.md", True), ("guides/gone.md", False), ("guides/a.md#gone", False), ("../CHANGELOG.md#gone", False)],
)
def test_a_broken_link_or_anchor_fails_the_build(root, link, builds):
    pytest.importorskip("zensical", reason="the site needs the docs extra")
    (root / "mkdocs.yml").write_text((ROOT / "mkdocs.yml").read_text(encoding="utf-8").partition("\nnav:")[0])
    shutil.copy(ROOT / "docs/site.css", root / "docs")
    (root / "docs/index.md").write_text(f"# Home\n\n[A link]({link})\n")
    assert (site.build(root) == 0) == builds
