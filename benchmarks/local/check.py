"""The main job against a real server: `python -m benchmarks local -- python -m benchmarks.local.check`.

The request forces each dial, so that even the smallest model makes them. This checks the middleware against real
tool calls and a real prompt cache; it says nothing about what a model would choose to do.
"""

import json
import os
import sys
from itertools import pairwise
from typing import Any

from openai import OpenAI

from benchmarks.model.chat import opening, tool_schema
from statusbar import Quota, Refusal, StatusBar

_LIMIT = 3
# A template may render the end of one prompt differently once a reply follows it.
_UNCACHED_SLACK = 4
# llama.cpp lets a model write any text before a required call, and Granite writes until it is cut off.
# Favouring the token that opens a call, <|tool_call|>, makes the call come first.
_CALL_BIAS = {"granite-3.3-2b-instruct": {"49154": 12}}


def run_checks(bare_client: OpenAI, model: str) -> dict[str, bool]:
    chat = StatusBar(quotas=[Quota("dial", _LIMIT, per="merchant")]).conversation()
    client = chat.wrap(bare_client)
    dialled = []

    @chat.guard
    def dial(merchant: str) -> str:
        dialled.append(merchant)
        return "busy"

    schema: Any = tool_schema("dial", "Phone a merchant.", "merchant")
    schema["function"]["parameters"]["properties"]["merchant"]["enum"] = ["Acme"]
    messages: list[Any] = opening("You are a phone agent.", "Dial Acme.")
    prompts, results = [], []
    for _ in range(_LIMIT + 1):
        raw = client.chat.completions.with_raw_response.create(
            model=model,
            messages=messages,
            tools=[schema],
            tool_choice="required",
            parallel_tool_calls=False,
            logit_bias=_CALL_BIAS.get(model, {}),
            temperature=0,
            max_completion_tokens=200,
        )
        sent, reply = json.loads(raw.http_request.content), json.loads(raw.text)
        prompts.append((reply["usage"]["prompt_tokens"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]))
        print("prompt tokens: {}, cached: {}".format(*prompts[-1]))
        messages.append(reply["choices"][0]["message"])
        for call in messages[-1].get("tool_calls", []):
            results.append(dial(**json.loads(call["function"]["arguments"])))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": results[-1]})
    cached = all(hit >= earlier - _UNCACHED_SLACK for (earlier, _), (_, hit) in pairwise(prompts))
    return {
        "the model asked for four dials": len(results) == _LIMIT + 1,
        "the last request ended with 3/3": "3/3" in sent["messages"][-1]["content"],
        "three dials ran and the fourth was refused": len(dialled) == _LIMIT and isinstance(results[-1], Refusal),
        "each request found the one before in the cache": cached,
    }


if __name__ == "__main__":
    checks = run_checks(OpenAI(), os.environ["STATUSBAR_MODEL"])
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    sys.exit(not all(checks.values()))
