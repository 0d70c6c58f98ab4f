"""How to add an extra. The package is not published, so advice to install it by name could fetch a stranger's."""


def how_to_add(extra: str) -> str:
    return f"in a checkout of agent-statusbar, run pip install '.[{extra}]'"
