"""The wrappers of providers' clients, and the adapters of agent frameworks.

A wrapper, such as `openai.py`, sits inside an SDK and sees each request as it goes on the wire. `chat.wrap` picks one.

An adapter, such as `langchain.py`, sits inside a framework and sees only the framework's own objects. It writes those
as a *view*: a request in a format that the core can read (`views.py`). The core adds the bars to the view, and the
adapter copies the changed text back. It also puts the guard in each tool, behind the framework's validation
(`guards.py`). Modules whose names begin with an adapter's hold its parts. An *aside* is a request that is not a turn of
the agent, such as one for a summary: the budget pays for it, but it gets no bar.
"""
