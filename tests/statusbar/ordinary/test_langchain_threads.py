"""LangChain's own ways to nest agents and to edit a history, under one thread id."""

from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware
from langchain_openai import ChatOpenAI

from statusbar import Quota, StatusBar
from statusbar.integrations.langchain import StatusBarMiddleware
from tests.support.agents import bare_phone, playing
from tests.support.chat import last_bar
from tests.support.talk import ACME, THREE_DIALS, state_of

THREAD = {"configurable": {"thread_id": "ticket-42"}}


def writes(content):
    return "write_todos", {"todos": [{"content": content, "status": "in_progress"}]}


def listed(state):
    return [todo.content for todo in state.todos]


def langchain_agent(model, tools, *middleware):
    client = model.client()
    llm = ChatOpenAI(model="scripted", api_key="test", root_client=client, client=client.chat.completions)
    return create_agent(llm, tools, middleware=middleware)


def test_a_nested_langchain_agent_under_one_thread_leaves_the_parents_list_alone():
    bar, (dial, _) = StatusBar([THREE_DIALS]), bare_phone("on hold")
    inner = langchain_agent(playing([writes("the child's plan")], [ACME], [ACME]), [dial], StatusBarMiddleware(bar))

    def task(brief: str) -> str:
        """Hand work to a subagent."""
        return inner.invoke({"messages": [("user", brief)]}, THREAD)["messages"][-1].content

    model = playing([writes("the parent's plan")], [("task", {"brief": "Phone Acme."})])
    langchain_agent(model, [task], StatusBarMiddleware(bar)).invoke({"messages": [("user", "Get my refund.")]}, THREAD)
    shown = last_bar(model.requests[-1])
    assert 'dial "Acme": 2/3' in shown and "the child's plan" not in shown
    assert listed(state_of(bar, "named", model.requests[-1])) == ["the parent's plan"]


def test_calls_whose_inputs_langchain_clears_count_once():
    queries = []

    def search(query: str) -> str:
        """Search."""
        queries.append(query)
        return f"{query} {'text ' * 200}"

    bar, model = StatusBar([Quota("search", 10)]), playing(*([("search", {"query": f"q{n}"})] for n in range(11)))
    editor = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=300, keep=1, clear_tool_inputs=True)])
    langchain_agent(model, [search], editor, StatusBarMiddleware(bar)).invoke({"messages": [("user", "Go.")]}, THREAD)
    assert "[cleared]" in str(model.requests[-1])
    assert (len(queries), state_of(bar, "named", {"messages": []}).calls) == (10, {"search": 10})
    assert "search: 10/10" in last_bar(model.requests[10])
