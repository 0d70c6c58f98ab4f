"""Questions about a finished history: how long the model thinks, and whether it is right."""

from collections.abc import Sequence
from functools import partial

from benchmarks.model.chat import Call, append_step
from benchmarks.model.endpoint import Endpoint
from benchmarks.model.histories import SHORTEST, History, records_history, refund_history
from benchmarks.model.plan import Plan
from benchmarks.model.runner import Job
from benchmarks.model.scoring import score_answer
from benchmarks.model.trials import BenchmarkError, Trial

# `floor` has the fact that answers the question, and no history: its thinking is not ours to remove.
ARMS = ("none", "bar", "quiet", "floor")
KINDS = ("count", "unlimited", "limit", "todo", "retrieval", "records: find", "records: count")
_FORMAT = 'Reply only with "Answer: " and one word or number.'


def jobs(
    plan: Plan, lengths: Sequence[int], records: int, kinds: Sequence[str] = KINDS, questions: int | None = None
) -> list[Job]:
    """Seed by seed, so that an interrupted run still has every length in every arm."""
    plan.require_arms(ARMS)
    if min(lengths) < SHORTEST:
        raise BenchmarkError(f"A history needs at least {SHORTEST} calls, not {min(lengths)}.")
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise BenchmarkError(f"Unknown kind of question {unknown[0]!r}. This suite has: {', '.join(KINDS)}.")
    found = []
    for index, seed in enumerate(plan.seeds):
        histories = {f"{length} calls": refund_history(length, seed) for length in sorted(lengths, reverse=True)}
        if index < records:
            histories["100 records"] = records_history(seed)
        for name, history in histories.items():
            items = [question.name for question in history.questions if question.kind in kinds][:questions]
            found += [Job(f"{name}, seed {seed}", seed, arm, items, partial(_ask, plan, history)) for arm in plan.arms]
    return found


def _ask(plan: Plan, history: History, endpoint: Endpoint, trial: Trial) -> None:
    question = next(question for question in history.questions if question.name == trial.item)
    is_shown = trial.arm in ("bar", "quiet")
    bar = plan.new_bar(**history.bar_settings, quiet=trial.arm == "quiet") if is_shown else None
    system, *turns = history.messages
    messages = [{"role": "system", "content": plan.system_prompt(system["content"], bar)}, *turns]
    trial.kind, trial.expected = question.kind, question.answer
    trial.history_calls = sum(message["role"] == "tool" for message in messages)
    if trial.arm == "floor":
        messages[1:] = [{"role": "user", "content": f"{question.fact} {question.text} {_FORMAT}"}]
    elif plan.mid_run:
        # A user's turn gets a full bar. A tool's result gets a brief one, so the answer is as far back as it can be.
        messages.pop()
        append_step(messages, [Call("read_inbox", {}, f"{question.text} {_FORMAT}")])
    else:
        messages.append({"role": "user", "content": f"{question.text} {_FORMAT}"})

    client = bar.conversation().wrap(endpoint.client) if bar else endpoint.client
    score_answer(trial, question.text, endpoint.complete(client, trial, messages=messages))
