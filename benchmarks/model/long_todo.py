"""A long task, with and without a TODO list. On odd seeds a summary replaces the history midway."""

from collections.abc import Callable
from functools import partial

from benchmarks.model.chat import opening
from benchmarks.model.chores import HELD_OUT, TUNING, Chores
from benchmarks.model.endpoint import Endpoint
from benchmarks.model.episode import Episode
from benchmarks.model.plan import Plan
from benchmarks.model.runner import Job
from benchmarks.model.todo import KEEP_LIST, score_parts
from benchmarks.model.trials import Trial

# `none` has no list and no bar. `bar` and `sent-back` start with the known parts written down.
# `own-list` writes them itself. A model that stops gets a fixed reminder in the first two, and ours in the others.
ARMS = ("none", "bar", "own-list", "sent-back")
_SYSTEM = "You are {}. Call the tools, one part at a time, until every part of the task is done."
_WRITE_LIST = " Before anything else, call write_todos with the whole list."
_FIXED_REMINDER = "<system_reminder>Check the task for a part that is not done yet, and do it.</system_reminder>"
_PATIENCE = 4  # steps in a row that finish no part


def jobs(plan: Plan) -> list[Job]:
    plan.require_arms(ARMS)
    return [Job(f"seed {seed}", seed, arm, ["task"], partial(_play, plan)) for seed in plan.seeds for arm in plan.arms]


def _play(plan: Plan, endpoint: Endpoint, trial: Trial) -> None:
    kinds = HELD_OUT if plan.held_out else TUNING
    kind = kinds[trial.seed // 2 % len(kinds)]
    chores, bar = Chores(kind, trial.seed, plan.most_parts, plan.noise), plan.new_bar()
    chat, listed, writes_own = bar.conversation(), trial.arm != "none", trial.arm == "own-list"
    tools: dict[str, Callable[..., object]] = {tool: partial(chores.act, tool) for tool in kind.actions}
    schemas = kind.schemas()
    if listed:
        # No request shows the last call before a summary, so only a guard can tell of it.
        tools = {tool: chat.guard(act, name=tool) for tool, act in tools.items()}
        tools["write_todos"] = bar.write_todos
        schemas.append(bar.todo_schema())
    system = _SYSTEM.format(kind.role) + KEEP_LIST * listed
    known = list(map(chores.words, chores.known))
    numbered = "".join(f"{number}. {words}\n" for number, words in enumerate(known, 1))
    task = f"Please do these:\n{numbered}Results may add new parts; do those too." + _WRITE_LIST * writes_own
    client = chat.wrap(endpoint.client) if listed else endpoint.client
    messages = opening(plan.system_prompt(system, bar if listed else None), task)
    episode = Episode(endpoint, client, trial, messages, schemas, tools)
    reminders = iter([_FIXED_REMINDER] * 3)
    episode.send_back = partial(next, reminders, None) if trial.arm in ("none", "bar") else chat.unfinished
    if listed and not writes_own:
        episode.script("write_todos", {"todos": [{"content": words, "status": "pending"} for words in known]})

    is_summary_due = bool(trial.seed % 2)
    trial.kind = "summarised midway" if is_summary_due else "whole history"
    answered, idle = False, 0
    while not answered and idle < _PATIENCE and (completed := chores.completed()) < len(chores.parts):
        if is_summary_due and completed >= len(chores.parts) // 2:
            episode.summarise(*chores.progress())
            is_summary_due = False
        chores.is_busy = False
        answered = not episode.step()
        idle = idle + 1 if chores.completed() == completed else 0
    score_parts(episode, chores.parts, chores.done, answered or idle < _PATIENCE)
