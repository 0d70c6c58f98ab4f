"""An ADK agent on its LiteLLM model."""

import asyncio
from functools import wraps

from tests.contract.endpoint import MODEL

TITLE = "Google ADK"
NEEDS = "google.adk"
LACKS = {"finish_todos": "A plugin cannot make an ADK agent take another turn."}


def on_a_thread(function):
    @wraps(function)
    async def tool(**arguments):
        return await asyncio.to_thread(function, **arguments)

    return tool


def run(run):
    from google.adk.agents import LlmAgent, RunConfig
    from google.adk.agents.run_config import StreamingMode
    from google.adk.apps import App
    from google.adk.models.lite_llm import LiteLlm
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    from statusbar.integrations.google_adk import StatusBarPlugin

    agent = LlmAgent(
        name="agent",
        model=LiteLlm(f"openai/{MODEL}", api_base=run.url, api_key="scripted"),
        tools=[on_a_thread(function) for function in run.tools],
        on_tool_error_callback=lambda tool, args, tool_context, error: {"error": f"{type(error).__name__}: {error}"},
    )
    # A session always has a user, who is the tenant, so a conversation with an id alone has to be given.
    bar = run.bar.conversation(run.name) if run.name and not run.tenant else run.bar
    runner = InMemoryRunner(app=App(name="app", root_agent=agent, plugins=[StatusBarPlugin(bar)]))

    async def answer():
        user = run.tenant or "user"
        session = await runner.session_service.create_session(app_name="app", user_id=user, session_id=run.name)
        config, prompt = RunConfig(streaming_mode=StreamingMode.SSE if run.stream else StreamingMode.NONE), run.prompt
        while prompt:
            message = types.UserContent(prompt)
            stream = runner.run_async(user_id=user, session_id=session.id, new_message=message, run_config=config)
            events = [event async for event in stream]
            # A call that needs an approval pauses the run. This user leaves it waiting, and talks on.
            prompt = any(event.actions.requested_tool_confirmations for event in events) and "Go on."
        text = events[-1].content.parts[0].text
        # LiteLLM keeps a connection pool for each event loop, and through its timers this run's session service.
        await runner.session_service.delete_session(app_name="app", user_id=user, session_id=session.id)
        return text

    try:
        return asyncio.run(answer())
    except RuntimeError as error:  # ADK wraps what a plugin raises
        raise error.__cause__ or error from None
