"""The numbers of Sections 9 and 10 that follow from what the paper prints."""

import math
from collections.abc import Iterator

import numpy as np

from handofftax import theory as t
from handofftax.advice.profile import Floats
from handofftax.advice.rates.proportions import mcnemar
from handofftax.reproduction import ledger_design as design
from handofftax.reproduction import printed
from handofftax.reproduction.check import Check, at_most, rounds_to
from handofftax.reproduction.hinge import Hinge, fit_hinge, fit_line
from handofftax.reproduction.pilot_analysis import illustrate
from handofftax.reproduction.presets import preset

NOT_RECOMPUTED = {
    "Section 9: the standard errors, and Table 4's intervals below the top load": (
        "They need each problem's results. The paper prints those for the top load alone."
    ),
    "Section 9: the naive grader's curve, and the replies' tails": "They need the stored replies.",
    "Section 10: Table 5, the observed rates, token use, fee failures and every bootstrap interval": (
        "They are measurements, or need the authors' records of each call, which the paper links to but "
        "does not print. `handofftax measure ledger --preset paper` measures them again."
    ),
    "Section 10: the other McNemar tests": "The paper does not print how many pairs disagreed each way.",
    "Table 6 and Figure 6, exactly": (
        "Five of the twelve bins are not printed, nor their mean loads, nor where each ledger's fees fall. "
        "Ours use the middles of the seven printed bins, and nothing is fitted to close the gap."
    ),
    "Appendix B: the 91 of 100 draws with a best chunk above 1": "The paper's seed is not printed.",
    "Table 3: the analogical and empirical rows": "The paper claims no reduction for them.",
    "Figure 4: the three families of benchmarks": "The paper places them by judgement, with no numbers.",
}

_CALLS = np.full(len(printed.PILOT_LOADS), printed.PILOT_CALLS)
_SEVEN_BINS = "From seven of the paper's twelve bins."
_HALF_DIGIT = 0.0005
"""Rates, standard errors and the curve term are printed to three places."""
_CALLS_RESAMPLED = "Resamples calls, since the paper's pairs of calls on one problem are not printed."


def strict_hinge() -> Hinge:
    return fit_hinge(printed.PILOT_LOADS, printed.PILOT_FAILURES["strict"], _CALLS)


def pilot() -> Iterator[Check]:
    rates = {name: np.divide(counts, _CALLS) for name, counts in printed.PILOT_FAILURES.items()}
    in_text = {
        "arithmetic": ("0.055", "0.050", "0.055", "0.035", "0.060"),
        "format": ("0.000", "0.005", "0.050", "0.065", "0.255"),
        "strict": ("0.055", "0.055", "0.100", "0.100", "0.295"),
    }
    for name, values in in_text.items():
        for load, value, rate in zip(printed.PILOT_LOADS, values, rates[name], strict=True):
            yield rounds_to(f"Table 4: {name} failure at {load:,}", value, rate)
    for name, difference, error, statistic in (
        ("arithmetic", "0.011", 0.019, "0.59"),
        ("format", "0.225", 0.034, "6.7"),
    ):
        rise = rates[name][-1] - rates[name][:-1].mean()
        yield rounds_to(f"Top load less the others: {name}", difference, rise)
        yield rounds_to(
            f"Top load less the others: t, {name}",
            statistic,
            rise / error,
            slack=rise / (error - _HALF_DIGIT) - rise / error,
        )
    top = {name: counts[-1] for name, counts in printed.PILOT_FAILURES.items()}
    yield rounds_to("Top load: right, but with no answer line", "47", top["strict"] - top["arithmetic"])
    for name, failures in (("format", "51"), ("strict", "59")):
        yield rounds_to(
            f"Top load: {name} failures, by problem",
            failures,
            np.dot(printed.PILOT_TOP_LOAD_PROBLEMS[name], range(3)),
        )
    yield from _pilot_intervals()
    yield from _pilot_hinge()


def _pilot_intervals() -> Iterator[Check]:
    # The resampled count of failures is a sum of 100 problems' counts, so its law is a convolution.
    law = (np.polynomial.Polynomial(np.divide(printed.PILOT_TOP_LOAD_PROBLEMS["strict"], 100)) ** 100).coef
    ends = np.searchsorted(np.cumsum(law), [0.025, 0.975]) / printed.PILOT_CALLS
    yield from _ends(
        "Table 4: strict interval at the top load",
        ("0.225", "0.365"),
        ends,
        "The exact bootstrap law. A sampled one, like the paper's, can be a call in 200 away.",
    )

    rng = np.random.default_rng(0)
    arithmetic, strict = (
        rng.binomial(_CALLS, np.divide(printed.PILOT_FAILURES[name], _CALLS), (2000, len(_CALLS)))
        for name in ("arithmetic", "strict")
    )
    for name, paper, slopes in (
        ("Arithmetic slope", ("-6.1e-7", "6.6e-7"), fit_line(printed.PILOT_LOADS, arithmetic, _CALLS)[1]),
        ("Hinge slope", ("3.4e-6", "11.1e-6"), fit_hinge(printed.PILOT_LOADS, strict, _CALLS).slope),
    ):
        yield from _ends(f"{name}: interval", paper, np.quantile(slopes, [0.025, 0.975]), _CALLS_RESAMPLED)
    slope = fit_line(printed.PILOT_LOADS, printed.PILOT_FAILURES["arithmetic"], _CALLS)[1]
    yield at_most("Arithmetic slope: size, within that interval", "6.1e-7", float(abs(slope)))
    span = printed.PILOT_LOADS[-1] - printed.PILOT_LOADS[0]
    yield rounds_to("Arithmetic slope: change that its interval allows", "0.04", t.to_failure(6.6e-7 * span))


def _ends(name: str, paper: tuple[str, str], ours: Floats, note: str) -> Iterator[Check]:
    for end, value, own in zip(("low", "high"), paper, ours, strict=True):
        yield rounds_to(f"{name}, {end}", value, own, note)


def _pilot_hinge() -> Iterator[Check]:
    g0, knee, slope = map(float, strict_hinge())
    base = printed.PILOT_LOADS[0]
    yield rounds_to("Hinge: knee", "27e3", knee)
    yield rounds_to("Hinge: slope past the knee", "7.8e-6", slope)
    for step_tokens, step in ((400, "67"), (2000, "14")):
        yield rounds_to(
            f"Hinge: step that reaches the knee, k {step_tokens}",
            step,
            math.ceil((knee - base) / step_tokens),
        )
    gaps = []
    for case, depth in zip(
        illustrate(g0, knee, slope, base_tokens=base), ("103", "131", "20", "26"), strict=True
    ):
        yield rounds_to(
            f"Hinge: crossover, k {case.step_tokens}, h {case.assumed_tax}", depth, case.crossover
        )
        closed = t.knee_crossover(
            knee=knee, slope=slope, base_tokens=base, step_tokens=case.step_tokens, tax=case.assumed_tax
        )
        gaps.append(abs(closed - (case.crossover or math.inf)))
    yield at_most("Proposition 1: steps from those crossovers", "1", max(gaps))


def ledger_forecast(increment_tax: float = printed.H_INC) -> tuple[Floats, Floats]:
    """Return one agent's and the chain's success at depths 1 to 100, by Section 10's rule on printed bins."""
    depth = max(design.DEPTHS)
    scored = np.full(depth, printed.SCORED_SHARE)
    single = printed.LEDGER_CURVE(printed.BASE_TOKENS + printed.STEP_TOKENS * np.arange(1, depth + 1))
    chain = printed.LEDGER_CURVE(
        design.chain_loads(depth, printed.BASE_TOKENS, printed.STEP_TOKENS, printed.NOTE_TOKENS)
    )
    step_tax = increment_tax / printed.SCORED_IN_CHUNK
    return design.forecast(scored, single), design.forecast(
        scored, chain, step_tax=step_tax, handoff_cost=printed.H_BAL
    )


def ledger() -> Iterator[Check]:
    single, chain = ledger_forecast()
    joint = ledger_forecast(printed.H_JOINT - printed.H_BAL)[1]
    for (depth, paper), by_joint in zip(printed.PREDICTED.items(), ("0.55", "0.20", "0.04"), strict=True):
        yield rounds_to(
            f"Table 6: one agent, depth {depth}", f"{paper[0]:.2f}", single[depth - 1], _SEVEN_BINS
        )
        yield rounds_to(f"Table 6: chain, depth {depth}", f"{paper[1]:.2f}", chain[depth - 1], _SEVEN_BINS)
        yield rounds_to(f"Chain by h_joint, depth {depth}", by_joint, joint[depth - 1], _SEVEN_BINS)
    at = np.subtract(design.DEPTHS, 1)
    yield rounds_to(
        "Table 6: depths of 3 where the chain is ahead", "3", (chain[at] > single[at]).sum(), _SEVEN_BINS
    )
    within = f"{_SEVEN_BINS} The paper's interval is 6 to 27."
    yield rounds_to("Crossover of chunk 5", str(printed.CROSSOVER), design.first_lead(chain, single), within)
    yield from _ledger_tax()
    yield from _ledger_counts()


def _ledger_tax() -> Iterator[Check]:
    history = t.to_loss(printed.HISTORY_FAILURE)
    for (tokens, failure), paper in zip(
        printed.NOTE_FAILURES.items(), ("0.077", "0.026", "0.015"), strict=True
    ):
        tax = printed.SCORED_IN_CHUNK * (t.to_loss(failure) - history) + printed.CURVE_TERM
        yield rounds_to(
            f"h_inc, note of {tokens} tokens",
            paper,
            tax,
            slack=(2 * printed.SCORED_IN_CHUNK + 1) * _HALF_DIGIT,
        )
    yield rounds_to("h_bal", "0.010", t.to_loss(1 - 99 / 100))
    yield rounds_to("h_joint", "0.067", t.to_loss(1 - 0.90) - t.to_loss(1 - 0.81) + printed.CURVE_TERM)
    chunk = t.linear_chunk(slope=8e-6, step_tokens=printed.STEP_TOKENS, tax=printed.H_INC + printed.H_BAL)
    yield rounds_to("Square-root chunk", "4.8", chunk)


def _ledger_counts() -> Iterator[Check]:
    yield rounds_to(
        "McNemar p, depth 20",
        "0.014",
        mcnemar(18, 37),
        "18 against 37: the one split of a gain of 19 that gives this p.",
    )
    yield at_most("McNemar p, depth 100", "0.001", mcnemar(0, 11))
    yield rounds_to("McNemar p, depth 100, final balance", "0.002", mcnemar(0, 10))
    yield rounds_to("Table 5: steps in the printed bins", "9178", sum(printed.BIN_STEPS))

    calls = prompt_tokens = 0.0
    sizes = t.Chain(printed.LEDGER_CURVE, printed.BASE_TOKENS, printed.STEP_TOKENS, printed.NOTE_TOKENS)
    for run in preset("ledger").assignments:
        chunk = run.policy.chunk or run.depth
        loads = sizes.loads(run.depth, chunk)
        # A note's prompt is its writer's last, and a fork replays its first chunk.
        bought = np.concatenate([loads[chunk * run.forked :], loads[chunk - 1 : -1 : chunk]])
        calls, prompt_tokens = calls + len(bought), prompt_tokens + bought.sum()
    yield rounds_to("Calls in all", "40600", calls)
    yield rounds_to(
        "Prompt tokens in all",
        "309e6",
        prompt_tokens,
        "From the mean sizes, and without the words that ask for each note.",
    )
    yield rounds_to("Prompt tokens of one agent, depth 100", "2.0e6", sizes.loads(100).sum())
