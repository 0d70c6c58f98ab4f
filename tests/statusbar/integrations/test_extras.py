import importlib
import re
import sys

import pytest

from statusbar.installing import how_to_add


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("mcp", "mcp", "mcp"),
        ("langchain", "langchain", "langchain"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
        ("openai_agents", "agents", "openai-agents"),
    ],
)
def test_a_missing_extra_is_named(module, package, extra, monkeypatch):
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"statusbar.integrations.{module}", raising=False)
    with pytest.raises(ImportError, match=re.escape(how_to_add(extra))):
        importlib.import_module(f"statusbar.integrations.{module}")
