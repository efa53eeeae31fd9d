"""Section 9's analysis of a study that ran the pilot. Intervals resample problems."""

import math
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from handofftax.advice.profile import Floats
from handofftax.core.blocks import Block, Heading, Paragraph, ResultTable, cautions
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.errors import CannotFinish
from handofftax.core.estimates import Estimate
from handofftax.reporting.numbers import bracketed
from handofftax.reproduction.hinge import fit_hinge, fit_line
from handofftax.routes.steps.estimate.bootstrap import Resampling, interval, ratio
from handofftax.study.configuration import load_configuration
from handofftax.study.observations import Ints
from handofftax.study.store import Study
from handofftax.theory import Chain, Knee, first_win

CHECKS = ("arithmetic", "format", "strict", "last-integer")
ILLUSTRATIONS = ((400, 0.02), (400, 0.05), (2000, 0.02), (2000, 0.05))
"""The tokens a step and the assumed taxes at which Section 9 works out crossovers."""
ILLUSTRATED_NOTE_TOKENS = 300
_RESAMPLES = 1000


class Level(Struct, frozen=True, kw_only=True):
    padding: int
    load: float
    calls: int
    capped: int
    right_but_unformatted: int


class Contrast(Struct, frozen=True, kw_only=True):
    """The failure at the top load less that at the others, paired by problem."""

    difference: float
    standard_error: float
    t: float | None
    degrees_of_freedom: int


class Definition(Struct, frozen=True, kw_only=True):
    """The curve under one failure definition. Lists have an entry a load."""

    failures: list[int]
    failure: list[Estimate]
    slope: Estimate
    """The slope of the weighted line, in nats a token."""
    top_against_rest: Contrast | None
    problems_by_failures: list[int]
    """At the top load, the problems that failed never, once, twice and so on."""


class HingeFit(Struct, frozen=True, kw_only=True):
    g0: Estimate
    knee: Estimate
    slope: Estimate


class Illustration(Struct, frozen=True, kw_only=True):
    step_tokens: int
    assumed_tax: float
    crossover: int | None


class PilotAnalysis(Struct, Displayable, frozen=True, kw_only=True):
    problems: int
    levels: list[Level]
    definitions: dict[str, Definition]
    hinge: HingeFit
    """The hinge that fits the strict curve."""
    crossovers: list[Illustration]
    """The crossovers of single-step agents on that hinge."""
    warnings: list[Caveat]

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def blocks(self) -> list[Block]:
        names, hinge, top = list(self.definitions), self.hinge, self.levels[-1]
        rates = [
            (
                f"{level.load:,.0f}",
                level.calls,
                *(bracketed(self.definitions[name].failure[at]) for name in names),
            )
            for at, level in enumerate(self.levels)
        ]
        crossovers = [
            (f"{case.step_tokens:,}", case.assumed_tax, case.crossover or "none") for case in self.crossovers
        ]
        return [
            Heading(f"Failure against load (Table 4), with 95% intervals over {self.problems:,} problems"),
            ResultTable(
                ("Load", "Calls", *names), [[str(cell).replace("0.", ".") for cell in row] for row in rates]
            ),
            Paragraph(
                f"At the top load, {top.right_but_unformatted:,} replies were right with no answer line, "
                f"and {top.capped:,} were cut off."
            ),
            Heading("The top load against the others, paired by problem"),
            ResultTable(
                ("Failure", "Points", "Error", "t", "Failed 0, 1, ... times", "Nats per 1M tokens"),
                [(name, *_contrast_cells(definition)) for name, definition in self.definitions.items()],
            ),
            Heading("Weighted hinge fit of the strict curve"),
            Paragraph(f"The knee is at {bracketed(hinge.knee, ',.0f')} tokens."),
            Paragraph(f"Before it, a step loses {bracketed(hinge.g0, 'z.3f')} nats."),
            Paragraph(f"Past it, the slope is {bracketed(hinge.slope, '.2g')} nats a token."),
            Heading("Where single-step agents would first win on that fit, at assumed taxes"),
            ResultTable(("Tokens a step", "Tax", "Depth"), crossovers),
            *cautions(self.warnings),
        ]


def analyse_pilot(study: Study, config: str) -> PilotAnalysis:
    configuration = load_configuration(study, config)
    paddings, samples = (configuration.settings.task_settings[name] for name in ("loads", "samples"))
    grades = study.grades(config)
    graded = {check: grades.columns("step", check) for check in CHECKS}
    steps = graded["strict"]
    problem = steps.episode // (len(paddings) * samples)
    used, level = np.unique(steps.episode % len(paddings), return_inverse=True)
    if len(used) < 3 or len(np.unique(problem)) < 2:
        raise CannotFinish(
            "The pilot needs replies to 2 problems at 3 loads before it can be analysed. Give a larger "
            "--budget or, if the window was met, smaller loads with --set loads=0,1k,2k.",
            "too_little_data",
        )

    resampling = Resampling(problem, resamples=_RESAMPLES, seed=configuration.recipe.seed)
    trials = resampling.totals(problem, 1, level, len(used))
    failures = {
        check: _failures(
            resampling, resampling.totals(problem, graded[check].failed, level, len(used)), trials
        )
        for check in CHECKS
    }
    loads = np.bincount(level, steps.load) / trials[0]
    unformatted = (graded["arithmetic"].failed == 0) & (graded["format"].failed == 1)
    hinge = fit_hinge(loads, failures["strict"], trials)
    return PilotAnalysis(
        problems=len(resampling.episodes),
        levels=[
            Level(
                padding=paddings[which],
                load=float(loads[at]),
                calls=int(trials[0, at]),
                capped=int(steps.capped[level == at].sum()),
                right_but_unformatted=int(unformatted[level == at].sum()),
            )
            for at, which in enumerate(used)
        ],
        definitions={
            check: Definition(
                failures=[int(count) for count in counts[0]],
                failure=[interval(draws) for draws in ratio(counts, trials).T],
                slope=interval(fit_line(loads, counts, trials)[1]),
                top_against_rest=contrast(problem, level == level.max(), graded[check].failed),
                problems_by_failures=_tally(problem, level == level.max(), graded[check].failed, samples),
            )
            for check, counts in failures.items()
        },
        hinge=HingeFit(g0=interval(hinge.g0), knee=interval(hinge.knee), slope=interval(hinge.slope)),
        crossovers=illustrate(*(float(part[0]) for part in hinge), base_tokens=float(loads[0])),
        warnings=window_caveats(study, config),
    )


def _failures(resampling: Resampling, counts: Floats, trials: Floats) -> Floats:
    """Draw each load's failures, which vary even where every call came out alike."""
    draws = resampling.rates(counts, trials) * trials
    draws[0] = counts[0]
    return draws


def _tally(problem: Ints, rows: NDArray[np.bool_], failed: Ints, samples: int) -> list[int]:
    each = np.bincount(np.unique(problem[rows], return_inverse=True)[1], failed[rows]).astype(int)
    return [int(count) for count in np.bincount(each, minlength=samples + 1)]


def contrast(problem: Ints, top: NDArray[np.bool_], failed: Ints) -> Contrast | None:
    """Compare the top load with the others, or return None if fewer than two problems were asked at both."""
    calls, wrong = (
        np.array([np.bincount(problem, weights * side) for side in (top, ~top)]) for weights in (1, failed)
    )
    both = (calls > 0).all(axis=0)
    if both.sum() < 2:
        return None
    differences = np.subtract(*(wrong[:, both] / calls[:, both]))
    mean, error = float(differences.mean()), float(differences.std(ddof=1)) / math.sqrt(len(differences))
    return Contrast(
        difference=mean,
        standard_error=error,
        t=mean / error if error > 1e-12 else None,
        degrees_of_freedom=len(differences) - 1,
    )


def illustrate(g0: float, knee: float, slope: float, *, base_tokens: float) -> list[Illustration]:
    curve = Knee(max(g0, 0.0), knee, max(slope, 0.0))
    return [
        Illustration(
            step_tokens=step_tokens,
            assumed_tax=tax,
            crossover=first_win(Chain(curve, base_tokens, step_tokens, ILLUSTRATED_NOTE_TOKENS, tax)),
        )
        for step_tokens, tax in ILLUSTRATIONS
    ]


def _contrast_cells(definition: Definition) -> tuple[str, ...]:
    rise, slope = definition.top_against_rest, definition.slope
    tested: tuple[str, ...] = ("-",) * 3
    if rise is not None:
        t = "-" if rise.t is None else f"{rise.t:.2f}"
        tested = (f"{100 * rise.difference:+.1f}", f"{100 * rise.standard_error:.1f}", t)
    per_million = Estimate(*(1e6 * (each or 0) for each in (slope.value, slope.low, slope.high)))
    return (*tested, ", ".join(map(str, definition.problems_by_failures)), bracketed(per_million, ".2f"))


def window_caveats(study: Study, config: str) -> list[Caveat]:
    overflows = study.oddities(config).get("window")
    if not overflows:
        return []
    message = (
        f"{overflows:,} calls did not fit the window. Their runs failed, and the curve stops short of them."
    )
    return [Caveat("window", message)]
