"""Figures 2 to 6, as far as the printed numbers allow. Importing this needs the `figures` extra."""

from collections.abc import Callable, Iterator, Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from handofftax import theory as t
from handofftax.advice.profile import Floats
from handofftax.advice.rates.proportions import wilson
from handofftax.reproduction import ledger_design as design
from handofftax.reproduction import printed
from handofftax.reproduction.hinge import fit_line
from handofftax.reproduction.measurement_checks import ledger_forecast, strict_hinge
from handofftax.reproduction.theory_checks import CORRELATIONS, RUNNING_CURVE, THINKING, running_example

# Okabe and Ito's colours, which readers who are colour-blind can tell apart.
BLUE, ORANGE, GREEN, PINK = COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7")
_LOAD = "Load (thousands of tokens)"


def _panels(title: str, count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(5.4 * count + 1.4 * (count == 1), 4.4), layout="constrained")
    figure.suptitle(title)
    panels = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _finish(axes: Axes, x: str, y: str, title: str = "") -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.set_title(title, fontsize=10)
    axes.legend(frameon=False, fontsize=8.5)


def _bars(rates: Sequence[float], intervals: Sequence[tuple[float | None, float | None]]) -> Floats:
    return np.asarray(np.abs(np.array(intervals, dtype=float).T - rates))


def _wilson_bars(rates: Sequence[float], trials: int) -> Floats:
    return _bars(rates, [(each.low, each.high) for each in (wilson(rate * trials, trials) for rate in rates)])


def figure_2() -> Figure:
    figure, panels = _panels("Figure 2: one agent against single-step agents", 2)
    depths = np.arange(1, 81)
    flat = t.Flat(float(RUNNING_CURVE(1400)))
    titles = ("Linear curve; dots mark the first win", "Flat curve, at the linear one's first step")
    for axes, curve, title in zip(panels, (RUNNING_CURVE, flat), titles, strict=True):
        axes.plot(depths, running_example(0, curve).success(depths), "k", linewidth=2.5, label="One agent")
        for tax, colour in zip((0.005, 0.02, 0.05), COLOURS, strict=False):
            chain = running_example(tax, curve)
            first = t.first_win(chain, max_depth=len(depths))
            label = f"Tax {tax}: " + (f"wins from {first}" if first else "never wins")
            axes.plot(depths, chain.success(depths, 1), color=colour, label=label)
            if first:
                axes.plot(first, chain.success(first, 1), "o", color=colour)
        axes.set_ylim(0, 1)
        _finish(axes, "Depth", "Success", title)
    return figure


def figure_3() -> Figure:
    figure, (axes,) = _panels("Figure 3: a vote against thinking longer, at equal budget", 1)
    votes = np.arange(1, 32, 2)
    for rho, colour in zip(CORRELATIONS, COLOURS, strict=True):
        failures = t.vote_failure(t.CommonShock(THINKING(1), rho), votes)
        axes.plot(votes, failures, ".-", color=colour, label=f"Vote, correlation {rho:g}")
    axes.plot(votes, THINKING(votes), "k--", linewidth=2, label="One call, N times the budget")
    axes.set(ylim=(0, 0.22), xticks=votes[::2])
    threshold = t.threshold_correlation(THINKING(1), THINKING.floor)
    _finish(axes, "Samples N", "Failure", f"Voting wins below a correlation of {threshold:.3f}")
    return figure


def figure_4() -> Figure:
    figure, (axes,) = _panels("Figure 4: the crossover depth of single-step agents", 1)
    rise, tax = np.meshgrid(np.geomspace(1e-5, 1e-1, 300), np.geomspace(1e-3, 1, 300))
    depth = t.linear_crossover(slope=rise, step_tokens=1, note_tokens=0.75, tax=tax)
    shaded = axes.pcolormesh(rise, tax, depth, norm=LogNorm(), cmap="viridis")
    axes.set(
        xscale="log", yscale="log", xlabel="Attention tax a step, λk (nats)", ylabel="Handoff tax, h (nats)"
    )
    # Depths are whole numbers, so each contour runs where the depth first reaches its label.
    marked = {level - 0.5: str(level) for level in (5, 20, 100, 1000)}
    axes.clabel(axes.contour(rise, tax, depth, list(marked), colors="white", linewidths=1), fmt=marked)
    axes.set_title("Notes of three quarters of a step", fontsize=10)
    figure.colorbar(shaded, label="Crossover depth")
    return figure


def figure_5() -> Figure:
    figure, (left, right) = _panels("Figure 5: the pilot on gpt-oss-20b, from Table 4", 2)
    loads, calls = np.array(printed.PILOT_LOADS), printed.PILOT_CALLS
    for (name, failures), colour in zip(printed.PILOT_FAILURES.items(), (BLUE, GREEN, ORANGE), strict=True):
        rates = [count / calls for count in failures]
        bars = (
            _bars(rates, printed.PILOT_STRICT_INTERVALS) if name == "strict" else _wilson_bars(rates, calls)
        )
        left.errorbar(loads / 1000, rates, bars, fmt="o-", color=colour, capsize=3, label=name.capitalize())
        if name != "format":
            right.plot(loads / 1000, t.to_loss(rates), "o", color=colour, label=name.capitalize())
    _finish(left, _LOAD, "Failure", "95% intervals: the paper's for strict, Wilson's for the others")

    grid = np.linspace(0, loads[-1], 300)
    hinge = t.Knee(*map(float, strict_hinge()))
    intercept, slope = fit_line(loads, printed.PILOT_FAILURES["strict"], np.full(len(loads), calls))
    right.plot(grid / 1000, hinge(grid), color=ORANGE, label=f"Hinge, knee at {hinge.knee:,.0f}")
    right.plot(grid / 1000, intercept + slope * grid, ":", color="grey", label="Straight line")
    right.set_ylim(bottom=0)
    _finish(right, _LOAD, "Loss (nats)", "Weighted fits to the strict curve")
    return figure


def figure_6() -> Figure:
    figure, (left, right) = _panels("Figure 6: the ledger on gpt-oss-20b, from Tables 5 and 6", 2)
    loads = np.divide(printed.BIN_MIDDLES, 1000)
    bars = _bars(printed.ALL_KINDS, printed.ALL_KINDS_INTERVALS)
    left.errorbar(loads, printed.ALL_KINDS, bars, fmt="o-", color="grey", capsize=3, label="All kinds")
    left.plot(loads, printed.STATIONARY, "ko-", label="Stationary")
    left.plot(loads, printed.STOP_ONLY, "o--", color=GREEN, label="Stationary, stop-only")
    chain_loads, chain_rates = zip(*printed.CHAIN_STEPS.items(), strict=True)
    left.plot(
        np.divide(chain_loads, 1000), chain_rates, "D", color=ORANGE, zorder=3, label="The chain's steps"
    )
    _finish(left, _LOAD, "Failure", "The seven printed bins of twelve, at their middles")

    forecasts = ledger_forecast()
    for arm, (name, colour) in enumerate((("One agent", "black"), ("Chain", ORANGE))):
        observed, predicted = (
            [rates[arm] for rates in table.values()] for table in (printed.OBSERVED, printed.PREDICTED)
        )
        right.plot(np.arange(1, 101), forecasts[arm], color=colour, label=f"{name}: our forecast")
        right.plot(design.DEPTHS, predicted, "x", color=colour, label=f"{name}: the paper's forecast")
        bars = _wilson_bars(observed, printed.LEDGERS)
        right.errorbar(
            np.add(design.DEPTHS, 1.5 * (2 * arm - 1)),
            observed,
            bars,
            fmt="o",
            color=colour,
            capsize=3,
            label=f"{name}: observed",
        )
    ours = design.first_lead(forecasts[1], forecasts[0])
    right.axvline(
        ours, linestyle=":", color="grey", label=f"Crossover: {ours:.0f} (the paper's is {printed.CROSSOVER})"
    )
    _finish(right, "Depth", "Success", "Forecast from those bins; Wilson's 95% intervals")
    return figure


FIGURES: tuple[Callable[[], Figure], ...] = (figure_2, figure_3, figure_4, figure_5, figure_6)


def pictures() -> Iterator[tuple[str, bytes]]:
    """Yield each figure's file name and its content."""
    for draw in FIGURES:
        picture = BytesIO()
        draw().savefig(picture, format="png", dpi=150, metadata={"Software": "handofftax"})
        yield f"{draw.__name__.replace('_', '-')}.png", picture.getvalue()
