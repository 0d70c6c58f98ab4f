"""A crew of one agent. Set OPENAI_API_KEY."""

from crewai import Crew, Task
from crewai.tools import tool

from statusbar import Quota, StatusBar
from statusbar.integrations.crewai import StatusBarAgent

PROMPT = "Phone Acme until someone answers."
bar = StatusBar([Quota("dial", 3, per="merchant")])


@tool
def dial(merchant: str) -> str:
    """Phone a merchant."""
    print("dialling", merchant)
    return "Nobody answered."


profile = {"role": "Clerk", "goal": "Settle refunds.", "backstory": "A careful clerk.", "llm": "openai/gpt-4.1"}
agent = StatusBarAgent(**profile, tools=[dial], statusbar=bar.conversation("ticket-42"))
task = Task(description=PROMPT, expected_output="What happened.", agent=agent)
print(Crew(agents=[agent], tasks=[task]).kickoff())
