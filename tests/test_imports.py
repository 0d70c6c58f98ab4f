"""Imports run one way. Those inside functions and those for typing alone count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "statusbar"

# A part may import itself and the parts on earlier lines.
LAYERS = [
    "checks masking nesting patterns plain private rows turns prices threads tokens event_kinds installing",
    "events reporting rates",
    "agents stores",
    "tracker",
    "rules",
    "settings spelling state todo_tool",
    "config projector",
    "apis runtime",
    "journal logs",
    "history",
    "conversation",
    "identify reloading",
    "bar",
    "__init__ application",
    "integrations hooks proxy",
    "replay",
    "commands",
    "cli",
    "__main__",
]
LEVELS = {part: level for level, line in enumerate(LAYERS) for part in line.split()}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def module_named(dotted):
    name = dotted.removeprefix("statusbar").removeprefix(".")
    return next((one for one in (name, f"{name}.__init__".lstrip(".")) if one in MODULES), None)


def imports_of(source):
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {module_named(one.name) for one in node.names if one.name.startswith("statusbar")}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "relative imports would escape this test"
            if node.module.startswith("statusbar"):
                found |= {module_named(f"{node.module}.{one.name}") or module_named(node.module) for one in node.names}
    return found


IMPORTS = {name: imports_of(path.read_bytes()) for name, path in MODULES.items()}


def part(module):
    return module.partition(".")[0]


def test_every_form_of_import_is_seen():
    source = "import statusbar.bar\ndef f():\n    from statusbar import Quota, plain\n    import statusbar.apis"
    assert imports_of(source) == {"bar", "__init__", "plain", "apis.__init__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_part_imports_only_the_layers_below_it(layer):
    upward = [
        (module, imported)
        for module, imports in IMPORTS.items()
        for imported in imports
        if part(module) in layer.split() and LEVELS[part(imported)] > LEVELS[part(module)]
    ]
    assert upward == []


def test_every_part_has_a_layer():
    assert set(map(part, MODULES)) == set(LEVELS)


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(MODULES)


def test_in_the_core_only_the_bar_itself_knows_of_identify():
    users = {part(module) for module, imports in IMPORTS.items() if "identify" in map(part, imports)}
    assert users == {"identify", "bar", "proxy"}
