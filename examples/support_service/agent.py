"""An ordinary streaming tool loop. `chat.wrap` and `chat.guard` are all that it knows of the rules."""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator
from typing import Any

from openai import AsyncOpenAI
from pydantic import ValidationError

from examples.support_service.tools import ARGUMENTS, SCHEMAS, Tools
from statusbar import BudgetExceeded, Conversation

SYSTEM = "You are a support agent. Use the tools to settle the customer's problem."
MOST_TURNS = 20  # for one message; unlike the budget, this holds while observing too
HANDED_OVER = "A colleague will take this ticket from here."


async def reply(chat: Conversation, client: AsyncOpenAI, tools: Tools, history: list[Any]) -> AsyncIterator[str]:
    """Yield the answer as it is written, and add each finished turn to the history."""
    client = chat.wrap(client)
    functions = {name: chat.guard(getattr(tools, name)) for name in ARGUMENTS}

    async def run(call: Any) -> dict[str, str]:
        name = call.function.name
        if name not in functions:
            result = f"Error: there is no tool {name!r}."
        else:
            try:
                result = await functions[name](**dict(ARGUMENTS[name].model_validate_json(call.function.arguments)))
            except ValidationError as error:
                result = f"Error: invalid arguments: {error}"
            except Exception:  # it is caught outside the guard, which must see it to know that the outcome is unknown
                logging.getLogger("support").exception("%s failed", name)
                result = f"Error: {name} gave no answer."
        content = result if isinstance(result, str) else json.dumps(result)
        return {"role": "tool", "tool_call_id": call.id, "content": content}

    for _ in range(MOST_TURNS):
        messages = [{"role": "system", "content": SYSTEM}, *history]
        try:
            async with client.chat.completions.stream(
                model=os.environ["SUPPORT_MODEL"],
                messages=messages,
                tools=SCHEMAS,
                # An observing bar changes no request, so it cannot ask for this itself.
                stream_options={"include_usage": True},
            ) as stream:
                async for event in stream:
                    if event.type == "content.delta":
                        yield event.delta
                message = (await stream.get_final_completion()).choices[0].message
        except BudgetExceeded:
            break
        if not message.tool_calls:
            history.append({"role": "assistant", "content": message.content or ""})
            return
        fields = {"id": True, "type": True, "function": {"name", "arguments"}}
        calls = [call.model_dump(include=fields) for call in message.tool_calls]
        results = await asyncio.gather(*map(run, message.tool_calls))
        history += [{"role": "assistant", "content": message.content, "tool_calls": calls}, *results]
    yield HANDED_OVER
