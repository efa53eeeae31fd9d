"""The commands that made each saved study, and the questions that were put to them."""

import json
import shlex
import sys
from dataclasses import dataclass, field

import handofftax
from tests.release.command_line import json_of
from tests.release.stand_ins import agent

SERVER = "@SERVER@"
BUDGET = "half of the tokens"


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

    def on_the_command_line(self, study=None, url=None):
        arguments, options = self.given(study, url)
        words = ["--no-figures"] if self.name == "paper" else []
        for name, value in options.items():
            flag = "--policy" if (self.name, name) == ("trial", "policies") else f"--{name.replace('_', '-')}"
            for each in value if isinstance(value, list) else [value]:
                words += (
                    [flag] if each is True else [flag, json.dumps(each) if isinstance(each, dict) else each]
                )
        return json_of(self.name, *arguments, *words)


def ask(name, /, *arguments, **options):
    return Command(name, arguments, options)


@dataclass(frozen=True)
class Saved:
    commands: list[Command]
    """Given again, they resume the study."""
    after: list[Command] = field(default_factory=list)
    """What the study held before those."""
    adaptive: bool = False
    """What it buys rests on estimates, so a later release may go on to buy more."""
    stopped_by: str | int | None = None
    """For its half-finished twin: `BUDGET`, or how much each command buys before Ctrl-C."""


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


def simulated_run(task, policy, **options):
    options = {"model": "sim/ledger", "config": task.partition(".")[0], "episodes": 3, **options}
    return ask("run", task, policy=policy, **options)


STUDIES = {
    "calibrated": Saved([CALIBRATION], adaptive=True),
    "served": Saved([SERVED_CALIBRATION], adaptive=True, stopped_by=20),
    "paper-method": Saved(
        [ask("measure", "ledger", **LEDGER, depth=20, budget="200k", method="paper")], adaptive=True
    ),
    "trial": Saved(
        [ask("trial", chunk=3, note_tokens=300, episodes=6, early="4")], [CALIBRATION], stopped_by=BUDGET
    ),
    "trial-edges": Saved(
        [ask("trial", policies=EDGES, episodes=2, **SERVED)], [SERVED_CALIBRATION], stopped_by=45
    ),
    "run-edges": Saved(
        [ask("run", "stock.jsonl", policy=policy, episodes=2, **STOCK) for policy in EDGES], stopped_by=6
    ),
    "run-simulated": Saved(
        [
            *(
                simulated_run("ledger", policy, depth=8, step_tokens=60)
                for policy in (EDGES[0], EDGES[4], EDGES[7], {"chunk": 3, "note_model": "sim/flat"})
            ),
            simulated_run("rooms", {"chunk": 2, "note_tokens": 16}, depth=8),
            simulated_run("rooms", {"compact_at_tokens": 250, "note_tokens": 16, "keep_recent": 2}, depth=8),
            simulated_run("hanoi", {"chunk": 1, "strategy": "state", "ahead_by": 2}, set="disks=3"),
            simulated_run("branches", {"branches": True, "votes": 3, "verify": "fresh"}, episodes=1),
            simulated_run("records.jsonl", {"chunk": 3, "note_tokens": 0, "batch": 3}, episodes=10),
            simulated_run("walk.py:walk", {"chunk": 2, "note_prompt": "Sum up in {tokens} tokens."}),
        ],
        stopped_by=BUDGET,
    ),
    "probes": Saved(
        [ask("measure", "hanoi", **HANOI, probe=probe) for probe in ("samples", "thinking")],
        stopped_by=BUDGET,
    ),
    "probe-verifier": Saved(
        [ask("measure", "ledger", **LEDGER, probe="verifier", depth=8, chunk=4, problems=24)]
    ),
    "probe-batch": Saved(
        [ask("measure", "records.jsonl", model="sim/batches", probe="batch", levels="2,6", problems=24)]
    ),
    "prediction-3": Saved(
        [ask("trial", prediction=3, episodes=2)],
        [ask("measure", "ledger", model="sim/cliff", depth=12, budget="400k")],
        adaptive=True,
    ),
    "prediction-6": Saved([ask("trial", prediction=6, episodes=4)], [CALIBRATION]),
    "preset-ledger": Saved(
        [ask("measure", "ledger", model="sim/ledger", preset="paper", episodes=3, step_tokens=60)],
        stopped_by=BUDGET,
    ),
    "preset-arithmetic": Saved(
        [ask("measure", "arithmetic", model="sim/ledger", preset="paper", episodes=4, set="loads=0,1k,2k")]
    ),
    "tuned": Saved([TUNING], adaptive=True, stopped_by=9),
    "tuned-trial": Saved(
        [ask("trial", task=agent, policies=[{"compact_at_tokens": 4000}], episodes=6)], [TUNING], stopped_by=5
    ),
    "tuned-command": Saved(
        [
            ask(
                "tune",
                command=f"{shlex.quote(sys.executable)} -S agent.py",
                cases="cases.jsonl",
                episodes=12,
                chunk="3",
                note_tokens="300",
            )
        ]
    ),
    "fitted-tables": Saved(
        [ask("fit", tax=0.02, same_task=True)],
        [ask("fit", f"{name}.jsonl") for name in ("samples", "thinking", "arms")]
        + [ask("fit", "curve.csv"), ask("fit", "calls.csv", prices="3,15")],
    ),
    "fitted-transcripts": Saved(
        [ask("fit", tax=0.03)], [ask("fit", "transcripts.jsonl"), ask("fit", "curve.csv")]
    ),
}

PROFILES = ("calibrated", "paper-method", "probes", "tuned", "fitted-transcripts")
"""The studies whose profile and policy were also saved as files."""

TYPED_PROFILE = {
    "curve": {"kind": "linear", "g0": 0.002, "slope": 5e-6},
    "base_tokens": 1000,
    "step_tokens": 400,
    "window": 9000,
    "handoffs": [{"note_tokens": 300, "tax": 0.02}],
}

QUESTIONS = {
    "advise": ask("advise", "ledger", study="calibrated", **CALIBRATION.options),
    "measure": ask("measure", "ledger", study="calibrated", **CALIBRATION.options),
    "trial": ask("trial", "trial", **STUDIES["trial"].commands[0].options),
    "run": ask("run", "ledger", study="run-simulated", **STUDIES["run-simulated"].commands[0].options),
    "tune": ask("tune", study="tuned-command", **STUDIES["tuned-command"].commands[0].options),
    "dry run": ask("measure", "ledger", model="sim/ledger", budget="1M", prices="3,15", dry_run=True),
    "plan of a typed profile": ask("plan", "typed.json", depth=20, target=0.5, prices="3,15", margin=20),
    "plan of probes": ask("plan", "probes", objective="step-accuracy", job_budget="100k"),
    "plan of several": ask("plan", "typed.json", "calibrated.profile.json", depth=8),
    "fit of a curve and a workload": ask("fit", "curve.csv", "transcripts.jsonl", tax=0.02, thresholds="32k"),
    "fit of samples": ask("fit", "samples.jsonl"),
    "fit of thinking": ask("fit", "thinking.jsonl"),
    "fit of arms": ask("fit", "arms.jsonl"),
    "report": ask("report", "tuned"),
    "export of a policy": ask("export", "typed.json", to="policy"),
    "export of a profile": ask("export", "calibrated", to="profile"),
    "export of a profile with probes": ask("export", "probes", to="profile"),
    "export of calls": ask("export", "calibrated", to="calls"),
    "export of calls to a file": ask("export", "calibrated", to="calls", out="exported.csv"),
    "export of runs": ask("export", "tuned", to="calls"),
    "export of code": ask("export", "typed.json", to="langchain"),
    "paper": ask("paper"),
}
"""Each is put in Python and on the command line, for its attributes and its JSON keys."""
