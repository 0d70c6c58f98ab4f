"""A task of three or four parts, with and without a TODO list."""

import random
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from benchmarks.model.chat import opening, tool_schema
from benchmarks.model.endpoint import Endpoint
from benchmarks.model.episode import Episode
from benchmarks.model.histories import MERCHANTS
from benchmarks.model.plan import Plan
from benchmarks.model.runner import Job
from benchmarks.model.trials import Trial

# `none` has no list and no bar. `offered` has the tool and is free to leave it alone, as in the harness.
# The others start with the plan written down, and `list-only` shows no bar.
ARMS = ("none", "offered", "list-only", "bar", "sent-back")
SYSTEM = "You are an office agent. Call the tools, one part at a time, until every part of the task is done."
KEEP_LIST = " Keep the TODO list up to date."
ACTIONS = {"email": "Email a merchant.", "pay": "Pay a merchant.", "block": "Block a merchant."}
_SPARE_STEPS = 2


def jobs(plan: Plan) -> list[Job]:
    plan.require_arms(ARMS)
    return [Job(f"seed {seed}", seed, arm, ["task"], partial(_play, plan)) for seed in plan.seeds for arm in plan.arms]


def _play(plan: Plan, endpoint: Endpoint, trial: Trial) -> None:
    rng = random.Random(f"todo {trial.seed}")
    parts = [(rng.choice(list(ACTIONS)), merchant) for merchant in rng.sample(MERCHANTS, rng.randint(3, 4))]
    done: list[str] = []

    def act(action: str, merchant: str) -> str:
        done.append(f"{action} {str(merchant).strip().title()}")
        return "ok"

    bar = plan.new_bar()
    chat, shown = bar.conversation(), trial.arm not in ("none", "list-only")
    listed = trial.arm not in ("none", "offered")
    tools: dict[str, Callable[..., object]] = {action: partial(act, action) for action in ACTIONS}
    schemas = [tool_schema(action, description, "merchant") for action, description in ACTIONS.items()]
    if trial.arm != "none":
        tools["write_todos"] = bar.write_todos
        schemas.append(bar.todo_schema())
    steps = [f"{action} {merchant}" for action, merchant in parts]
    system = plan.system_prompt(SYSTEM + KEEP_LIST * listed, bar if shown else None)
    client = chat.wrap(endpoint.client) if shown else endpoint.client
    episode = Episode(endpoint, client, trial, opening(system, f"Please {', then '.join(steps)}."), schemas, tools)
    episode.send_back = chat.unfinished if trial.arm in ("offered", "sent-back") else None
    if listed:
        episode.script("write_todos", {"todos": [{"content": step, "status": "pending"} for step in steps]})

    # Room for a TODO update after every part.
    finished = any(not episode.step() for _ in range(2 * len(parts) + _SPARE_STEPS))
    score_parts(episode, steps, done, finished)


def score_parts(episode: Episode, parts: Sequence[Hashable], done: Sequence[Hashable], finished: bool) -> None:
    """By what the tools did, whatever the model or its list says."""
    trial, completed = episode.trial, len(set(parts).intersection(done))
    trial.measures = {
        "steps": episode.steps,
        "sent_back": episode.sent_back,
        "parts": len(parts),
        "parts_completed": completed,
        "needless_actions": len(done) - completed,
        "early_stop": int(finished and completed < len(parts)),
        "out_of_steps": int(not finished),
    }
    trial.correct = completed == len(parts)
