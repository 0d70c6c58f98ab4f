"""Which API a request's path belongs to."""

from functools import cache

from statusbar.apis.anthropic.rewrite import AnthropicRewriter
from statusbar.apis.gemini.rewrite import GeminiRewriter
from statusbar.apis.openai_chat.rewrite import ChatRewriter
from statusbar.apis.openai_responses.rewrite import ResponsesRewriter
from statusbar.apis.rewrite import Rewriter

# These ask a model for turns in a form that we do not read.
_UNREAD = ("generatecontent", "/interactions", "/batches", "/converse", "/converse-stream", "rawpredict", "/api/chat")


@cache
def _rewriters() -> tuple[Rewriter, ...]:
    return ChatRewriter(), ResponsesRewriter(), AnthropicRewriter(), GeminiRewriter()


def _tidy(path: str) -> str:
    """Ignore case and extra slashes, since a spelling that only the upstream accepts would go round the quotas."""
    return "/" + "/".join(filter(None, path.lower().split("/")))


def rewriter_for(path: str) -> Rewriter | None:
    tidy = _tidy(path)
    return next((rewriter for rewriter in _rewriters() if rewriter.serves(tidy)), None)


def history_reader_for(path: str) -> Rewriter | None:
    """For a route such as compaction, which takes a history and so needs its hidden turns."""
    above, _, last = path.lower().rstrip("/").rpartition("/")
    rewriter = rewriter_for(above)
    return rewriter if rewriter and last in rewriter.history_routes else None


def unread_route(path: str) -> str | None:
    """For a path that has no rewriter: its ending, if it leads to a model all the same."""
    return next(filter(_tidy(path).endswith, _UNREAD), None)
