"""A user could have written each framework's adapter from the manual alone."""

import ast
import re

import pytest

import statusbar
from statusbar import StatusBar
from tests.support.docs import ROOT

FOLDER = ROOT / "statusbar" / "integrations"
ADAPTERS = ["crewai", "google_adk", "langchain", "litellm", "openai_agents", "pydantic_ai", "smolagents", "strands"]
MANUAL = (ROOT / "docs/reference/python.md").read_text(encoding="utf-8")
# A member is documented if the reference has an entry for it. A mention in passing is not enough.
ENTRIES = re.compile(r"^#### `(?:StatusBar|Conversation|ModelCall)\.(\w+)`|^The async form is `(\w+)`", re.MULTILINE)
ATTRIBUTES = re.compile(r"^\*\*Attributes\*\*\n\n(?:.+\n)+", re.MULTILINE)
DOCUMENTED = {method or twin for method, twin in ENTRIES.findall(MANUAL)}
DOCUMENTED |= set(re.findall(r"^- \*\*`(\w+)`", "".join(ATTRIBUTES.findall(MANUAL)), re.MULTILINE))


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
    return names - DOCUMENTED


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


def test_whatever_the_manual_leaves_out_is_marked_as_private():
    assert [name for name in undocumented_attributes() if not name.startswith("_")] == []


def test_a_private_module_or_attribute_is_noticed():
    hidden = min(name for name in vars(StatusBar().conversation()) if name.startswith("_"))
    source = f"from statusbar import Quota\nfrom statusbar.plain import plain\nchat.{hidden}\nchat.begin"
    assert trespasses(source) == {"statusbar.plain.plain", hidden}
