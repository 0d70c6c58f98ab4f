"""The JSON Schema of `statusbar.toml`, from the annotations, the defaults and the docstrings of the settings' classes.

The classes check their own values, with no validation library. What an annotation cannot say is in `_NARROWER` and
`_ACROSS_KEYS`, and tests/test_schema.py holds the result to the real loader, key by key.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import statusbar
from manual import docstrings
from statusbar import Budget, Calls, ErrorRule, Fact, LoopRule, Quota
from statusbar.rules.base import Rule
from statusbar.rules.book import KINDS, class_of
from statusbar.settings import Settings

Schema = dict[str, Any]

_RULES = [class_of(kind) for kind in KINDS]
TABLES: list[type] = [Quota, *_RULES, Calls, Fact, Budget, LoopRule, ErrorRule]

_TEXT: Schema = {"type": "string", "minLength": 1}
_PLAIN: dict[Any, Schema] = {str: _TEXT, bool: {"type": "boolean"}, int: {"type": "integer"}, float: {"type": "number"}}
_MATCH: Schema = {"$ref": "#/definitions/Match"}
_CHECK: Schema = {"anyOf": [_MATCH, {"type": "string", "pattern": ":"}]}

# By key: what is added to the schema of the annotation, or with a "$ref" or "anyOf" replaces it.
_NARROWER: dict[str, Schema] = {
    **{key: {"minimum": 1} for key in ["max_steps", "refresh_every", "steps", "tokens"]},
    **{key: {"minimum": 2} for key in ["repeats", "cycles", "same_error", "same_call"]},
    **{key: {"exclusiveMinimum": 0} for key in ["window", "timeout", "expires", "within", "seconds"]},
    "max_tokens": {"minimum": 60},
    "todo_tools": {"items": {"type": "string"}},
    "rows": {"items": {"enum": ["time", "cwd"]}},
    "limit": {"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": "[0-9]"}]},
    "usd": {"anyOf": [{"type": "number", "exclusiveMinimum": 0}, {"type": "string", "pattern": "[1-9]"}]},
    "when": _MATCH,
    "check": _CHECK,
}
# Tombi warns of every key that a part of a schema does not list, unless that part says outright that it allows others.
_OPEN: Schema = {"additionalProperties": True}
_ACROSS_KEYS: dict[type, Schema] = {
    Quota: {"if": {"required": ["amount"], **_OPEN}, "else": {"properties": {"limit": {"type": "integer"}}, **_OPEN}},
    Budget: {"minProperties": 1},
    Fact: {
        "if": {"required": ["count"], **_OPEN},
        "else": {"required": ["keep"], "properties": {"keep": {"minItems": 1}}, **_OPEN},
        "dependencies": {"count": ["per"], "records": ["per"]},
    },
}


def schema() -> Schema:
    top = _table(Settings)
    top["properties"] = {"store": {"description": _texts(Settings)["store"], "type": "string"}, **top["properties"]}
    value = {"type": ["string", "number", "boolean"]}
    match = {"anyOf": [value, {"type": "array", "items": value, "minItems": 1}, _MATCH]}
    definitions = {kind.__name__: _table(kind) for kind in TABLES}
    definitions["Match"] = {"type": "object", "minProperties": 1, "additionalProperties": match}
    # Editors of TOML support draft 7 best.
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "statusbar.toml"}
    return header | top | {"definitions": definitions}


def for_a_file(text: str) -> str:
    """A docstring's text without the sentences that begin with "In Python", and with TOML's own true and false."""
    sentences = [one for one in re.split(r"(?<=\.) (?=[A-Z`])", text) if not one.startswith("In Python")]
    return re.sub(r"(?<=With )`(True|False)`", lambda found: found[0].lower(), " ".join(sentences))


def _documented(kind: type) -> Any:
    return docstrings.find(f"statusbar.{'StatusBar' if kind is Settings else kind.__name__}")


def _texts(kind: type) -> dict[str, str]:
    return {one.name: for_a_file(one.text) for one in docstrings.arguments(_documented(kind))}


def _table(kind: type) -> Schema:
    names = {name: getattr(statusbar, name) for name in ("Fact", "ErrorRule", "Event")} | {"Rule": Rule}
    hints, texts = get_type_hints(kind, localns=names), _texts(kind)
    keys: Schema = {}
    required = []
    if issubclass(kind, Rule) and kind in _RULES:
        keys["kind"] = {"description": "The kind of rule.", "const": kind.KIND}
        required.append("kind")
    for field in fields(kind):
        if field.name == "on_event":  # only a function will do
            continue
        narrower = _NARROWER.get(field.name, {})
        form = narrower if narrower.keys() & {"$ref", "anyOf"} else (_form(hints[field.name]) or {}) | narrower
        # In draft 7, a "$ref" hides the keywords beside it.
        keys[field.name] = {"description": texts[field.name], **({"allOf": [form]} if "$ref" in form else form)}
        if field.default is field.default_factory is MISSING:
            required.append(field.name)
        elif field.default not in (MISSING, None, ()):
            keys[field.name]["default"] = list(field.default) if isinstance(field.default, tuple) else field.default
    about = [text for one in docstrings.paragraphs(_documented(kind)) if (text := for_a_file(one))]
    table = {"description": about[0] if kind is Settings else "\n\n".join(about), "type": "object", "properties": keys}
    table |= {"required": required} if required else {}
    return table | {"additionalProperties": False} | _ACROSS_KEYS.get(kind, {})


def _form(hint: Any) -> Schema | None:
    """The values of an annotation that TOML can hold. None stands for a type such as a function, which it cannot."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        forms = [form for one in arguments if (form := _form(one))]
        if len(forms) > 1:  # where a list stands for several of one thing, it may not be empty
            return {"anyOf": [form | {"minItems": 1} if "items" in form else form for form in forms]}
        return forms[0] if forms else None
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (Sequence, tuple):
        return {"type": "array", "items": _form(arguments[0])}
    if origin is Mapping:
        return {"type": "object", "additionalProperties": _form(arguments[1])}
    if hint is Rule:  # with a branch for each kind, an editor reports a mistake against the kind that was meant
        branches = [
            {"if": {"properties": {"kind": {"const": kind.KIND}}, "required": ["kind"], **_OPEN}, "then": _form(kind)}
            for kind in _RULES
        ]
        kinds = {"kind": {"description": "The kind of rule.", "enum": list(KINDS)}}
        return {"type": "object", "properties": kinds, "required": ["kind"], "allOf": branches, **_OPEN}
    if isinstance(hint, type) and is_dataclass(hint):
        return {"$ref": f"#/definitions/{hint.__name__}"}
    return _PLAIN.get(hint)
