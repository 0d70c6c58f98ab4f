"""A crew of one agent with one task."""

from tests.contract.endpoint import MODEL

TITLE = "CrewAI"
NEEDS = "crewai"
LACKS = {"finish_todos": "CrewAI can only start a task again from the beginning, with a guardrail."}


def run(run):
    from crewai import LLM, Crew, Task
    from crewai.tools import tool

    from statusbar.integrations.crewai import StatusBarAgent

    agent = StatusBarAgent(
        role="Clerk",
        goal="Do the job.",
        backstory="A careful clerk.",
        llm=LLM(f"openai/{MODEL}", base_url=run.url, api_key="scripted", stream=run.stream),
        tools=[tool(function) for function in run.tools],
        statusbar=run.bar.conversation(run.name, tenant=run.tenant) if run.name else run.bar,
    )
    task = Task(description=run.prompt, expected_output="A report.", agent=agent)
    return Crew(agents=[agent], tasks=[task], tracing=False).kickoff().raw
