"""Warnings that travel with a result, and the registry of their codes."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    # The registry. mypy refuses any other code, and the reference is written from these lines.
    WarningCode = Literal[
        "agent_limit",  # A coding agent's setting depends on its window, or leaves its default in place.
        "answer_in_reasoning",  # Replies had reasoning but no answer.
        "approximate",  # A policy on trial is forecast by the nearest one that was measured.
        "beyond_lookahead",  # Replayed actions were still changing at the last one asked for.
        "billed_past_cap",  # The server bills reasoning outside the output cap.
        "borrowed",  # The curve and the workload come from different sources.
        "budget",  # The budget ended a trial early.
        "capped",  # Many replies were cut off by the output cap.
        "column_assumed",  # The meaning of a column was guessed.
        "cost_only",  # Only the bill was forecast. Quality was not measured.
        "default_depth",  # No depth was given, so a plan is for 50 steps. `export` refuses such a plan.
        "different_checks",  # The plans compared define failure differently.
        "estimated_usage",  # The server gave no believable token count.
        "extrapolated",  # The forecast reaches beyond what was measured.
        "failed_notes",  # Many notes failed, so handoffs came late.
        "fault_prone",  # One policy often gave no outcome.
        "faults",  # Some calls or runs gave no result. A run of `tune` that gives none twice is a failure.
        "few_cases",  # The runs repeat only a few cases.
        "few_compactions",  # Few compactions were seen, so their cost leans on defaults.
        "few_failures",  # Too few steps failed to show where failures fall.
        "few_runs",  # The result rests on few runs, episodes, problems or samples.
        "files_as_arms",  # Files that hold the same problems were taken as arms.
        "greedy",  # At temperature 0 a vote buys nothing.
        "late_loss",  # A note loses something that is missed only much later.
        "left_out",  # Rows, files, scores or unfinished runs were left out.
        "long_targets",  # The targets are long texts, which a reply will seldom equal.
        "malformed_output",  # The server could not parse what the model wrote, and the step counts as failed.
        "many_arms",  # There are too many arms to compare.
        "model_changed",  # The model, the episodes or the agent changed during the study.
        "nearly_all_wrong",  # Nearly all the first replies failed, so the grading may be at fault.
        "no_cache_counts",  # The traces do not say which tokens were cached.
        "no_cache_price",  # The prices given have no cache rate, so cached tokens cost the full rate.
        "no_curve",  # The loads are missing, too few or too alike to show a curve.
        "no_handoff",  # No handoff was measured, because none was tried or the runs were too short for one.
        "no_outcomes",  # The files do not say what succeeded.
        "no_price",  # A model has no list price, or a run reported no cost.
        "no_tax",  # No handoff was measured, so a range of taxes is allowed.
        "no_thinking",  # The model's output did not grow with the thinking setting, or that was refused.
        "no_verdict",  # Neither the grader nor a judge could tell whether some replies are right.
        "noisy_replay",  # Most replayed actions differ from the recording even with the full history.
        "not_applied",  # A coding agent writes its summary in its own way, or to its own length.
        "not_monotone",  # Failure falls with load in places.
        "not_run_whole",  # The designs that would settle it have hardly run to the end: no verdict.
        "observational",  # Different problems may have been run at each load.
        "other_target",  # The search among ways to answer records stopped at a lower target.
        "pooled",  # The totals mix several models, arms or settings.
        "probe_check",  # A probe was graded under another check, and is left out.
        "proxy",  # Replay counts changed actions, and does not measure success.
        "rarely_handed_off",  # Many of an arm's runs never handed off.
        "rebuilt",  # A replay worked out tools, or stood in for a system prompt, that transcripts omit.
        "refused",  # Calls were refused or filtered, and count as failed.
        "resized",  # The plan is for other sizes than those measured.
        "reused_cases",  # The trial ran cases that tuning had used.
        "runs_disagree",  # The runs that went to the end depart from the fit.
        "samples_only",  # An Inspect task gave its samples, and not its solver or scorer.
        "score_range",  # The range of the scores was taken from those seen.
        "settled",  # A request parameter, or a count of tokens, was corrected to suit the server.
        "shared_failures",  # Samples fail together, so no vote reaches the goal.
        "simulated",  # The results say nothing of a real model.
        "still_thinking",  # The model thought, though thinking was to be off.
        "target_missed",  # No design reaches the target.
        "tokens_spent",  # A column holds thinking tokens spent, not a budget that was set.
        "too_low",  # --restart-tokens is under the usual first prompt.
        "too_weak",  # The model fails too often for any design to help.
        "unbilled",  # The least harmful way of handing off is one whose bill is not forecast.
        "uncalibrated",  # The plan rests on probes alone, with no curve.
        "unpaired",  # The arms compared did not run the same problems.
        "unproven_floor",  # The forecast takes samples to fail independently.
        "unreadable",  # Cells or verdicts could not be read.
        "vacuous",  # Some tests have no assertion, and so cannot fail.
        "whole_task",  # Each outcome is of a whole run, not of a step.
        "window",  # A run meets the model's context window.
    ]
    # What was learned about a job, and is already in its forecast.
    FindingCode = Literal[
        "cascade",  # Steps fail more often after an earlier error.
        "drift",  # Later steps are harder at any load.
        "easy_start",  # An episode's first steps are easier at any load.
        "first_handoff",  # The first handoff costs far more than later ones.
        "hard_steps",  # Some steps are hard under any design, for their size or their place in the job.
        "note_beats_history",  # A note does better than its history, so its tax is negative.
        "notes_decay",  # Handoffs get worse as they pile up.
        "tax_grows",  # The tax grows with the steps that a note replaces.
    ]
else:
    WarningCode = FindingCode = str  # A stored study opens whatever codes it holds.

FINDINGS = (
    "cascade",
    "drift",
    "easy_start",
    "first_handoff",
    "hard_steps",
    "note_beats_history",
    "notes_decay",
    "tax_grows",
)


class Caveat(Struct, frozen=True):
    """A warning or a finding: a stable code for scripts, and plain words for people."""

    code: WarningCode | FindingCode
    message: str


SIMULATED = Caveat("simulated", "These results are simulated. They say nothing of a real model.")
