from tests.contract.endpoint import MODEL

TITLE = "LangChain"
NEEDS = "langchain_openai"
LACKS = {}


def run(run):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware

    from statusbar.integrations.langchain import StatusBarMiddleware

    ours = StatusBarMiddleware(run.bar, tenant=run.tenant, finish_todos=run.finish_todos)
    retry = ToolRetryMiddleware(max_retries=run.retries, initial_delay=0)
    return answer_of(create_agent(model_of(run), run.tools, middleware=[ours, retry]), run)


def model_of(run):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL, base_url=run.url, api_key="scripted")


def answer_of(graph, run):
    modes = ["values", "messages"] if run.stream else ["values"]
    config = {"configurable": {"thread_id": run.name} if run.name else {}}
    events = graph.stream({"messages": [("user", run.prompt)]}, config, stream_mode=modes)
    return [state for mode, state in events if mode == "values"][-1]["messages"][-1].text
