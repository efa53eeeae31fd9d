"""Run a job uncompacted, forecast from its transcript, paste the exported setting, and run it again."""

import argparse
import sys
import tempfile
from pathlib import Path

import handofftax
from benchmarks.agents import change, tuning
from benchmarks.agents.model import NOTE_TOKENS, Job, serving
from benchmarks.agents.programs import MODEL, PROGRAMS, SMALLER_MODEL, SMALLER_WINDOW, WINDOW, isolate

THRESHOLDS = {
    "codex": (24_000, 40_000, 64_000),
    "opencode": (24_000, 40_000, 64_000),
    "opencode-2": (24_000, 40_000, 64_000),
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


def run(agent, home, seed, setting="", steps=Job.steps, **how):
    with serving(job := Job(seed=seed, steps=steps)) as url:
        return job, PROGRAMS[agent](home, url, setting, **how)


def exported(agent, size):
    policy, to = {"compact_at_tokens": size}, agent.removesuffix("-2")
    return handofftax.export(policy, to=to, window=WINDOW, model=f"scripted/{MODEL}").text


def spares_the_smaller_model(agent, folder, seed):
    """Return whether a second model does a job that passes the first one's threshold without compacting."""
    size = THRESHOLDS[agent][0]
    job, _ = run(agent, folder / f"{agent}-smaller", seed, exported(agent, size), 25, model=SMALLER_MODEL)
    compactions, longest = sum(call.summary for call in job.calls), max(call.prompt for call in job.calls)
    met = not compactions and longest > size + _LONGEST_STEP
    print(
        f"{agent}, set to {size:,} for another model: one with a window of {SMALLER_WINDOW:,} reached",
        f"{longest:,} tokens with {compactions} compactions{' MISSED' * (not met)}",
        flush=True,
    )
    return met


def check(agent, folder, seed):
    """Yields whether each threshold took hold, with its saving as forecast."""
    plain, transcript = run(agent, folder / f"{agent}-never", seed)
    # An uncompacted run cannot show how long this model's summaries are, nor that it does no extra work.
    told, untold = (
        handofftax.advise(
            transcript, thresholds=THRESHOLDS[agent], prices=PRICES, study=folder / "study", **known
        )
        for known in ({"note_tokens": NOTE_TOKENS, "reread_tokens": 0}, {})
    )
    for size, row, guess in zip(THRESHOLDS[agent], told.thresholds, untold.thresholds, strict=False):
        job, _ = run(agent, folder / f"{agent}-{size}", seed, exported(agent, size))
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
    parser.add_argument("--only", choices=("advise", "change", "tune"))
    options = parser.parse_args()
    isolate()
    agents, met = options.agent or PROGRAMS, []
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        if options.only in (None, "advise"):
            print(
                "| Agent | Threshold | Longest prompt | Cuts: forecast, real |",
                "Saving forecast | Real | No flag |",
            )
            print("|---" * 7 + "|")
            met += [each for agent in agents for each in check(agent, folder, options.seed)]
            met += [spares_the_smaller_model(a, folder, options.seed) for a in agents if a != "codex"]
        if options.only in (None, "change") and "codex" in agents:
            met += change.check(folder, dollars, PRICES)
        if options.only in (None, "tune") and "codex" in agents:
            met += tuning.check(folder, dollars, PRICES)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
