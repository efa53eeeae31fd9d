"""The commands that made the saved studies."""

from dataclasses import dataclass, field

import handofftax
from tests.release.stand_ins import agent

SERVER = "@SERVER@"


@dataclass(frozen=True)
class Command:
    name: str
    arguments: tuple
    options: dict

    def given(self, study, url):
        """`trial` takes its study first; the other commands that write one take it as an option."""
        options = {name: url if value == SERVER else value for name, value in self.options.items()}
        if study is None:
            return self.arguments, options
        return ((study,), options) if self.name == "trial" else (self.arguments, options | {"study": study})

    def in_python(self, study=None, url=None, **changes):
        arguments, options = self.given(study, url)
        return getattr(handofftax, self.name)(*arguments, **options | changes)


def ask(name, /, *arguments, **options):
    return Command(name, arguments, options)


@dataclass(frozen=True)
class Saved:
    commands: list[Command]
    """Given again, they resume the study."""
    after: list[Command] = field(default_factory=list)
    """What the study held before those."""


LEDGER = {"model": "sim/rising", "step_tokens": 60}
SERVED = {"base_url": SERVER, "concurrency": 1}
STOCK = {"model": "openai/stock", "max_output_tokens": 40, **SERVED}
HANOI = {"model": "sim/low-correlation", "set": "disks=3", "problems": 24}
CALIBRATION = ask("measure", "ledger", **LEDGER, depth=8, budget="60k", prices="3,15", window=700_000)
SERVED_CALIBRATION = ask("measure", "stock.jsonl", **STOCK, budget="30k", keep_recent=2, note_tokens=40)
TUNING = ask("tune", agent, "cases.jsonl", episodes=24, concurrency=1)

EDGES = [
    {"compact_at_tokens": 60, "note_tokens": 40},  # Too tight to leave any room.
    {"compact_at_tokens": 220, "note_tokens": 40},
    {"compact_at_tokens": 150, "note_tokens": 40, "keep_recent": 2},
    {"chunk": 2, "note_tokens": 40},
    {"chunk": 2, "note_tokens": 40, "keep_recent": 3},
    {"chunk": 3, "note_tokens": 0, "keep_recent": 1},
    {"chunk": 2, "strategy": "mask"},
    {"compact_at_tokens": 150, "strategy": "mask", "keep_recent": 2},
]
"""Where two ways of handing off can differ. The server's notes also fail."""
