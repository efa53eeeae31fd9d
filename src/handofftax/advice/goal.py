"""The job being planned for, and what counts as doing it well."""

from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import get_args

from handofftax.advice.bill import NO_CACHE, USUAL_CACHE, Tariff
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Objective
from handofftax.core.policy import Policy
from handofftax.core.prices import Prices

MAX_DEPTH = 2_000_000
MAX_TOKENS = 10**12


@dataclass(frozen=True, kw_only=True)
class Goal:
    depth: int
    width: int | None = None
    """For a what-if: the job is this many equal branches and one step that merges them, `depth` in all."""
    objective: Objective = "success"
    chunks: tuple[int, ...] | None = None
    """The only chunk sizes to consider. One agent is always considered."""
    note_tokens: tuple[int, ...] | None = None
    target: float | None = None
    """Choose the cheapest design whose forecast reaches this rate, in place of the best one."""
    margin: float | None = None
    """Choose the cheapest design that loses at most this many points, in place of the best one."""
    job_tokens: int | None = None
    job_usd: float | None = None
    """The most that one job is expected to take, in tokens or in money."""
    window: int | None = None
    """A window to use in place of the profile's."""
    prices: Prices | None = None
    note_prices: Prices | None = None
    """The prices of the template's `note_model`, where they differ."""
    cache: bool = True
    """Whether a prompt's unchanged start is billed as cached input."""
    template: Policy = field(default_factory=Policy)
    """The shape that was measured. Every policy is this one with its sizes replaced."""
    independent: bool = False
    """No step needs an earlier one, so a reset loses nothing."""

    def __post_init__(self) -> None:
        require_count("depth", self.depth, 1, MAX_DEPTH)
        if self.width is not None:
            require_count("width", self.width, 1, self.depth - 1)
        if self.objective not in get_args(Objective):
            names = ", ".join(get_args(Objective))
            raise BadInput(f"objective must be one of {names}, not {self.objective!r}.")
        for chunk in self.chunks or ():
            require_count("chunk", chunk, 1, MAX_TOKENS)
        for note_tokens in self.note_tokens or ():
            require_count("note_tokens", note_tokens, 0, MAX_TOKENS)
        if self.job_tokens is not None:
            require_count("job_tokens", self.job_tokens, 1, 10**18)
        if self.job_usd is not None and not (self.job_usd > 0 and self.job_tokens is None):
            raise BadInput("A job's budget is above zero, and either in tokens or in money.")
        if self.window is not None:
            require_count("window", self.window, 1, MAX_TOKENS)
        if self.target is not None and not (isinstance(self.target, Real) and 0 < self.target <= 1):
            raise BadInput(f"target must be a rate above 0 and at most 1, such as 0.9, not {self.target!r}.")
        if self.margin is not None and not (isinstance(self.margin, Real) and 0 <= self.margin <= 100):
            raise BadInput(f"margin must be from 0 to 100 points, not {self.margin!r}.")

    def tariff(self, *, cache: bool) -> Tariff:
        writer = self.note_prices or (self.prices if self.template.note_model else None)
        return Tariff.of(self.prices, USUAL_CACHE if cache else NO_CACHE, writer)

    @property
    def counts_steps(self) -> bool:
        """Whether designs are judged by the share of steps right. Each independent record is a job."""
        return self.objective == "step-accuracy" or (
            self.objective == "cost-per-success" and self.independent
        )


def require_count(name: str, value: object, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        upper = f" and at most {most:,}" if isinstance(value, Integral) and int(value) > most else ""
        raise BadInput(f"{name} must be a whole number of at least {least}{upper}, not {value!r}.")
