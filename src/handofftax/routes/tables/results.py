"""What `fit` hands back, and `advise` for transcripts. docs/reference.md defines each field."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from handofftax.advice.planning.thresholds import ThresholdRule
from handofftax.advice.rates.observed import ObservedComparison, Point, ThinkingPoint
from handofftax.advice.rates.repeats import Repeats
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.routes.transcripts.replay.findings import ReplayFindings


class Arm(Struct, frozen=True, kw_only=True):
    """The trials of one model under one treatment. Costs are means, in dollars."""

    model: str
    arm: str
    observations: int
    failures: int
    success: Estimate
    cost: float | None
    note_cost: float | None
    handed_off: int | None
    """Trials with at least one handoff."""


class ShownRun(Struct, frozen=True, kw_only=True):
    agent: str
    loads: list[int]


class WorkloadSummary(Struct, frozen=True, kw_only=True):
    runs: int
    calls: int
    base_tokens: int
    """The median first prompt."""
    step_tokens: float | None
    """Mean growth from one call to the next. None if no run has two calls."""
    depth: int
    """The median calls in a run."""
    max_load: int
    max_depth: int
    step_quantiles: dict[str, float]
    compactions: int
    prompt_tokens: int
    cached_tokens: int | None
    output_tokens: int
    usd: float | None
    prices: str | None
    """Where they came from."""
    models: dict[str, int]
    agents: dict[str, int]
    """Calls by each."""
    first_runs: list[ShownRun]
    """For checking that the traces were read as intended."""


class Threshold(Struct, frozen=True, kw_only=True):
    """The recorded runs, had they compacted at this size. Tokens and money are for all runs together."""

    compact_at_tokens: int | None
    """None for never."""
    share_compacting: float
    handoffs: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None
    saving: float
    """Against the runs as recorded: in money where it is known, and else in tokens."""
    saving_low: float = 0.0
    saving_high: float = 0.0
    too_low: bool = False
    """It leaves no room to work after a compaction, so no saving is claimed."""
    changed: Estimate | None = None
    """After a replay: the actions that its handoffs and loads change, in a mean run."""

    @property
    def estimate(self) -> Estimate:
        """Of the saving. The first release stored no interval."""
        if self.saving_low <= self.saving <= self.saving_high:
            return Estimate(self.saving, self.saving_low, self.saving_high)
        return Estimate(self.saving, self.saving, self.saving)


class Restart(Struct, frozen=True, kw_only=True):
    """What a compaction costs, in tokens."""

    tokens: int
    """The first load after one."""
    note_tokens: int
    reread_tokens: Estimate
    """What the next 20 steps fetch a second time, over what they would anyway."""
    regrowth_tokens: Estimate
    """All their extra growth, which is what is billed."""
    reread_steps: float = 0.0
    """The steps that it adds, which only fetch again. 0 unless the compactions seen clearly add some."""
    summary_hits_cache: float
    compactions: int
    """Those observed. With none, these are defaults."""


class Today(Struct, frozen=True, kw_only=True):
    """The runs as recorded, with the summary calls that the agent does not log."""

    compact_at_tokens: int | None
    compactions: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None


class ThresholdChoice(Struct, frozen=True, kw_only=True):
    """Tokens and money are for all runs together."""

    policy: Policy
    changes: bool
    """False where today's setting stays."""
    chunk: int
    """The steps that a context then lasts, on average."""
    saving: Estimate
    handoffs: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None
    success: None = None
    step_accuracy: None = None


class AgentSetting(Struct, frozen=True, kw_only=True):
    agent: str
    text: str
    place: str


class LoadHistory(Struct, frozen=True, kw_only=True):
    steps: list[int]
    recorded: list[int]
    advised: list[int]


class AgentAdvice(Struct, frozen=True, kw_only=True):
    """For one agent's runs: all of them, or those of one model. `TranscriptAdvice` describes the fields."""

    agent: str | None
    model: str | None
    runs: int
    calls: int
    window: int | None
    highest: int
    today: Today
    choice: ThresholdChoice
    regret: Estimate
    restart: Restart
    thresholds: list[Threshold]
    setting: AgentSetting | None


class TranscriptAdvice(AgentAdvice, Displayable, frozen=True, kw_only=True):
    """The threshold for the agent that spent most, from `advise` on transcripts, or from `plan` on its study.

    Attributes:
        basis: `cost`, or with a model, `replay`.
        verdict: Always `undecided`, since success is not measured.
        choice: Its `policy`, whether that `changes` today's, its `saving`, and the `handoffs`, tokens and
            `usd` of all runs under it. `success` and `step_accuracy` are None.
        replay: With a model: `cuts`, `noise`, `handoffs` and `loads`, as docs/replay.md describes.
        regret: The share of today's bill by which the best threshold may be cheaper.
        setting: The `agent`, the `text` to paste, and its `place`. None where the agent is unknown.
        today: The runs as recorded, with unlogged summary calls: `compact_at_tokens`, `compactions`, `usd`.
        restart: What a compaction costs: `tokens` (the first load after it), `note_tokens`, the estimates
            `reread_tokens` and `regrowth_tokens` (all extra growth), `reread_steps`, `summary_hits_cache`,
            and the `compactions` observed.
        thresholds: The runs, had they compacted at each size, as for `fit`.
        agent: Whose way of compacting was replayed. None for the library's own.
        model: None where there are several.
        runs: How many there are.
        calls: Their steps.
        window: The context window, if it is known.
        highest: The highest threshold that could be advised.
        agents: The keys from `choice` to here, for each agent and for each of its models.
        spending: The shares of today's bill, by what they pay for.
        typical_run: One run's loads at its `steps`, as `recorded` and as `advised`.
        prices: Where they came from.
        paths: What was read.
        spent: Nothing, without a model.
        warnings: Each has a `code` and a `message`.
        study: The study's folder.
        report: The page that `advise` wrote.
    """

    basis: Literal["cost", "replay"] = "cost"
    verdict: Literal["undecided"] = "undecided"
    replay: ReplayFindings | None = None
    agents: list[AgentAdvice]
    spending: dict[str, float]
    typical_run: LoadHistory
    prices: str | None
    paths: list[str] = []
    spent: Spent = msgspec.field(default_factory=Spent)
    warnings: list[Caveat]
    study: str | None = None
    report: str | None = None

    @property
    def policy(self) -> Policy:
        return self.choice.policy

    def warns(self, code: str) -> bool:
        return any(warning.code == code for warning in self.warnings)

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = msgspec.to_builtins(self)
        for shown, own in zip((content, *content["agents"]), (self, *self.agents), strict=True):
            shown["choice"]["policy"] = own.choice.policy.to_dict()
        return content | {"replay": self.replay.to_dict() if self.replay else None}

    def __repr__(self) -> str:
        return f"TranscriptAdvice(agent={self.agent!r}, policy={self.policy.to_dict()})"


class ThresholdForecast(Struct, frozen=True):
    compact_at_tokens: int | None
    success: Estimate


class Guidance(Struct, frozen=True, kw_only=True):
    """A curve set against a workload."""

    note_tokens: int
    rules: list[ThresholdRule]
    """By rising tax. Above the last, and if there is none, never hand off."""
    tax: float | None = None
    policy: Policy | None = None
    forecasts: list[ThresholdForecast] = []
    """These three are given only where a tax is known."""


class FitResult(Struct, Displayable, kw_only=True):
    """What tables and traces support, from `fit`. Whatever they did not support is None or empty.

    Attributes:
        observations: The trials that were read.
        failures: Those that failed.
        failure: Their share.
        curve: Failure in bins of load.
        thinking: Failure at each thinking budget or effort that was set.
        cutoffs: Failure, had thinking been cut off sooner.
        samples: What repeated samples of a problem say of votes.
        arms: The success and cost of each model and treatment.
        comparisons: Each arm against the baseline, on the same problems.
        workload: The sizes and the bill of the recorded runs.
        thresholds: Those runs, had they compacted at each size. A saving runs from `saving_low` to
            `saving_high`, and `too_low` marks a size that leaves no room to work.
        restart: What a compaction costs, as for `advise` on transcripts.
        note_tokens: The length of note that the thresholds assume.
        guidance: The threshold to use, where there is both a curve and a workload.
        columns: The column that was taken for each part.
        files: Each file's `name` and `format`.
        left_out: The rows that were not used, by reason.
        warnings: Each has a `code` and a `message`.
        study: The folder where it was saved, if any.
    """

    observations: int = 0
    failures: int = 0
    failure: Estimate | None = None
    curve: list[Point] = []
    thinking: list[ThinkingPoint] = []
    cutoffs: list[ThinkingPoint] = []
    samples: Repeats | None = None
    arms: list[Arm] = []
    comparisons: list[ObservedComparison] = []
    workload: WorkloadSummary | None = None
    thresholds: list[Threshold] = []
    restart: Restart | None = None
    note_tokens: int = 0
    guidance: Guidance | None = None
    columns: dict[str, str] = {}
    files: list[dict[str, Any]] = []
    left_out: dict[str, int] = {}
    warnings: list[Caveat] = []
    study: str | None = None

    def warns(self, code: str) -> bool:
        return any(warning.code == code for warning in self.warnings)

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = msgspec.to_builtins(self, str_keys=True)
        if self.guidance and self.guidance.policy:
            content["guidance"]["policy"] = self.guidance.policy.to_dict()
        return content
