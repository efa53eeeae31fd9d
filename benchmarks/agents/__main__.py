"""Run a job uncompacted, forecast from its transcript, paste the exported setting, and run it again."""

import argparse
import sys
import tempfile
from pathlib import Path

import handofftax
from benchmarks.agents import tuning
from benchmarks.agents.model import NOTE_TOKENS, Job, serving
from benchmarks.agents.programs import MODEL, PROGRAMS, WINDOW, isolate

THRESHOLDS = {
    "codex": (24_000, 40_000, 64_000),
    "opencode": (24_000, 40_000, 64_000),
    "pi": (32_000, 48_000, 64_000),  # It keeps the last 20,000 tokens.
}
MOST_ERROR = 0.05
RATES = {"input": 1.75, "cache_read": 0.175, "output": 14.0}
PRICES = ",".join(f"{name}={rate}" for name, rate in RATES.items())
_LONGEST_STEP = 3000


def dollars(job):
    """From the model's own log, and not through the package."""
    tokens = [(call.prompt - call.cached, call.cached, call.output) for call in job.calls]
    return sum(count * rate for row in tokens for count, rate in zip(row, RATES.values(), strict=True)) / 1e6


def run(agent, home, seed, setting=""):
    with serving(job := Job(seed=seed)) as url:
        return job, PROGRAMS[agent](home, url, setting)


def check(agent, folder, seed):
    """Yields whether each threshold took hold, with its saving as forecast."""
    plain, transcript = run(agent, folder / f"{agent}-never", seed)
    # An uncompacted run cannot show how long this model's summaries are.
    told, untold = (
        handofftax.advise(
            transcript, thresholds=THRESHOLDS[agent], prices=PRICES, note_tokens=note, study=folder / "study"
        )
        for note in (NOTE_TOKENS, None)
    )
    for size, row, guess in zip(THRESHOLDS[agent], told.thresholds, untold.thresholds, strict=False):
        policy = {"compact_at_tokens": size}
        setting = handofftax.export(policy, to=agent, window=WINDOW, model=f"scripted/{MODEL}").text
        job, _ = run(agent, folder / f"{agent}-{size}", seed, setting)
        loads = [call.prompt for call in job.calls if not call.summary]
        compactions, saving = len(job.calls) - len(loads), 1 - dollars(job) / dollars(plain)
        held = compactions and abs(max(loads) - size) < _LONGEST_STEP and len(loads) == len(plain.calls)
        met = bool(held) and abs(saving - row.saving) <= MOST_ERROR
        print(
            f"| {agent} | {size:,} | {max(loads):,} | {row.handoffs}, {compactions} | {row.saving:.1%} |",
            f"{saving:.1%}{' MISSED' * (not met)} | {guess.saving:.1%}",
            f"({100 * guess.saving_low:.0f} to {100 * guess.saving_high:.0f}) |",
            flush=True,
        )
        yield met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", choices=PROGRAMS, action="append")
    parser.add_argument("--seed", type=int, default=0, help="Of the steps' sizes.")
    parser.add_argument("--keep", type=Path, help="A new folder for the agents' homes and transcripts.")
    parser.add_argument("--only", choices=("advise", "tune"))
    options = parser.parse_args()
    isolate()
    agents, met = options.agent or PROGRAMS, []
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        if options.only != "tune":
            print(
                "| Agent | Threshold | Longest prompt | Cuts: forecast, real |",
                "Saving forecast | Real | No flag |",
            )
            print("|---" * 7 + "|")
            met += [each for agent in agents for each in check(agent, folder, options.seed)]
        if options.only != "advise" and "codex" in agents:
            met += tuning.check(folder, dollars, PRICES)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
