"""A user could have written each framework's adapter from the manual alone."""

import ast
import re

import pytest

import statusbar
from statusbar import StatusBar
from tests.support.docs import ROOT

FOLDER = ROOT / "statusbar" / "integrations"
ADAPTERS = ["crewai", "google_adk", "langchain", "litellm", "openai_agents", "pydantic_ai", "smolagents", "strands"]
MANUAL = "\n".join(
    (ROOT / "docs/reference" / page).read_text(encoding="utf-8") for page in ("python.md", "adapters.md")
)


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'statusbar.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def sources():
    """The adapters, and the modules beside them that they import."""
    found, waiting = {}, list(ADAPTERS)
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = (FOLDER / f"{name}.py").read_text(encoding="utf-8")
            waiting += [one.split(".")[2] for one in imports(found[name]) if one.startswith("statusbar.integrations.")]
    return found


def undocumented_attributes():
    """Those of the objects that an adapter is handed, including every private one."""
    bar = StatusBar()
    objects = bar, bar.conversation(), bar.begin({"messages": [{"role": "user", "content": "Hello."}]})
    names = {name for one in objects for name in dir(one) if not name.startswith("__")}
    return {name for name in names if not re.search(rf"[`.]{name}\b", MANUAL)}


def trespasses(source):
    public = {f"statusbar.{name}" for name in statusbar.__all__}
    ours = {name for name in imports(source) if name.split(".")[0] == "statusbar"}
    used = {
        node.attr
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
    }
    private = {name for name in ours - public if not name.startswith("statusbar.integrations.")}
    return private | (used & undocumented_attributes())


@pytest.mark.parametrize("name", sorted(sources()))
def test_an_adapter_uses_only_public_names(name):
    assert trespasses(sources()[name]) == set()


def test_a_private_module_or_attribute_is_noticed():
    hidden = min(name for name in vars(StatusBar().conversation()) if name.startswith("_"))
    source = f"from statusbar import Quota\nfrom statusbar.plain import plain\nchat.{hidden}\nchat.begin"
    assert trespasses(source) == {"statusbar.plain.plain", hidden}
