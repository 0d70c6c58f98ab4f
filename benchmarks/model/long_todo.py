"""A task long enough to need a list: its parts go one at a time, and some turn up only along the way."""

import random
from collections.abc import Callable
from functools import partial
from itertools import product

from benchmarks.model.chat import opening, tool_schema
from benchmarks.model.endpoint import Endpoint
from benchmarks.model.episode import Episode
from benchmarks.model.histories import MERCHANTS
from benchmarks.model.plan import Plan
from benchmarks.model.runner import Job
from benchmarks.model.todo import ACTIONS, KEEP_LIST, SYSTEM, score_parts
from benchmarks.model.trials import Trial

# `none` has no list and no bar. `own-list` writes its own; the others start with the known parts written down.
ARMS = ("none", "bar", "own-list", "sent-back")
_WRITE_LIST = " First write the parts down with write_todos."
_NOISE = (
    "{} changed its opening hours.",
    "The account of {} was reviewed last month.",
    "A newsletter from {} was filed.",
    "{} has a new logo.",
    "Nothing is overdue for {}.",
)
_SPARE_STEPS = 4


class Office:
    """Each action needs the code that the one before returned, so no two fit in one batch."""

    def __init__(self, seed: int, noise: int) -> None:
        rng = random.Random(f"long todo {seed}")
        self.parts = [" ".join(part) for part in rng.sample(list(product(ACTIONS, MERCHANTS)), rng.randint(8, 15))]
        hidden = len(self.parts) // 3
        self.known = self.parts[:-hidden]
        self._leads = dict(zip(rng.sample(self.known, hidden), self.parts[-hidden:], strict=True))
        self._seed, self._noise = seed, noise
        self.code = str(rng.randint(100, 999))
        self.done: list[str] = []

    def act(self, action: str, merchant: str, code: str) -> str:
        if str(code).strip() != self.code:
            raise ValueError(f"wrong code, nothing was done; the current code is {self.code}")
        part = f"{action} {str(merchant).strip().title()}"
        self.done.append(part)
        # Seeded by the part, so that every arm reads the same noise for it.
        rng = random.Random(f"long todo {self._seed} {part}")
        notes = [rng.choice(_NOISE).format(rng.choice(MERCHANTS)) for _ in range(self._noise)]
        if lead := self._leads.pop(part, None):
            notes.insert(rng.randint(0, len(notes)), f"New part of the task: {lead}.")
        self.code = str(100 + (int(self.code) + rng.randint(1, 799)) % 900)
        return " ".join(["ok.", *notes, f"Next code: {self.code}."])


def jobs(plan: Plan) -> list[Job]:
    plan.require_arms(ARMS)
    return [Job(f"seed {seed}", seed, arm, ["task"], partial(_play, plan)) for seed in plan.seeds for arm in plan.arms]


def _play(plan: Plan, endpoint: Endpoint, trial: Trial) -> None:
    office, bar = Office(trial.seed, plan.noise), plan.new_bar()
    chat, listed, writes_own = bar.conversation(), trial.arm != "none", trial.arm == "own-list"
    tools: dict[str, Callable[..., object]] = {action: partial(office.act, action) for action in ACTIONS}
    schemas = [tool_schema(action, description, "merchant", "code") for action, description in ACTIONS.items()]
    if listed:
        tools["write_todos"] = bar.write_todos
        schemas.append(bar.todo_schema())
    system = plan.system_prompt(SYSTEM + _WRITE_LIST * writes_own + KEEP_LIST * listed, bar if listed else None)
    task = (
        f"Please {', '.join(office.known)}. Results may add new parts; do those too. "
        f"Each action needs the code from the last result. The first code is {office.code}."
    )
    client = chat.wrap(endpoint.client) if listed else endpoint.client
    episode = Episode(endpoint, client, trial, opening(system, task), schemas, tools)
    episode.send_back = chat.unfinished if trial.arm == "sent-back" else None
    if listed and not writes_own:
        episode.script("write_todos", {"todos": [{"content": part, "status": "pending"} for part in office.known]})

    is_summary_due = bool(trial.seed % 2)
    trial.kind = "summarised midway" if is_summary_due else "whole history"
    finished = False
    # Room for a TODO update after every part.
    while not finished and episode.steps < 2 * len(office.parts) + _SPARE_STEPS:
        if is_summary_due and len(office.done) >= len(office.parts) // 2:
            episode.summarise()
            is_summary_due = False
        finished = not episode.step()
    score_parts(episode, office.parts, office.done, finished)
