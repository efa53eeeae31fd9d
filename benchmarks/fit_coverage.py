"""How often the intervals for repeated samples hold the truth, on simulated problems.

python -m benchmarks.fit_coverage [SEEDS]
"""

import sys

import numpy as np

from handofftax import theory
from handofftax.advice.rates.repeats import estimate_repeats

LAWS = {
    "independent": theory.Atoms([0.2]),
    "common shock": theory.CommonShock(0.055, 0.12),
    "beta": theory.Beta(0.25, 0.4),
    "just above half": theory.Atoms([0.03, 0.55], [0.85, 0.15]),
    "just below half": theory.Atoms([0.03, 0.45], [0.85, 0.15]),
}
DESIGNS = ((30, 100), (100, 16), (1000, 4))


def main() -> None:
    seeds = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print(f"{'law':17}{'design':>10}{'failure':>9}{'correlation':>13}{'floor':>7}{'width':>11}{'as beta':>9}")
    for name, law in LAWS.items():
        rates, weights = law.atoms()
        truths = (law.failure, law.correlation, law.shared_failure, law.shared_failure)
        for problems, samples in DESIGNS:
            covered, widths = np.zeros(len(truths)), []
            for seed in range(seeds):
                rng = np.random.default_rng(seed)
                failures = rng.binomial(samples, rng.choice(rates, problems, p=weights))
                found = estimate_repeats(failures, samples, seed=seed)
                intervals = (found.failure, found.correlation, found.vote_floor, found.laws["beta"].floor)
                covered += [
                    i.low - 1e-6 <= truth <= i.high + 1e-6 for i, truth in zip(intervals, truths, strict=True)
                ]
                widths.append(found.vote_floor.high - found.vote_floor.low)
            failure, correlation, floor, as_beta = covered / seeds
            design = f"{problems}x{samples}"
            print(
                f"{name:17}{design:>10}{failure:9.1%}{correlation:13.1%}{floor:7.1%}"
                f"{np.median(widths):11.3f}{as_beta:9.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
