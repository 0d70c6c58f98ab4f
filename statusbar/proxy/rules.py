"""What the rules need of a proxy, and which of them a proxy cannot hold."""

from statusbar.runtime import Runtime
from statusbar.stores import MemoryStore


def check_held(runtime: Runtime) -> None:
    """Raise ValueError at start-up if the settings have a rule that the proxy could not enforce."""
    if runtime.rulebook and runtime.rulebook.on_finishing:
        raise ValueError(
            'The proxy cannot hold a rule on "(finish)", because a streamed answer has reached the agent before its '
            "end is known. Take the rule out of these settings, or use hooks."
        )
    if runtime.asking and isinstance(runtime.store, MemoryStore):
        raise ValueError(
            "A call may need approval, but `statusbar approve` cannot reach a store in the proxy's memory. "
            "Name a store, such as --store sqlite:///state.db"
        )
