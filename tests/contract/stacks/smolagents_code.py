"""smolagents' code agent, whose model writes each call as a line of Python."""

from tests.contract.stacks import smolagents

TITLE = "smolagents (code)"
NEEDS = "smolagents"
LACKS = {}


def message_for(turn):
    lines = [f"final_answer({turn!r})"] if isinstance(turn, str) else [_attempt(*call) for call in turn]
    return {"role": "assistant", "content": "<code>\n" + "\n".join(lines) + "\n</code>"}


def _attempt(tool, arguments):
    return f"try:\n    print({tool}(**{arguments!r}))\nexcept Exception as error:\n    print(error)"


def run(run):
    return smolagents.run(run, "CodeAgent")
