"""Step-by-step sums in plain Python, which share no code with the package."""

import math
from random import Random

from handofftax.theory import Chain, Flat, Knee, Linear, Points, Saturating

KINDS = ("flat", "linear", "knee", "saturating", "rising points", "any points")


def random_curve(rng, kind):
    """A curve of the package's, and the same curve as a plain function."""
    g0, slope, reach = rng.uniform(0, 0.05), 10 ** rng.uniform(-6, -4), rng.uniform(500, 9000)
    if kind == "flat":
        return Flat(g0), lambda c: g0
    if kind == "linear":
        return Linear(g0, slope), lambda c: g0 + slope * c
    if kind == "knee":
        return Knee(g0, reach, slope), lambda c: g0 + slope * max(0, c - reach)
    if kind == "saturating":
        top = g0 + rng.uniform(0, 0.2)
        return Saturating(g0, top, reach), lambda c: top - (top - g0) * math.exp(-c / reach)
    loads = sorted(rng.uniform(0, 9000) for _ in range(5))
    rates = [rng.uniform(0, 0.2) for _ in loads]
    if kind == "rising points":
        rates.sort()

    def through_points(c):
        c = min(max(c, loads[0]), loads[-1])
        i = max(i for i in range(4) if loads[i] <= c)
        return -math.log(
            1 - rates[i] - (rates[i + 1] - rates[i]) * (c - loads[i]) / (loads[i + 1] - loads[i])
        )

    return Points(loads, rates), through_points


def random_chain(seed, kind):
    rng = Random(f"{kind}/{seed}")
    curve, g = random_curve(rng, kind)
    note = rng.choice([0, rng.uniform(0, 900)])
    tax = rng.choice([0, rng.uniform(0, 0.05), rng.uniform(0, 0.4)])
    return Chain(curve, rng.uniform(0, 1500), rng.uniform(200, 900), note, tax), g


def loss(chain, g, depth, chunk):
    total, load, carried = 0.0, chain.base_tokens, 0
    for _ in range(depth):
        if carried == chunk:
            total += sum(part(chunk) if callable(part) else part for part in (chain.tax, chain.overhead))
            load, carried = chain.base_tokens + chain.note_tokens, 0
        load += chain.step_tokens
        carried += 1
        total += g(load)
    return total


def wins(chain, g, depth, chunk):
    return loss(chain, g, depth, chunk) < loss(chain, g, depth, depth) - 1e-11


def majority_wrong(p, votes):
    """In exact integer arithmetic, so that thousands of votes neither overflow nor round."""
    top, bottom = float(p).as_integer_ratio()
    if top in (0, bottom):
        return float(p)
    term, total = top**votes, 0
    for right in range(votes // 2 + 1):
        total += term
        term = term * (votes - right) * (bottom - top) // ((right + 1) * top)
    return total / bottom**votes
