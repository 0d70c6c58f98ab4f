"""Every model in these tests is scripted. They test the plumbing and say nothing about real models."""

import pytest


@pytest.fixture(autouse=True)
def words_for_tokens(monkeypatch):
    """tiktoken's vocabulary needs a download, so these tests count words."""
    for module in ("scoring", "cli"):
        monkeypatch.setattr(f"benchmarks.model.{module}.count_tokens", lambda text: len(text.split()))
