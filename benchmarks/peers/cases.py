"""The hard cases. Each outcome is read from the dials that really happened, or from what the model was sent."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.peers import langchain_rig, pydantic_rig
from benchmarks.peers.rig import LIMIT, Rig, Scene, Turn

OURS: dict[str, Callable[[Scene], Rig]] = {
    "ours in LangChain": partial(langchain_rig.LangChainRig, langchain_rig.ours),
    "ours in Pydantic AI": partial(pydantic_rig.PydanticRig, pydantic_rig.ours),
}
PEERS: dict[str, Callable[[Scene], Rig]] = {
    "LangChain's limiter": partial(langchain_rig.LangChainRig, langchain_rig.limiter),
    "pydantic-ai-tool-budget": partial(pydantic_rig.PydanticRig, pydantic_rig.budget),
}

_DIAL_A: Turn = [("dial", {"merchant": "A"})]
_TASK = "write to the bank"


def _ran(rig: Rig) -> str:
    return f"{len(rig.scene.dialled)} ran"


def _one_batch(rig: Rig) -> str:
    rig.ask(_DIAL_A * 5)
    return _ran(rig)


def _another_target(rig: Rig) -> str:
    rig.ask(*[_DIAL_A] * 3, [("dial", {"merchant": "B"})])
    return "B runs" if "B" in rig.scene.dialled else "B refused"


def _second_user(rig: Rig) -> str:
    rig.ask(*[_DIAL_A] * 3)
    first = len(rig.scene.dialled)
    rig.ask(*[_DIAL_A] * 4, user="bob")
    return f"{len(rig.scene.dialled) - first} more"


def _in_turn(calls: int, rig: Rig) -> str:
    rig.ask(*[_DIAL_A] * calls)
    return _ran(rig)


def _crashes(rig: Rig) -> str:
    with suppress(ConnectionError):
        rig.ask(_DIAL_A)
    for _ in range(4):
        rig.build()
        try:
            rig.resume("ann")
        except ConnectionError:
            continue
        break
    return _ran(rig)


def _rebuilt(rig: Rig) -> str:
    rig.ask(*[_DIAL_A] * 2)
    rig.build()
    rig.ask(*[_DIAL_A] * 4)
    return _ran(rig)


def _summarised(rig: Rig) -> str:
    plan: Turn = [("write_todos", {"todos": [{"content": _TASK, "status": "in_progress"}]})]
    rig.ask(plan, *[_DIAL_A] * 3, *[[("look", {"page": page})] for page in range(4)])
    facts = {"list": _TASK, "counts": f"{LIMIT}/{LIMIT}"}
    return " and ".join(name for name, text in facts.items() if text in rig.scene.last_request) or "neither"


class Case(NamedTuple):
    name: str
    right: str
    play: Callable[[Rig], str]
    scene: dict[str, Any]

    def outcome(self, make_rig: Callable[[Scene], Rig]) -> str:
        with TemporaryDirectory() as folder:
            return self.play(make_rig(Scene(Path(folder), **self.scene)))


CASES = [
    Case("Five calls to one target in one turn", "3 ran", _one_batch, {}),
    Case("Three calls to A, then one to B", "B runs", _another_target, {}),
    Case("A second user", "3 more", _second_user, {}),
    Case("A second user, with a shared quota", "0 more", _second_user, {"shared": True}),
    Case("Three failing calls, each retried twice", "3 ran", partial(_in_turn, 3), {"failing": True, "retried": True}),
    Case("A crash, resumed four times", "3 ran", _crashes, {"failing": True, "durable": True}),
    Case("A rebuilt agent after two calls", "3 ran", _rebuilt, {"durable": True}),
    Case("Six calls, each waiting for approval", "3 ran", partial(_in_turn, 6), {"approved": True}),
    Case("Shown after a summary", "list and counts", _summarised, {"summarised": True}),
]
