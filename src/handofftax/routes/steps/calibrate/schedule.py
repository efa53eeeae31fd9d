"""The contract between the calibration loop and the schedules that choose its rounds."""

from collections.abc import Callable
from dataclasses import dataclass, field

from handofftax.advice.bill import Tariff
from handofftax.core.estimates import Objective
from handofftax.core.policy import Assignment, Policy
from handofftax.study.observations import Observations

GUESSED_OUTPUT_TOKENS = 50


@dataclass(frozen=True, kw_only=True)
class CalibrationState:
    """The facts that a schedule may know beside the observations."""

    round: int
    """The number of rounds already run."""
    depth: int
    """The depth of the job being planned for."""
    max_depth: int | None
    """The most steps that an episode has."""
    objective: Objective
    note_tokens: tuple[int, ...]
    chunks: tuple[int, ...] | None
    """The only chunk sizes that the user would run, if they named any."""
    tokens_spent: int
    tokens_left: int
    """The tokens left, in and out. A budget in money or time is converted at the rate seen so far."""
    next_episode: int
    """The first unused index. Number new episodes from here: past a finite task's end they wrap around."""
    base_tokens: float
    step_tokens: float
    """Guessed from the text of an episode, for the first round."""
    output_tokens: float = GUESSED_OUTPUT_TOKENS
    prefix_reuse: float = 0.0
    """How much of a re-read prefix is free of the budget: near 1 when the budget is time on a server that
    caches, so that a long context costs little more a step than a short one; 0 when it is tokens."""
    tariff: Tariff | None = None
    """The prices where the budget is money, with the cache if the server has shown one."""
    episode_of: Callable[[int], int] = int
    """The function from an episode's number to what the observations call it."""
    within: float | None = None
    """The widest half-interval that the user will take on a headline forecast, as a share."""
    template: Policy = field(default_factory=Policy)
    """Chains are this policy with `chunk` and `note_tokens` replaced."""
    seed: int = 0


Schedule = Callable[[Observations, CalibrationState], list[Assignment]]
"""Gives the next round, or nothing when measuring more is not worth it."""
