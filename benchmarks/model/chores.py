"""Tasks long enough to need a list: their parts go one at a time, and some turn up only along the way."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.model.chat import Json, tool_schema
from benchmarks.model.histories import MERCHANTS

FEWEST_PARTS, MOST_PARTS = 8, 15
_HOSTS = "oak elm pine birch cedar maple willow ash fir palm beech alder spruce poplar hazel"
_PATIENTS = "Alice Bruno Carla David Elena Felix Grace Hugo Irene Jonas Karen Leo Maria Noah Olga"
_PLANTS = "roses tulips ferns lilies daisies orchids ivy basil mint thyme sage poppies violets asters irises"
_PUPILS = "Amir Bella Chen Dora Emil Farah Gita Hana Ivan Jade Kofi Lena Milo Nina Omar"
_PRODUCTS = "lamps chairs desks mugs towels pillows kettles candles rugs clocks vases plates mirrors baskets blankets"
_SERVICES = "billing search checkout gateway catalog mail reports files profile ledger pricing maps login alerts chat"


@dataclass(frozen=True)
class Kind:
    role: str
    parameter: str
    actions: dict[str, str]  # by tool: how a person asks for it
    subjects: tuple[str, ...]
    noise: tuple[str, ...]

    def schemas(self) -> list[Json]:
        return [
            tool_schema(tool, f"{words.format(f'a {self.parameter}').capitalize()}.", self.parameter)
            for tool, words in self.actions.items()
        ]


TUNING = (
    Kind(
        "an office agent",
        "merchant",
        {"email": "email {}", "pay": "pay {}", "block": "block {}"},
        (*MERCHANTS, "Orbit", "Pioneer", "Atlas", "Delta", "Vertex"),
        ("Its opening hours have changed.", "It has a new logo.", "Nothing is overdue."),
    ),
    Kind(
        "a system administrator",
        "host",
        {"restart_host": "restart {}", "create_snapshot": "back up {}", "apply_patches": "patch {}"},
        tuple(_HOSTS.split()),
        ("The load is normal.", "Its logs were rotated.", "It is in the second rack."),
    ),
    Kind(
        "a clinic's receptionist",
        "patient",
        {"book_visit": "book a visit for {}", "send_invoice": "send {} an invoice", "dial": "phone {}"},
        tuple(_PATIENTS.split()),
        ("The address has changed.", "The file is up to date.", "Mornings are preferred."),
    ),
    Kind(
        "a shop's stock clerk",
        "product",
        {"restock": "restock {}", "count_units": "count {}", "apply_discount": "put {} on sale"},
        tuple(_PRODUCTS.split()),
        ("The shelf was tidied.", "The supplier is unchanged.", "It is in the third aisle."),
    ),
    Kind(
        "a release engineer",
        "service",
        {"deploy_service": "deploy {}", "run_tests": "test {}", "rotate_keys": "give {} new credentials"},
        tuple(_SERVICES.split()),
        ("Its traffic is steady.", "The owner was notified.", "It runs in two regions."),
    ),
)
# In each, one action is asked for in words that share nothing with its tool's name.
HELD_OUT = (
    Kind(
        "a gardener",
        "plant",
        {"water_plant": "water {}", "prune": "prune {}", "apply_fertiliser": "feed {}"},
        tuple(_PLANTS.split()),
        ("The soil is loose.", "Its label was replaced.", "It stands by the south wall."),
    ),
    Kind(
        "a school's secretary",
        "pupil",
        {"enrol_pupil": "enrol {}", "print_report": "print a report for {}", "assign_locker": "give {} a cupboard"},
        tuple(_PUPILS.split()),
        ("The parents were told.", "The timetable is unchanged.", "The photo is on file."),
    ),
)


class Part(NamedTuple):
    tool: str
    subject: str


class Chores:
    """Only one action runs in a turn, so the parts cannot be sent as one batch."""

    def __init__(self, kind: Kind, seed: int, most_parts: int, noise: int) -> None:
        rng = random.Random(f"long todo {seed}")
        subjects = rng.sample(kind.subjects, rng.randint(FEWEST_PARTS, most_parts))
        self.parts = [Part(rng.choice(list(kind.actions)), subject) for subject in subjects]
        hidden = len(self.parts) // 4
        self.known = self.parts[:-hidden]
        self._leads = dict(zip(rng.sample(self.known, hidden), self.parts[-hidden:], strict=True))
        self._kind, self._seed, self._noise = kind, seed, noise
        self.is_busy = False  # until the model's next turn
        self.done: list[Part] = []

    def words(self, part: Part) -> str:
        return self._kind.actions[part.tool].format(part.subject)

    def completed(self) -> int:
        return len(set(self.parts).intersection(self.done))

    def progress(self) -> tuple[str, str]:
        """The parts that are done, and those left that the model has been told of."""
        done = [part for part in dict.fromkeys(self.done) if part in self.parts]
        left = [part for part in self.parts if part not in (*done, *self._leads.values())]
        return ", ".join(map(self.words, done)), ", ".join(map(self.words, left))

    def act(self, tool: str, **arguments: object) -> str:
        if set(arguments) != {self._kind.parameter}:
            raise TypeError(f"{tool} takes one argument, {self._kind.parameter}")
        if self.is_busy:
            raise OSError("busy, nothing was done; make one call at a time")
        self.is_busy = True
        given = str(arguments[self._kind.parameter]).strip()
        part = Part(tool, next((name for name in self._kind.subjects if name.lower() == given.lower()), given))
        self.done.append(part)
        # Seeded by the part, so that every arm reads the same noise for it.
        rng = random.Random(f"long todo {self._seed} {part}")
        notes = rng.choices(self._kind.noise, k=self._noise)
        if lead := self._leads.pop(part, None):
            notes.insert(rng.randint(0, len(notes)), f"New part of the task: {self.words(lead)}.")
        return " ".join([f"Done: {self.words(part)}.", *notes])
