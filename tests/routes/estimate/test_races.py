from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from handofftax import theory
from handofftax.core.policy import Policy
from handofftax.measuring.probe.estimate import (
    PLAIN,
    GradedSample,
    Outcome,
    Problem,
    sample_rules,
    unclustered,
)
from handofftax.measuring.probe.races import Races


def raced(rng, failure, shares, lead):
    counts = Counter({"right": 0, "other": 0})
    while counts.total() < 10 * lead:
        counts[rng.choices(range(len(shares)), shares)[0] if rng.random() < failure else "right"] += 1
        (winner, first), (_, second) = counts.most_common(2)
        if first - second == lead:
            break
    return winner != "right", counts.total()


@pytest.mark.parametrize("shares", [[1], [1] * 5, [1] * 25, [10] + [1] * 10], ids=len)
@pytest.mark.parametrize(("failure", "lead"), [(0.1, 2), (0.3, 2), (0.3, 3)])
def test_a_race_is_forecast_no_better_than_it_runs_and_at_its_cost(shares, failure, lead):
    rng = Random(0)
    wrong = [sum(rng.random() < failure for _ in range(9)) for _ in range(2000)]
    given = (Counter(rng.choices(range(len(shares)), shares, k=count)).values() for count in wrong)
    seen, law = [(0, 9 - sum(each), *sorted(each, reverse=True)) for each in given], theory.Atoms([failure])
    race = Races(seen, law, 10, range(2, 4))
    lost, samples = np.mean([raced(rng, failure, shares, lead) for _ in range(6000)], axis=0)
    forecast = float(race.failure(law, lead))
    assert lost <= 1.2 * forecast + 0.002
    against_one = theory.ahead_by_failure(failure, lead)
    assert forecast == pytest.approx(against_one) if len(shares) == 1 else forecast < 0.6 * against_one
    assert race.samples(lead).mean() == pytest.approx(samples, rel=0.05)


def test_hard_problems_count_for_their_many_samples_and_their_long_replies():
    rng, kinds = Random(0), [(0.02, 100)] * 3 + [(0.6, 2000)]
    problems = []
    for number, (failure, tokens) in enumerate(kinds * 100):
        answers = [rng.randint(1, 3) * (rng.random() < failure) for _ in range(9)]
        samples = tuple(GradedSample(not answer, answer) for answer in answers)
        outcome = Outcome(0, 1, 10, tokens).graded([each.passed for each in samples])
        problems.append(
            Problem(number, 10, dict.fromkeys((PLAIN, "sample", "selector"), outcome), samples=samples)
        )
    rule = next(
        each for each in sample_rules(problems, Policy(), (), 10, 0).rules if each.policy.ahead_by == 3
    )
    races = [(*raced(rng, failure, [1, 1, 1], 3), tokens) for failure, tokens in kinds * 3000]
    assert rule.output_tokens == pytest.approx(np.mean([n * tokens for _, n, tokens in races]), rel=0.15)
    # Wrong answers that scatter evenly are the case in which the forecast errs towards more failures.
    assert 1 < rule.failure.value / np.mean([lost for lost, _, _ in races]) < 2


def test_a_file_sorted_by_difficulty_gets_intervals_as_wide_as_its_few_episodes_leave_them():
    rng, problems = Random(0), []
    for number in range(100):
        failure = rng.betavariate(*((1, 1) if number < 40 else (1, 5)))
        samples = tuple(
            GradedSample(right, int(not right)) for right in (rng.random() > failure for _ in range(9))
        )
        outcome = Outcome(0, 1, 10, 10).graded([each.passed for each in samples])
        outcomes = dict.fromkeys((PLAIN, "sample", "selector"), outcome)
        problems.append(Problem(number // 20, 10, outcomes, samples=samples))
    mixed = [replace(each, episode=number % 5) for number, each in enumerate(problems)]
    widths = []
    for order in (problems, mixed):
        vote = sample_rules(unclustered(order), Policy(), (), 10, 0).rules[1]
        widths.append(vote.failure.high - vote.failure.low)
    assert widths[0] > 2 * widths[1]
