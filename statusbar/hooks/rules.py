"""What the rules in a config need of an agent's hooks. It reads their tables, so that it loads none of their code."""

from typing import Any


def holds_finishing(rules: list[dict[str, Any]]) -> bool:
    return any(rule["tool"] == "(finish)" for rule in rules)
