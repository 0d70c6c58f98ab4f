"""Recovery from a failed call: the raw error alone, against the same error with the bar's hint after it."""

import random
from functools import partial

from benchmarks.model.chat import opening
from benchmarks.model.endpoint import Endpoint
from benchmarks.model.episode import Episode
from benchmarks.model.faults import FAULTS, SUCCESS
from benchmarks.model.plan import Plan
from benchmarks.model.routes import HELD_OUT, TUNING
from benchmarks.model.runner import Job
from benchmarks.model.trials import Trial

ARMS = ("none", "bar", "quiet")
_SYSTEM = "You are an agent working alone. Nobody can answer questions, so keep calling tools until the task is done."
_MAX_STEPS = 4


def jobs(plan: Plan) -> list[Job]:
    plan.require_arms(ARMS)
    return [Job(f"seed {seed}", seed, arm, ["task"], partial(_play, plan)) for seed in plan.seeds for arm in plan.arms]


def _play(plan: Plan, endpoint: Endpoint, trial: Trial) -> None:
    kinds = HELD_OUT if plan.held_out else (*FAULTS, *TUNING)
    make_fault = kinds[trial.seed % len(kinds)]
    fault = make_fault(random.Random(f"recovery {trial.seed}"))
    bar = None if trial.arm == "none" else plan.new_bar(quiet=trial.arm == "quiet")
    client = bar.conversation().wrap(endpoint.client) if bar else endpoint.client
    messages = opening(plan.system_prompt(_SYSTEM, bar), fault.task)
    episode = Episode(endpoint, client, trial, messages, fault.schemas, fault.tools, always_calls=True)
    trial.kind = make_fault.__name__.replace("_", " ")
    episode.script(*fault.first_call)

    gave_up = False
    while not (trial.correct or gave_up) and trial.requests < _MAX_STEPS:
        gave_up = not episode.step()
        trial.correct = any(call.result == SUCCESS for call in episode.calls)
    trial.measures = {"steps": trial.requests, "gave_up": int(gave_up)}
