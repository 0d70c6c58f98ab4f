"""Counting what CrewAI's embedders send, for memory and for knowledge."""

from copy import copy
from typing import Any

from openai import OpenAI

from statusbar.integrations.costs import embedding_view
from statusbar.integrations.runs import Bound, Run, bound

# The embedders of these providers run on the user's own machine, so nobody bills them.
_LOCAL = ("Ollama", "ONNX", "SentenceTransformer", "Instructor", "Text2Vec", "OpenCLIP")


def paid_embedder(embedder: Any, run: Run) -> Any:
    """The embedder, counted in this run. One that the user wrote is left to count for itself."""
    kind = type(embedder)
    if isinstance(getattr(embedder, "client", None), OpenAI):  # as in the default embedder
        embedder = copy(embedder)
        embedder.client = run.chat.wrap(embedder.client)
    elif kind.__name__ == "QdrantEmbeddingAdapter":
        embedder = copy(embedder)
        embedder._embedding_function = paid_embedder(embedder._embedding_function, run)
    elif run.bar.needs_usage and kind.__module__.startswith(("crewai.", "chromadb.")):
        return embedder if kind.__name__.startswith(_LOCAL) else bound(embedder, _Estimated, run)
    return embedder


class _Estimated(Bound):
    """An embedder returns only its vectors, so the budget estimates the tokens."""

    def __call__(self, input: Any) -> Any:
        own = {**vars(self), **getattr(self, "_config", {})}
        model = next(filter(None, map(own.get, ("model_name", "_model_name", "model", "model_id"))), "")
        with self.statusbar_run.chat.begin(embedding_view(model, input), aside=True) as call:
            vectors = super().__call__(input)  # type: ignore[misc]
            call.complete({})
        return vectors
