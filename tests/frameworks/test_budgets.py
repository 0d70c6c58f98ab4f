"""A framework's own requests, settings and usage under a budget, against a scripted server that bills them."""

import asyncio
import gc
import json
import sys
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest

from statusbar import Budget, BudgetExceeded, StatusBar
from statusbar.conversation import directory
from statusbar.stores.memory import MemoryStore
from tests.contract.endpoint import MODEL, cap_of, chat_message
from tests.contract.test_contract import ACME, last_bar, phone, three_dials

TOKENS = 40_000


@pytest.fixture
def chat():
    return StatusBar(budget=Budget(tokens=TOKENS)).conversation("ann")


def answering(words, reply):
    return lambda request: words in json.dumps(request) and chat_message(reply)


def check_asides(chat, model):
    """They were capped and counted once, and had neither a bar nor a step."""
    spent = chat.state().spent
    assert model.asides and all(map(cap_of, model.asides)) and not any(map(last_bar, model.asides))
    assert (spent.steps, spent.tokens) == (sum(map(len, model.requests.values())), model.billed)
    assert model.billed <= TOKENS


def langchain_agent(bar, *middleware, **settings):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from statusbar.integrations.langchain import StatusBarMiddleware

    llm = ChatOpenAI(model=MODEL, **settings)
    return llm, create_agent(
        llm, [phone()[0]], middleware=[*[one(llm) for one in middleware], StatusBarMiddleware(bar)]
    )


def langchain_aside(kind, model, prompt):
    from langchain.agents.middleware import LLMToolSelectorMiddleware, SummarizationMiddleware

    if kind == "selector":
        model.aside = answering("ToolSelectionResponse", '{"tools": ["dial"]}')
        return lambda llm: LLMToolSelectorMiddleware()
    model.aside = answering("Sum up", prompt)
    options = {"trigger": ("messages", 3), "keep": ("messages", 2), "summary_prompt": "Sum up {messages}"}
    return lambda llm: SummarizationMiddleware(llm, **options)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", ["summary", "selector"])
def test_langchains_own_requests_count_and_leave_the_model_its_last_turn(model, chat, kind, is_async):
    pytest.importorskip("langchain_openai")
    prompt, model.reasoning = model.script(*[[ACME]] * 99), 3000
    _, agent = langchain_agent(chat, langchain_aside(kind, model, prompt))
    with pytest.raises(BudgetExceeded):
        asyncio.run(agent.ainvoke({"messages": prompt})) if is_async else agent.invoke({"messages": prompt})
    check_asides(chat, model)
    assert "last turn" in last_bar(model.requests[prompt][-1])


@pytest.mark.parametrize("kind", ["summary", "selector"])
def test_a_langchain_run_with_no_thread_pays_for_an_aside_that_comes_before_its_first_turn(model, kind):
    pytest.importorskip("langchain_openai")
    prompt, model.reasoning = model.script(*[[ACME]] * 99), 5000
    _, agent = langchain_agent(StatusBar(budget=Budget(tokens=TOKENS)), langchain_aside(kind, model, prompt))
    with pytest.raises(BudgetExceeded):
        agent.invoke({"messages": [("user", "Hello."), ("ai", "Hello."), ("user", prompt)]})
    assert model.asides and TOKENS / 2 < model.billed <= TOKENS


def test_a_langchain_agent_with_no_budget_is_left_alone_beside_one_that_has_one(model, chat):
    pytest.importorskip("langchain_openai")
    prompt = model.script([ACME], [ACME])
    langchain_agent(chat)
    langchain_agent(three_dials(), langchain_aside("summary", model, prompt))[1].invoke({"messages": prompt})
    assert model.asides and not any(map(cap_of, model.asides)) and chat.state().spent.tokens == 0


def ask_langchain(chat, prompt, cap, tier):
    llm, agent = langchain_agent(chat, max_tokens=cap, service_tier=tier)
    agent.invoke({"messages": prompt})
    return llm.max_tokens


def ask_pydantic_ai(chat, prompt, cap, tier):
    from pydantic_ai import Agent

    from statusbar.integrations.pydantic_ai import StatusBarCapability

    settings = {"max_tokens": cap, "service_tier": tier}
    agent = Agent(f"openai-chat:{MODEL}", model_settings=settings, capabilities=[StatusBarCapability(chat)])
    asyncio.run(agent.run(prompt))
    return settings["max_tokens"]


def ask_agents(chat, prompt, cap, tier):
    from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, RunConfig
    from openai import AsyncOpenAI

    from statusbar.integrations.openai_agents import StatusBarRunner

    settings = ModelSettings(max_tokens=cap, extra_args={"service_tier": tier})
    agent = Agent("caller", model=OpenAIChatCompletionsModel(MODEL, AsyncOpenAI()), model_settings=settings)
    asyncio.run(StatusBarRunner(chat).run(agent, prompt, run_config=RunConfig(tracing_disabled=True)))
    return settings.max_tokens


def strands_agent(chat, params=None, **options):
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel

    from statusbar.integrations.strands import StatusBarPlugin

    llm = OpenAIModel(model_id=MODEL, params=params or {})
    return Agent(llm, tools=[tool(phone()[0])], plugins=[StatusBarPlugin(chat)], callback_handler=None, **options)


def ask_strands(chat, prompt, cap, tier):
    agent = strands_agent(chat, {"max_tokens": cap, "service_tier": tier})
    agent(prompt)
    return agent.model.config["params"]["max_tokens"]


def adk_runner(chat, settings, **options):
    from google.adk.agents import LlmAgent
    from google.adk.apps import App
    from google.adk.models.lite_llm import LiteLlm
    from google.adk.runners import InMemoryRunner

    from statusbar.integrations.google_adk import StatusBarPlugin

    agent = LlmAgent(name="agent", model=LiteLlm(f"openai/{MODEL}", **settings), tools=[phone()[0]])
    return InMemoryRunner(app=App(name="app", root_agent=agent, plugins=[StatusBarPlugin(chat)], **options))


def ask_adk(chat, prompt, cap, tier):
    runner = adk_runner(chat, {"max_tokens": cap, "service_tier": tier})
    asyncio.run(runner.run_debug(prompt, quiet=True))
    return runner.agent.model._additional_args["max_tokens"]


def smolagents_agent(chat, settings, **options):
    import smolagents

    from statusbar.integrations.smolagents import add_statusbar

    llm, quiet = smolagents.OpenAIModel(MODEL, **settings), smolagents.LogLevel.OFF
    agent = smolagents.ToolCallingAgent([smolagents.tool(phone()[0])], llm, verbosity_level=quiet, **options)
    return add_statusbar(agent, chat)


def ask_smolagents(chat, prompt, cap, tier):
    agent = smolagents_agent(chat, {"max_tokens": cap, "service_tier": tier}, max_steps=1)
    agent.run(prompt)
    return agent.model.kwargs["max_tokens"]


def crew(chat, prompt, settings, agent_options=None, **options):
    from crewai import LLM, Crew, Task

    from statusbar.integrations.crewai import StatusBarAgent

    llm, profile = LLM(f"openai/{MODEL}", **settings), {"role": "Clerk", "goal": "Work.", "backstory": "New."}
    agent = StatusBarAgent(**profile, llm=llm, statusbar=chat, **(agent_options or {}))
    return llm, Crew(agents=[agent], tasks=[Task(description=prompt, expected_output="News.", agent=agent)], **options)


def ask_crewai(chat, prompt, cap, tier):
    llm, ours = crew(chat, prompt, {"max_tokens": cap, "service_tier": tier})
    ours.kickoff()
    return llm.max_tokens


def ask_litellm(chat, prompt, cap, tier):
    import litellm

    settings = {"model": f"openai/{MODEL}", "max_tokens": cap}
    router = litellm.Router([{"model_name": MODEL, "litellm_params": settings}])
    chat.wrap(router).completion(MODEL, [{"role": "user", "content": prompt}], service_tier=tier)
    return settings["max_tokens"]


ASKERS = {
    "langchain_openai": ask_langchain,
    "pydantic_ai": ask_pydantic_ai,
    "agents": ask_agents,
    "strands": ask_strands,
    "google.adk": ask_adk,
    "smolagents": ask_smolagents,
    "crewai": ask_crewai,
    "litellm": ask_litellm,
}


@pytest.mark.parametrize("cap", [300, 30_000])
@pytest.mark.parametrize("framework", ASKERS)
def test_an_own_cap_is_kept_or_lowered_and_a_tier_has_its_price(model, framework, cap):
    pytest.importorskip(framework)
    chat, prompt = StatusBar(budget=Budget(usd=0.1)).conversation(), model.script()
    model.reasoning, model.tier = 50_000, "priority"
    assert ASKERS[framework](chat, prompt, cap, "priority") == cap
    sent = cap_of(model.requests[prompt][0])
    assert sent == 300 if cap == 300 else 300 < sent < 30_000
    dollars = sum(3.5 * one["prompt_tokens"] + 14 * one["completion_tokens"] for one in model.bills) / 10**6
    assert float(chat.state().spent.usd) == pytest.approx(dollars) and dollars <= 0.1


def test_strands_summaries_count(model, chat):
    pytest.importorskip("strands")
    from strands.agent.conversation_manager import SummarizingConversationManager

    prompt = model.script([ACME], [ACME], [ACME])
    model.aside = answering("Please summarize", prompt)
    manager = SummarizingConversationManager(0.5, preserve_recent_messages=2)
    agent = strands_agent(chat, conversation_manager=manager)
    agent(prompt)
    manager.reduce_context(agent)
    agent(prompt)
    check_asides(chat, model)


@pytest.mark.parametrize("trigger", ["interval", "tokens"])
async def test_adks_compactions_count(model, chat, trigger):
    pytest.importorskip("google.adk")
    from google.adk.apps.app import EventsCompactionConfig

    prompt = model.script([ACME], [ACME])
    model.aside = lambda request: not request.get("tools") and chat_message(prompt)
    early = {"token_threshold": 10, "event_retention_size": 2} if trigger == "tokens" else {}
    config = EventsCompactionConfig(compaction_interval=1, overlap_size=0, **early)
    await adk_runner(chat, {}, events_compaction_config=config).run_debug(prompt, quiet=True)
    check_asides(chat, model)
    assert config.summarizer is None


async def test_an_adk_session_with_a_made_up_id_has_its_counts_until_it_is_deleted(model, monkeypatch):
    pytest.importorskip("google.adk")
    monkeypatch.setattr(directory, "MOST_CONVERSATIONS", 0)
    bar = three_dials(store=(store := MemoryStore()))
    runner, whose = adk_runner(bar, {}), {"app_name": "app", "user_id": "ann"}
    id = (await runner.session_service.create_session(**whose)).id
    await runner.run_debug(model.script([ACME]), user_id="ann", session_id=id, quiet=True)
    for kept in 1, 0:
        gc.collect()
        gc.collect()
        bar.conversation()
        assert len(list(store.conversations())) == kept
        await runner.session_service.delete_session(**whose, session_id=id)


@pytest.mark.parametrize("stream", [False, True])
def test_smolagents_plans_count_and_leave_the_model_its_last_turn(model, chat, stream):
    pytest.importorskip("smolagents")
    prompt, model.reasoning = model.script(*[[ACME]] * 99), 2000
    model.aside = lambda request: not request.get("tools") and chat_message("Phone them.")
    with pytest.raises(BudgetExceeded):
        smolagents_agent(chat, {}, planning_interval=1, stream_outputs=stream).run(prompt)
    check_asides(chat, model)
    assert "last turn" in last_bar(model.requests[prompt][-1])


def test_crewais_plan_for_a_crew_counts(model, chat):
    pytest.importorskip("crewai")
    plans = {"list_of_plans_per_task": [{"task_number": 1, "task": "Work.", "plan": "Phone them."}]}
    model.aside = answering("Task Execution Planner", json.dumps(plans))
    crew(chat, model.script(), {}, planning=True, planning_llm=f"openai/{MODEL}")[1].kickoff()
    check_asides(chat, model)


def test_crewais_plan_for_an_agent_counts(model, chat):
    pytest.importorskip("crewai")
    from crewai import PlanningConfig

    model.aside = answering("create_reasoning_plan", [("create_reasoning_plan", {"plan": "Go.", "ready": True})])
    crew(chat, model.script(), {}, {"planning_config": PlanningConfig(max_attempts=1)})[1].kickoff()
    check_asides(chat, model)


def test_crewais_summaries_count(model, chat):
    pytest.importorskip("crewai")
    from crewai.llms.context_window import build_summary_prompt

    _, ours = crew(chat, model.script(), {})
    ours.kickoff()
    model.aside = lambda request: chat_message("<summary>Done.</summary>")
    asyncio.run(ours.agents[0].agent_executor.llm.acall(build_summary_prompt([{"role": "user", "content": "Hi."}])))
    check_asides(chat, model)


@pytest.mark.parametrize("is_async", [False, True])
def test_crewais_manager_counts(model, chat, is_async):
    pytest.importorskip("crewai")
    prompt = model.script()
    turns = iter([[("delegate_work_to_coworker", {"task": prompt, "context": "", "coworker": "Clerk"})], "All done."])
    model.aside = lambda request: "Crew Manager" in json.dumps(request) and chat_message(next(turns))
    _, ours = crew(chat, prompt, {}, process="hierarchical", manager_llm=f"openai/{MODEL}")
    asyncio.run(ours.akickoff()) if is_async else ours.kickoff()
    assert len(model.asides) == 2 and model.requests[prompt]
    check_asides(chat, model)


@pytest.mark.parametrize("has_crew", [False, True])
def test_crewais_memory_counts(model, chat, has_crew, tmp_path):
    pytest.importorskip("crewai")
    from crewai.memory.unified_memory import Memory

    facts = {"memories": ["Acme was busy."], "suggested_scope": "/calls"}
    model.aside = lambda request: "response_format" in request and chat_message(json.dumps(facts))
    memory, prompt = Memory(llm=f"openai/{MODEL}", storage=str(tmp_path)), model.script()
    if has_crew:
        crew(chat, prompt, {}, memory=memory)[1].kickoff()
    else:
        crew(chat, prompt, {}, {"memory": memory})[1].agents[0].kickoff(prompt)
    memory.close()
    assert len(model.asides) >= 2 and any("completion_tokens" not in bill for bill in model.bills)
    check_asides(chat, model)


@pytest.mark.parametrize("library", ["botocore", "aiohttp"])
async def test_a_lost_attempt_counts_in_other_http_libraries(model, chat, library):
    pytest.importorskip(library)
    model.mishaps, url = [504, 429], f"{model.url}/chat/completions"
    call = chat.begin({"model": MODEL, "max_tokens": 1000, "messages": [{"role": "user", "content": model.script()}]})
    reserved = chat.state().spent.tokens

    async def post():
        if library == "aiohttp":
            async with sys.modules["aiohttp"].ClientSession() as http, http.post(url, json=call.request) as response:
                return await response.json()
        request = AWSRequest("POST", url, data=json.dumps(call.request)).prepare()
        return json.loads(URLLib3Session().send(request).content)

    if library == "botocore":
        from botocore.awsrequest import AWSRequest
        from botocore.httpsession import URLLib3Session
    with call:
        call.complete([await post() for _ in range(3)][-1])
    assert chat.state().spent.tokens == reserved + model.bills[-1]["total_tokens"]


def test_another_request_while_a_reply_is_read_is_no_retry(model, chat):
    from openai import OpenAI

    create = OpenAI().chat.completions.create
    with chat.begin({"model": MODEL, "messages": [{"role": "user", "content": model.script()}]}) as call:
        reply = create(**call.request)
        create(model=MODEL, messages=[{"role": "user", "content": model.script()}])
        call.complete(reply.model_dump())
    assert chat.state().spent.tokens == model.bills[0]["total_tokens"]


async def test_a_litellm_stream_that_is_left_half_read_stays_counted(model, chat):
    litellm = pytest.importorskip("litellm")
    messages = [{"role": "user", "content": (prompt := model.script())}]
    stream = await chat.wrap(litellm).acompletion(f"openai/{MODEL}", messages, stream=True)
    await anext(stream)
    await stream.aclose()
    spent = chat.state().spent
    assert spent.estimated and spent.tokens > cap_of(model.requests[prompt][0])


def pydantic_agent(bar, *tools):
    pytest.importorskip("pydantic_ai")
    from pydantic_ai import Agent

    from statusbar.integrations.pydantic_ai import StatusBarCapability

    return Agent(f"openai-chat:{MODEL}", tools=tools, capabilities=[StatusBarCapability(bar)])


async def test_a_pydantic_ai_stream_that_is_left_half_read_stays_counted(model, chat):
    with suppress(ConnectionError):
        async with pydantic_agent(chat).run_stream(prompt := model.script()):
            raise ConnectionError("the user has gone")
    spent = chat.state().spent
    assert spent.estimated and spent.tokens > cap_of(model.requests[prompt][0])


async def test_a_pydantic_ai_image_is_reserved_as_one(model):
    agent = pydantic_agent(StatusBar(budget=Budget(tokens=8000)))
    from pydantic_ai import BinaryContent

    image = BinaryContent(b"x" * 100, media_type="image/png")
    await agent.run([model.script(), image])
    with pytest.raises(BudgetExceeded):
        await agent.run([model.script(), image, image])


@pytest.mark.parametrize("saved", [False, True])
async def test_a_pydantic_ai_history_with_a_made_up_id_keeps_its_counts(model, monkeypatch, saved):
    monkeypatch.setattr(directory, "MOST_CONVERSATIONS", 0)
    (dial, dialled), store = phone(), MemoryStore()
    agent = pydantic_agent(bar := three_dials(store=store, budget=Budget(tokens=TOKENS)), dial)
    from pydantic_ai.messages import ModelMessagesTypeAdapter

    result = await agent.run(model.script([ACME], [ACME]))
    history = ModelMessagesTypeAdapter.validate_json(result.all_messages_json()) if saved else result.all_messages()
    del result
    await asyncio.sleep(0)
    gc.collect()
    bar.conversation()
    assert len(list(store.conversations())) == (not saved)
    held = bar.conversation(history[0].conversation_id)
    await agent.run(model.script([ACME], [ACME]), message_history=history)
    spent = held.state().spent
    assert (len(dialled), spent.steps, spent.tokens) == (3, 6, model.billed)


def test_a_plain_crewai_worker_counts_while_it_is_in_our_crew(model, chat):
    pytest.importorskip("crewai")
    from crewai import Agent, Crew, Task

    model.aside, ours = answering("Second job", "Done."), crew(chat, model.script(), {})[1]
    plain = Agent(role="Helper", goal="Help.", backstory="Old.", llm=f"openai/{MODEL}")
    task = Task(description="Second job", expected_output="News.", agent=plain)
    Crew(agents=[*ours.agents, plain], tasks=[*ours.tasks, task]).kickoff()
    check_asides(chat, model)
    spent = chat.state().spent.tokens
    Crew(agents=[plain], tasks=[task]).kickoff()
    assert chat.state().spent.tokens == spent < model.billed


@pytest.mark.parametrize("owner", ["crew", "agent"])
def test_crewais_knowledge_counts(model, chat, owner, tmp_path, monkeypatch):
    pytest.importorskip("crewai")
    from crewai.knowledge.source.string_knowledge_source import StringKnowledgeSource

    monkeypatch.setenv("CREWAI_STORAGE_DIR", str(tmp_path))
    model.aside = answering("rewrite the user query", "Acme")
    known = {"knowledge_sources": [StringKnowledgeSource(content="Acme shuts at five.")]}
    known["embedder"] = {"provider": "openai", "config": {"model_name": "text-embedding-3-small"}}
    crew(chat, model.script(), {}, known if owner == "agent" else {}, **known if owner == "crew" else {})[1].kickoff()
    assert sum("completion_tokens" not in bill for bill in model.bills) >= 2
    assert chat.state().spent.tokens == model.billed


@pytest.mark.filterwarnings("ignore:A response came with no usage")
@pytest.mark.parametrize(("budget", "counts"), [(Budget(tokens=TOKENS), True), (Budget(steps=5), False)])
def test_another_providers_embedder_counts_by_an_estimate(budget, counts, monkeypatch):
    pytest.importorskip("crewai")
    from crewai.memory.unified_memory import Memory
    from crewai.rag.embeddings.providers.voyageai.embedding_callable import VoyageAIEmbeddingFunction

    from statusbar.integrations.crewai import StatusBarAgent

    sent = []  # Voyage's SDK is not installed, so a scripted one stands in for it
    client = SimpleNamespace(embed=lambda texts, **_: sent.append(texts) or SimpleNamespace(embeddings=[[0.5] * 8]))
    monkeypatch.setitem(sys.modules, "voyageai", SimpleNamespace(Client=lambda **_: client))
    chat, memory = (
        StatusBar(budget=budget).conversation(),
        Memory(embedder=VoyageAIEmbeddingFunction(api_key="scripted")),
    )
    with StatusBarAgent(role="A", goal="B", backstory="C", llm=f"openai/{MODEL}", statusbar=chat)._working():
        assert len(memory._embedder(["word " * 500])[0]) == 8
        assert (chat.state().spent.tokens >= 500) == counts
        with pytest.raises(BudgetExceeded) if counts else nullcontext():
            memory._embedder(["word " * TOKENS])
    assert len(sent) == (1 if counts else 2)


async def test_litellms_embeddings_count_and_stop_at_the_budget(model, chat):
    client, name = chat.wrap(pytest.importorskip("litellm")), "openai/text-embedding-3-small"
    client.embedding(name, ["one two three"])
    await client.aembedding(model=name, input=["four five six"])
    with pytest.raises(BudgetExceeded):
        client.embedding(name, ["word " * TOKENS])
    assert (len(model.bills), chat.state().spent.tokens, chat.state().spent.steps) == (2, model.billed, 0)


@pytest.mark.parametrize("name", ["image_generation", "arerank", "text_completion", "batch_completion", "speech"])
def test_litellms_other_billed_functions_are_refused_only_under_a_budget_of_usage(model, chat, name):
    litellm = pytest.importorskip("litellm")
    with pytest.raises(BudgetExceeded, match=f"LiteLLM's {name} cannot be seen.*did not wrap"):
        getattr(chat.wrap(litellm), name)(model=f"openai/{MODEL}")
    assert getattr(StatusBar(budget=Budget(steps=5)).wrap(litellm), name) is getattr(litellm, name)
    assert chat.wrap(litellm).token_counter is litellm.token_counter


@pytest.mark.parametrize("stream", [False, True])
async def test_pydantic_ais_descriptions_of_files_count(model, chat, stream):
    agent = pydantic_agent(chat)
    from pydantic_ai import Agent, BinaryContent
    from pydantic_ai.capabilities import FileUnderstanding
    from pydantic_ai.models.openai import OpenAIChatModel

    model.aside, files = answering("image_url", "A cat."), FileUnderstanding(f"openai-chat:{MODEL}")
    options = {"model": OpenAIChatModel(MODEL, profile={"supports_image_input": False}), "capabilities": [files]}
    prompt = [model.script(), BinaryContent(b"a picture", media_type="image/png")]
    if stream:
        async with agent.run_stream(prompt, **options) as result:
            await result.get_output()
    else:
        await agent.run(prompt, **options)
    check_asides(chat, model)
    spent = chat.state().spent.tokens
    await Agent().run(prompt, **options)
    assert (len(model.asides), chat.state().spent.tokens) == (2, spent)


@pytest.mark.parametrize("fallback", ["fallback_subagent_model", "fallback_image_model"])
async def test_a_pydantic_ai_fallback_that_cannot_be_counted_is_refused_at_the_start(model, chat, fallback):
    agent = pydantic_agent(chat)
    from pydantic_ai.capabilities import ImageGeneration

    name = "openai:gpt-image-1" if fallback == "fallback_image_model" else f"openai-responses:{MODEL}"
    capabilities = [ImageGeneration(**{fallback: name})]
    with pytest.raises(BudgetExceeded, match=r"fallback model of ImageGeneration.*remove that fallback"):
        await agent.run(model.script(), capabilities=capabilities)
    assert not model.bills
    await pydantic_agent(StatusBar(budget=Budget(steps=5))).run(model.script(), capabilities=capabilities)
