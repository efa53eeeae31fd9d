"""The options of `tune`, and of `trial` on its study."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from handofftax.core.errors import BadArgument
from handofftax.core.policy import Strategy
from handofftax.options import kinds
from handofftax.options.declaring import CONNECTION, DESIGNS, JOB, MODEL, Flag, Options
from handofftax.options.shared import RuleOptions, SavingOptions, Sizes, SpendOptions, TrialOptions

RunObjective = Literal["success", "cost-per-success", "score"]


def _as_range(name: str, value: object) -> tuple[float, float]:
    with suppress(ValueError, TypeError):
        low, high = map(float, kinds.split(value))
        if -1e12 <= low < high <= 1e12:
            return low, high
    raise BadArgument(f"{name} must be two numbers, the lower first, as in 0,10, not {value!r}.")


class _RunningOptions(Options):
    concurrency: Annotated[int | None, kinds.whole(CONNECTION, "Runs at once. By default, 4.")] = None
    timeout: Annotated[
        float | None, kinds.number(CONNECTION, "Seconds before a run is ended, as a fault. By default, 1800.")
    ] = None


class TuneOptions(SavingOptions, SpendOptions, _RunningOptions):
    main = ("command", "cases", "episodes", "budget", "dry_run", "baseline", "margin")
    command: Annotated[
        Any,
        Flag(
            kinds.as_agent,
            JOB,
            "Runs your agent once, without a shell.",
            "CMD",
            name="--command",
            positional=True,
        ),
    ]
    cases: Annotated[
        Any, Flag(kinds.as_file_or_list, JOB, "One a line.", "FILE", name="--cases", positional=True)
    ]
    episodes: Annotated[int | None, kinds.whole(JOB, "The most runs in all.")] = None
    objective: Annotated[
        RunObjective | None,
        kinds.choice(
            JOB,
            "By default, success; or score, if that is all there is.",
            "success",
            "cost-per-success",
            "score",
        ),
    ] = None
    score_range: Annotated[
        tuple[float, float] | None,
        Flag(_as_range, JOB, "The lowest and highest score. By default 0 to 1, 5, 10 or 100.", "LOW,HIGH"),
    ] = None
    policies: Annotated[
        Any, Flag(kinds.as_file_or_list, DESIGNS, "Compare these. Thresholds join named designs.", "FILE")
    ] = None
    baseline: Annotated[
        Any, Flag(kinds.as_policy, DESIGNS, "Today's policy. By default, one agent.", "POLICY")
    ] = None
    margin: Annotated[float | None, RuleOptions.flags()["margin"]] = None
    threshold: Annotated[Sizes, kinds.sizes(DESIGNS, "Tokens to try. By default, from a pilot.", "T[,T]")] = (
        None
    )
    chunk: Annotated[
        Sizes, kinds.sizes(DESIGNS, "Steps per agent to try, for an agent that counts them.", "M[,M]")
    ] = None
    note_tokens: Annotated[
        Sizes, kinds.sizes(DESIGNS, "Note lengths to try. By default, 300,900.", "N[,N]", least=0)
    ] = None
    strategy: Annotated[
        tuple[Strategy, ...],
        kinds.strategies("Of note, mask and reset. By default note, and mask with --margin."),
    ] = ()
    note_prompt: Annotated[
        tuple[str, ...], kinds.texts(DESIGNS, "A request for a note to try; may use {tokens}.", "TEXT")
    ] = ()
    agent: Annotated[str | None, kinds.coding_agent("Try only what this coding agent can be set to.")] = None
    note_model: Annotated[tuple[str, ...], kinds.texts(DESIGNS, "Also try this note-writer.", "MODEL")] = ()
    keep_recent: Annotated[
        int | None, kinds.whole(DESIGNS, "Messages kept verbatim across a handoff.", least=0)
    ] = None
    model: Annotated[
        str | None, kinds.text(MODEL, "The agent's model, to price the usage that it reports.", "MODEL")
    ] = None
    window: Annotated[int | None, kinds.size(MODEL, "The context window, which thresholds stay under.")] = (
        None
    )


class AgentTrialOptions(TrialOptions, _RunningOptions):
    command: Annotated[
        Any,
        Flag(
            kinds.as_agent, JOB, "The agent, if it is a function or the study is from elsewhere.", "COMMAND"
        ),
    ] = None
