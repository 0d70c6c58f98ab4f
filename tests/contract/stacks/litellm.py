"""A loop of the user's own on LiteLLM, with a provider for which LiteLLM uses no SDK."""

import json

from pydantic import TypeAdapter

from statusbar import write_todos
from tests.contract.endpoint import MODEL

TITLE = "LiteLLM"
NEEDS = "litellm"
LACKS = {}


def run(run):
    import litellm

    chat = run.bar.current(run.name, tenant=run.tenant) or run.bar.conversation()
    client = chat.wrap(litellm)
    tools = {tool.__name__: tool for tool in run.tools}
    schemas = [
        {"type": "function", "function": {"name": name, "parameters": TypeAdapter(tool).json_schema()}}
        for name, tool in tools.items()
    ]
    tools["write_todos"] = write_todos
    schemas.append(chat.todo_schema())

    @chat.guard(dispatcher=True)
    def execute(name, arguments, call_id):
        return tools[name](**json.loads(arguments))

    def result_of(call):
        try:
            return execute(call.function.name, call.function.arguments, call.id)
        except OSError as error:
            return f"{type(error).__name__}: {error}"

    options = {"api_base": run.url, "api_key": "scripted"}
    if run.stream:
        options.update(stream=True, stream_options={"include_usage": True})
    messages = [{"role": "user", "content": run.prompt}]
    while True:
        response = client.completion(f"hosted_vllm/{MODEL}", messages, tools=schemas, **options)
        response = litellm.stream_chunk_builder(list(response)) if run.stream else response
        messages.append(message := response.choices[0].message)
        if calls := message.tool_calls:
            messages += [{"role": "tool", "tool_call_id": call.id, "content": result_of(call)} for call in calls]
        elif run.finish_todos and (reminder := chat.unfinished(message.content)):
            messages.append({"role": "user", "content": reminder})
        else:
            return message.content
