"""A loop of your own on LiteLLM. Set OPENAI_API_KEY."""

import json

import litellm
from pydantic import validate_call

from statusbar import Quota, StatusBar

PROMPT = "Phone Acme until someone answers."
bar = StatusBar([Quota("dial", 3, per="merchant")])


def dial(merchant: str) -> str:
    """Phone a merchant."""
    print("dialling", merchant)
    return "Nobody answered."


chat = bar.conversation("ticket-42")
client = chat.wrap(litellm)  # or a litellm.Router
tools = {"dial": validate_call(chat.guard(dial)), "write_todos": bar.write_todos}

parameters = {"type": "object", "properties": {"merchant": {"type": "string"}}, "required": ["merchant"]}
schemas = [{"type": "function", "function": {"name": "dial", "parameters": parameters}}, bar.todo_schema()]
messages = [{"role": "user", "content": PROMPT}]
while (message := client.completion("openai/gpt-4.1", messages, tools=schemas).choices[0].message).tool_calls:
    messages.append(message)
    for call in message.tool_calls:
        result = tools[call.function.name](**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
print(message.content)
