"""The options that several commands or routes share."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from handofftax.core.budget import Budget
from handofftax.core.errors import BadArgument, BadInput, require
from handofftax.core.estimates import Objective
from handofftax.options import kinds
from handofftax.options.declaring import CONNECTION, DESIGNS, JOB, MODEL, Flag, Options, flag_of, listed
from handofftax.options.kinds import Prices

Sizes = tuple[int, ...] | None

_as_grader = kinds.instance_of(str | Callable, "a grader's name, or a function")


def _as_config(name: str, value: Any) -> str:
    fits = type(value) in (str, int) and re.fullmatch(r"[\w.-]+", str(value))
    require(bool(fits), name, "a name of only letters, digits, dots and dashes", value)
    return str(value)


def _as_headers(name: str, value: object) -> dict[str, str]:
    lines = [f"{k}:{v}" for k, v in value.items()] if isinstance(value, Mapping) else listed(value)
    if not all(isinstance(line, str) and ":" in line for line in lines):
        # The value is not repeated in the message: it may be a key.
        raise BadArgument(f"A --{name} is written 'Name: value'.")
    return {key.strip(): said.strip() for key, _, said in (line.partition(":") for line in lines)}


def _as_assignments(name: str, value: object) -> dict[str, Any]:
    from handofftax.data.files import parse_json

    if isinstance(value, Mapping):
        return dict(value)
    found: dict[str, Any] = {}
    for text in kinds.as_texts(name, value):
        key, equals, said = text.partition("=")
        require(bool(equals), name, "written NAME=VALUE", text)
        found[key := key.strip().replace("-", "_")] = said
        with suppress(BadInput):
            found[key] = parse_json(said, key)
    return found


def _as_object(name: str, value: Any) -> dict[str, Any]:
    from handofftax.data.files import parse_json

    parsed = parse_json(value, flag_of(name)) if isinstance(value, str) else value
    require(isinstance(parsed, Mapping), name, 'a JSON object, such as {"top_p": 0.9}', parsed)
    return dict(parsed)


def _as_task_or_agent(name: str, value: Any) -> Any:
    with suppress(BadArgument):
        return kinds.as_agent(name, value)
    return kinds.as_task(name, value)


class PriceOptions(Options):
    prices: Annotated[
        Prices | None,
        Flag(
            kinds.as_prices,
            JOB,
            "Dollars per million tokens for all the work, or a model whose list price to use.",
            "IN,OUT",
        ),
    ] = None


class SavingOptions(Options):
    study: Annotated[
        Path | None, kinds.place(JOB, "Where the study lives. By default, under ./studies.", "DIR")
    ] = None
    seed: Annotated[int | None, kinds.whole(JOB, "Seeds everything that is drawn at random.", least=0)] = None


class ConfigOptions(Options):
    config: Annotated[
        str | None, Flag(_as_config, JOB, "One of the study's named configurations.", "NAME")
    ] = None


class JobOptions(ConfigOptions):
    check: Annotated[
        str | None, kinds.text(JOB, "The failure definition. By default, the task's own.", "NAME")
    ] = None
    depth: Annotated[
        int | None,
        kinds.whole(JOB, "The steps in the job, or the records in a group. By default, the task's own."),
    ] = None


class GoalOptions(JobOptions):
    objective: Annotated[
        Objective | None,
        kinds.choice(
            JOB, "Every step right, the share of steps right, or value for money.", *get_args(Objective)
        ),
    ] = None
    chunk: Annotated[Sizes, kinds.sizes(DESIGNS, "Consider only these steps per agent.", "M[,M]")] = None
    note_tokens: Annotated[
        Sizes, kinds.sizes(DESIGNS, "Note lengths to consider; 0 is a reset.", "N[,N]", least=0)
    ] = None
    method: Annotated[
        Literal["posterior", "paper"] | None, kinds.choice(DESIGNS, "How to estimate.", "posterior", "paper")
    ] = None


class RuleOptions(Options):
    """The rule by which a design is chosen. With neither option, the choice is the best design."""

    target: Annotated[
        float | None, kinds.rate("Choose the cheapest design that reaches this rate, as 0.9 or 90%.")
    ] = None
    margin: Annotated[
        float | None,
        kinds.number(
            JOB,
            "Choose the cheapest design that loses at most this many points.",
            "of points from 0 to 100",
            lambda points: 0 <= points <= 100,
        ),
    ] = None


class ChoiceOptions(RuleOptions):
    job_budget: Annotated[
        Budget | None,
        Flag(
            kinds.as_budget, JOB, "The most that one job may take: tokens (200k) or money (0.50usd).", "LIMIT"
        ),
    ] = None
    no_cache: Annotated[bool, kinds.switch(JOB, "Price every prompt token as uncached.")] = False


class PlanOptions(ChoiceOptions, GoalOptions, PriceOptions):
    """All the options that shape a plan."""

    objective: Annotated[
        Any,
        kinds.choice(
            JOB,
            "Every step right, the share of steps right, value for money, or a tuned agent's score.",
            *get_args(Objective),
            "score",
        ),
    ] = None
    width: Annotated[
        int | None,
        kinds.whole(
            JOB, "Plan for this many independent branches of --depth steps, and a step that merges them."
        ),
    ] = None
    window: Annotated[int | None, kinds.size(MODEL, "Plan for this context window.")] = None
    step_tokens: Annotated[int | None, kinds.size(JOB, "Plan for steps of this size.")] = None
    base_tokens: Annotated[int | None, kinds.size(JOB, "Plan for instructions of this size.", least=0)] = None
    tax: Annotated[
        float | None,
        kinds.number(
            DESIGNS,
            "What a handoff costs; 0.03 loses about 3% of the success.",
            "that is finite",
            lambda _: True,
        ),
    ] = None


class SpendOptions(PriceOptions):
    budget: Annotated[
        Budget | None,
        Flag(kinds.as_budget, JOB, "A ceiling: tokens (10M), money (5usd) or time (5min).", "LIMIT"),
    ] = None
    dry_run: Annotated[bool, kinds.switch(JOB, "Show calls, tokens and money, and send nothing.")] = False
    progress: Annotated[bool, kinds.switch(JOB, "Show progress, as a command always does.", name="")] = False


class ConnectionOptions(SpendOptions):
    base_url: Annotated[
        tuple[str, ...], kinds.texts(CONNECTION, "The server. Repeat for replicas.", "URL")
    ] = ()
    concurrency: Annotated[
        int | None, kinds.whole(CONNECTION, "The most calls in flight. By default it adapts.")
    ] = None
    requests_per_minute: Annotated[float | None, kinds.limit(CONNECTION, "A limit of your own.")] = None
    tokens_per_minute: Annotated[float | None, kinds.limit(CONNECTION, "A limit of your own.")] = None
    timeout: Annotated[float | None, kinds.limit(CONNECTION, "Seconds to wait for one reply.")] = None
    proxy: Annotated[str | None, kinds.text(CONNECTION, "An HTTP proxy.", "URL")] = None
    header: Annotated[
        dict[str, str] | None,
        Flag(_as_headers, CONNECTION, "An extra header, never stored.", "'NAME: VALUE'", hint=list[str]),
    ] = None
    extra_body: Annotated[dict[str, Any] | None, Flag(_as_object, MODEL, "Extra request fields.", "JSON")] = (
        None
    )


class ModelOptions(ConnectionOptions, SavingOptions, ConfigOptions):
    """A model, and how it is asked."""

    system: Annotated[
        str | None,
        kinds.text(JOB, "The instructions, for flat records or transcripts that omit them.", "TEXT"),
    ] = None
    model: Annotated[
        tuple[str, ...],
        kinds.texts(MODEL, "openai/NAME, anthropic/NAME, ollama/NAME, local/HUB_ID or sim/WORLD.", "MODEL"),
    ] = ()
    temperature: Annotated[
        float | None,
        kinds.number(
            MODEL, "By default, the task's or the server's.", "of at least 0", lambda value: value >= 0
        ),
    ] = None
    thinking: Annotated[
        int | str | None,
        Flag(kinds.as_thinking, MODEL, "A reasoning effort, or a budget in tokens.", "EFFORT"),
    ] = None
    max_output_tokens: Annotated[
        int | None,
        kinds.whole(MODEL, "A fixed cap on replies. Without it, one that is cut off is asked for again."),
    ] = None
    window: Annotated[int | None, kinds.size(MODEL, "The context window, if it cannot be detected.")] = None


class ClusterOptions(Options):
    ray: Annotated[str | None, kinds.text(CONNECTION, "Run episodes on this Ray cluster.", "ADDRESS")] = None


class SetupOptions(ModelOptions, JobOptions, ClusterOptions):
    """A task and a model."""

    prompt: Annotated[
        str | None, kinds.text(JOB, "Builds a record's input from its {columns}.", "TEMPLATE")
    ] = None
    grader: Annotated[
        Any,
        Flag(_as_grader, JOB, "lenient (the default), exact, fuzzy, judge:MODEL or file.py:name.", "GRADER"),
    ] = None
    step_tokens: Annotated[int | None, kinds.size(JOB, "The size of a built-in task's steps.", least=0)] = (
        None
    )
    set: Annotated[
        dict[str, Any] | None,
        Flag(
            _as_assignments,
            JOB,
            "An option of a task, or of how a task file is read.",
            "NAME=VALUE",
            list[str],
        ),
    ] = None


class SourceOptions(Options):
    """The source that `advise` and `measure` are given, from which the route is found."""

    main = ("model", "base_url", "budget", "dry_run", "target", "depth", "study")
    task: Annotated[
        Any,
        Flag(
            kinds.as_task,
            JOB,
            "Transcripts (a file or a folder), a task file, a file of records, a built-in task such as "
            "ledger, or file.py:name.",
            positional=True,
        ),
    ] = None


class NoteOptions(Options):
    """The shape of a handoff."""

    note_tokens: Annotated[
        Sizes, kinds.sizes(DESIGNS, "Note lengths to consider; 0 is a reset.", "N[,N]", least=0)
    ] = None
    note_prompt: Annotated[
        tuple[str, ...],
        kinds.texts(
            DESIGNS, "Your own request for a note; may use {tokens}. A replay compares several.", "TEXT"
        ),
    ] = ()
    note_model: Annotated[
        tuple[str, ...],
        kinds.texts(DESIGNS, "Another model to write the notes; a replay takes several.", "MODEL"),
    ] = ()
    keep_recent: Annotated[
        Sizes, kinds.sizes(DESIGNS, "Messages kept verbatim across a handoff.", "N[,N]", least=0)
    ] = None

    def note_shape(self) -> dict[str, Any]:
        """Return the fields of a policy that were given. A task is measured under one kind of note."""
        shape = {name: getattr(self, name) or () for name in ("note_prompt", "note_model", "keep_recent")}
        several = [name for name, values in shape.items() if len(values) > 1]
        self.refuse(several, "A task is measured under one {}. Give each its own --config to compare them.")
        return {name: values[0] for name, values in shape.items() if values}


class RecordedOptions(Options):
    """The facts that the user knows of an agent, beside what its transcripts show."""

    agent: Annotated[
        str | None, kinds.coding_agent("The coding agent, as codex. By default, told from the files.")
    ] = None
    restart_tokens: Annotated[
        int | None, kinds.size(DESIGNS, "The first load after a compaction, if not as recorded.", most=10**8)
    ] = None
    reread_tokens: Annotated[
        int | None,
        kinds.size(DESIGNS, "What is read again after one, if not as recorded.", least=0, most=10**8),
    ] = None
    thresholds: Annotated[
        Sizes, kinds.sizes(DESIGNS, "The loads at which to try compacting, as in 32k,64k.", "T[,T]")
    ] = None


class TrialOptions(SpendOptions, RuleOptions):
    """The options of `trial` on any study."""

    main = ("budget", "dry_run", "episodes", "baseline", "policies", "gate")
    study: Annotated[Path, Flag(kinds.as_path, JOB, "The study's folder.", positional=True)]
    episodes: Annotated[int | None, kinds.whole(JOB, "By default all that were set aside, or 50.")] = None
    baseline: Annotated[
        Any, Flag(kinds.as_policy, DESIGNS, "A policy to beat. By default, the plan's baseline.", "FILE")
    ] = None
    policies: Annotated[
        tuple[Any, ...],
        Flag(
            kinds.each(kinds.as_policy),
            DESIGNS,
            "Try this in place of the choice.",
            "FILE",
            list[str],
            "--policy",
        ),
    ] = ()
    gate: Annotated[
        bool,
        kinds.switch(
            JOB,
            "Buy new episodes; exit with 3 if the forecast or the target fails, and with 1 if it cannot "
            "tell.",
        ),
    ] = False
    task: Annotated[
        Any,
        Flag(
            _as_task_or_agent,
            JOB,
            "The study's task, if it is Python code and the study is from elsewhere.",
            "FILE",
        ),
    ] = None


class TaskTrialOptions(TrialOptions, ConnectionOptions, ClusterOptions, ChoiceOptions, GoalOptions):
    """The options of `trial` on a study of a task or of records."""

    early: Annotated[
        Sizes, kinds.sizes(JOB, "Also judge the same runs at these smaller depths.", "N[,N]")
    ] = None
    grader: Annotated[
        Any,
        Flag(
            _as_grader,
            JOB,
            "The study's grader, if it is Python code and the study is from elsewhere.",
            "FILE",
        ),
    ] = None
    prediction: Annotated[
        int | None, kinds.whole(JOB, "Test this prediction of the paper's, from 1 to 6.")
    ] = None
    against: Annotated[
        str | None, kinds.text(JOB, "The other model's configuration, for prediction 2.", "NAME")
    ] = None
