"""Google's Agent Development Kit, with any of its models: `App(plugins=[StatusBarPlugin(bar)])`."""

import json
from copy import deepcopy
from typing import Any
from weakref import finalize

from statusbar import Conversation, ModelCall, StatusBar, write_todos
from statusbar.integrations.extras import needing_extra
from statusbar.integrations.guards import Schema, abegin
from statusbar.integrations.runs import Run, checked

with needing_extra("google-adk"):
    from google.adk.plugins import BasePlugin
    from google.adk.tools import BaseTool
    from google.genai import types

    from statusbar.integrations.google_adk_costs import body_of, count_compactions, plain, set_cap, terms_of
    from statusbar.integrations.google_adk_sessions import tie_to_session, watch_sessions
    from statusbar.integrations.google_adk_tools import guard_call, schema_of
    from statusbar.integrations.google_adk_waits import is_under_way, sent_results, take_results

__all__ = ["StatusBarPlugin"]


# What ADK answers for a call that waits for a person, or that they have turned down.
_NOT_RUN = (
    {"error": "This tool call requires confirmation, please approve or reject."},
    {"error": "This tool call is rejected."},
)

# An agent gives its answer through these, which must work when the budget is spent too.
_ANSWERS = ("set_model_response", "finish_task")


class _TodoTool(BaseTool):  # type: ignore[misc]
    def __init__(self, schema: dict[str, Any]) -> None:
        super().__init__(name=schema["name"], description=schema["description"])
        self._parameters = schema["input_schema"]

    def _get_declaration(self) -> types.FunctionDeclaration:
        return types.FunctionDeclaration(
            name=self.name, description=self.description, parameters_json_schema=self._parameters
        )

    async def run_async(self, *, args: dict[str, Any], tool_context: Any) -> dict[str, str]:
        return {"result": write_todos(**args)}


def _results(content: dict[str, Any]) -> list[dict[str, Any]]:
    return [part["functionResponse"] for part in content.get("parts", ()) if "functionResponse" in part]


def _view(content: types.Content, long_running: set[str], sent: list[tuple[str, Any]]) -> dict[str, Any]:
    view: dict[str, Any] = plain(content)
    for result in _results(view):
        if result.get("response") in _NOT_RUN:
            result["skipped"] = True
        elif result.get("name") in long_running and is_under_way(response := result.get("response")):
            result["running"] = result.get("willContinue") or (result["name"], response) not in sent
    return view


def _content(view: dict[str, Any]) -> types.Content:
    view = deepcopy(view)
    for result in _results(view):
        result.pop("skipped", None)
        result.pop("running", None)
    return types.Content.model_validate_json(json.dumps(view))  # as JSON, so that bytes are read from base64


def _hosted_tools(request: Any) -> list[dict[str, Any]]:
    """Such as Google's search, which a rule may name."""
    tools = [one for one in request.config.tools or () if isinstance(one, types.Tool)]
    return [rest for one in tools if (rest := plain(one.model_copy(update={"function_declarations": None})))]


def _key(context: Any) -> tuple[str, int]:
    return context.invocation_id, id(context)


class StatusBarPlugin(BasePlugin):  # type: ignore[misc]
    """Gives the agents of a Google ADK app the bar, the guard, the budget and the TODO tool.

    Args:
        bar: A bar, or one conversation. With a bar, the session's id names the conversation. The session's user is the
            tenant, since two users may have sessions with the same id.
    """

    def __init__(self, bar: StatusBar | Conversation) -> None:
        super().__init__(name="statusbar")
        self._bar = checked(bar)
        watch_sessions()
        self._todo_tool = _TodoTool(bar.todo_schema("anthropic"))
        self._calls: dict[tuple[str, int], ModelCall | None] = {}  # the latest of each agent's context

    def _run(self, context: Any) -> Run:
        run = Run(self._bar)
        run.start(id=context.session.id, tenant=context.user_id or None)
        return run

    def _schema(self, tool: Any) -> Schema:
        return None if tool is self._todo_tool else schema_of(tool)

    async def on_user_message_callback(self, *, invocation_context: Any, user_message: Any) -> None:
        await take_results(user_message, invocation_context.session, self._run(invocation_context).chat)

    async def before_run_callback(self, *, invocation_context: Any) -> None:
        chat = self._run(invocation_context).chat
        tie_to_session(invocation_context, self._bar, chat)
        if self._bar.has_budget:
            count_compactions(invocation_context, chat)

    async def before_agent_callback(self, *, agent: Any, callback_context: Any) -> None:
        """Where the app's root has no model, each agent's own makes its summaries."""
        if self._bar.has_budget:
            count_compactions(callback_context._invocation_context, self._run(callback_context).chat)

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
        run, tools = self._run(callback_context), llm_request.tools_dict
        # Gemini takes no functions beside an output schema or a search of its own, so an agent with none gets none.
        if tools and self._bar.needs_todo_tool(tools):
            llm_request.append_tools([self._todo_tool])
        guarded = {name: self._schema(tool) for name, tool in tools.items() if name not in _ANSWERS}

        long_running = {name for name, tool in tools.items() if tool.is_long_running}
        late = sent_results(callback_context.session) if long_running else []
        contents = [_view(content, long_running, late) for content in llm_request.contents]
        offered = [{"functionDeclarations": [{"name": name} for name in tools]}, *_hosted_tools(llm_request)]
        request = {"model": llm_request.model, "contents": contents, "tools": offered}
        context, provider = callback_context._invocation_context, ""
        if self._bar.has_budget:
            terms, provider = terms_of(getattr(context.agent, "canonical_model", context.agent), llm_request)
            request |= terms
        if (key := _key(context)) not in self._calls:  # no callback tells of a run that is cancelled or left half read
            self._calls[key] = None
            finalize(context, self._end, key)
        if earlier := self._calls[key]:
            await earlier.__aexit__(None, None, None)
        self._calls[key] = call = await abegin(run.chat, request, guarded, provider, "gemini")
        await call.__aenter__()  # ADK has no hook around a request, so the later callbacks end this block
        set_cap(llm_request, call)
        originals = dict(zip(map(id, contents), llm_request.contents, strict=True))
        llm_request.contents = [originals.get(id(sent)) or _content(sent) for sent in call.request["contents"]]

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> None:
        call = self._calls.get(_key(callback_context._invocation_context))
        is_cut_short = llm_response.error_code and not (llm_response.usage_metadata or llm_response.content)
        if call and not llm_response.partial and not is_cut_short:
            await call.acomplete(body_of(llm_response))
            await call.__aexit__(None, None, None)

    async def on_model_error_callback(self, *, callback_context: Any, llm_request: Any, error: Exception) -> None:
        if call := self._calls.get(_key(callback_context._invocation_context)):
            await call.__aexit__(type(error), error, None)

    async def before_tool_callback(self, *, tool: Any, tool_args: dict[str, Any], tool_context: Any) -> None:
        if tool.name not in _ANSWERS:
            guard_call(tool, self._schema(tool), tool_context, self._run(tool_context))

    async def after_run_callback(self, *, invocation_context: Any) -> None:
        for key in list(self._calls):
            if key[0] == invocation_context.invocation_id and (call := self._calls.pop(key, None)):
                await call.__aexit__(None, None, None)

    def _end(self, key: tuple[str, int]) -> None:
        """The garbage collector calls this, so the call is left as a generator's block would leave it."""
        if call := self._calls.pop(key, None):
            call.__exit__(GeneratorExit, None, None)
