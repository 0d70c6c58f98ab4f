"""A loop of the user's own on LiteLLM, with a provider for which LiteLLM uses no SDK."""

from tests.contract.endpoint import MODEL
from tests.contract.stacks.own_loop import offer

TITLE = "LiteLLM"
NEEDS = "litellm"
LACKS = {}


def run(run):
    import litellm

    chat = run.bar.current(run.name, tenant=run.tenant) or run.bar.conversation()
    client = chat.wrap(litellm)
    schemas, result_of = offer(chat, run.tools)
    options = {"num_retries": run.retries, "api_base": run.url, "api_key": "scripted"}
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
