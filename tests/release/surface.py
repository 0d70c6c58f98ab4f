"""The public names with their arguments, the fields of returned types, and the commands' flags."""

import dataclasses
import enum
import inspect
import pkgutil

import typer.main
from pydantic import BaseModel

import harness
import statusbar
from tests.release.checkout import FIRST, RELEASES, SECOND, losses, typer_apps
from tests.support.chat import body, dials, step, user

# What each release's manual added to the packages' exports: further names, and the members of each.
DOCUMENTED = {
    FIRST: {
        "statusbar:StatusBar": "from_toml project state wrap guard conversation forget todo_schema write_todos "
        "max_steps system_note",
        "statusbar.stores:open_store": "",
        "statusbar.integrations.langchain:StatusBarMiddleware": "",
        "statusbar.integrations.pydantic_ai:StatusBarCapability": "",
        "statusbar.integrations.openai_agents:StatusBarRunner": "run run_sync run_streamed",
        "harness:Agent": "run",
        "harness:Tool": "from_function",
        "harness:ScriptedModel": "client",
    },
    SECOND: {
        "statusbar:StatusBar": "begin abegin current needs_todo_tool",
        "statusbar:Conversation": "wrap guard project state begin abegin current needs_todo_tool todo_schema admit "
        "record next_bar user_spoke child grant spend unfinished __enter__ __aenter__",
        "statusbar:ModelCall": "complete acomplete",
        "statusbar.integrations.langchain:StatusBarMiddleware": "bind_tools tool_node",
    },
}
# These need frameworks that only .ci/stacks installs. CrewAI's agent takes CrewAI's arguments, so its example holds it.
FRAMEWORKS = {
    "statusbar.integrations.strands:StatusBarPlugin": "strands",
    "statusbar.integrations.google_adk:StatusBarPlugin": "google.adk",
    "statusbar.integrations.smolagents:add_statusbar": "smolagents",
}
MADE_BY_A_BAR = ("statusbar:Conversation", "statusbar:ModelCall")  # so their constructors are private


def describe(name):
    thing = pkgutil.resolve_name(name)
    if not callable(thing):
        return {}
    if not inspect.isclass(thing):
        return {"parameters": parameters_of(thing), "async": inspect.iscoroutinefunction(thing)}
    if issubclass(thing, enum.Enum):
        return {"members": {member.name: member.value for member in thing}}
    bases = {base.__name__: True for base in thing.__mro__ if base.__module__ == "builtins" or base is BaseModel}
    if issubclass(thing, str | Exception) or name in MADE_BY_A_BAR:
        return {"bases": bases}
    return {"bases": bases, "fields": fields_of(thing), "parameters": parameters_of(thing)}


def parameters_of(function):
    """Each parameter's name, kind and default, in order."""
    return [
        [name, parameter.kind.name, None if parameter.default is parameter.empty else repr(parameter.default)]
        for name, parameter in inspect.signature(function).parameters.items()
    ]


def fields_of(cls):
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls)]
    else:
        names = getattr(cls, "model_fields", None) or getattr(cls, "_fields", ())
    return {name: True for name in names if not name.startswith("_")}


def broken_calls(released, today):
    """How a call that was written for the released parameters could now fail or mean something else."""
    faults, by_name = [], {name: (kind, default) for name, kind, default in today}
    for position, (name, kind, default) in enumerate(released):
        kind_now, default_now = by_name.get(name, (None, None))
        if kind.startswith("VAR_"):
            faults += [] if any(kind == other for _, other, _ in today) else [f"*{name} is gone"]
        elif kind_now not in (kind, "POSITIONAL_OR_KEYWORD"):
            faults.append(f"{name} was {kind} and is {kind_now or 'gone'}")
        elif kind != "KEYWORD_ONLY" and today[position : position + 1] != [[name, kind_now, default_now]]:
            faults.append(f"{name} has moved")
        elif default not in (None, default_now):
            faults.append(f"the default of {name} was {default} and is {default_now}")
    known = {name for name, *_ in released}
    added = [(name, default) for name, kind, default in today if name not in known and not kind.startswith("VAR_")]
    return faults + [f"{name} is new and required" for name, default in added if default is None]


def changes(released, today):
    return broken_calls(released.pop("parameters", []), today.pop("parameters", [])) + losses(released, today)


def returned_types(release):
    """The fields of objects that users meet without making them."""
    todos = step("write_todos", todos=[{"content": "refund", "status": "pending"}])
    history = [user(), *todos, *dials("Acme", "Acme", "Acme", content="Error: connection timed out")]
    state = statusbar.StatusBar([statusbar.Quota("dial", 3, per="merchant")]).state(body(history))
    values = {name: getattr(state, name)[0] for name in ("targets", "quotas", "todos", "errors", "loops")}
    values["tools"] = state.tools["dial"]
    if release != FIRST:
        chat = statusbar.StatusBar([statusbar.Quota("dial", 0)], budget=statusbar.Budget(steps=9)).conversation()
        values |= {"call": chat.begin(body([user()])), "spent": chat.state().spent}
        values["passed"] = chat.admit("dial").passed[0]
    return {name: fields_of(type(value)) or _attributes(value) for name, value in values.items()}


def _attributes(value):
    return {name: True for name in dir(value) if not name.startswith("_")}


def commands():
    found = {}
    for name, app in typer_apps().items():
        found.update(_commands(name, typer.main.get_command(app)))
    return found


def _commands(name, command):
    flags = {}
    for position, parameter in enumerate(command.params):
        facts = {"required": parameter.required, "default": str(parameter.default), "variable": parameter.envvar}
        if parameter.param_type_name == "argument":
            flags[f"argument {position}"] = facts
        else:
            facts |= {"switch": parameter.is_flag, "repeats": parameter.multiple}
            flags |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], facts)
    yield name, flags
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def record(release):
    names = [f"{package.__name__}:{name}" for package in (statusbar, harness) for name in package.__all__]
    for earlier in RELEASES[: RELEASES.index(release) + 1]:
        for owner, members in DOCUMENTED[earlier].items():
            names += [owner, *[f"{owner}.{member}" for member in members.split()]]
    release.save("names.json", {name: describe(name) for name in names})
    release.save("returned.json", returned_types(release))
    release.save("commands.json", commands())


def record_frameworks(release):
    release.save("frameworks.json", {name: describe(name) for name in FRAMEWORKS})
