"""Gemini `generateContent`, in camelCase or snake_case. A part after a function response is rejected, so the bar
goes inside the last response."""

from collections.abc import Iterator, Mapping
from typing import Any

from statusbar.apis.base import Api, Json, Reply, StreamReader, names_or_none, parse_arguments
from statusbar.apis.content import (
    attach_to_content,
    detach_from_content,
    edit_content,
    edit_strings,
    entries_of,
    field_of,
    parts_of,
    text_of,
    with_field,
)
from statusbar.apis.gemini.stream import ContentStream
from statusbar.plain import plain
from statusbar.projector.tags import append_bar, defuse_result, defuse_user, split_bar
from statusbar.tracker.digests import digest_value
from statusbar.turns import Call, Item, ProviderCall, Raised, Result

_BAR_KEY = "agent_status"
_SERVER_TOOLS = {
    "codeexecution": ["code_execution"],
    "filesearch": ["file_search"],
    "googlemaps": ["google_maps"],
    "googlesearch": ["google_search_web", "google_search_image"],
    "urlcontext": ["url_context"],
}
_WRAPPERS = ("output", "result", "return_value", "content", "error")


def _field(value: Json, camel: str, snake: str) -> Json | None:
    found = value.get(camel) or value.get(snake)
    return found if isinstance(found, dict) else None


def _parts(message: Json) -> Any:
    """The API also takes one part in place of a list."""
    parts = message.get("parts")
    return [parts] if isinstance(parts, dict) else parts


def _role(message: Json) -> str:
    """The API takes a role in either case, or none."""
    if role := message.get("role"):
        return str(role).lower()
    return (
        "model" if any(_field(part, "functionCall", "function_call") for part in parts_of(_parts(message))) else "user"
    )


def _response_key(part: Any) -> str | None:
    if isinstance(part, dict):
        for key in ("functionResponse", "function_response"):
            if isinstance(part.get(key), dict):
                return key
    return None


def _last_response(parts: Any) -> tuple[int, str] | None:
    index = len(parts) if isinstance(parts, list) else 0
    while index:
        index -= 1
        if key := _response_key(parts[index]):
            return index, key
    return None


def _result(answer: Json) -> Result:
    value = answer.get("response") or {}
    failed = None
    if isinstance(value, dict) and value.keys() == {"name", "content"} and value["name"] == answer.get("name"):
        value = value["content"]
    if isinstance(value, dict) and len(value) == 1 and (key := next(iter(value))) in _WRAPPERS:
        value, failed = value[key], (key == "error" and bool(value[key])) or None
        if failed and isinstance(value, str) and value.startswith("Failed to invoke function "):
            # The SDK's preamble repeats the arguments.
            value = Raised(value.partition(" because of error ")[2] or value)
    if answer.get("parts"):  # three different screenshots are not a loop
        value = {"result": value, "media": f"media_{digest_value(answer['parts'])}"}  # bare, it would pass for an id
    skipped = answer.get("skipped") is True  # the API has no such flag; an adapter adds it
    return Result(str(answer.get("id") or ""), value, str(answer.get("name") or ""), failed, skipped)


def _read_model(parts: list[Json]) -> Item:
    calls, results = [], []
    for part in parts:
        if call := _field(part, "functionCall", "function_call"):
            calls.append(
                Call(str(call.get("id") or ""), str(call.get("name") or ""), parse_arguments(call.get("args")))
            )
        elif call := _field(part, "toolCall", "tool_call"):
            tool = str(call.get("toolType") or call.get("tool_type") or "server_tool").lower()
            calls.append(ProviderCall(str(call.get("id") or tool), tool, call.get("args") or {}))
        elif answer := _field(part, "toolResponse", "tool_response"):
            tool = str(answer.get("toolType") or answer.get("tool_type") or "server_tool").lower()
            results.append(Result(str(answer.get("id") or tool), answer.get("response"), tool))
        elif code := _field(part, "executableCode", "executable_code"):
            calls.append(ProviderCall("code_execution", "code_execution", {"code": code.get("code")}))
        elif outcome := _field(part, "codeExecutionResult", "code_execution_result"):
            failed = outcome.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
            results.append(Result("code_execution", outcome.get("output") or "", "code_execution", failed or None))
    # A stream cuts text anywhere, and a chat keeps the pieces.
    text = "".join([text_of([part]) for part in parts if not part.get("thought")])
    return Item("model", text, tuple(calls), tuple(results))


def _text_key(response: Json) -> str | None:
    """The key of a response that is just one text. A `$ref` names a media part, and an empty error is none."""
    if len(response) == 1:
        ((key, value),) = response.items()
        if isinstance(value, str) and key not in ("$ref", _BAR_KEY) and (value or key != "error"):
            return key
    return None


def _attach_to_response(response: Json, bar: str) -> Json:
    if (key := _text_key(response)) is not None:
        return {key: append_bar(response[key], bar)}
    key = _BAR_KEY
    while key in response:
        key += "_"
    return {**response, key: bar}


def _detach_from_response(response: Json) -> tuple[Json, str]:
    if (key := _text_key(response)) is not None:
        text, bar = split_bar(response[key])
        return {key: text}, bar
    key = _BAR_KEY
    while f"{key}_" in response:
        key += "_"
    text, bar = split_bar(response[key]) if isinstance(response.get(key), str) else ("", "")
    return {name: value for name, value in response.items() if name != key}, "" if text else bar


def _with_response(message: Json, index: int, key: str, response: Json) -> Json:
    parts = _parts(message).copy()
    parts[index] = {**parts[index], key: {**parts[index][key], "response": response}}
    return {**message, "parts": parts}


def _defused_response(part: Any) -> Any:
    if key := _response_key(part):
        response = edit_strings(part[key].get("response"), defuse_result)
        return with_field(part, key, with_field(part[key], "response", response))
    return part


def _either_case(fields: Mapping[str, Any]) -> Json:
    return {key.replace("_", "").lower(): value for key, value in fields.items() if value is not None}


def _tool_names(tool: Any) -> list[Any]:
    if not isinstance(tool, Mapping):
        return [None]
    kinds = _either_case(tool)
    names = [field_of(function, "name") for function in kinds.pop("functiondeclarations", ())]
    return [*names, *(name for kind in kinds for name in _SERVER_TOOLS.get(kind, [""]))]


class Gemini(Api):
    name = "gemini"
    history_key = "contents"
    takes_bare_text = True

    def serves(self, path: str) -> bool:
        return path.endswith((":generateContent", ":streamGenerateContent"))

    def messages(self, request: Mapping[str, Any]) -> list[Any]:
        contents = request.get("contents")
        if isinstance(contents, list | tuple):
            return contents if isinstance(contents, list) else list(contents)
        if isinstance(contents, str):
            return [self.user_message(contents)]
        if isinstance(contents, Mapping) or hasattr(contents, "parts"):
            return [contents]
        raise ValueError("a gemini request needs a 'contents' list; for another API, pass api=")

    def with_messages(self, request: Mapping[str, Any], messages: list[Any]) -> Json:
        return {**request, "contents": messages}

    def read(self, message: Json) -> Item:
        role, parts = _role(message), parts_of(_parts(message))
        answers = [part[key] for part in parts if (key := _response_key(part))]
        if answers:
            text, carries = text_of(parts), isinstance(answers[-1].get("response") or {}, dict)
            results = [_result(answer) for answer in answers if answer.get("running") is not True]  # an adapter's flag
            return Item("user" if text else "result", text, (), tuple(results), carries)
        if role == "model":
            return _read_model(parts)
        is_user = role == "user" and isinstance(_parts(message), list)
        return Item("user", text_of(parts)) if is_user else Item("other")

    def defused(self, message: Json) -> Json:
        parts = _parts(message)
        if not isinstance(parts, list):
            return message
        edited = parts if _role(message) in ("model", "system") else edit_content(parts, defuse_user)
        edited = [_defused_response(part) for part in edited]
        return message if edited == parts else {**message, "parts": edited}

    def attach(self, message: Json, bar: str) -> Json:
        parts = _parts(message)
        last = _last_response(parts)
        if last is None:
            return {**message, "parts": attach_to_content(parts, bar, None)}
        index, key = last
        return _with_response(message, index, key, _attach_to_response(parts[index][key].get("response") or {}, bar))

    def detach(self, message: Json) -> tuple[Json, str]:
        last = _last_response(_parts(message))
        if last is None:
            parts, bar = detach_from_content(_parts(message), None)
            return ({**message, "parts": parts}, bar) if bar else (message, "")
        index, key = last
        response = _parts(message)[index][key].get("response")
        bare, bar = _detach_from_response(response) if isinstance(response, dict) else ({}, "")
        return (_with_response(message, index, key, bare), bar) if bar else (message, "")

    def user_message(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def reply(self, request: Mapping[str, Any], body: Json) -> Reply:
        candidates = body.get("candidates") or [{}]
        return Reply([{"parts": [], **(candidates[0].get("content") or {}), "role": "model"}])

    def stream_reader(self) -> StreamReader:
        return ContentStream(self.read)

    def offered_tools(self, request: Mapping[str, Any]) -> list[str] | None:
        fields = _either_case(request)
        if fields.get("cachedcontent") or "config" in fields:  # the tools are in the cache, or in the SDK's own form
            return None
        return names_or_none([name for tool in entries_of(fields, "tools") for name in _tool_names(tool)])

    def hosted_tools(self, request: Mapping[str, Any]) -> list[str | None]:
        """Under the names that their calls have, and the one by which a search is asked for."""
        config = request.get("config")  # a caller of `project` may give the SDK's own form
        tools = plain([*entries_of(request, "tools"), *(getattr(config, "tools", field_of(config, "tools")) or ())])
        kinds = [kind for tool in tools if isinstance(tool, Mapping) for kind in _either_case(tool)]
        names: list[str | None] = [name for kind in kinds for name in _SERVER_TOOLS.get(kind, ())]
        return names + ["google_search"] * ("googlesearch" in kinds) + [None] * ("mcpservers" in kinds)

    def recognizes(self, message: Json) -> bool:
        return "parts" in message

    def call_places(self, message: Json) -> Iterator[tuple[str, Any]]:
        for index, part in enumerate(entries_of(message, "parts")):
            if field_of(part, "functionCall") is not None:
                yield f".parts[{index}].functionCall", part["functionCall"]

    def needs_role(self, message: Json) -> bool:
        return False

    def normal_role(self, role: str) -> str:
        return role.lower()

    def tool_schema(self, name: str, description: str, parameters: Json) -> Json:
        return {
            "functionDeclarations": [{"name": name, "description": description, "parametersJsonSchema": parameters}]
        }


API = Gemini()
