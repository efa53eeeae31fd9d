from collections import Counter
from random import Random

import numpy as np
import pytest

from handofftax import theory
from handofftax.measuring.probe.races import Race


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
    seen = [list(Counter(rng.choices(range(len(shares)), shares, k=3)).values()) for _ in range(500)]
    race, law = Race(Race.rivals_among(seen), lead, 10), theory.Atoms([failure])
    lost, samples = np.mean([raced(rng, failure, shares, lead) for _ in range(6000)], axis=0)
    forecast = float(race.failure(law, lead))
    assert lost <= 1.2 * forecast + 0.002
    against_one = theory.ahead_by_failure(failure, lead)
    assert forecast == pytest.approx(against_one) if len(shares) == 1 else forecast < 0.6 * against_one
    assert race.samples(law, lead) == pytest.approx(samples, rel=0.05)
