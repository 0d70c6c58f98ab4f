"""A loop of the user's own on the OpenAI SDK, with a wrapped client and tools guarded behind their validation."""

import json

from openai import OpenAI
from pydantic import TypeAdapter, ValidationError, validate_call
from pydantic_core import to_json

from statusbar import write_todos
from tests.contract.endpoint import MODEL

TITLE = "Own loop"
NEEDS = "openai"
LACKS = {}


def offer(chat, functions, retries=0):
    """The tools' schemas, and a function that gives a call's result."""
    tools = {tool.__name__: tool for tool in functions}
    described = [
        {"name": name, "description": tool.__doc__, "parameters": TypeAdapter(tool).json_schema()}
        for name, tool in tools.items()
    ]
    schemas = [{"type": "function", "function": function} for function in described]
    tools = {name: validate_call(chat.guard(tool)) for name, tool in tools.items()}
    if chat.needs_todo_tool(tools):
        tools["write_todos"] = write_todos
        schemas.append(chat.todo_schema())

    def result_of(call):
        for _ in range(retries + 1):
            try:
                result = tools[call.function.name](**json.loads(call.function.arguments))
                return result if isinstance(result, str) else to_json(result).decode()
            except (OSError, ValidationError) as error:
                fault = f"{type(error).__name__}: {error}"
        return fault

    return schemas, result_of


def run(run):
    chat = run.bar.current(run.name, tenant=run.tenant) or run.bar.conversation()
    client = chat.wrap(OpenAI(base_url=run.url, api_key="scripted"))
    schemas, result_of = offer(chat, run.tools, run.retries)

    def ask():
        request = {"model": MODEL, "messages": messages, "tools": schemas}
        if not run.stream:
            return client.chat.completions.create(**request)
        with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            return stream.get_final_completion()

    messages = [{"role": "user", "content": run.prompt}]
    while True:
        messages.append(message := ask().choices[0].message)
        if calls := message.tool_calls:
            messages += [{"role": "tool", "tool_call_id": call.id, "content": result_of(call)} for call in calls]
        elif run.finish_todos and (reminder := chat.unfinished(message.content)):
            messages.append({"role": "user", "content": reminder})
        else:
            return message.content
