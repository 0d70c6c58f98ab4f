"""A Strands agent, named by its session manager, with a hook that retries a failed tool."""

from collections import Counter
from tempfile import TemporaryDirectory

from tests.contract.endpoint import MODEL

TITLE = "Strands"
NEEDS = "strands"
LACKS = {}


def run(run):
    from strands import Agent, tool
    from strands.hooks import AfterToolCallEvent
    from strands.models.openai import OpenAIModel
    from strands.session import FileSessionManager
    from strands.types.exceptions import EventLoopException

    from statusbar.integrations.strands import StatusBarPlugin

    retried = Counter()

    def retry(event):
        retried[event.tool_use["toolUseId"]] += 1
        event.retry = event.result["status"] == "error" and retried[event.tool_use["toolUseId"]] <= run.retries

    bar = run.bar.conversation(run.name, tenant=run.tenant) if run.tenant else run.bar
    with TemporaryDirectory() as folder:
        agent = Agent(
            model=OpenAIModel(client_args={"base_url": run.url, "api_key": "scripted"}, model_id=MODEL),
            tools=[tool(function) for function in run.tools],
            plugins=[StatusBarPlugin(bar, finish_todos=run.finish_todos)],
            session_manager=FileSessionManager(run.name, folder) if run.name else None,
            callback_handler=None,
        )
        agent.add_hook(retry, AfterToolCallEvent)
        try:
            return str(agent(run.prompt))
        except EventLoopException as error:  # Strands wraps every exception
            raise error.original_exception from None
