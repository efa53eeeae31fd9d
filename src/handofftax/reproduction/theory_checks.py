"""The numbers of Sections 4 and 5 and Appendix B, and the reductions of Table 3."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from handofftax import theory as t
from handofftax.reproduction.check import Check, at_most, rounds_to

RUNNING_CURVE = t.Linear(0.002, 5e-6)
THINKING = t.Thinking(start=0.30, floor=0.08)
CORRELATIONS = (0.0, 0.2, 0.5, 0.8)

_SATURATING = t.Chain(t.Saturating(0.02, 0.2, 10), 0, 1, 0, 0.204)
_OWN_DRAWS = "Our own random draws: the paper's seed is not printed."


def running_example(tax: float, curve: t.Curve = RUNNING_CURVE) -> t.Chain:
    return t.Chain(curve, base_tokens=1000, step_tokens=400, note_tokens=300, tax=tax)


def decomposition() -> Iterator[Check]:
    for who, load, printed in (
        ("a fresh agent", 1700, "0.01"),
        ("step 22", 9800, "0.05"),
        ("step 100", 41000, "0.19"),
    ):
        yield rounds_to(f"Running example: failure of {who}", printed, float(RUNNING_CURVE.failure(load)))
    linear = {"slope": RUNNING_CURVE.slope, "step_tokens": 400, "note_tokens": 300}
    # Equation 10 is linear in L after dividing by L - 1, so two values give its root.
    near, far = t.linear_advantage([2, 3], **linear, tax=0.02) / [1, 2]
    yield rounds_to("Theorem 3: threshold, h 0.02", "21.5", 2 - near / (far - near))
    for tax, printed in ((0.02, "22"), (0.05, "52")):
        yield rounds_to(f"Theorem 3: crossover, h {tax}", printed, t.linear_crossover(**linear, tax=tax))
        yield rounds_to(
            f"Figure 2: first win by summing, h {tax}", printed, t.first_win(running_example(tax))
        )
    yield rounds_to(
        "Theorem 4: best chunk of a long task", "4.47", t.linear_chunk(slope=5e-6, step_tokens=400, tax=0.02)
    )
    short = t.Chain(t.Linear(0, 0.01), 0, 1, 0, 0.044)
    for chunk, printed in enumerate(("0.172", "0.104", "0.114", "0.100"), start=1):
        yield rounds_to(f"Depth 4: loss of chunk {chunk}", printed, short.loss(4, chunk))
    yield rounds_to("Depth 4: best chunk", "4", short.best_chunk(4))
    yield rounds_to(
        "Depth 4: square-root chunk", "2.97", t.linear_chunk(4, slope=0.01, step_tokens=1, tax=0.044)
    )


def redundancy() -> Iterator[Check]:
    yield rounds_to(
        "Common-shock floor, failure 0.055, correlation 0.12",
        "0.007",
        t.CommonShock(0.055, 0.12).shared_failure,
    )
    yield rounds_to("Corollary 3: bound on that floor", "0.031", t.floor_bound(0.055, 0.12))
    yield rounds_to("Figure 3: failure at budget 1", "0.161", THINKING(1))
    yield rounds_to(
        "Theorem 6: threshold correlation", "0.497", t.threshold_correlation(THINKING(1), THINKING.floor)
    )
    # The paper gives only the order. A target of 1/e is the one that makes it exact.
    yield rounds_to(
        "Corollary 4: step failure allowed in a million",
        "1e-6",
        t.step_failure_allowed(10**6, 1 / math.e),
        "At a target of 1/e.",
    )
    yield rounds_to(
        "Corollary 4: tax allowed in a million",
        "1e-6",
        t.tax_allowed(10**6, 1 / math.e),
        "At a target of 1/e.",
    )


def appendix() -> Iterator[Check]:
    rng = np.random.default_rng(0)
    yield rounds_to(
        "Theorem 3 against summing: draws of 200 that agree",
        "200",
        sum(_crossover_agrees(rng) for _ in range(200)),
        _OWN_DRAWS,
    )
    gains = np.concatenate(
        [
            running_example(tax, t.Flat(0.02)).advantage(np.arange(chunk, 201), chunk)
            for chunk, tax in product((1, 2, 5, 10), (0, 0.01, 0.1))
        ]
    )
    yield rounds_to("Corollary 1: combinations tried", "2358", len(gains))
    yield rounds_to("Corollary 1: violations", "0", (gains > 0).sum())
    yield at_most(
        "Theorem 4 against a grid: relative error",
        "1.7e-5",
        max(_chunk_error(rng) for _ in range(100)),
        _OWN_DRAWS,
    )
    yield rounds_to("Theorem 2: limit of the attention tax", "0.163", _SATURATING.attention_limit())
    yield rounds_to("Theorem 2: total avoidable tax", "1.71", _SATURATING.avoidable_tax())
    yield rounds_to(
        "Theorem 2: wins of chunk 1 in 2,000 steps",
        "0",
        (_SATURATING.advantage(np.arange(1, 2001)) > 0).sum(),
    )
    for chunk, first, always in ((2, "26", "28"), (3, "15", "17"), (5, "9", "12")):
        yield rounds_to(f"Theorem 2: chunk {chunk} first wins at", first, t.first_win(_SATURATING, chunk))
        yield rounds_to(
            f"Theorem 2: chunk {chunk} always wins from", always, t.always_wins_from(_SATURATING, chunk)
        )
    yield at_most(
        "Theorem 2: error of the proof's identity",
        "1e-13",
        max(_identity_error(rng) for _ in range(200)),
        _OWN_DRAWS,
    )
    for rho, printed in zip(CORRELATIONS, "5500", strict=True):
        law = t.CommonShock(THINKING(1), rho)
        wins = t.vote_advantage(law, [3, 5, 11, 51, 201], thinking=THINKING, budget=1) > 0
        yield rounds_to(f"Theorem 6: votes of 5 sizes that win, correlation {rho:g}", printed, wins.sum())


def _linear_draw(rng: np.random.Generator) -> tuple[float, float, float, float]:
    """Draw a slope, step, note and tax from Appendix B's ranges."""
    step = rng.uniform(50, 2000)
    return rng.uniform(1e-5, 5e-4), step, rng.uniform(0, 3 * step), rng.uniform(0, 0.5)


def _crossover_agrees(rng: np.random.Generator) -> bool:
    slope, step, note, tax = _linear_draw(rng)
    chain = t.Chain(t.Linear(rng.uniform(0, 0.05), slope), rng.uniform(0, 2000), step, note, tax)
    return bool(
        t.first_win(chain) == t.linear_crossover(slope=slope, step_tokens=step, note_tokens=note, tax=tax)
    )


def _chunk_error(rng: np.random.Generator) -> float:
    slope, step, _, tax = _linear_draw(rng)
    low, high = 1.0, 1000.0
    for _ in range(3):
        grid = np.linspace(low, high, 1001)
        best = int(np.argmin(slope * step * grid / 2 + tax / grid))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, 1000)]
    return float(abs(grid[best] / t.linear_chunk(slope=slope, step_tokens=step, tax=tax) - 1))


def _identity_error(rng: np.random.Generator) -> float:
    curve = t.Saturating(rng.uniform(0, 0.05), rng.uniform(0.05, 0.3), rng.uniform(2, 30))
    c0, note, tax = rng.uniform(0, 5), rng.uniform(0, 3), rng.uniform(0, 0.5)
    chain, bare = t.Chain(curve, c0, 1, note, tax), t.Chain(curve, c0, 1)
    depth = int(rng.integers(2, 100))
    chunk = int(rng.integers(1, depth + 1))
    full, rest = divmod(depth, chunk)
    repaid = (full - 1) * (chain.avoidable_tax(chunk) - tax) + (
        chain.avoidable_tax(rest) - tax if rest else 0
    )
    return float(
        abs(chain.advantage(depth, chunk) - repaid + bare.avoidable_tax(depth) - bare.avoidable_tax(chunk))
    )


def reductions() -> Iterator[Check]:
    """Restrict the model in each way that Table 3 lists, and count the cases that depart from the earlier
    result.
    """
    depths, votes = np.arange(1, 61), np.arange(1, 202, 2)
    flat = [
        t.Chain(t.Flat(0.02), 1000, 400, 300, tax, overhead)
        for tax, overhead in product((0, 0.05), (0, 0.01))
    ]
    wins = sum((chain.advantage(depths[:, None], depths) > 0).sum() for chain in flat)
    yield rounds_to("Tran and Kiela: chains that win on a flat curve", "0", wins)

    recall, samples = 0.95, 4
    success = 0.8 ** np.arange(1, 81)
    ratio = (1 - t.selector_failure(t.CommonShock(1 - success, 0), samples, recall)) / success
    theirs = recall * (1 - (1 - success) ** samples) / success
    gain = ratio[:40, None] ** np.arange(1, 11) - 1
    yield rounds_to(
        "Tang et al.: departures from their step success", "0", (~np.isclose(ratio, theirs)).sum()
    )
    yield rounds_to(
        "Tang et al.: falls of the gain with depth or width",
        "0",
        sum((np.diff(gain, axis=axis) <= 0).sum() for axis in (0, 1)),
    )
    yield rounds_to(
        "Tang et al.: gain at great width over (rN)^d - 1",
        "1.000",
        (ratio[-1] ** 5 - 1) / ((recall * samples) ** 5 - 1),
    )

    failure = 0.2
    independent = t.vote_failure(t.CommonShock(failure, 0), votes)
    binomial = [
        sum(
            math.comb(n, wrong) * failure**wrong * (1 - failure) ** (n - wrong)
            for wrong in range(n // 2 + 1, n + 1)
        )
        for n in votes.tolist()
    ]
    chernoff = (4 * failure * (1 - failure)) ** (votes / 2)
    yield rounds_to(
        "Patel et al.: departures from the binomial tail",
        "0",
        (~np.isclose(independent, binomial, atol=0)).sum(),
    )
    yield rounds_to("Patel et al.: votes above the exponential bound", "0", (independent > chernoff).sum())
    rho = np.linspace(0.05, 1, 20)[:, None]
    correlated = t.vote_failure(t.CommonShock(failure, rho), votes)
    yield rounds_to(
        "Yang et al.: correlated votes below their floor",
        "0",
        (correlated < rho * failure * (1 - 1e-12)).sum(),
    )
