"""A tuning's place in a study: what was set up, each round before it runs, and each run as it ends."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from handofftax.core.errors import BadInput
from handofftax.core.secrets import hide, hide_command, hide_json
from handofftax.routes.agent.agents import Agent
from handofftax.routes.agent.estimate.costs import AgentPrices
from handofftax.routes.agent.estimate.runs import AgentOutcome, AgentRun, PlannedRun, results_of
from handofftax.routes.agent.fingerprint import Fingerprint
from handofftax.routes.agent.search import Search
from handofftax.study.store import DEFAULT_CONFIG, Study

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
    """The folder in which the command runs, as a path from the study."""
    cases: list[Any]
    cases_hidden: bool = False
    """Whether the stored cases have placeholders where the user's have keys."""
    cases_file: str | None = None
    """The file that they were read from, as a path from the study."""
    files: dict[str, str] = {}
    """The digests of the agent's files when these runs began."""
    seed: int
    search: Search
    tariff: AgentPrices
    timeout: float
    concurrency: int
    attempt: int = 1
    """A tuning starts afresh when the agent's files change, or when it holds nothing usable."""
    after_edit: bool = False
    """Whether an earlier version of the agent has runs in this study."""

    def trial_kind(self, what: str) -> str:
        """Return the kind of document that holds the trials' forecasts or results for this agent."""
        return f"{KIND}{self.attempt}/{what}" if self.after_edit else f"{KIND}{what}"

    def split_cases(self) -> tuple[list[int], list[int]]:
        """Return the cases to tune on, and those set aside for trials, each in a seeded order."""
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
    setup = msgspec.convert(stored, TuningSetup)
    return replace(setup, agent=hide_command(setup.agent)) if setup.command else setup


def save_setup(study: Study, setup: TuningSetup) -> None:
    """Make this the study's tuning. The one that it replaces is kept, in case the agent is changed back."""
    if is_tuned(study) and (before := load_setup(study)).attempt != setup.attempt:
        study.put(f"{KIND}earlier", str(before.attempt), before)
    study.put(KIND, "setup", setup)
    study.add_evidence("agent")


def differences(stored: TuningSetup, setup: TuningSetup, agent: Agent) -> list[str]:
    """Name what keeps the runs of a stored tuning from being pooled with those of a new one."""
    same = {
        "agent": agent.is_named(stored.agent),
        "cases": stored.cases in (setup.cases, hide_json(setup.cases)),
        "seed": stored.seed == setup.seed,
    }
    return [name for name in same if not same[name]]


def continued(study: Study, setup: TuningSetup, agent: Agent) -> tuple[TuningSetup, list[str]]:
    """Return the setup as it carries on this study, and the agent's files that have changed since.

    Runs of different agents, versions of an agent, or cases are never pooled.
    """
    if not is_tuned(study):
        if study.has_calls(DEFAULT_CONFIG):
            raise BadInput(f"The study in {study.folder} measures a task. Give `tune` another --study.")
        return setup, []
    latest = load_setup(study)
    differs, has_results = differences(latest, setup, agent), bool(results_of(Log(study, latest).runs))
    if differs and has_results:
        detail = f" It ran: {latest.agent}" if "agent" in differs else ""
        raise BadInput(
            f"The study in {study.folder} differs in its {' and '.join(differs)}, and runs are never pooled "
            f"across those. Use another --study.{detail}",
            "settings_differ",
        )
    every = [latest, *msgspec.convert([*study.all(f"{KIND}earlier").values()], list[TuningSetup])]
    changed = changed_files(study, agent, latest.files) if has_results else []
    for each in every:
        if not differences(each, setup, agent) and not changed_files(study, agent, each.files):
            files = each.files or setup.files
            return replace(setup, attempt=each.attempt, after_edit=each.after_edit, files=files), changed
    attempt = 1 + max(each.attempt for each in every)
    return replace(setup, attempt=attempt, after_edit=has_results or latest.after_edit), changed


def changed_files(study: Study, agent: Agent, stored: dict[str, str]) -> list[str]:
    """Return those of the agent's files that differ from their stored digests."""
    return agent.fingerprint.changed_since(stored, study.get(KIND, "outputs") or ())


class OutputWatch:
    """Learns which of the files that an agent names it also writes, so that those never count as edits.

    A file is an output if it changes during the first run, or during two. One later change may be the user's.
    """

    def __init__(self, study: Study, fingerprint: Fingerprint) -> None:
        self._study, self._fingerprint, self._stamps = study, fingerprint, fingerprint.stamps()
        self._written_before: set[str] = set()
        self._is_first_run = True

    def __call__(self) -> None:
        before, self._stamps = self._stamps, self._fingerprint.stamps()
        written = [name for name in before if before[name] != self._stamps[name]]
        outputs = {name for name in written if self._is_first_run or name in self._written_before}
        self._written_before.update(written)
        self._is_first_run = False
        if outputs and not outputs <= (known := set(self._study.get(KIND, "outputs") or ())):
            self._study.put(KIND, "outputs", sorted(known | outputs))


class Log:
    """The rounds and runs of the tuning, or of one trial."""

    def __init__(self, study: Study, setup: TuningSetup, job: str = "tune") -> None:
        self._study, self._kind = study, f"{KIND}{setup.attempt}/{job}"
        self.rounds = study.all_as(f"{self._kind}/round", list[PlannedRun])
        self.runs = study.all_as(f"{self._kind}/run", AgentRun)
        self.runs = [replace(run, fault=hide(run.fault)) if run.fault else run for run in self.runs]

    @property
    def done(self) -> int:
        return sum(not run.void for run in self.runs)

    def open_slots(self) -> list[tuple[int, int]]:
        """Return the round and place of each planned run that has yet to run."""
        closed = {(run.round, run.place) for run in self.runs if not run.void and not run.retry}
        every = ((number, place) for number, slots in enumerate(self.rounds) for place in range(len(slots)))
        return [slot for slot in every if slot not in closed]

    def slots_to_retry(self) -> list[tuple[int, int]]:
        """Return the open slots whose first try gave no outcome."""
        failed_once = {(run.round, run.place) for run in self.runs if run.retry and not run.void}
        return [slot for slot in self.open_slots() if slot in failed_once]

    def add_round(self, slots: list[PlannedRun]) -> None:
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
    """Return each run of the tuning, for export. All have the same keys, so that they make a table."""
    setup = load_setup(study)
    cases = hide_json(setup.cases)
    return [
        {
            "round": run.round,
            "case": cases[run.slot.case],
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
