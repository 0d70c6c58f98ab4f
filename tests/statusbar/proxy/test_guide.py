"""The proxy's guide shows what a model really reads. The model is scripted."""

import re
from pathlib import Path

from tests.support.proxy import ACME, NAMED, Chat, ChatAgent


def test_the_guides_bar_and_refusal_are_what_the_model_reads(proxy):
    page = (Path(__file__).parents[3] / "docs/guides/proxy.md").read_text(encoding="utf-8")
    config, bar, refusal = re.findall(r"(?s)```(?:toml|text)\n(.*?)\n```", page)
    model = Chat(*[[ACME]] * 4)
    agent = ChatAgent(proxy(model.handle, config), headers=NAMED)
    outcomes = iter(["Left a message.", "Was put on hold.", "Was told to call back."])
    agent.dial = lambda arguments: next(outcomes)
    agent.run()
    assert model.contexts[3][-1]["content"] == f"Was told to call back.\n\n{bar}"
    assert model.contexts[4][-1]["content"] == f"{refusal}\n\n{bar}"
