"""Reading the signatures and the Google-style docstrings of public names.

Griffe reads the source without importing it, so no framework has to be installed. A parameter, a field or a method
with no explanation is an error, which keeps the reference whole.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import griffe

from manual import ROOT

_STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


class Field(NamedTuple):
    """A parameter or an attribute."""

    name: str
    type: str
    text: str


@cache
def _loader() -> griffe.GriffeLoader:
    loader = griffe.GriffeLoader(search_paths=[ROOT], docstring_parser="google", allow_inspection=False)
    for package in ("statusbar", "harness"):
        loader.load(package, try_relative_path=False)
    return loader


def find(path: str) -> Any:
    """The definition that a name such as "statusbar.Quota" leads to."""
    found = _loader().modules_collection[path]
    return found.final_target if found.is_alias else found


def section(thing: Any, kind: str) -> list[Any]:
    """The items under one heading of its docstring, such as "parameters" or "raises"."""
    parsed = thing.docstring.parse(warnings=False, returns_multiple_items=False) if thing.docstring else []
    return [item for one in parsed if one.kind.value == kind for item in one.value]


def paragraphs(thing: Any) -> list[str]:
    if thing.docstring is None:
        raise ValueError(f"{thing.path} is public, so it needs a docstring")
    texts = [one.value for one in thing.docstring.parse(warnings=False) if one.kind.value == "text"]
    return [" ".join(one.split()) for text in texts for one in text.split("\n\n")]


def parameters(thing: Any) -> list[griffe.Parameter]:
    return [one for one in thing.parameters if one.name not in ("self", "cls")]


def starred(parameter: griffe.Parameter) -> str:
    return (_STARS.get(parameter.kind, "") if parameter.kind else "") + parameter.name


def arguments(thing: Any) -> list[Field]:
    """Those of a function, or of a class's constructor. A dataclass explains them as its attributes."""
    is_dataclass = "dataclass" in thing.labels
    told = _attributes_told(thing) if is_dataclass else {one.name: one for one in section(thing, "parameters")}
    return _explained(thing, {starred(one): one.annotation for one in parameters(thing)}, told)


def attributes(thing: Any) -> list[Field]:
    """The public attributes of a class, apart from its properties."""
    found = {
        name: member.annotation
        for owner in [*reversed(thing.mro()), thing]
        for name, member in owner.members.items()
        if member.is_attribute and "property" not in member.labels and name[0] != "_" and name != "model_config"
    }
    return _explained(thing, found, _attributes_told(thing))


def members(thing: Any) -> list[Any]:
    """The public methods and properties that the class itself defines."""
    own = [member for name, member in thing.members.items() if name[0] != "_"]
    return sorted([one for one in own if one.is_function or "property" in one.labels], key=lambda one: one.lineno)


def type_text(annotation: Any) -> str:
    """An annotation with the package's private type aliases spelled out, since a reader cannot look those up."""
    return "".join(_spelled_out(annotation)) if annotation is not None else ""


def _spelled_out(annotation: Any) -> Iterator[str]:
    if isinstance(annotation, str):
        yield annotation.replace("'", '"')
    elif not isinstance(annotation, griffe.ExprName):
        for part in annotation.iterate(flat=True):
            yield from _spelled_out(part)
    elif annotation.canonical_path.startswith(("statusbar.", "harness.")):
        named = find(annotation.canonical_path)
        is_variable = named.is_attribute and isinstance(named.value, griffe.ExprCall)
        yield from ["Any"] if is_variable else _spelled_out(named.value if named.is_attribute else annotation.name)
    else:
        yield annotation.name


def _attributes_told(thing: Any) -> dict[str, Any]:
    return {one.name: one for owner in [*reversed(thing.mro()), thing] for one in section(owner, "attributes")}


def _explained(thing: Any, annotations: dict[str, Any], told: dict[str, Any]) -> list[Field]:
    if wrong := annotations.keys() ^ told.keys():
        raise ValueError(f"The docstring of {thing.path} and its code disagree on: {', '.join(sorted(wrong))}")
    return [
        Field(name, type_text(told[name].annotation or annotation), " ".join(told[name].description.split()))
        for name, annotation in annotations.items()
    ]
