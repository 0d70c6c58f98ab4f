"""What each API's requests may cost, how they are capped, and what their replies did cost."""

import json
import subprocess
import sys
from copy import deepcopy

import pytest
from anthropic.types.beta import BetaUsage
from google.genai import types as gemini
from openai.types.responses.response import ToolUsage

from statusbar.apis import APIS, api_named
from statusbar.apis.billing import Terms
from statusbar.apis.gemini.interactions import BILLING as INTERACTIONS
from statusbar.apis.sse import EventDecoder
from statusbar.prices import Billed, price

CHAT, RESPONSES, ANTHROPIC, GEMINI = (api_named(name).billing for name in APIS)
every_route = pytest.mark.parametrize("billing", [CHAT, RESPONSES, ANTHROPIC, GEMINI, INTERACTIONS])


def units(prompt, output, **tokens):
    return {"input_tokens": prompt, "output_tokens": output, **{f"{kind}_tokens": n for kind, n in tokens.items()}}


def added_up(name, events):
    reader = api_named(name).stream_reader()
    for event in events:
        reader.feed(event)
    return reader.body()


def thinking(budget):
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


PAUSED = {"role": "assistant", "content": [{"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}]}


@pytest.mark.parametrize(
    ("billing", "asked", "terms"),
    [
        (CHAT, {"model": "m", "max_tokens": None}, Terms("m")),
        (CHAT, {"max_tokens": 9, "max_completion_tokens": 70, "n": 3}, Terms(cap=70, replies=3)),
        (CHAT, {"service_tier": "flex"}, Terms(context={"service_tier": "flex"})),
        (RESPONSES, {"max_output_tokens": 50}, Terms(cap=50, least=16)),
        (ANTHROPIC, {"max_tokens": 0, "speed": "fast"}, Terms(cap=0, context={"speed": "fast"})),
        (ANTHROPIC, {"max_tokens": 9000, **thinking(4000)}, Terms(cap=9000, least=1025)),
        (ANTHROPIC, {"max_tokens": 9, "fallbacks": [{"model": "m", "max_tokens": 80}]}, Terms(cap=80)),
        (ANTHROPIC, {"tools": [{"name": "dial"}]}, Terms(hidden=589)),
        (ANTHROPIC, {"tools": [{"name": "bash", "type": "bash_20250124"}]}, Terms(hidden=939)),
        (ANTHROPIC, {"resumption": {"type": "enabled"}}, Terms()),
        (ANTHROPIC, {"resumption": {"type": "enabled", "token": "t"}}, Terms(resumes=True)),
        (ANTHROPIC, {"messages": [PAUSED]}, Terms(resumes=True)),
        (ANTHROPIC, {"messages": [PAUSED, {"role": "assistant", "content": "Dear"}]}, Terms()),
        (GEMINI, {"model": "models/m", "generationConfig": {"maxOutputTokens": 7}}, Terms("m", 7)),
        (GEMINI, {"generation_config": {"max_output_tokens": 7, "candidate_count": 2}}, Terms(cap=7, replies=2)),
        (GEMINI, {"serviceTier": "priority"}, Terms(context={"service_tier": "priority"})),
        (INTERACTIONS, {"model": "m", "generation_config": {"max_output_tokens": 7}}, Terms("m", 7)),
    ],
)
def test_what_a_request_says_of_its_cost(billing, asked, terms):
    assert billing.terms(asked) == terms


FIELDS = """model
max_tokens max_completion_tokens max_output_tokens n thinking fallbacks tools messages resumption usage
service_tier generationConfig generation_config usageMetadata candidates output tool_usage billed content"""


@every_route
@pytest.mark.parametrize("odd", [None, "x", -1, True, float("nan"), [None, {"type": 1}], {"budget_tokens": "x"}])
def test_malformed_fields_raise_nothing(billing, odd):
    fields = dict.fromkeys(FIELDS.split(), odd)
    assert billing.terms(fields).cap is None
    assert billing.terms(billing.capped(fields, 2000, "")).cap == 2000
    assert billing.billed(fields, fields) == []
    usage = {"usage": {"prompt_tokens": 5, "input_tokens": 5, "total_input_tokens": 5, "iterations": odd}}
    [part] = billing.billed(fields, {**fields, **usage, "usageMetadata": {"promptTokenCount": 5}})
    assert part.units["input_tokens"] == 5


def thoughts(budget):
    return {"thinkingConfig": {"thinkingBudget": budget}}


@pytest.mark.parametrize(
    ("billing", "asked", "changes"),
    [
        (CHAT, {"model": "gpt-5.5", "max_tokens": 9000}, {"max_tokens": 3000}),
        (CHAT, {"max_tokens": 9, "max_completion_tokens": 9000}, {"max_completion_tokens": 3000}),
        (CHAT, {"max_tokens": 9000, **thinking(8000)}, {"max_tokens": 3000, **thinking(1500)}),
        (RESPONSES, {}, {"max_output_tokens": 3000}),
        (ANTHROPIC, {"max_tokens": 9000, **thinking(2999)}, {"max_tokens": 3000}),
        (ANTHROPIC, {"max_tokens": 9000, **thinking(3000)}, {"max_tokens": 3000, **thinking(1500)}),
        (
            ANTHROPIC,
            {"max_tokens": 9000, "fallbacks": [{"max_tokens": 8000}, thinking(5000)]},
            {"max_tokens": 3000, "fallbacks": [{"max_tokens": 3000}, thinking(1500)]},
        ),
        (GEMINI, {}, {"generationConfig": {"maxOutputTokens": 3000}}),
        (GEMINI, {"model": "m"}, {"config": {"max_output_tokens": 3000}}),
        (GEMINI, {"generation_config": {"seed": 1}}, {"generation_config": {"seed": 1, "max_output_tokens": 3000}}),
        (GEMINI, {"generationConfig": {"max_output_tokens": 9000}}, {"generationConfig": {"max_output_tokens": 3000}}),
        (GEMINI, {"generationConfig": thoughts(-1)}, {"generationConfig": {"maxOutputTokens": 3000, **thoughts(-1)}}),
        (GEMINI, {"config": thoughts(8000)}, {"config": {"max_output_tokens": 3000, **thoughts(1500)}}),
        (INTERACTIONS, {}, {"generation_config": {"max_output_tokens": 3000}}),
    ],
)
def test_a_cap_goes_in_the_apis_own_field(billing, asked, changes):
    before = deepcopy(asked)
    assert billing.capped(asked, 3000, "") == {**asked, **changes}
    assert asked == before


def test_the_lowest_cap_leaves_the_least_thinking_that_anthropic_accepts():
    asked = {"max_tokens": 9000, **thinking(8000)}
    assert ANTHROPIC.capped(asked, ANTHROPIC.terms(asked).least, "") == {"max_tokens": 1025, **thinking(1024)}


@pytest.mark.parametrize(
    ("model", "provider", "field"),
    [
        ("gpt-4o", "https://api.openai.com/v1/chat/completions", "max_completion_tokens"),
        ("o3", "http://127.0.0.1:9", "max_completion_tokens"),
        ("openai/gpt-5.5", "", "max_completion_tokens"),
        ("support", "https://acme.openai.azure.com/openai", "max_completion_tokens"),
        ("gpt-35-turbo", "https://acme.openai.azure.com/openai", "max_tokens"),
        ("gpt-oss-120b", "http://127.0.0.1:9", "max_tokens"),
        ("deepseek-chat", "https://api.deepseek.com", "max_tokens"),
    ],
)
def test_chat_picks_the_cap_that_the_server_honours(model, provider, field):
    assert CHAT.capped({"model": model}, 50, provider) == {"model": model, field: 50}


DETAILS = {"cached_tokens": 60, "cache_write_tokens": 30}
CACHE = {"cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}
CACHED = units(100, 7, cache_read=60, cache_write=30)
REASONED = {"completion_tokens": 7, "completion_tokens_details": {"reasoning_tokens": 40}}


@pytest.mark.parametrize(
    ("billing", "usage", "used"),
    [
        (CHAT, {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": DETAILS}, CACHED),
        (RESPONSES, {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": DETAILS}, CACHED),
        (ANTHROPIC, {"input_tokens": 10, "output_tokens": 7, **CACHE}, CACHED),
        # Gateways that leave the cache out of the prompt's count.
        (CHAT, {"prompt_tokens": 10, "completion_tokens": 7, **CACHE}, CACHED),
        (CHAT, {"prompt_tokens": 95, "total_tokens": 185, **CACHE}, units(185, 0, cache_read=60, cache_write=30)),
        # DeepSeek.
        (CHAT, {"prompt_tokens": 100, "prompt_cache_hit_tokens": 60}, units(100, 0, cache_read=60)),
        # xAI and Gemini leave reasoning out of the completion's count.
        (CHAT, {"prompt_tokens": 9, "total_tokens": 56, **REASONED}, units(9, 47, output_reasoning=40)),
        (CHAT, {"prompt_tokens": 9, **REASONED}, units(9, 47, output_reasoning=40)),
        (CHAT, {"prompt_tokens": 9, "completion_tokens": 7, "total_tokens": 56}, units(9, 47, output_reasoning=40)),
        (
            INTERACTIONS,
            {
                "total_input_tokens": 9,
                "total_output_tokens": 7,
                "total_thought_tokens": 40,
                "input_tokens_by_modality": [{"modality": "audio", "tokens": 4}],
                "grounding_tool_count": [{"type": "google_search", "count": 2}],
            },
            {**units(9, 47, output_reasoning=40, input_audio=4), "web_searches": 2},
        ),
    ],
)
def test_usage_is_read_for_a_model_with_no_price(billing, usage, used):
    assert billing.billed({"model": "scripted"}, {"usage": usage}) == [Billed("scripted", used, {})]


@every_route
def test_zero_tokens_are_told_from_no_usage(billing):
    usage = {"prompt_tokens": 0, "input_tokens": 0, "total_input_tokens": 0}
    assert billing.billed({}, {"usage": usage, "usageMetadata": {"promptTokenCount": 0}})[0].units == units(0, 0)
    assert billing.billed({}, {"usage": {}, "usageMetadata": {"trafficType": "ON_DEMAND"}}) == []


@every_route
def test_the_model_that_answered_comes_before_the_one_asked_for(billing):
    asked, body = {"model": "a"}, {"modelVersion" if billing is GEMINI else "model": "b"}
    assert [billing.model(asked, body), billing.model(asked, {}), billing.model({}, {})] == ["b", "a", ""]


def test_the_tier_that_served_a_stream_comes_before_the_one_asked_for():
    chunks = [{"choices": [], "service_tier": "default"}, {"choices": [], "usage": {"prompt_tokens": 5}}]
    [part] = CHAT.billed({"service_tier": "priority"}, added_up("openai_chat", chunks))
    assert part.context == {"service_tier": "default"}


def test_an_adapter_may_state_what_was_billed():
    stated = {"model": "a", "units": {**units(9, 2), "web_searches": 1}, "context": {"speed": "fast"}}
    body = {"model": "b", "usage": {"prompt_tokens": 1}, "billed": [stated, {"units": {"input_tokens": 3}}]}
    assert CHAT.billed({}, body) == [Billed(**stated), Billed("b", units(3, 0), {})]


def iteration(kind, prompt, output, **more):
    return {"type": kind, **units(prompt, output, cache_read_input=0, cache_creation_input=0), **more}


def claude(*iterations, content=()):
    usage = BetaUsage.model_validate({**units(50, 5), "speed": "fast", "iterations": iterations}).to_dict()
    parts = ANTHROPIC.billed({}, {"model": "b", "usage": usage, "content": list(content)})
    return [(part.model, part.units["input_tokens"], part.context.get("speed")) for part in parts]


def test_anthropics_iterations_are_billed_once_each_at_their_own_model():
    loop = iteration("message", 20, 2, model="b"), iteration("message", 30, 3, model="b")
    assert claude(*loop) == [("b", 50, "fast")]
    assert claude(iteration("compaction", 900, 9), *loop)[1:] == [("b", 900, "fast")]
    assert claude(loop[0], iteration("advisor_message", 70, 7, model="c"), loop[1])[1:] == [("c", 70, None)]
    fell_back = iteration("message", 40, 4, model="a"), loop[0], iteration("fallback_message", 30, 3, model="b")
    assert claude(*fell_back)[1:] == [("a", 40, None)]


@pytest.mark.parametrize(
    ("category", "output", "billed"), [("cyber", 0, 0), (None, 0, 0), ("cyber", 4, 1), ("bio", 0, 1), ("new", 0, 1)]
)
def test_a_declined_attempt_is_billed_by_its_category_and_output(category, output, billed):
    block = {"type": "fallback", "from": {"model": "a"}, "trigger": {"type": "refusal", "category": category}}
    attempts = iteration("message", 40, output, model="a"), iteration("fallback_message", 50, 5, model="b")
    assert len(claude(*attempts, content=[block])) == 1 + billed


def test_the_fees_of_responses_tools():
    searches = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page", "search")]
    body = {"usage": units(9, 2), "output": [*searches, {"type": "file_search_call"}]}
    assert RESPONSES.billed({}, body)[0].units == {**units(9, 2), "web_searches": 2, "storage_searches": 1}

    images = {**units(10, 4000, total=4010), "input_tokens_details": {"text_tokens": 10, "image_tokens": 0}}
    stated = ToolUsage.model_validate({"web_search": {"num_requests": 3}, "image_gen": images}).to_dict()
    answer, image = RESPONSES.billed({}, {**body, "tool_usage": stated})
    # gpt-image-1's list prices a million tokens: $5 for text in, $40 for images out.
    assert (answer.units["web_searches"], float(price(image))) == (3, 0.16005)


@pytest.mark.parametrize("camel", [True, False])
@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-pro", 1), ("gemini-3.5-flash", 2)])
def test_geminis_usage_and_grounding_in_either_spelling(camel, model, searches):
    usage = gemini.GenerateContentResponseUsageMetadata(
        prompt_token_count=10,
        tool_use_prompt_token_count=200,
        candidates_token_count=3,
        thoughts_token_count=40,
        prompt_tokens_details=[{"modality": "AUDIO", "token_count": 4}],
        traffic_type="ON_DEMAND_PRIORITY",
    )
    grounded = {"grounding_metadata": {"web_search_queries": ["a", "b", ""]}}
    response = gemini.GenerateContentResponse(model_version=model, usage_metadata=usage, candidates=[grounded])
    used = {**units(210, 43, input_tool=200, input_audio=4, output_reasoning=40), "web_searches": searches}
    body = response.model_dump(mode="json", by_alias=camel)
    assert GEMINI.billed({}, body) == [Billed(model, used, {"service_tier": "priority"})]


def test_terms_and_caps_do_not_load_the_prices():
    code = """import sys
from statusbar.apis import APIS, api_named
for billing in [api_named(name).billing for name in APIS]:
    billing.terms(billing.capped({}, 99, ""))
print("genai_prices" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def stated_total(name, documents):
    """Written apart from the readers: the last value that the raw body or stream gives for each count."""
    counts = {}
    for document in documents:
        for holder in (document, *(document.get(key) or {} for key in ("message", "response", "x_groq"))):
            counts.update(holder.get("usage") or holder.get("usageMetadata") or {})
    if name == "anthropic":  # it gives no total
        return sum(count for key, count in counts.items() if key.endswith("put_tokens"))
    return counts.get("total_tokens") or counts.get("totalTokenCount")


@pytest.mark.parametrize("name", APIS)
def test_our_tokens_are_the_providers_total_in_every_recording(data_dir, name):
    ours, theirs = {}, {}
    for file in (data_dir / "wire").glob(f"{name}--*.json"):
        for number, exchange in enumerate(json.loads(file.read_text())["exchanges"]):
            stream = exchange.get("response_sse")
            documents = list(EventDecoder().feed(f"{stream}\n\n".encode())) if stream else [exchange["response"]]
            if total := stated_total(name, documents):
                body = added_up(name, documents) if stream else documents[0]
                parts = api_named(name).billing.billed(exchange["request"], body)
                ours[file.name, number] = sum(one.units["input_tokens"] + one.units["output_tokens"] for one in parts)
                theirs[file.name, number] = total
    assert theirs and ours == theirs
