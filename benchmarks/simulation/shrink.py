"""Makes a failing case short: whatever can go, or take its default, while it still fails."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from pydantic import BaseModel

from benchmarks.simulation.case import Case
from benchmarks.simulation.generate import ANSWERS, REQUESTS

_Model = TypeVar("_Model", bound=BaseModel)


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    while True:
        case = _fewer_steps(case, fails)
        simpler = next(filter(fails, _simpler(case)), None)
        if simpler is None:
            return case
        case = simpler


def _fewer_steps(case: Case, fails: Callable[[Case], bool]) -> Case:
    for size in (16, 8, 4, 2, 1):
        for start in reversed(range(0, len(case.steps), size if size > 2 else 1)):
            shorter = case.model_copy(update={"steps": case.steps[:start] + case.steps[start + size :]})
            if len(shorter.steps) < len(case.steps) and fails(shorter):
                case = shorter
    return case


def _simpler(case: Case) -> Iterator[Case]:
    def changed(**fields: object) -> Case:
        return case.model_copy(update=fields)

    for name in case.users:
        if not any(user.parent == name for user in case.users.values()):
            users = {other: user for other, user in case.users.items() if other != name}
            yield changed(users=users, steps=tuple(step for step in case.steps if step.user != name))
    for name in case.limits:
        yield changed(limits={other: limit for other, limit in case.limits.items() if other != name})
    yield from _with_a_default(case)
    for name, user in case.users.items():
        for plainer in _with_a_default(user):
            yield changed(users={**case.users, name: plainer})
    for position, step in enumerate(case.steps):
        options = [option for option in _with_a_default(step) if option.user == step.user]
        for dropped in range(len(step.calls)):
            options.append(step.model_copy(update={"calls": step.calls[:dropped] + step.calls[dropped + 1 :]}))
        if step.do in ANSWERS:
            options.append(step.model_copy(update={"do": "run"}))
        elif step.do in REQUESTS and step.do != "ask":
            options.append(step.model_copy(update={"do": "ask"}))
        for option in options:
            yield changed(steps=(*case.steps[:position], option, *case.steps[position + 1 :]))


def _with_a_default(model: _Model) -> Iterator[_Model]:
    for name, field in type(model).model_fields.items():
        if not field.is_required() and getattr(model, name) != field.default:
            yield model.model_copy(update={name: field.default})
