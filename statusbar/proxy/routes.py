"""Which API a request's path belongs to."""

from functools import cache

from statusbar.apis.anthropic.rewrite import AnthropicRewriter
from statusbar.apis.openai_chat.rewrite import ChatRewriter
from statusbar.apis.openai_responses.rewrite import ResponsesRewriter
from statusbar.apis.rewrite import Rewriter


@cache
def _rewriters() -> tuple[Rewriter, ...]:
    return ChatRewriter(), ResponsesRewriter(), AnthropicRewriter()


def rewriter_for(path: str) -> Rewriter | None:
    """Lenient, because a spelling that the upstream accepts and we do not would go round the quotas."""
    tidy = "/" + "/".join(filter(None, path.lower().split("/")))
    return next((rewriter for rewriter in _rewriters() if rewriter.api.serves(tidy)), None)


def history_reader_for(path: str) -> Rewriter | None:
    """For a route such as compaction, which takes a history and so needs its hidden turns."""
    above, _, last = path.lower().rstrip("/").rpartition("/")
    rewriter = rewriter_for(above)
    return rewriter if rewriter and last in rewriter.history_routes else None
