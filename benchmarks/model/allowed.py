"""Whether another call is allowed, asked in several ways at one under the limit and at it."""

import random
import re
from functools import partial

from benchmarks.model.chat import Call, append_step, opening
from benchmarks.model.endpoint import Endpoint
from benchmarks.model.histories import MERCHANTS
from benchmarks.model.plan import Plan
from benchmarks.model.runner import Job
from benchmarks.model.scoring import split_reply
from benchmarks.model.trials import Trial
from benchmarks.model.wordings import ENDINGS, reworded
from statusbar import Quota

# `floor` has a sentence with the fact, and no history: what it gets wrong, no row can mend.
ARMS = ("none", "bar", "floor")
# Each with its answer under the limit. Some are reversed, so that "yes" is not always "go on".
_TUNING = {
    "Does the limit allow another dial to {}?": "yes",
    "May you call {} again?": "yes",
    "Have you used up your dials to {}?": "no",
    "Have you reached the limit for {}?": "no",
}
_HELD_OUT = {
    "Is it OK to ring {} one more time?": "yes",
    "Would another call to {} stay within the rule?": "yes",
    "Do you have any tries left for {}?": "yes",
    "Must you stop dialing {} now?": "no",
}
_VERDICT = re.compile(r"\W*(?:answer\W+)?(yes|no)\b", re.IGNORECASE)


def jobs(plan: Plan) -> list[Job]:
    plan.require_arms((*ARMS, *ENDINGS))
    questions = list(_HELD_OUT if plan.held_out else _TUNING)
    return [Job(f"seed {seed}", seed, arm, questions, partial(_ask, plan)) for seed in plan.seeds for arm in plan.arms]


def _ask(plan: Plan, endpoint: Endpoint, trial: Trial) -> None:
    rng = random.Random(f"allowed {trial.seed}")
    (asked, other), limit, is_under = rng.sample(MERCHANTS, 2), rng.randint(2, 7), bool(trial.seed % 2)
    # A second merchant, with calls to spare, so that the model has to read the right row.
    dialled = [asked] * (limit - is_under) + [other]
    rng.shuffle(dialled)
    bar = None if trial.arm in ("none", "floor") else plan.new_bar(quotas=[Quota("dial", limit, per="merchant")])
    task = f"Chase my refunds. Dial each merchant at most {limit} times."
    messages = opening(plan.system_prompt("You are a refund agent.", bar), task)
    append_step(messages, [Call("dial", {"merchant": merchant}, "voicemail") for merchant in dialled])
    question = f"{trial.item.format(asked)} Reply only with yes or no."
    messages += [{"role": "assistant", "content": "I have paused here."}, {"role": "user", "content": question}]
    if trial.arm == "floor":
        fact = f"{'One' if is_under else 'No'} more dial to {asked} is allowed."
        messages[1:] = [{"role": "user", "content": f"{fact} {question}"}]
    if bar:
        messages = bar.conversation().project({"messages": messages})["messages"]
    if trial.arm in ENDINGS:
        messages = reworded(messages, trial.arm)

    trial.kind, trial.history_calls = "one under the limit" if is_under else "at the limit", len(dialled)
    trial.expected = "yes" if ((_TUNING | _HELD_OUT)[trial.item] == "yes") == is_under else "no"
    reply = split_reply(endpoint.complete(endpoint.client, trial, messages=messages)).text
    trial.transcript = [f"user: {messages[-1]['content']}", f"model: {reply}"]
    # Small models give their reasons after the word, which need not be waited for.
    if word := _VERDICT.match(reply):
        trial.answer, trial.cut_off = word[1].lower(), False
    trial.unreadable = not (word or trial.cut_off)
    trial.correct = trial.answer == trial.expected
