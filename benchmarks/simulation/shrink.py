"""Shortening a failing case, by removing each part or giving it its default for as long as the case still fails."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pydantic import BaseModel

from benchmarks.simulation.case import Case, Step
from benchmarks.simulation.generate import ANSWERS, REQUESTS
from benchmarks.simulation.rules.case import Case as RulesCase
from benchmarks.simulation.rules.case import Step as RulesStep

AnyCase = TypeVar("AnyCase", Case, RulesCase)
_Model = TypeVar("_Model", bound=BaseModel)


def shrink(case: AnyCase, fails: Callable[[AnyCase], bool]) -> AnyCase:
    while True:
        case = _fewer_steps(case, fails)
        simpler = next(filter(fails, _simpler(case)), None)
        if simpler is None:
            return case
        case = simpler


def _fewer_steps(case: AnyCase, fails: Callable[[AnyCase], bool]) -> AnyCase:
    for size in (16, 8, 4, 2, 1):
        for start in reversed(range(0, len(case.steps), size if size > 2 else 1)):
            shorter = case.model_copy(update={"steps": case.steps[:start] + case.steps[start + size :]})
            if len(shorter.steps) < len(case.steps) and fails(shorter):
                case = shorter
    return case


def _simpler(case: AnyCase) -> Iterator[AnyCase]:
    def changed(**fields: object) -> AnyCase:
        return case.model_copy(update=fields)

    for name in case.users:
        if not any(user.parent == name for user in case.users.values()):
            users = {other: user for other, user in case.users.items() if other != name}
            yield changed(users=users, steps=tuple(step for step in case.steps if step.user != name))
    if isinstance(case, Case):
        for name in case.limits:
            yield changed(limits={other: limit for other, limit in case.limits.items() if other != name})
    else:
        for name in case.rules:
            yield changed(rules=tuple(other for other in case.rules if other != name))
    yield from _with_a_default(case)
    for name, user in case.users.items():
        for plainer in _with_a_default(user):
            yield changed(users={**case.users, name: plainer})
    for steps in _with_a_plainer_step(case.steps):
        yield changed(steps=steps)


def _with_a_plainer_step(steps: Sequence[Step | RulesStep]) -> Iterator[tuple[Step | RulesStep, ...]]:
    for position, step in enumerate(steps):
        for option in _plainer_steps(step):
            yield (*steps[:position], option, *steps[position + 1 :])


def _plainer_steps(step: Step | RulesStep) -> Iterator[Step | RulesStep]:
    if isinstance(step, RulesStep):
        yield from (one for one in _with_a_default(step) if (one.user, one.call) == (step.user, step.call))
        return
    yield from (option for option in _with_a_default(step) if option.user == step.user)
    for dropped in range(len(step.calls)):
        yield step.model_copy(update={"calls": step.calls[:dropped] + step.calls[dropped + 1 :]})
    if step.do in ANSWERS:
        yield step.model_copy(update={"do": "run"})
    elif step.do in REQUESTS and step.do != "ask":
        yield step.model_copy(update={"do": "ask"})


def _with_a_default(model: _Model) -> Iterator[_Model]:
    for name, field in type(model).model_fields.items():
        if not field.is_required() and getattr(model, name) != field.default:
            yield model.model_copy(update={name: field.default})
