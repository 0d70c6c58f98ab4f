"""smolagents' tool-calling agent."""

from tests.contract.endpoint import MODEL, chat_message

TITLE = "smolagents"
NEEDS = "smolagents"
LACKS = {}


def message_for(turn):
    return chat_message([("final_answer", {"answer": turn})] if isinstance(turn, str) else turn)


def run(run, kind="ToolCallingAgent"):
    import smolagents

    from statusbar.integrations.smolagents import add_statusbar

    agent = getattr(smolagents, kind)(
        tools=[smolagents.tool(function) for function in run.tools],
        model=smolagents.OpenAIModel(MODEL, api_base=run.url, api_key="scripted"),
        stream_outputs=run.stream,
        verbosity_level=smolagents.LogLevel.OFF,
    )
    bar = run.bar.conversation(run.name, tenant=run.tenant) if run.name else run.bar
    return str(add_statusbar(agent, bar, finish_todos=run.finish_todos).run(run.prompt))
