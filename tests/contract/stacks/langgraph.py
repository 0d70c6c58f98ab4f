from tests.contract.stacks.langchain import answer_of, model_of

TITLE = "LangGraph"
NEEDS = "langchain_openai"
LACKS = {"finish_todos": "A graph decides itself when to end, so ask `chat.unfinished()` in that edge."}


def run(run):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition
    from langgraph.types import RetryPolicy

    from statusbar.integrations.langchain import StatusBarMiddleware

    status = StatusBarMiddleware(run.bar, tenant=run.tenant, finish_todos=run.finish_todos)
    model = status.bind_tools(model_of(run), run.tools)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    if run.retries:  # the node runs again until its call is refused
        retry = RetryPolicy(initial_interval=0, jitter=False, max_attempts=9, retry_on=OSError)
        graph.add_node("tools", status.tool_node(run.tools), retry_policy=retry)
    else:
        graph.add_node("tools", status.tool_node(run.tools, handle_tool_errors=OSError))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return answer_of(graph.compile(), run)
