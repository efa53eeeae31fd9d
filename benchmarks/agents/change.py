"""The real Codex CLI before and after our setting, in one folder: does the saving that we report come true?

The true saving is from the scripted model's own log, with the later jobs run once more without the setting.
"""

import shutil

import handofftax
from benchmarks.agents.model import Job, serving
from benchmarks.agents.programs import codex

MOST_ERROR = 0.03
EARLIER, LATER, STEPS = (11, 12), (13, 14, 15), 90
"""The seeds of the jobs on each side of the change, and the length of each."""


def check(folder, dollars, prices):
    """Yield whether the change was found, and whether its saving is the true one."""
    sessions, study = folder / "codex-change", folder / "codex-change-study"

    def run(name, seed, setting=""):
        with serving(job := Job(seed=seed, steps=STEPS)) as url:
            return job, codex(folder / f"codex-{name}-{seed}", url, setting)

    def work(name, seeds, setting=""):
        for seed in seeds:
            job, transcripts = run(name, seed, setting)
            shutil.copytree(transcripts, sessions, dirs_exist_ok=True)
            yield job

    list(work("earlier", EARLIER))
    # The scripted model does no extra work after a compaction. With that said, a threshold is advised.
    advised = handofftax.advise(sessions, study=study, prices=prices, reread_tokens=0)
    size = advised.policy.compact_at_tokens
    later = list(work("later", LATER, handofftax.export(study, to="codex").text))
    change = handofftax.advise(sessions, study=study, prices=prices).change

    true = 1 - sum(map(dollars, later)) / sum(dollars(run("unset", seed)[0]) for seed in LATER)
    compactions = sum(call.summary for job in later for call in job.calls)
    found = bool(change) and change.before is None and abs(change.after / size - 1) < 0.05
    print(f"Codex, set to {size:,} tokens: the change was {'found' if found else 'MISSED'}", flush=True)
    yield found
    if found:
        saving = change.saving
        met = abs(saving.value - true) <= MOST_ERROR and change.compactions.seen == compactions
        print(
            f"With no flag we report {saving.value:.1%} ({100 * saving.low:.0f} to {100 * saving.high:.0f})",
            f"and {change.compactions.seen} compactions. The server's log gives {true:.1%} and",
            f"{compactions}{'' if met else ' MISSED'}",
            flush=True,
        )
        yield met
