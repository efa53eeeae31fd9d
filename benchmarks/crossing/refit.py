"""Is a miss the estimator's, or the sample's? `python -m benchmarks.crossing.refit STUDY...`

Fits each trial's own calls, which takes the luck of the episodes out of the forecast. What is still missed
is what the model cannot express.
"""

import sys
from statistics import fmean

from benchmarks.crossing.tables import DEPTHS, RATES, arms_of
from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint import forecast_policy
from handofftax.integrations.policies import load_policy
from handofftax.measuring.trial import stored_trials
from handofftax.routes.steps.estimate import estimate
from handofftax.study.store import DEFAULT_CONFIG, Study


def misses(study):
    """For each design and depth of each trial, the refit's miss in points, by rate."""
    for number, whole in enumerate(stored_trials(study, DEFAULT_CONFIG), 1):
        profile = estimate(study.observations(job=f"trial-{number}"))
        for trial in (each for each in (*whole.early, whole) if each.depth in DEPTHS):
            for arm in arms_of(trial.to_dict()):
                policy = load_policy(arm["policy"])
                refit = forecast_policy(profile, policy, Goal(depth=trial.depth))
                miss = {
                    key: 100 * (getattr(refit, key).value - arm["observations"][key]["value"])
                    for key in RATES
                }
                print(
                    study.folder.name,
                    number,
                    trial.depth,
                    policy.chunk,
                    *(f"{m:+.1f}" for m in miss.values()),
                )
                yield miss


if __name__ == "__main__":
    found = []
    for folder in sys.argv[1:]:
        with Study.open(folder) as study:
            found += misses(study)
    for key, name in RATES.items():
        sizes = [abs(miss[key]) for miss in found]
        print(f"{name}: mean miss {fmean(sizes):.1f}, largest {max(sizes):.1f}, of {len(sizes)}")
