"""What a request to an ADK model may cost, what its reply did cost, and the requests that compact a session."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from copy import copy
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer

from statusbar import BudgetExceeded, Conversation, ModelCall
from statusbar.integrations.costs import billed, own_cap, terms_view, url_of
from statusbar.integrations.views import Json


def plain(model: Any) -> Any:
    return model and model.model_dump(mode="json", by_alias=True, exclude_none=True, fallback=str)


def terms_of(llm: Any, request: Any) -> tuple[Json, str]:
    """The fields for a Gemini request, and its provider."""
    config, own = request.config, {**vars(llm), **getattr(llm, "_additional_args", {})}
    generation = {
        "maxOutputTokens": config.max_output_tokens or own_cap(own),
        "candidateCount": config.candidate_count,
        "thinkingConfig": plain(config.thinking_config),
        "serviceTier": plain(config.model_copy(update=dict.fromkeys(_PROMPT))).get("serviceTier")
        or terms_view("", own).get("service_tier"),
    }
    unseen = [_schema(getattr(config, name)) for name in _PROMPT]
    return {"generationConfig": generation, "unseen": unseen}, url_of(own)


_PROMPT = ("system_instruction", "tools", "response_schema", "response_json_schema")


def _schema(value: Any) -> Any:
    return value.model_json_schema() if isinstance(value, type) and hasattr(value, "model_json_schema") else value


def set_cap(request: Any, call: ModelCall) -> None:
    if call.output_cap is None:
        return
    update: Json = {"max_output_tokens": call.output_cap}
    if thinking := request.config.thinking_config:
        budget = call.request["generationConfig"]["thinkingConfig"].get("thinkingBudget")
        update["thinking_config"] = thinking.model_copy(update={"thinking_budget": budget})
    request.config = request.config.model_copy(update=update)


def body_of(response: Any) -> Json:
    candidate = {"content": plain(response.content), "groundingMetadata": plain(response.grounding_metadata)}
    usage = plain(response.usage_metadata) or {}
    body = {"candidates": [candidate], "usageMetadata": usage or None, "modelVersion": response.model_version}
    sent, said, thought = (usage.get(f"{kind}TokenCount", 0) for kind in ("prompt", "candidates", "thoughts"))
    # Gemini counts thoughts beside the reply. ADK gives other providers' counts, which include them, the same names.
    if thought and sent + said == usage.get("totalTokenCount"):
        usage["candidatesTokenCount"] = said = said - thought
    if written := getattr(response, "cache_creation_token_count", None):  # Gemini's usage has no place for these
        cache = {"cache_read_tokens": usage.get("cachedContentTokenCount"), "cache_write_tokens": written}
        body |= billed("", {"input_tokens": sent, "output_tokens": said + thought, **cache})
    return body


def count_compactions(context: Any, chat: Conversation) -> None:
    """Give one invocation a summarizer whose requests the budget pays for. The app's own config is not changed."""
    config, agent = context.events_compaction_config, context.agent
    if config is None:
        return
    summarizer = config.summarizer or (isinstance(agent, LlmAgent) and LlmEventSummarizer(agent.canonical_model))
    if isinstance(summarizer, LlmEventSummarizer) and not isinstance(summarizer._llm, _Asides):
        summarizer = copy(summarizer)
        summarizer._llm = _Asides(summarizer._llm, chat)
        context.events_compaction_config = config.model_copy(update={"summarizer": summarizer})


class _Asides:
    def __init__(self, llm: Any, chat: Conversation) -> None:
        self._llm, self._chat, self.model = llm, chat, llm.model

    async def generate_content_async(self, request: Any, stream: bool = False) -> AsyncIterator[Any]:
        terms, provider = terms_of(self._llm, request)
        view = {"model": request.model, "contents": list(map(plain, request.contents)), **terms}
        try:
            call = await self._chat.abegin(view, "gemini", provider=provider, aside=True)
        except BudgetExceeded:  # with no summary the session stays as it is, and the run keeps its answer
            return
        async with call:
            set_cap(request, call)
            async with aclosing(self._llm.generate_content_async(request, stream)) as responses:
                async for response in responses:
                    if not response.partial:
                        await call.acomplete(body_of(response))
                    yield response
