"""docs/reference/python.md, from the docstrings and the signatures of the public names."""

import re
from collections.abc import Iterator
from typing import Any

import griffe

from manual import docstrings
from manual.docstrings import Field, find
from manual.markdown import CODE, anchor, bullets, filled, joined, listed, paragraph

_LONGEST_SIGNATURE = 80

# The names in each part of the template, below the package `statusbar` or `harness`.
PARTS = {
    "bar": "StatusBar Conversation Decision conversation.obstacles.PassedLimit Refusal ModelCall "
    "conversation.erasure.Erasure",
    "limits": "Quota Budget LoopRule",
    "rules": "Once Approval ApprovalRequest Prerequisite Calls Condition rules.condition.Call Fact",
    "snapshots": "State Count TargetCount QuotaUse Todo state.Loop state.Spent TurnState Outcome Event",
    "errors": "ErrorRule ToolError classify",
    "tools": "write_todos time_row cwd_row",
    "exceptions": "BudgetExceeded QuotaExceeded NoConversation StoreError stores.StoreTimeout stores.DataLost "
    "LimitWarning",
    "stores": "stores.open_store",
    "adapters": "integrations.langchain.StatusBarMiddleware integrations.pydantic_ai.StatusBarCapability "
    "integrations.openai_agents.StatusBarRunner integrations.strands.StatusBarPlugin "
    "integrations.google_adk.StatusBarPlugin integrations.smolagents.add_statusbar integrations.crewai.StatusBarAgent",
    "harness": "Agent Result Outcome Tool file_tools shell_tool mcp_tools ScriptedModel",
}
PATHS = {
    part: [f"{'harness' if part == 'harness' else 'statusbar'}.{name}" for name in names.split()]
    for part, names in PARTS.items()
}
_ALL = [path for paths in PATHS.values() for path in paths]

_SHARED = "statusbar.conversation.conversation.Middleware"  # the base class of a bar and a conversation
_MADE_BY_A_BAR = ("Conversation", "ModelCall")
# An adapter's other methods are hooks that its framework calls.
_ADAPTERS_OWN = ("bind_tools", "tool_node")


def page() -> str:
    exported = {f"{package}.{name}" for package in ("statusbar", "harness") for name in find(package).exports}
    if missing := exported - set(_ALL):
        raise ValueError(f"Give these names a place in manual/python_page.py: {', '.join(sorted(missing))}")
    parts = {part: joined(block for path in paths for block in _entry(path)) for part, paths in PATHS.items()}
    return filled("python.md", parts)


def _title(path: str) -> str:
    """The bare name, with its module in front where it would otherwise be taken for another."""
    *_, module, name = path.split(".")
    is_shared = sum(other.endswith(f".{name}") for other in _ALL) > 1
    return f"{module}.{name}" if module == "harness" or (is_shared and module != "statusbar") else name


def _entry(path: str) -> Iterator[str]:
    thing, title, module = find(path), _title(path), path.rpartition(".")[0]
    is_adapter = ".integrations." in path
    yield f"### `{title}`"
    if thing.name == "write_todos":  # its docstring and its signature are written for the model
        yield _code("write_todos(todos) -> str")
        yield paragraph(f"The model is given this description: {docstrings.paragraphs(thing)[0]}")
        return
    has_constructor = thing.is_class and "__init__" in thing.members and thing.name not in _MADE_BY_A_BAR
    is_called = thing.is_function or (has_constructor and thing.name != "Result")
    lines = [f"from {module} import {thing.name}"] if is_adapter or module == "statusbar.stores" else []
    lines += [_signature(thing, thing.name)] if is_called else []
    yield _code("\n\n".join(lines)) if lines else ""
    yield from _description(thing, is_called)
    if thing.is_function:
        return
    if path in PATHS["exceptions"]:
        yield f"It is a subclass of {_linked(f'`{thing.bases[0]}`', thing)}."
    if not (is_called and ("dataclass" in thing.labels or is_adapter)):
        yield from _fields("Attributes", docstrings.attributes(thing), thing)
    yield from _members(thing, title, is_adapter)


def _members(thing: Any, title: str, is_adapter: bool) -> Iterator[str]:
    members, shared = docstrings.members(thing), docstrings.members(find(_SHARED))
    if is_adapter:
        members = [one for one in members if one.name in _ADAPTERS_OWN]
    elif "dataclass" in thing.labels:  # a rule's other methods are how the package itself asks it
        members = [one for one in members if "classmethod" in one.labels]
    elif title == "StatusBar":
        members = [*members, *shared]
    elif title == "Conversation":
        own_entries = [one for one in shared if one not in _async_twins(shared).values()]
        links = [f"[`{one.name}`](#{anchor(f'StatusBar.{one.name}')})" for one in own_entries]
        yield paragraph(
            f"A conversation shares these with a bar, along with their async forms: {listed(links, 'and')}."
        )
    twins = _async_twins(members)
    for member in members:
        if member not in twins.values():
            yield f"#### `{title}.{member.name}`"
            yield _code(_signature(member, member.name))
            yield from _description(member, member.is_function)
        if twin := twins.get(member.name):
            more = " ".join(docstrings.paragraphs(twin)).removeprefix(f"The async form of `{member.name}`.")
            yield paragraph(f"The async form is `{twin.name}`. {more}")


def _async_twins(members: list[Any]) -> dict[str, Any]:
    """Methods such as `aadmit`, by the name of the plain method in whose entry they are mentioned."""
    names = {one.name for one in members}
    return {one.name[1:]: one for one in members if "async" in one.labels and one.name[1:] in names}


def _description(thing: Any, is_called: bool) -> Iterator[str]:
    yield from (paragraph(_linked(text, thing)) for text in docstrings.paragraphs(thing))
    if is_called:
        yield from _fields("Parameters", docstrings.arguments(thing), thing)
    for one in docstrings.section(thing, "returns"):
        yield paragraph(f"**Returns:** {_linked(one.description, thing)}")
    if raised := docstrings.section(thing, "raises"):
        yield "**Raises**"
        yield bullets(_linked(f"`{one.annotation}`: {one.description}", thing) for one in raised)


def _fields(heading: str, fields: list[Field], owner: Any) -> Iterator[str]:
    if fields:
        yield f"**{heading}**"
        yield bullets(f"**`{one.name}`**{_type(one.type, owner)}: {_linked(one.text, owner)}" for one in fields)


def _type(text: str, owner: Any) -> str:
    """It links to the type's own entry, if it names exactly one that has an entry."""
    places = {place for word in re.findall(r"\w+", text) if (place := _place(word, owner))}
    return "" if not text else f" ([`{text}`](#{places.pop()}))" if len(places) == 1 else f" (`{text}`)"


def _signature(thing: Any, name: str) -> str:
    if thing.is_attribute:
        return f"{name}: {docstrings.type_text(thing.annotation)}"
    words: list[str] = []
    for one in docstrings.parameters(thing):
        if one.kind is griffe.ParameterKind.keyword_only and not any(word[0] == "*" for word in words):
            words.append("*")
        word = docstrings.starred(one)
        words.append(word if one.default is None or word[0] == "*" else f"{word}={_default(one.default)}")
    returns = docstrings.type_text(thing.returns) if thing.is_function else ""
    start = f"{'async ' if 'async' in thing.labels else ''}{name}("
    end = ")" if returns in ("", "None", "Any") else f") -> {returns}"
    line = f"{start}{', '.join(words)}{end}"
    return line if len(line) <= _LONGEST_SIGNATURE else "\n".join([start, *[f"    {word}," for word in words], end])


def _default(value: Any) -> str:
    text = docstrings.type_text(value)
    return text if len(text) <= _LONGEST_SIGNATURE // 2 else "..."


def _code(text: str) -> str:
    # The tests run each block that is marked "python", and a signature is not a program.
    return f"```py\n{text}\n```"


def _linked(text: str, owner: Any) -> str:
    # A docstring begins a sentence with these words to keep it off the page on statusbar.toml.
    text = re.sub(r"In Python, (\w?)", lambda found: found[1].upper(), text)
    return CODE.sub(lambda code: f"[{code[0]}](#{to})" if (to := _place(code[0][1:-1], owner)) else code[0], text)


def _place(name: str, owner: Any) -> str | None:
    """The anchor of a name such as `Quota` or `Conversation.admit`, where the docstring of `owner` mentions it."""
    first, dot, member = name.partition(".")
    # The harness builds on statusbar, and an adapter's docstring may name its framework's own `Agent`.
    for package in ("harness.", "statusbar.") if owner.path.startswith("harness.") else ("statusbar.",):
        for path in _ALL:
            if path.startswith(package) and path.endswith(f".{first}"):
                is_entry = find(path) is not owner and (not dot or member in find(path).members)
                return anchor(_title(path) + dot + member) if is_entry else None
    return None
