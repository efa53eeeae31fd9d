"""Writes reference.md from the code: python -m docs.reference"""

import inspect
import re
from pathlib import Path

import handofftax
from handofftax.advice.goal import MAX_DEPTH
from handofftax.advice.planning.planner import MOST_OPTIONS
from handofftax.advice.profile_file import PROFILE_VERSION
from handofftax.cli import COMMANDS, make_app
from handofftax.core import caveats
from handofftax.core.policy import POLICY_VERSION
from handofftax.data.files import limits
from handofftax.measuring.probe.options import MOST_SAMPLES
from handofftax.routes.agent.details import TunedDetails
from handofftax.routes.agent.inputs import MOST_CASE_BYTES
from handofftax.routes.agent.runner import MOST_RUNS
from handofftax.routes.agent.search import MOST_POLICIES
from handofftax.routes.transcripts.details import TranscriptDetails

PAGE = """\
# Reference

[Flags](#flags) · [JSON keys](#json-keys) · [Warning codes](#warning-codes) · [File formats](#file-formats) ·
[Limits](#limits)

These pages have the exact rules, including those for unusual inputs:

| Page | Covers |
|---|---|
| [Transcripts](reference/transcripts.md) | Levers, settings, the files read and what a study keeps |
| [Replay](reference/replay.md) | Secrets, what is asked, and how actions are compared |
| [Task files](reference/task-files.md) | Columns, targets, tools, tasks in Python and the built-in tasks |
| [Grading](reference/grading.md) | The graders, judges, checks and early stops |
| [Records](reference/records.md) | The search, the output file and batches |
| [Probes](reference/probes.md) | What is asked, and how a vote is decided |
| [Tables and traces](reference/tables.md) | Formats, column names and rows that are left out |
| [Tuning](reference/tuning.md) | What an agent gets and returns, budgets and crashes |
| [Adapters](reference/adapters.md) | What a handoff keeps, failed notes, votes and restarts |
| [Models and servers](reference/models.md) | Keys, requests, faults, the window and pace |
| [Studies, budgets and plans](reference/studies.md) | Resuming, prices, goals, trials and the gate |
| [Trials on SmolLM2](reference/trials.md) | Each forecast that we committed, beside its trial |

Each command is also a function of `handofftax`, with its flags as keywords: `--note-tokens` is `note_tokens`.
A wrong argument raises `BadInput`, and a job that stops short raises `CannotFinish`.

| Exit status | Meaning |
|---|---|
| 0 | Done |
| 1 | Could not finish. The study is intact, and the same command resumes |
| 2 | Bad input, or a policy that `export` cannot give as it was advised |
| 3 | `trial --gate` failed |
| 130 | Interrupted |

## Flags

{flags}
## JSON keys

With `--json`, a command prints one JSON object on standard output and nothing else there. It is the
`to_dict()` of what the function returns, or on failure `{{"error": {{"code", "message"}}}}`. Rates and gains
are fractions. An *estimate* is `{{"value", "low", "high"}}`, a 95% interval, whose null end is unbounded.
Its value is the mean of the draws, or for `tax` and `crossover` their median.

Most results have `warnings`, each a `code` and a `message`, and `spent`: `calls`, `prompt_tokens`,
`output_tokens`, `cached_tokens`, `faults` and `usd`.

{results}
## Warning codes

{codes}
An answer's `findings` are no warnings. Each is something that was learned about the job, and is already in
the forecast.

{findings}
## File formats

A study, a profile or a policy that a release saved opens in every later one.

### Policy, version {policy_version}

A JSON object. Every field is optional, and an unknown one is refused.

{policy}
### Profile, version {profile_version}

{profile}
`export --to profile` adds `draws`, `job` and `spent`, so that `plan` gives the same answer on the file as on
the study. To edit the curve or a tax, delete `draws`.

## Limits

{limits}"""

OPTION = (
    "An *option* is one design: `chunk`, `policy`, the estimates `success` and `step_accuracy`, and for one "
    "job its `prompt_tokens`, `output_tokens`, `note_tokens_produced`, `handoffs`, `peak_load`, `usd` and "
    "`usd_uncached`. `fits` is false where a prompt would pass the window, and `approximate` says how the "
    "forecast design differs from a policy that was never measured. `observed` has the whole `runs` of it "
    "that the study holds, and how many `succeeded`. On a task it also counts the `steps` and `steps_right` "
    "of the runs that shared no steps with another."
)

# A heading, the type whose docstring gives the keys, and what the docstring does not reach.
RESULTS = [
    (
        "`advise`, `plan` and `tune`",
        "Advice",
        f"""{OPTION} `cheaper` and `usual` each hold an `option`, a `gain` and a `saving`.

`joint` has the choice's `family`; `rivals`, each other family's best `option` for the same outlay, with the
choice's `lead` and the `probability` that it is better; and `floors`, with the `winner` at large budgets.
`safe_to_stop` says whether more measuring could gain little. `depth`, `objective`, `margin`, `check`,
`method`, `base_tokens`, `step_tokens`, `window` and `prices` say what the plan
is for, and `study` and `report` where it is.

`regime` has `break_even_tax`, `break_even_step_tokens` and a `name`, for the curve over this job's loads:

| Name | The curve |
|---|---|
| `flat`, `falling` | Does not rise |
| `costly` | Rises too little to repay a handoff at any depth |
| `shallow` | Rises, but the job ends before the crossover |
| `rising`, `steep` | Repays handoffs; if `steep`, after every step |
| `window` | One agent cannot finish |""",
    ),
    ("What transcripts add", "TranscriptDetails", "Each of their options is for all the runs together."),
    ("`plan` with several sources", "PlanRanking", "In JSON, `best` is that plan's label."),
    (
        "What `tune` adds",
        "TunedDetails",
        "Each option adds `episodes`, `succeeded`, `reached` (the runs that "
        "handed off), `faults`, and the mean `steps` and `score`.",
    ),
    (
        "`measure`",
        "Measurement",
        """A probe's `analysis` has its `setting` and the `rules` that it opens, and:

| Probe | Keys |
|---|---|
| `samples` | `samples` (as for `fit`), `selector_recall`, `malformed`, `seem_independent` |
| `thinking` | `thinking`, the failure at each level, and `thinking_floor` |
| `verifier` | `verifiers`, `failure`, `fresh_advantage` |
| `batch` | `batches`, the failure at each size |""",
    ),
    (
        "`trial`",
        "TrialResult",
        "Each comparison also has `success_gain` and `mcnemar_p_value`, unless it is of scores.",
    ),
    ("`trial --prediction`", "PredictionResult", ""),
    ("`run`", "RunResult", ""),
    (
        "`fit`",
        "FitResult",
        """| Within | Keys |
|---|---|
| `comparisons` | `gain`, `p_value` (exact McNemar) and `cost_change` |
| `workload` | `runs`, `calls`, `base_tokens` (the median first prompt), `step_tokens` (the mean growth), \
`depth` (the median), `max_load`, `compactions`, `usd`, and `first_runs`, the loads as they were read |
| `thresholds` | `compact_at_tokens`, `share_compacting`, `handoffs`, `usd`, and the `saving` against the \
runs as recorded |
| `guidance` | `rules`, each a threshold with the `max_tax` up to which it is best. With a tax, a `policy` \
and `forecasts` |
| `samples` | `failure` of one sample, and the `correlation` of two. `pass_at` and `pass_all`: some, or all, \
of k are right. `majority` and `plurality`: most are right, or the commonest answer is. `vote_floor`: the \
share of problems that fail more often than not. `floor_bound`: the most that it can be (Corollary 3). \
`laws`: the floor under a common shock and under a beta law, and whether each `fits` |""",
    ),
    ("`--dry-run`", "DryRun", "`dry_run` is true."),
    ("`paper`", "Reproduction", ""),
    (
        "`report` and `export`",
        None,
        "`report` gives the paths `report` and `figures`. `export` gives the policy or the profile itself, "
        "`calls`, or `to` and `out` with the `code` for a framework or an agent.",
    ),
]
DETAILS = {"TranscriptDetails": TranscriptDetails, "TunedDetails": TunedDetails}
NOT_IN_TABLES = ("goal", "terms", "details", "fitted", "quality_draws", "shown", "spent", "warnings")

PROFILE = {
    "curve": "The loss of a step at each load: a `kind` and its numbers, as in "
    "[plans](reference/studies.md#plans).",
    "base_tokens": "The instructions. Step t of one agent has the load `base_tokens + t·step_tokens`.",
    "step_tokens": "What each step adds.",
    "handoffs": "Each has `note_tokens`, a `tax` in nats, and `added_tokens` if that is not its size.",
    "difficulty_variance": "Optional. The variance of a gamma variable of mean 1 that scales a job's losses.",
    "window": "Optional. The longest prompt that fits.",
    "output_tokens": "Optional. A step's output, for cost.",
    "scored_share": "Optional. The share of steps that can fail.",
    "label": "Optional. A name for comparisons.",
    "version": "Optional. Of the format.",
}

LIMITS = {
    "A file, or all that an archive expands to": f"{limits.MAX_BYTES >> 30} GiB",
    f"Expansion, past the first {limits.FREE_EXPANSION >> 20} MiB": f"{limits.MAX_EXPANSION} times",
    "An archive's members": f"{limits.MAX_MEMBERS:,}",
    "Nesting of JSON": f"{limits.MAX_NESTING} levels",
    "A table": f"{limits.MAX_COLUMNS:,} columns and {limits.MAX_CELLS:,} cells",
    "A workbook's sheet": f"{limits.MAX_SHEET_CELLS:,} cells",
    "The depth of a plan": f"{MAX_DEPTH:,} steps",
    "The options that a plan lists": f"{MOST_OPTIONS}",
    "A probe's samples of one step": f"{MOST_SAMPLES}",
    "The policies that `tune` compares": f"{MOST_POLICIES}",
    "Its runs, where only a budget limits them": f"{MOST_RUNS:,}",
    "One case, for a command": f"{MOST_CASE_BYTES:,} bytes",
}


def table(heads, rows, *, code=True):
    rows = [(f"`{name}`" if code else name, *rest) for name, *rest in rows]
    head, *lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in (heads, *rows))
    return f"| {head} |\n{'|---' * len(heads)}|\n" + "".join(f"| {line} |\n" for line in lines)


def flags_of(command):
    for argument in make_app()[command].assemble_argument_collection():
        if argument.show and not argument.children:
            parameter = argument.parameter
            choices = argument.get_choices()
            value = "" if argument.is_flag() else ", ".join(choices) if choices else parameter.metavar or ""
            yield f"{argument.name} {value}".strip(), " ".join((parameter.help or "").split())


def flags():
    takers = {}
    for command in COMMANDS:
        for flag in flags_of(command):
            takers.setdefault(flag, []).append(command)
    shared = {flag: names for flag, names in takers.items() if len(names) > 1 and flag[0].startswith("--")}
    for command, summary in COMMANDS.items():
        own = [flag for flag, names in takers.items() if command in names and flag not in shared]
        yield f"### {command}\n\n{summary}\n\n{table(('Argument', 'Meaning'), own)}"
    rows = [(*flag, ", ".join(names)) for flag, names in sorted(shared.items())]
    yield f"### Shared flags\n\n{table(('Flag', 'Meaning', 'Commands'), rows)}"


def attributes(name):
    """What a public type's docstring says of each."""
    listed = inspect.getdoc(DETAILS.get(name) or getattr(handofftax, name)).partition("Attributes:\n")[2]
    return dict(re.findall(r"^    (\w+): (.*)", re.sub(r"\n {8}", " ", listed), re.MULTILINE))


def results():
    for heading, name, more in RESULTS:
        found = attributes(name).items() if name else ()
        rows = [
            (key, re.sub(r"\bNone\b", "Null", words))
            for key, words in found
            if key not in NOT_IN_TABLES and (name, key) != ("Advice", "config")
        ]
        rows = [(key, re.sub(r"(?<=[a-z] )Null", "null", words)) for key, words in rows]
        parts = [f"### {heading}\n", rows and table(("Key", "Value"), rows), more and f"{more}\n"]
        yield "\n".join(filter(None, parts))


def warning_codes():
    return dict(re.findall(r'^ +"(\w+)",  # (.*)', inspect.getsource(caveats), re.MULTILINE))


def reference():
    return PAGE.format(
        flags="\n".join(flags()),
        results="\n".join(results()),
        codes=table(
            ("Code", "Meaning"), [row for row in warning_codes().items() if row[0] not in caveats.FINDINGS]
        ),
        findings=table(("Code", "Meaning"), [(code, warning_codes()[code]) for code in caveats.FINDINGS]),
        policy_version=POLICY_VERSION,
        policy=table(("Field", "Meaning"), attributes("Policy").items()),
        profile_version=PROFILE_VERSION,
        profile=table(("Field", "Meaning"), PROFILE.items()),
        limits=table(("What", "At most"), LIMITS.items(), code=False),
    )


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(reference(), encoding="utf-8")
