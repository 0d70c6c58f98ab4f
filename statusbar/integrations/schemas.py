"""Reading a call's arguments by the JSON Schema of a tool that runs elsewhere."""

from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from statusbar.apis.base import Json, parse_arguments
from statusbar.masking import mask

_NUMBER: TypeAdapter[int | float] = TypeAdapter(int | float)
_BOOLEAN = TypeAdapter(bool)
_MOST_FORMS = 50  # a schema may refer to itself


def as_received(value: Any, schema: Any, root: Json | None = None, *, fill: bool = False) -> Any:
    """The value as the server will read it, such as 1001 for "001001" in a number. `fill` adds the defaults."""
    root = schema if root is None else root
    forms = _forms(schema, root)
    types = [form.get("type") for form in forms]
    kinds = [kind for one in types for kind in (one if isinstance(one, list) else [one])]
    if isinstance(value, str) and "string" not in kinds:
        with suppress(ValidationError):
            if "integer" in kinds or "number" in kinds:
                return _NUMBER.validate_python(value)
            if "boolean" in kinds:
                return _BOOLEAN.validate_python(value)
        value = parse_arguments(value) if "object" in kinds or "array" in kinds else value
    if isinstance(value, list):
        items = _only(forms, "items")
        return [as_received(item, items, root, fill=fill) for item in value]
    if isinstance(value, dict):
        fields = _only(forms, "properties")
        defaults = {
            key: one["default"] for key, one in fields.items() if fill and isinstance(one, dict) and "default" in one
        }
        return defaults | {key: as_received(item, fields.get(key), root, fill=fill) for key, item in value.items()}
    return value


def _forms(schema: Any, root: Json) -> list[Json]:
    """The schema, its alternatives, and what they refer to within the root."""
    forms = [schema] if isinstance(schema, dict) else []
    for form in forms:
        found = [one for key in ("anyOf", "oneOf", "allOf") if isinstance(form.get(key), list) for one in form[key]]
        if str(form.get("$ref")).startswith("#/"):
            target: Any = root
            for step in form["$ref"].split("/")[1:]:
                target = target.get(step) if isinstance(target, dict) else None
            found.append(target)
        forms += [one for one in found if isinstance(one, dict) and len(forms) < _MOST_FORMS]
    return forms


def _only(forms: list[Json], key: str) -> Json:
    """Where several alternatives have this part, which of them the server will choose is unknown."""
    parts = [form[key] for form in forms if isinstance(form.get(key), dict)]
    return parts[0] if len(parts) == 1 else {}


def problem_with(arguments: Any, schema: Json) -> str:
    """Why the schema forbids these arguments, or "" if it does not or cannot be read."""
    from jsonschema.exceptions import best_match  # type: ignore[import-untyped]
    from jsonschema.validators import validator_for  # type: ignore[import-untyped]
    from referencing import Registry

    try:
        # With a registry of its own, the validator fetches no schema that this one refers to.
        error = best_match(validator_for(schema)(schema, registry=Registry()).iter_errors(arguments))
    except Exception:  # the schema is the server's, so the server is left to apply it
        return ""
    return f"{mask(error.message):.300} (at {error.json_path})" if error else ""
