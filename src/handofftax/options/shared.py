"""Every command's options. One declaration makes the keyword, the flag, its help and its check.

What is heavy is imported by the parser that needs it, so that `--help` loads no numpy.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

from handofftax.core.errors import BadArgument, BadInput, require
from handofftax.core.estimates import Objective
from handofftax.core.policy import Policy, Strategy
from handofftax.options import declaring as kinds
from handofftax.options.declaring import Arg, Number, Options, Place, Size, Sizes, Switch, Text, Texts, Whole

if TYPE_CHECKING:
    from handofftax.advice.probes import ProbeName
    from handofftax.advice.profile import Profile
    from handofftax.core.prices import Prices
    from handofftax.integrations.policies import PolicySource
    from handofftax.routes.agent.agents import AgentSource
    from handofftax.study.budget import Budget
    from handofftax.tasks.loading import GraderSource, TaskSource

    FilePath = str | os.PathLike[str]
    PlanSource = FilePath | Mapping[str, Any] | Profile
    RunObjective = Literal["success", "cost-per-success", "score"]
    Method = Literal["posterior", "paper"]

GROUPS = COLUMNS, JOB, DESIGNS, MODEL, CONNECTION = (
    "Columns (found by name; `none` switches one off)",
    *("Job", "Designs", "Model", "Connection"),
)
MOST_SAMPLES = 256

_FILE: Any = str | os.PathLike
_TASK = "A built-in name (ledger, rooms, ...), a task file, or file.py:name."
_POINTS = "of points from 0 to 100", lambda points: 0 <= points <= 100
_file_or_list = kinds.a(_FILE | Iterable, "a file or a list")
_grader = kinds.a(str | Callable, "a grader's name, or a function")
_policy = kinds.a(Policy | Mapping | _FILE | None, "a Policy, a dict, JSON text or a file")


def _task(name: str, value: Any) -> Any:
    from handofftax.data.files import is_rows
    from handofftax.tasks.base import Episode
    from handofftax.tasks.from_inspect import is_inspects

    episodes = isinstance(value, Sequence) and value and all(isinstance(each, Episode) for each in value)
    wanted = "a built-in name, a file, a list of dicts, a data frame, or Episodes (a list, or a function)"
    is_records = is_rows(value) or is_inspects(value)
    require(bool(episodes) or is_records or callable(value) or isinstance(value, _FILE), name, wanted, value)
    return kinds.as_path(name, value) if isinstance(value, os.PathLike) else value


def _agent(name: str, value: Any) -> Any:
    words = isinstance(value, list | tuple) and all(isinstance(word, _FILE) for word in value)
    wanted = "a command line, a list of its words, or a function"
    require(words or isinstance(value, str) or callable(value), name, wanted, value)
    return value


def _task_or_agent(name: str, value: Any) -> Any:
    with suppress(BadArgument):
        return _agent(name, value)
    return _task(name, value)


def _source(name: str, value: object) -> Any:
    from handofftax.advice.profile import Profile

    return kinds.a(_FILE | Mapping | Profile, "a study folder, a profile file or a dict")(name, value)


def _paths(name: str, value: object) -> list[str]:
    return [os.fspath(kinds.a(_FILE, "a path, or several")(name, each)) for each in kinds.listed(value)]


def _each(parse: Callable[[str, Any], Any]) -> Callable[[str, Any], tuple[Any, ...]]:
    return lambda name, value: tuple(parse(name, each) for each in kinds.listed(value))


def _folders(name: str, value: object) -> tuple[Path, ...]:
    folders = _each(kinds.as_path)(name, value)
    require(bool(folders), name, "a study's folder, or several", value)
    return folders


def _budget(name: str, value: object) -> Budget:
    from handofftax.study.budget import parse_budget

    try:
        return parse_budget(value if isinstance(value, int) else str(value))
    except BadInput as error:
        raise BadArgument(f"{name}: {error.message}") from None


def _prices(name: str, value: object) -> Prices:
    """Rates, or the name of a model whose list price to use."""
    from handofftax.core import prices

    if isinstance(value, prices.Prices):
        return value
    require(isinstance(value, str | list | tuple), name, "dollars per million tokens, as '3,15'", value)
    text = ",".join(map(str, kinds.listed(value)))
    if "/" not in text or not text[0].isalpha():
        return prices.parse(text)
    if found := prices.lookup(text):
        return found
    raise BadInput(f"No list price is known for {text!r}. Give dollars per million tokens, as --prices 3,15.")


def _config(name: str, value: Any) -> str:
    fits = type(value) in (str, int) and re.fullmatch(r"[\w.-]+", str(value))
    require(bool(fits), name, "a name of only letters, digits, dots and dashes", value)
    return str(value)


def _headers(name: str, value: object) -> dict[str, str]:
    lines = [f"{k}:{v}" for k, v in value.items()] if isinstance(value, Mapping) else kinds.listed(value)
    if not all(isinstance(line, str) and ":" in line for line in lines):
        # The value is not repeated in the message: it may be a key.
        raise BadArgument(f"A --{name} is written 'Name: value'.")
    return {key.strip(): said.strip() for key, _, said in (line.partition(":") for line in lines)}


def _assignments(name: str, value: object) -> dict[str, Any]:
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


def _object(name: str, value: Any) -> dict[str, Any]:
    from handofftax.data.files import parse_json

    parsed = parse_json(value, kinds.flag_of(name)) if isinstance(value, str) else value
    require(isinstance(parsed, Mapping), name, 'a JSON object, such as {"top_p": 0.9}', parsed)
    return dict(parsed)


def _thinking(name: str, value: object) -> int | str:
    is_effort = isinstance(value, str) and value.strip().isalpha()
    return str(value).strip().lower() if is_effort else kinds.as_size(name, value)


def _levels(name: str, value: object) -> tuple[int | str, ...]:
    levels = tuple(dict.fromkeys(_thinking(name, part) for part in kinds.split(value)))
    require(bool(levels), name, "at least one thinking budget, effort or batch size", value)
    return levels


def _thresholds(name: str, value: object) -> tuple[int, ...]:
    if isinstance(value, str) and re.search(r",0\d\d\b", value):
        raise BadArgument(f"Commas part thresholds, so write {value!r} without grouping, as in 8000,16k.")
    return tuple(sorted({kinds.as_size(name, part) for part in kinds.split(value)}))


def _range(name: str, value: object) -> tuple[float, float]:
    with suppress(ValueError, TypeError):
        low, high = map(float, kinds.split(value))
        if -1e12 <= low < high <= 1e12:
            return low, high
    raise BadArgument(f"{name} must be two numbers, the lower first, as in 0,10, not {value!r}.")


def _strategies(name: str, value: object) -> tuple[Any, ...]:
    found = tuple(part.strip().lower() for text in kinds.as_texts(name, value) for part in text.split(","))
    for each in found:
        require(each in ("note", "mask", "reset"), name, "note, mask or reset", each)
    return found


def _where(name: str, value: object) -> list[Any]:
    from handofftax.data.readers.selection import parse_where

    return parse_where(value if isinstance(value, Mapping) else kinds.as_texts(name, value))


def _target(name: str, value: object) -> str:
    from handofftax.integrations.settings import AGENTS
    from handofftax.integrations.snippets import FRAMEWORKS

    targets, to = ("policy", "profile", "calls", *FRAMEWORKS, *AGENTS), str(value).lower().replace("_", "-")
    require(to in targets, name, f"one of {', '.join(targets)}", value)
    return to


def _coding_agent(name: str, value: object) -> str:
    from handofftax.integrations.settings import AGENTS

    agent = str(value).lower().replace("_", "-")
    require(agent in AGENTS, name, f"one of {', '.join(AGENTS)}", value)
    return agent


def _source_or_policy(name: str, value: object) -> Any:
    return value if isinstance(value, Policy) else _source(name, value)


def _column(help: str) -> Text:
    return Arg(lambda name, value: str(kinds.a(str | int, "a name")(name, value)), COLUMNS, help, "COL")


class _OnTask(Options, kw_only=False):
    task: Arg[TaskSource, TaskSource] = Arg(_task, JOB, _TASK, required=True)


class _OnStudy(Options, kw_only=False):
    study: Arg[FilePath, Path] = Arg(kinds.as_path, JOB, "The study's folder.", required=True)


class _OnStudies(Options, kw_only=False):
    study: Arg[FilePath | Sequence[FilePath], tuple[Path, ...]] = Arg(
        _folders, JOB, "The study's folder.", required=True
    )
    more: Arg[Any, tuple[Path, ...]] = Arg(_each(kinds.as_path), JOB, "Others, for one page.", default=())


class _OnProfile(Options, kw_only=False):
    study: Arg[PlanSource | Policy, PlanSource | Policy] = Arg(
        _source_or_policy, JOB, "A study, a profile or a policy.", required=True
    )


class _OnSources(Options, kw_only=False):
    source: Arg[PlanSource, PlanSource] = Arg(_source, JOB, "A study, or a profile.", required=True)
    more: Arg[Any, tuple[PlanSource, ...]] = Arg(
        _each(_source), JOB, "Others, to set side by side.", default=()
    )


class _OnFiles(Options, kw_only=False):
    files: Arg[Any, Sequence[str]] = Arg(_paths, JOB, "A table, a trace or a folder.", default=())
    more: Arg[Any, Sequence[str]] = Arg(_paths, JOB, "Others, to read with it.", default=())


class _OnAgent(Options, kw_only=False):
    command: Arg[AgentSource, AgentSource] = Arg(
        _agent, JOB, "Runs your agent once, without a shell.", "CMD", flag="--command", required=True
    )
    cases: Arg[FilePath | Iterable[Any], FilePath | Iterable[Any]] = Arg(
        _file_or_list, JOB, "One a line.", "FILE", flag="--cases", required=True
    )


class _Priced(Options):
    prices: Arg[str | Sequence[float] | Prices, Prices | None] = Arg(
        _prices, JOB, "Dollars per million tokens, or a model whose list price to use.", "IN,OUT"
    )


class _Saving(Options):
    study: Place = kinds.place(JOB, "Where the study lives. By default, under ./studies.", "DIR")
    seed: Whole = kinds.whole(JOB, "Seeds everything that is drawn at random.", least=0)


class _Configured(Options):
    config: Text = Arg(_config, JOB, "One of the study's named configurations.", "NAME")
    check: Text = kinds.text(JOB, "The failure definition. By default, the task's own.", "NAME")
    depth: Whole = kinds.whole(
        JOB, "The steps in the job, or the records in a group. By default, the task's own."
    )


class GoalOptions(_Configured):
    objective: Arg[Objective, Objective | None] = kinds.choice(
        JOB, "Every step right, the share of steps right, or value for money.", *get_args(Objective)
    )
    chunk: Sizes = kinds.sizes(DESIGNS, "Consider only these steps per agent.", "M[,M]")
    note_tokens: Sizes = kinds.sizes(DESIGNS, "Note lengths to consider; 0 is a reset.", "N[,N]", least=0)
    method: Arg[Method, Method | None] = kinds.choice(DESIGNS, "How to estimate.", "posterior", "paper")


class ChoiceOptions(Options):
    target: Number = kinds.number(
        JOB, "Choose the cheapest design that reaches this rate, as 0.9.", "in (0, 1]", lambda x: 0 < x <= 1
    )
    margin: Number = kinds.number(JOB, "Points that a cheaper design may lose; by default 1.", *_POINTS)
    job_budget: Arg[str | int, Budget | None] = Arg(
        _budget, JOB, "The most that one job may take: tokens (200k) or money (0.50usd).", "LIMIT"
    )
    no_cache: Switch = kinds.switch(JOB, "Price every prompt token as uncached.")


class SpendOptions(_Priced):
    budget: Arg[str | int, Budget | None] = Arg(
        _budget, JOB, "A ceiling: tokens (10M), money (5usd) or time (5min).", "LIMIT"
    )
    dry_run: Switch = kinds.switch(JOB, "Show calls, tokens and money, and send nothing.")
    progress: Switch = kinds.switch(JOB, "Show progress, as a command always does.", flag="")


class ConnectionOptions(SpendOptions):
    base_url: Texts = kinds.texts(CONNECTION, "The server. Repeat for replicas.", "URL")
    concurrency: Whole = kinds.whole(CONNECTION, "The most calls in flight. By default it adapts.")
    requests_per_minute: Number = kinds.limit(CONNECTION, "A limit of your own.")
    tokens_per_minute: Number = kinds.limit(CONNECTION, "A limit of your own.")
    timeout: Number = kinds.limit(CONNECTION, "Seconds to wait for one reply.")
    proxy: Text = kinds.text(CONNECTION, "An HTTP proxy.", "URL")
    header: Arg[str | Sequence[str] | Mapping[str, str], dict[str, str] | None] = Arg(
        _headers, CONNECTION, "An extra header, never stored.", "'NAME: VALUE'", hint=list[str]
    )
    extra_body: Arg[str | Mapping[str, object], dict[str, Any] | None] = Arg(
        _object, MODEL, "Extra request fields.", "JSON"
    )
    ray: Text = kinds.text(CONNECTION, "Run episodes on this Ray cluster.", "ADDRESS")


class SetupOptions(ConnectionOptions, _Saving, _Configured):
    """A task and a model."""

    system: Text = kinds.text(
        JOB, "The instructions, for flat records or transcripts that omit them.", "TEXT"
    )
    prompt: Text = kinds.text(JOB, "Builds a record's input from its {columns}.", "TEMPLATE")
    grader: Arg[GraderSource, GraderSource | None] = Arg(
        _grader, JOB, "lenient (the default), exact, fuzzy, judge:MODEL or file.py:name.", "GRADER"
    )
    step_tokens: Size = kinds.size(JOB, "The size of a built-in task's steps.", least=0)
    set: Arg[str | Sequence[str] | Mapping[str, object], dict[str, Any] | None] = Arg(
        _assignments, JOB, "An option of a task, or of how a task file is read.", "NAME=VALUE", hint=list[str]
    )
    model: Texts = kinds.texts(
        MODEL, "openai/NAME, anthropic/NAME, ollama/NAME, local/HUB_ID or sim/WORLD.", "MODEL"
    )
    temperature: Number = kinds.number(
        MODEL, "By default, the task's or the server's.", "of at least 0", lambda x: x >= 0
    )
    thinking: Arg[int | str, int | str | None] = Arg(
        _thinking, MODEL, "A reasoning effort, or a budget in tokens.", "EFFORT"
    )
    max_output_tokens: Whole = kinds.whole(
        MODEL, "A fixed cap on replies. Without it, one that is cut off is asked for again."
    )
    window: Size = kinds.size(MODEL, "The context window, if it cannot be detected.")


class PlanOptions(ChoiceOptions, GoalOptions, _Priced):
    """All that shapes a plan."""

    objective: Arg[Objective | RunObjective, Any] = kinds.choice(
        JOB,
        "Every step right, the share of steps right, value for money, or a tuned agent's score.",
        *get_args(Objective),
        "score",
    )
    window: Size = kinds.size(MODEL, "Plan for this context window.")
    step_tokens: Size = kinds.size(JOB, "Plan for steps of this size.")
    base_tokens: Size = kinds.size(JOB, "Plan for instructions of this size.", least=0)
    tax: Number = kinds.number(
        DESIGNS, "Take each handoff to cost this many nats.", "of nats", lambda _: True
    )


class PlanCall(_OnSources, PlanOptions):
    main = ("depth", "objective", "target", "prices")


class _Transcribed(Options):
    agent: Text = Arg(
        _coding_agent, DESIGNS, "The coding agent, as codex. By default, told from the files.", "NAME"
    )
    restart_tokens: Size = kinds.size(
        DESIGNS, "The first load after a compaction, if not as recorded.", most=10**8
    )
    reread_tokens: Size = kinds.size(
        DESIGNS, "What is read again after one, if not as recorded.", least=0, most=10**8
    )
    thresholds: Sizes = kinds.sizes(DESIGNS, "The loads at which to try compacting, as in 32k,64k.", "T[,T]")


class _TaskOrTranscripts(Options, kw_only=False):
    task: Arg[TaskSource, TaskSource | None] = Arg(_task, JOB, f"{_TASK} Or transcripts: a file or a folder.")
    more: Arg[Any, Sequence[str]] = Arg(_paths, JOB, "More transcripts.", default=())


class _Calibrating(_TaskOrTranscripts, _Transcribed, GoalOptions, SetupOptions):
    main: ClassVar[tuple[str, ...]] = ("model", "base_url", "budget", "dry_run", "depth", "study")
    within: Number = kinds.number(
        JOB,
        "Go on until one agent and the best chain are forecast to ± this many points.",
        "of points between 0 and 50",
        lambda points: 0 < points < 50,
    )
    note_prompt: Texts = kinds.texts(
        DESIGNS, "Your own request for a note; may use {tokens}. A replay compares several.", "TEXT"
    )
    note_model: Texts = kinds.texts(
        DESIGNS, "Another model to write the notes; a replay takes several.", "MODEL"
    )
    keep_recent: Sizes = kinds.sizes(DESIGNS, "Messages kept verbatim across a handoff.", "N[,N]", least=0)
    strategy: Arg[str | Sequence[str], tuple[Strategy, ...]] = Arg(
        _strategies, DESIGNS, "For a replay: note, mask or reset. By default, note and mask.", "S[,S]", ()
    )
    lookahead: Whole = kinds.whole(JOB, "Actions that a replay asks for after each cut; by default 5.")
    tools: Arg[FilePath | Iterable[Any], Any] = Arg(
        _file_or_list, JOB, "The tools' definitions, as JSON, for transcripts that omit them.", "FILE"
    )

    def note_shape(self) -> dict[str, Any]:
        """The fields of a policy that were given, for a task, which is measured under one kind of note."""
        self.refuse(("strategy", "lookahead", "tools"), "{} is for transcripts, and this is a task.")
        shape = {name: getattr(self, name) or () for name in ("note_prompt", "note_model", "keep_recent")}
        several = [name for name, values in shape.items() if len(values) > 1]
        self.refuse(several, "A task is measured under one {}. Give each its own --config to compare them.")
        return {name: values[0] for name, values in shape.items() if values}


class AdviseOptions(_Calibrating, ChoiceOptions):
    main = ("model", "base_url", "budget", "dry_run", "target", "depth", "study")


class MeasureOptions(_Calibrating):
    preset: Text = kinds.choice(JOB, "Run the paper's own protocol.", "paper")
    episodes: Whole = kinds.whole(JOB, "A preset's size. The paper's is 100.")
    probe: Arg[ProbeName, ProbeName | None] = kinds.choice(
        JOB, "Measure this in place of calibrating.", "samples", "thinking", "verifier", "batch"
    )
    problems: Size = kinds.size(JOB, "The most steps that a probe asks again.", "N", least=2)
    samples: Size = kinds.size(JOB, "Of each step, for --probe samples; by default 9.", "N", 2, MOST_SAMPLES)
    levels: Arg[int | str | Iterable[int | str], tuple[int | str, ...] | None] = Arg(
        _levels, JOB, "A probe's thinking budgets or efforts, or its batch sizes.", "A[,B]"
    )


class RunOptions(_OnTask, SetupOptions):
    main = ("policy", "model", "base_url", "budget", "dry_run", "out")
    policy: Arg[PolicySource, PolicySource] = Arg(
        _policy, JOB, "A policy file, or its JSON.", "FILE", required=True
    )
    out: Place = kinds.place(
        JOB, "Gets the answers: beside the records in .csv, .parquet or .xlsx, or else as JSON Lines.", "FILE"
    )
    episodes: Whole = kinds.whole(JOB, "Episodes, or groups of records. By default a whole file, or 10.")


class TrialOptions(_OnStudy, ConnectionOptions, ChoiceOptions, GoalOptions):
    main = ("budget", "dry_run", "episodes", "baseline", "policies", "gate")
    episodes: Whole = kinds.whole(JOB, "By default all that were set aside, or 50.")
    early: Sizes = kinds.sizes(JOB, "Also judge the same runs at these smaller depths.", "N[,N]")
    baseline: Arg[PolicySource, PolicySource] = Arg(
        _policy, DESIGNS, "A policy to beat. By default, one agent, or one record a call.", "FILE"
    )
    policies: Arg[Iterable[PolicySource], tuple[PolicySource, ...]] = Arg(
        _each(_policy), DESIGNS, "Try this in place of the choice.", "FILE", (), list[str], flag="--policy"
    )
    gate: Switch = kinds.switch(
        JOB,
        "Buy new episodes; exit with 3 if the forecast or the target fails, and with 1 if it cannot tell.",
    )
    prediction: Whole = kinds.whole(JOB, "Test this prediction of the paper's, from 1 to 6.")
    against: Text = kinds.text(JOB, "The other model's configuration, for prediction 2.", "NAME")
    task: Arg[TaskSource | AgentSource, Any] = Arg(
        _task_or_agent, JOB, "The study's task, if it is Python code and the study is from elsewhere.", "FILE"
    )
    command: Arg[AgentSource, Any] = Arg(
        _task_or_agent, JOB, "The agent of a study of `tune`, if the study is from elsewhere.", "COMMAND"
    )
    grader: Arg[GraderSource, GraderSource | None] = Arg(
        _grader, JOB, "The study's grader, if it is Python code and the study is from elsewhere.", "FILE"
    )


class TuneOptions(_OnAgent, _Saving, SpendOptions):
    main = ("command", "cases", "episodes", "budget", "dry_run", "baseline", "margin")
    episodes: Whole = kinds.whole(JOB, "The most runs in all.")
    objective: Arg[RunObjective, RunObjective | None] = kinds.choice(
        JOB, "By default, success; or score, if that is all there is.", "success", "cost-per-success", "score"
    )
    score_range: Arg[str | Sequence[float], tuple[float, float] | None] = Arg(
        _range, JOB, "The lowest and highest score. By default 0 to 1, 5, 10 or 100.", "LOW,HIGH"
    )
    concurrency: Whole = kinds.whole(JOB, "Runs at once. By default, 4.")
    timeout: Number = kinds.number(JOB, "Seconds before a run is ended, as a fault. By default, 1800.")
    policies: Arg[FilePath | Iterable[PolicySource], FilePath | Iterable[PolicySource] | None] = Arg(
        _file_or_list, DESIGNS, "Compare these, and no others.", "FILE"
    )
    baseline: Arg[PolicySource, PolicySource] = Arg(
        _policy, DESIGNS, "Today's policy. By default, one agent.", "POLICY"
    )
    margin: Number = kinds.number(
        DESIGNS, "Seek the cheapest policy within so many points of the baseline.", *_POINTS
    )
    threshold: Sizes = Arg(_thresholds, DESIGNS, "Tokens to try. By default, from a pilot.", "T[,T]")
    chunk: Sizes = kinds.sizes(DESIGNS, "Steps per agent to try, for an agent that counts them.", "M[,M]")
    note_tokens: Sizes = kinds.sizes(DESIGNS, "Note lengths to try. By default, 300,900.", "N[,N]", least=0)
    strategy: Arg[str | Sequence[str], tuple[Strategy, ...]] = Arg(
        _strategies, DESIGNS, "Of note, mask and reset. By default note, and mask with --margin.", "S[,S]", ()
    )
    note_prompt: Texts = kinds.texts(DESIGNS, "A request for a note to try; may use {tokens}.", "TEXT")
    agent: Text = Arg(_coding_agent, DESIGNS, "Try only what this coding agent can be set to.", "NAME")
    note_model: Texts = kinds.texts(DESIGNS, "Also try this note-writer.", "MODEL")
    keep_recent: Whole = kinds.whole(DESIGNS, "Messages kept verbatim across a handoff.", least=0)
    model: Text = kinds.text(MODEL, "The agent's model, to price the usage that it reports.", "MODEL")
    window: Size = kinds.size(MODEL, "The context window, which thresholds stay under.")


class FitOptions(_OnFiles, _Transcribed, _Saving, _Priced):
    main = ("load", "success", "where", "tax", "study")
    load: Text = _column("The column of tokens in the prompt.")
    success: Text = _column("The column of whether the trial was right; with --count, how many were.")
    failure: Text = _column("Whether it was wrong; with --count, how many were.")
    count: Text = _column("The trials that a row stands for.")
    problem: Text = _column("What was asked. Rows that share it are repeated samples.")
    answer: Text = _column("What the model answered, for plurality votes.")
    thinking: Text = _column("The thinking budget or effort that was set.")
    arm: Text = _column("The treatment, such as summary or full history.")
    cost: Text = _column("Dollars.")
    conversation: Text = _column("Rows that share it are the calls of one run.")
    step: Text = _column("Their order.")
    where: Arg[str | Sequence[str] | Mapping[str, object], Sequence[Any]] = Arg(
        _where, JOB, "Keep matching rows; != drops them. May be repeated.", "COL=VALUE", (), list[str]
    )
    score: Text = kinds.text(JOB, "The score that is the outcome, in a log or a file of its own.", "NAME")
    pass_mark: Number = kinds.number(
        JOB, "The least score that is a success.", "from -1e12 to 1e12", lambda x: abs(x) <= 1e12
    )
    baseline: Text = replace(_column("The arm that the others are compared with."), group=JOB, metavar="ARM")
    bins: Size = kinds.size(JOB, "Points on the curve. By default, what the data can fill.", "N")
    decimal_mark: Text = kinds.choice(JOB, "Where 1.234 could be read either way.", "point", "comma")
    study: Place = kinds.place(JOB, "Save the fit here, beside others, for plan and report.", "DIR")
    note_tokens: Size = kinds.size(
        DESIGNS, "The length of a note. By default as recorded, or 300.", least=0, most=10**8
    )
    tax: Number = kinds.number(
        DESIGNS, "Nats lost to a handoff; 0.03 is about 3 points.", "from -50 to 50", lambda x: abs(x) <= 50
    )
    same_task: Switch = kinds.switch(DESIGNS, "The curve was measured on the task that the runs do.")
    base_tokens: Size = kinds.size(DESIGNS, "With no traces: the first prompt.", most=10**8)
    step_tokens: Size = kinds.size(DESIGNS, "With no traces: growth per step.", most=10**8)
    depth: Whole = kinds.whole(DESIGNS, "With no traces: steps in a run.")


class ReportOptions(_OnStudies, PlanOptions):
    main = ("out", "figures", "depth")
    out: Place = kinds.place(JOB, "The file to write. By default, in the study.", "FILE")
    figures: Place = kinds.place(JOB, "Also write each chart here, as SVG and PNG.", "DIR")
    examples: Size = kinds.size(JOB, "Failed steps and notes to quote; by default 3 of each.", "N", least=0)


class ExportOptions(_OnProfile, PlanOptions):
    main = ("to", "out")
    to: Arg[str, str] = Arg(
        _target,
        JOB,
        "policy (the default), profile, calls; or code for python, langchain, langgraph, deepagents, "
        "openai-agents, pydantic-ai, inspect or anthropic; or the setting of claude-code, codex, opencode, "
        "gemini-cli, goose, pi, openhands or openai.",
        "WHAT",
        default="policy",
    )
    out: Place = kinds.place(JOB, "Write here, not to standard output.", "FILE")
    model: Text = kinds.text(MODEL, "The agent's model, for its window and for opencode's limits.", "MODEL")


class PaperOptions(Options):
    out: Place = kinds.place(
        JOB, "The folder for the figures. The command's default is ./paper-figures.", "DIR"
    )
