"""Tools, and how a typed function becomes one."""

import asyncio
import contextvars
import functools
import inspect
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from harness.results import value_text


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A tool that an `Agent` offers to the model. `Tool.from_function` is the usual way to make one.

    Attributes:
        name: The name by which the model calls it. It has 1 to 64 ASCII letters, digits, `_` or `-`.
        description: What the model is told about the tool.
        parameters: The JSON Schema of its arguments.
        run: The function that does the work. It gets the model's arguments as keywords, and rules read what it returns.
        check: A function that sees the arguments first, and raises `ValueError` to turn them down. Such a call uses no
            quota.
        convert: A function that converts the arguments in the same way as `run` does. Quotas count what it returns.
        parallel: Whether the tool may run beside the turn's other calls. If not, it runs alone, in its place among
            them.
        show: A function that turns what `run` returned into the text that the model reads.
    """

    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[..., Any]
    check: Callable[[dict[str, Any]], object] | None = None
    convert: Callable[[dict[str, Any]], dict[str, Any]] = dict
    parallel: bool = True
    show: Callable[[Any], str] = value_text

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise ValueError(f"a tool's name is 1 to 64 ASCII letters, digits, '_' or '-', not {self.name!r}")

    @classmethod
    def from_function(cls, function: Callable[..., Any], *, name: str | None = None, parallel: bool = True) -> "Tool":
        """Make a tool from a function, sync or async.

        Args:
            function: The function. Its type hints give the schema and validate the arguments, and its docstring is the
                description.
            name: The tool's name. The default is the function's name.
            parallel: Whether the tool may run beside the turn's other calls.
        """
        source = function.func if isinstance(function, functools.partial) else function
        name = name or getattr(source, "__name__", type(source).__name__)
        validator, parameters = _read_signature(function, name)

        def run(**arguments: Any) -> Any:
            result = function(**validator.validate_python(arguments))
            return _wait_for(result) if inspect.iscoroutine(result) else result

        return cls(
            name=name,
            description=inspect.getdoc(source) or "",
            parameters=parameters,
            run=run,
            convert=validator.validate_python,
            parallel=parallel,
        )


class _WithoutTitles(GenerateJsonSchema):
    """A field's title only repeats its name, in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _read_signature(function: Callable[..., Any], name: str) -> tuple[TypeAdapter[dict[str, Any]], dict[str, Any]]:
    """A validator that converts the function's arguments without calling it, and their JSON schema."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    for parameter in parameters:
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"tool {name}: a model passes arguments by name, so it cannot fill {parameter.name!r}")

    def collect(**arguments: Any) -> dict[str, Any]:
        return arguments

    by_name = [each if each.kind is each.VAR_KEYWORD else each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    collect.__signature__ = inspect.Signature(by_name)  # type: ignore[attr-defined]
    collect.__annotations__ = {each.name: each.annotation for each in parameters if each.annotation is not each.empty}
    try:
        validator: TypeAdapter[dict[str, Any]] = TypeAdapter(collect)  # type: ignore[arg-type]
        schema = validator.json_schema(schema_generator=_WithoutTitles)
        for argument in schema.get("properties", {}).values():  # pydantic 2.11 titles arguments without asking
            argument.pop("title", None)
        return validator, schema
    except PydanticUserError as error:
        raise TypeError(f"tool {name}: its parameters must have types that JSON can carry") from error


def _wait_for(coroutine: Any) -> Any:
    # In a thread of its own, because the caller's may already run an event loop, as a notebook's does.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, asyncio.run, coroutine).result()
