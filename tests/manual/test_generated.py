"""The generated reference is current and whole."""

import dataclasses
import inspect
import pkgutil

import griffe
import pytest

from manual import ROOT, docstrings, generate, python_page
from manual.markdown import paragraph
from tests.release.checkout import each


def test_the_generated_files_are_current():
    stale = [name for name, text in generate.generated().items() if (ROOT / name).read_text(encoding="utf-8") != text]
    assert stale == [], "run python -m manual.generate"


@pytest.mark.parametrize("path", [path for paths in python_page.PATHS.values() for path in paths])
def test_a_signature_that_is_read_from_the_source_is_the_real_one(path):
    read = docstrings.find(path)
    if ".integrations." in path:  # its framework may not be installed
        assert [one.name for one in docstrings.arguments(read) or docstrings.attributes(read)]
        return
    real = pkgutil.resolve_name(path)
    assert (real.__module__, real.__name__) == (read.module.path, read.name)
    if dataclasses.is_dataclass(real):
        parameters = inspect.signature(real).parameters.values()
        assert [(one.name, one.kind is griffe.ParameterKind.keyword_only) for one in docstrings.parameters(read)] == [
            (one.name, one.kind is one.KEYWORD_ONLY) for one in parameters
        ]


def test_every_name_that_a_release_documented_is_still_in_the_reference():
    page = python_page.page()
    names = {name.replace(":", ".").rpartition(".")[2] for _, name in each("names.json")}
    assert len(names) > 40
    assert [name for name in names if name[0] != "_" and f"{name}`" not in page] == []


@pytest.mark.parametrize("told", ["a: One.", "a: One.\n        b: Two.\n        gone: Three."])
def test_a_docstring_that_disagrees_with_its_code_is_an_error(told):
    source = f'def f(a, b):\n    """Do it.\n\n    Args:\n        {told}\n    """'
    with (
        griffe.temporary_visited_module(source, docstring_parser="google") as module,
        pytest.raises(ValueError, match=r"disagree on: (b|gone)$"),
    ):
        docstrings.arguments(module["f"])


@pytest.mark.parametrize("tail", ["`a b c`", "[a b](c.md)", "a - b", "a 1. b"])
def test_a_line_is_not_broken_where_markdown_would_change_its_meaning(tail):
    lines = paragraph(f"{'x' * 118} {tail}").splitlines()
    assert len(lines) == 2 and lines[1] == tail
