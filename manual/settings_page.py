"""docs/reference/settings.md, which puts the JSON Schema into words."""

import json
import re
from collections.abc import Iterator

from manual.markdown import CODE, bullets, filled, joined, listed, paragraph
from manual.schema import TABLES, Schema, schema

_NOUNS = {"string": "string", "integer": "integer", "number": "number", "boolean": "boolean", "object": "table"}

# A docstring names a class, which in a file is a table. These are each one's words, and its section of the page.
_IN_A_FILE = {
    "Once": ("`once`", "once"),
    "Approval": ("`approval`", "approval"),
    "Prerequisite": ("`prerequisite`", "prerequisite"),
    "Condition": ("`condition`", "condition"),
    "Calls": ("a table of calls", "a-table-of-calls"),
    "Fact": ("fact", "facts"),
}


def page() -> str:
    whole = schema()
    parts = {"top-level keys": _keys(whole)}
    for name in (kind.__name__ for kind in TABLES):
        table = whole["definitions"][name]
        parts[name] = joined(paragraph(_linked(text)) for text in table["description"].split("\n\n"))
        parts[f"{name} keys"] = _keys(table)
    return filled("settings.md", parts)


def _keys(table: Schema) -> str:
    items = []
    for key, form in table["properties"].items():
        notes = [listed(list(_values(form)), "or")]
        notes += ["required"] if key in table.get("required", ()) else []
        notes += [f"default `{json.dumps(form['default'])}`"] if "default" in form else []
        items.append(f"**`{key}`** ({'; '.join(notes)}): {_linked(form['description'])}")
    return bullets(items)


def _values(form: Schema) -> Iterator[str]:
    if parts := form.get("anyOf") or ("type" not in form and form.get("allOf")):
        yield from (value for part in parts for value in _values(part))
    elif "enum" in form or "const" in form:
        yield from (f"`{json.dumps(value)}`" for value in form.get("enum") or [form["const"]])
    elif "items" in form:
        items = list(_values(form["items"]))
        yield f"list of {items[0]}s" if len(items) == 1 else f"list of {listed(items, 'or')}"
    else:
        bounds = {"minimum": " from {} up", "exclusiveMinimum": " above {}"}
        bound = "".join(words.format(form[name]) for name, words in bounds.items() if name in form)
        yield _NOUNS[form.get("type", "object")] + bound


def _linked(text: str) -> str:
    def link(code: re.Match[str]) -> str:
        words, place = _IN_A_FILE.get(code[0][1:-1], ("", ""))
        return f"[{words}](#{place})" if words else code[0]

    return CODE.sub(link, text)
