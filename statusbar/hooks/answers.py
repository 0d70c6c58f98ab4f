"""What a hook tells the agent, and its spelling in each dialect."""

from typing import Any, NamedTuple

from statusbar.hooks.dialects import GEMINI, Dialect


class Answer(NamedTuple):
    """There is no "allow": saying it would skip the user's own permission prompt."""

    bar: str = ""  # reaches the model with system or developer authority
    deny: str = ""  # reaches it as the call's result
    go_back: str = ""  # sends a model that has stopped back to work
    halt: str = ""  # ends the turn, and is shown to the user
    ask: str = ""  # is shown in the agent's own permission prompt, or reaches the model where nobody can be asked
    tell: str = ""  # is shown to the user


def spell(answer: Answer, messages: list[str], dialect: Dialect, event: str) -> dict[str, Any]:
    """Build the JSON that this agent expects. `messages` are shown to the user, and not to the model."""
    output: dict[str, Any] = {}
    if (reason := answer.deny or answer.ask) and dialect is not GEMINI:
        denial = {"permissionDecision": "deny" if answer.deny else "ask", "permissionDecisionReason": reason}
        output["hookSpecificOutput"] = {"hookEventName": event, **denial}
    elif reason := answer.deny or answer.go_back:
        output |= {"decision": "deny" if dialect is GEMINI else "block", "reason": reason}
    elif answer.bar:
        output["hookSpecificOutput"] = {"hookEventName": event, "additionalContext": answer.bar}
    if answer.halt and dialect.can_halt:
        output |= {"continue": False, "stopReason": f"statusbar: {answer.halt}"}
    if messages := [*messages, *filter(None, [answer.halt, answer.tell])]:
        output["systemMessage"] = "\n".join(f"statusbar: {message}" for message in messages)
    return output
