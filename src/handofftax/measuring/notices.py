"""Warnings about how a job's calls went, as opposed to what they measured."""

from collections import Counter
from typing import cast

from handofftax.core.caveats import SIMULATED, Caveat, WarningCode
from handofftax.core.wire.content import MALFORMED
from handofftax.models.api import FLAGS, in_words
from handofftax.study.configuration import Configuration
from handofftax.study.observations import Observations
from handofftax.study.store import CALIBRATION, Study
from handofftax.tasks.agent.caps import LARGEST_CAP
from handofftax.tasks.grader import JUDGE

_NOTABLE_SHARE = 0.02
_CODE_OF_FLAG: dict[str, WarningCode] = {
    "cap_ignored": "billed_past_cap",
    "cached_counted_twice": "settled",
    "reasoning_used_cap": "capped",
    "repetition": "malformed_output",
}
"""A reply's flag is its warning's code, except for these."""


def call_notices(study: Study, configuration: Configuration, job: str = CALIBRATION) -> list[Caveat]:
    settled = configuration.info.settled if configuration.info else {}
    notices = [*configuration.warnings]
    notices += [
        Caveat("settled", f"The parameter {name} was {in_words(name, how)}.") for name, how in settled.items()
    ]
    oddities = study.oddities(configuration.name, job)
    notices += [
        Caveat(_CODE_OF_FLAG.get(flag) or cast("WarningCode", flag), f"{FLAGS[flag]} Calls: {count:,}.")
        for flag, count in oddities.items()
        # A reply whose reasoning used up the first cap was asked for again.
        if flag in FLAGS and not (flag == "reasoning_used_cap" and configuration.raises_cap)
    ]
    if refused := oddities.get("refused"):
        notices.append(
            Caveat("refused", f"{refused:,} calls were refused or filtered. Such a step counts as failed.")
        )
    if (configuration.recipe.grader or "").startswith(JUDGE) and (
        unjudged := study.without_verdict(configuration.name, job)
    ):
        message = f"The judge gave no verdict on {unjudged:,} replies. None of them counts as right."
        notices.append(Caveat("no_verdict", message))
    elif undecided := study.grades(configuration.name, job).undecided("answer"):
        message = (
            f"The grader cannot tell whether {undecided:,} replies are right, and none of them counts as "
            "right. --grader judge:MODEL would settle them."
        )
        notices.append(Caveat("no_verdict", message))
    if configuration.prices and study.spent(configuration.name, job).cached_tokens:
        notices += configuration.prices.cache_caveats
    if faults := study.faults(configuration.name, job):
        middle = faults[len(faults) // 2][0]
        commonest = Counter(reason for _, reason in faults).most_common(1)[0][0]
        message = (
            f"{len(faults):,} requests failed in transport, half of them at loads above about {middle:,} "
            f"tokens (most often: {commonest}). They were retried, and none counts as a failure of the model."
        )
        notices.append(Caveat("faults", message))
    return notices


def at_the_cap(configuration: Configuration) -> str:
    """Return the words that say where replies were cut off."""
    if configuration.raises_cap:
        return f"even with the largest cap that the model took, up to {LARGEST_CAP:,} output tokens"
    return f"at {configuration.settings.max_output_tokens:,} output tokens"


def new_name(study: Study, configuration: Configuration, job: str) -> list[Caveat]:
    """Warn if the server says that another model answered this job than answered those before it."""
    served = study.served_by(configuration.name)
    now, before = served.pop(job, set()), set().union(*served.values())
    if not (now and before) or now <= before:
        return []
    names = (", ".join(sorted(each)) for each in (now, before))
    return [Caveat("model_changed", "The server now answers as {}. It was {} before.".format(*names))]


def calibration_notices(
    study: Study, configuration: Configuration, observations: Observations
) -> list[Caveat]:
    notices = call_notices(study, configuration)
    if configuration.simulated:
        notices.insert(0, SIMULATED)
    steps, notes = observations.steps, observations.notes
    if observations.last_stale_run is not None:
        message = (
            f"The served model changed during the study ({', '.join(filter(None, observations.served_by))}). "
            f"The estimates use only the {len(steps):,} steps that were run after the last change."
        )
        notices.append(Caveat("model_changed", message))
    if len(steps) and steps.step.max() == 1:
        message = (
            "Every episode had one step, so neither the growth of a context nor a handoff was measured. "
            "A plan for a deeper job is a guess."
        )
        notices.append(Caveat("no_handoff", message))
    # What the server could not parse is stored as cut off, and has a warning of its own.
    cut_off = steps.capped.sum() - study.oddities(configuration.name, CALIBRATION).get(MALFORMED, 0)
    if cut_off > _NOTABLE_SHARE * len(steps):
        message = (
            f"{cut_off / len(steps):.0%} of steps were cut off {at_the_cap(configuration)}, and count as "
            "failures. If your agent allows more, measure with a larger --max-output-tokens."
        )
        notices.append(Caveat("capped", message))
    if len(notes) and notes.capped.mean() > _NOTABLE_SHARE:
        message = (
            f"{notes.capped.mean():.0%} of notes were empty, cut off or held nothing from the history. "
            "The agent kept its history "
            "and asked again a step later, so a chain will hand off later than its policy says."
        )
        notices.append(Caveat("failed_notes", message))
    return notices
