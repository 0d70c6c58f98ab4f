"""Gemini uses an MCP calculator, with a status bar and five calls at most.

pip install ".[gemini,mcp]"
GEMINI_API_KEY=... python examples/gemini_mcp/agent.py "add 10 and 20, then multiply by 5"
"""

import argparse
import asyncio
import sys
from pathlib import Path

from google import genai
from google.genai import types
from mcp import Client, StdioServerParameters

from statusbar import Quota, StatusBar

CALCULATOR = StdioServerParameters(command=sys.executable, args=[str(Path(__file__).with_name("calculator.py"))])


async def solve(task: str, model: str) -> str:
    bar = StatusBar([Quota("*", 5)], on_event=lambda event: print(f"{event.kind}: {event.tool}"))
    chat = bar.conversation()
    gemini = chat.wrap(genai.Client())
    async with chat.wrap(Client(CALCULATOR)) as calculator:
        config = types.GenerateContentConfig(system_instruction=bar.system_note, tools=[calculator.session])
        response = await gemini.aio.models.generate_content(model=model, contents=task, config=config)
    return response.text or "The model gave no answer."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Ask Gemini to work something out with an MCP calculator.")
    parser.add_argument("task", nargs="?", default="add 10 and 20, then multiply by 5")
    parser.add_argument("--model", default="gemini-flash-latest")
    options = parser.parse_args()
    print(asyncio.run(solve(options.task, options.model)))
