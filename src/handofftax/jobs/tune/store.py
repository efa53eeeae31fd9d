"""A tuning's place in a study: what was set up, each round before it runs, and each run as it ends."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from handofftax.core.errors import BadInput
from handofftax.inference.estimate.outcomes.costs import AgentPrices
from handofftax.inference.estimate.outcomes.runs import AgentOutcome, AgentRun, Slot, results_of
from handofftax.jobs.study import DEFAULT_CONFIG, Study
from handofftax.jobs.tune.search import Search

VERSION = 1
KIND = "tune:"
"""No configuration's name has a colon, so its documents never meet these."""

_CASES_TO_HOLD_SOME_OUT = 50
_HELD_OUT_SHARE = 0.2


class TuningSetup(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    agent: str
    command: bool
    folder: str
    cases: list[Any]
    seed: int
    search: Search
    tariff: AgentPrices
    timeout: float
    concurrency: int
    attempt: int = 1
    """A study with nothing usable in it starts afresh under another agent or other cases."""

    def split_cases(self) -> tuple[list[int], list[int]]:
        """Those to tune on, and those set aside for trials, each in a seeded order."""
        order = np.random.default_rng(self.seed).permutation(len(self.cases)).tolist()
        held = int(_HELD_OUT_SHARE * len(order)) if len(order) >= _CASES_TO_HOLD_SOME_OUT else 0
        return order[held:], order[:held]


def is_tuned(study: Study) -> bool:
    return study.get(KIND, "setup") is not None


def load_setup(study: Study) -> TuningSetup:
    stored = study.get(KIND, "setup")
    if stored is None:
        raise BadInput(f"The study in {study.folder} was not made by `tune`.", "no_data")
    if stored["version"] > VERSION:
        raise BadInput(f"The study in {study.folder} needs a newer handofftax.", "newer_format")
    return msgspec.convert(stored, TuningSetup)


def continued(study: Study, setup: TuningSetup) -> TuningSetup:
    """The setup as it carries on this study. Runs of different agents or cases are never pooled."""
    if not is_tuned(study):
        if study.has_calls(DEFAULT_CONFIG):
            raise BadInput(f"The study in {study.folder} measures a task. Give `tune` another --study.")
        return setup
    before = load_setup(study)
    differs = [name for name in ("agent", "cases", "seed") if getattr(before, name) != getattr(setup, name)]
    if differs and results_of(Log(study, before).runs):
        detail = f" It ran: {before.agent}" if "agent" in differs else ""
        raise BadInput(
            f"The study in {study.folder} differs in its {' and '.join(differs)}, and runs are never pooled "
            f"across those. Use another --study.{detail}",
            "settings_differ",
        )
    return replace(setup, attempt=before.attempt + bool(differs))


class Log:
    """The rounds and runs of the tuning, or of one trial."""

    def __init__(self, study: Study, setup: TuningSetup, job: str = "tune") -> None:
        self._study, self._kind = study, f"{KIND}{setup.attempt}/{job}"
        self.rounds = msgspec.convert([*study.all(f"{self._kind}/round").values()], list[list[Slot]])
        self.runs = msgspec.convert([*study.all(f"{self._kind}/run").values()], list[AgentRun])

    @property
    def done(self) -> int:
        return sum(not run.void for run in self.runs)

    def open_slots(self) -> list[tuple[int, int]]:
        """The round and place of each that has yet to run."""
        closed = {(run.round, run.place) for run in self.runs if not run.void}
        every = ((number, place) for number, slots in enumerate(self.rounds) for place in range(len(slots)))
        return [slot for slot in every if slot not in closed]

    def add_round(self, slots: list[Slot]) -> None:
        self._study.put(f"{self._kind}/round", str(len(self.rounds)), slots)
        self.rounds.append(slots)

    def add_run(self, run: AgentRun) -> None:
        self._study.put(f"{self._kind}/run", str(len(self.runs)), run)
        self.runs.append(run)

    def make_void(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.runs[number] = replace(self.runs[number], void=True)
            self._study.put(f"{self._kind}/run", str(number), self.runs[number])


def every_run(study: Study) -> list[dict[str, Any]]:
    """Each run of the tuning, for export. All have the same keys, so that they make a table."""
    setup = load_setup(study)
    return [
        {
            "round": run.round,
            "case": setup.cases[run.slot.case],
            "policy": run.slot.policy.to_dict(),
            **{
                name: msgspec.to_builtins(getattr(run.outcome, name, None))
                for name in AgentOutcome.__struct_fields__
            },
            "fault": run.fault,
            "void": run.void,
            "seconds": run.seconds,
        }
        for run in Log(study, setup).runs
    ]
