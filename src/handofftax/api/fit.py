"""`fit`: what the user's own tables and traces support."""

from collections.abc import Sequence
from tempfile import TemporaryDirectory

from handofftax.advice.results import NextStep
from handofftax.advice.workload import StatedFacts, Workload
from handofftax.api.public import public
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadArgument, BadInput, CannotFinish
from handofftax.core.numbers import DecimalMark
from handofftax.data.readers.dataset import Dataset, ReadOptions, read_dataset
from handofftax.measuring.next_steps import on_study
from handofftax.options.declaring import COLUMNS, Options
from handofftax.options.shared import PlanOptions
from handofftax.routes import evidence_in
from handofftax.routes.tables import saved
from handofftax.routes.tables.analysis import analyse
from handofftax.routes.tables.evidence import guidance_from
from handofftax.routes.tables.options import FitOptions
from handofftax.routes.tables.results import FitResult
from handofftax.routes.tables.saved import FitParts
from handofftax.study.store import Study

_PARTS = [name for name, flag in FitOptions.flags().items() if flag.group == COLUMNS]
_MARKS: dict[str | None, DecimalMark] = {"point": ".", "comma": ","}
_MOST_BINS = 200
_MOST_STEPS = 200_000


def fit_with(given: Options) -> FitResult:
    """Read tables, traces and folders of them, and estimate what they support."""
    options = FitOptions.of(given)
    paths, stated = [*options.files, *options.more], _stated(options)
    about = [name for name in ("tax", "note_tokens", "same_task", "depth") if name in options.given]
    if not paths and not (options.study is not None and about):
        raise BadArgument(
            "Give files: a table, a trace or a folder. With --study, a --tax or a workload will do."
        )
    data = _read(paths, options) if paths else None
    workload = _workload(data, paths, options, stated) if data else None
    bins = options.bins and min(options.bins, _MOST_BINS)
    result, parts = analyse(data, stated, workload, bins=bins, baseline=options.baseline)
    name = " ".join([*paths, *map(str, options.where)]) or f"stated {', '.join(about)}"
    if options.study is not None:
        with Study.open(options.study, write=True) as study:
            result.study = str(study.folder)
            remedy = _add_to(study, name, result, parts, workload)
        result.next_steps = [
            remedy or NextStep("To plan", on_study("plan", study.folder)),
            NextStep("To see the charts", on_study("report", study.folder)),
        ]
    elif parts.curve and (parts.runs or workload):
        # A threshold is chosen in one way only, which is from a study's evidence.
        with TemporaryDirectory() as folder, Study.open(folder, write=True) as study:
            _add_to(study, name, result, parts, workload)
    elif about and about != ["note_tokens"]:
        message = "No threshold is chosen: that takes a workload, and one model's curve of single steps."
        result.warnings.append(Caveat("no_curve", message))
    return result


fit = public("fit", fit_with)


def _add_to(
    study: Study, name: str, result: FitResult, parts: FitParts, workload: Workload | None
) -> NextStep | None:
    """Save the fit, and give it the guidance that follows from all that the study then holds.

    If the study still lacks something that a plan needs, return the command that adds it.
    """
    if parts.runs and "transcripts" in study.evidence():
        raise BadInput(
            f"The study in {study.folder} holds recorded runs, which are its workload. To plan for another "
            "size, give --depth, --step-tokens and --base-tokens to `plan`."
        )
    if workload:
        study.put_workload(workload)
        study.add_evidence("transcripts")
    if workload is None or result.observations or parts.tax is not None or parts.same_task:
        study.add_evidence("tables")
    saved.save(study, name, parts, result)
    whole = saved.latest(saved.saved_parts(study))
    if workload and not whole.curve:
        return None
    try:
        evidence = evidence_in(study, PlanOptions())
        found = guidance_from(evidence, whole) if whole.curve else None
    except CannotFinish:
        return None  # The study's own measurement has too little data so far, and `plan` says so.
    if found:
        result.guidance, result.warnings = found[0], result.warnings + found[1]
        saved.save(study, name, parts, result)
    return evidence.remedy


def _read(paths: Sequence[str], options: FitOptions) -> Dataset:
    if options.success and options.failure and options.count:
        raise BadInput("With --count, give --success or --failure, not both.")
    request = ReadOptions(
        columns={part: str(options.given[part]) for part in _PARTS if part in options.given},
        where=list(options.where),
        score=options.score,
        pass_mark=options.pass_mark,
        decimal_mark=_MARKS.get(options.decimal_mark),
    )
    return read_dataset(paths, request)


def _workload(data: Dataset, paths: Sequence[str], options: FitOptions, parts: FitParts) -> Workload | None:
    if not data.runs:
        return None
    stated = StatedFacts(
        agent=options.agent,
        restart_tokens=options.restart_tokens,
        reread_tokens=options.reread_tokens,
        note_tokens=parts.note_tokens,
        thresholds=tuple(parts.thresholds),
        prices=parts.prices,
        seed=parts.seed,
        paths=tuple(paths),
        warnings=data.warnings_of_reading(),
    )
    return Workload(data.runs, stated)


def _stated(options: FitOptions) -> FitParts:
    """Return what the user says, beside what the files show."""
    parts = FitParts(
        tax=options.tax,
        note_tokens=options.note_tokens,
        thresholds=[min(size, 10**12) for size in options.thresholds or ()],
        prices=options.prices,
        same_task=options.same_task,
        seed=options.seed or 0,
    )
    first, step, depth = options.base_tokens, options.step_tokens, options.depth
    if first or step or depth:
        if not (first and step and depth and 2 <= depth <= _MOST_STEPS):
            raise BadInput(
                "A stated workload needs --base-tokens, --step-tokens and a --depth from 2 to "
                f"{_MOST_STEPS:,}."
            )
        parts.runs = [list(range(first, first + step * depth, step))]
    return parts
