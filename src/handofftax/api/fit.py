"""`fit`: what others' tables and traces support."""

from collections.abc import Callable, Sequence

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadArgument, BadInput
from handofftax.core.numbers import DecimalMark
from handofftax.data.readers.dataset import ReadOptions, read_dataset
from handofftax.options.declaring import public
from handofftax.options.shared import COLUMNS, FitOptions
from handofftax.routes.steps.evidence import measured_in
from handofftax.routes.tables import saved
from handofftax.routes.tables.analysis import analyse
from handofftax.routes.tables.parts import FitParts, guide, latest
from handofftax.routes.tables.results import FitResult
from handofftax.routes.tables.workload import Replaying
from handofftax.study.store import Study

_PARTS = [name for name, option in FitOptions.declared.items() if option.group == COLUMNS]
_MARKS: dict[str | None, DecimalMark] = {"point": ".", "comma": ","}
_MOST_BINS = 200
_MOST_STEPS = 200_000


def fit_with(options: FitOptions) -> FitResult:
    """Read tables, traces and folders of them, and estimate what they support."""
    paths = [*options.files, *options.more]
    stated = _stated(options)
    about = [name for name in ("tax", "note_tokens", "same_task", "depth") if name in options.given]
    if not paths and not (options.study is not None and about):
        raise BadArgument(
            "Give files: a table, a trace or a folder. With --study, a --tax or a workload will do."
        )
    result, parts = _analyse(paths, options, stated)

    def add_guidance(study: Study | None = None, name: str = "") -> None:
        whole = latest([*(saved.saved_parts(study, without=name) if study else ()), parts])
        if whole.curve and whole.runs:
            result.guidance, caveats = guide(whole, measured_in(study) if study else None)
            result.warnings += caveats
        elif about and about != ["note_tokens"] and options.study is None:
            message = "No threshold is chosen: that takes a workload, and one model's curve of single steps."
            result.warnings.append(Caveat("nothing_to_plan", message))

    if options.study is None:
        add_guidance()
        return result
    name = " ".join([*paths, *map(str, options.where)]) or f"stated {', '.join(about)}"
    with Study.open(options.study, write=True) as study:
        add_guidance(study, name)
        result.study = str(study.folder)
        saved.save(study, name, parts, result)
    return result


fit: Callable[..., FitResult] = public(FitOptions, fit_with)


def _analyse(paths: Sequence[str], options: FitOptions, stated: FitParts) -> tuple[FitResult, FitParts]:
    if options.success and options.failure and options.count:
        raise BadInput("With --count, give --success or --failure, not both.")
    request = ReadOptions(
        columns={part: str(options.given[part]) for part in _PARTS if part in options.given},
        where=list(options.where),
        score=options.score,
        pass_mark=options.pass_mark,
        decimal_mark=_MARKS.get(options.decimal_mark),
    )
    bins = options.bins and min(options.bins, _MOST_BINS)
    data = read_dataset(paths, request) if paths else None
    asked = Replaying(
        agent=options.agent, restart_tokens=options.restart_tokens, reread_tokens=options.reread_tokens
    )
    return analyse(data, stated, asked, paths=paths, bins=bins, baseline=options.baseline)


def _stated(options: FitOptions) -> FitParts:
    """What the user says, beside what the files show."""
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
