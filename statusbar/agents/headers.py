"""Who sent a request, by the headers that coding agents add of their own accord."""

from collections.abc import Mapping
from typing import NamedTuple

from statusbar.agents.known import AGENTS
from statusbar.agents.table import Agent


class Sender(NamedTuple):
    agent: Agent
    conversation: str | None  # outlives a compaction and a resume
    subagent: str | None


def sender_of(headers: Mapping[str, str]) -> Sender | None:
    """`headers` must answer to lower-case names.

    The User-Agent decides, because another program may mean something else by a name such as `x-session-id`.
    """
    program = headers.get("user-agent", "").lower()
    agent = next((agent for agent in AGENTS.values() if program.startswith(agent.user_agent.lower())), None)
    if agent is None:
        return None
    conversation = next(filter(None, map(headers.get, agent.conversation_headers)), None)
    subagent = headers.get(agent.subagent_header) if conversation and agent.subagent_header else None
    return Sender(agent, conversation, subagent if subagent and subagent != conversation else None)
