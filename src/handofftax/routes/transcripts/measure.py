"""`advise` and `measure` on transcripts, and the advice that a study of them holds."""

import os
import re
from hashlib import blake2b
from pathlib import Path

from msgspec import structs

from handofftax.core.errors import BadArgument, BadInput
from handofftax.data.readers.dataset import ReadOptions, read_dataset
from handofftax.data.readers.formats import is_transcripts
from handofftax.measuring.results import DryRun
from handofftax.options.shared import MeasureOptions, PlanOptions
from handofftax.routes.tables import saved
from handofftax.routes.tables.analysis import analyse
from handofftax.routes.tables.parts import FitParts, latest
from handofftax.routes.tables.results import TranscriptAdvice
from handofftax.routes.tables.workload import Replaying
from handofftax.routes.transcripts.replay.measure import replay_into
from handofftax.study.configuration import has_measured_task
from handofftax.study.store import Study
from handofftax.tasks.loading import BUILT_IN

ONLY_FOR_TRANSCRIPTS = ("agent", "restart_tokens", "reread_tokens", "thresholds")
_WITHOUT_A_MODEL = (
    *ONLY_FOR_TRANSCRIPTS,
    *("task", "more", "study", "seed", "prices", "window", "note_tokens", "progress", "budget"),
)


def transcripts_named(options: MeasureOptions) -> list[str]:
    """Empty where a task is named. A task is never a folder, nor several files."""
    first = options.task
    if not isinstance(first, str | Path) or first in BUILT_IN:
        options.refuse(["more"], "Only task can be given by position, or several transcripts.")
        return []
    are_transcripts = options.more or os.path.isdir(os.path.expanduser(first)) or is_transcripts(first)  # noqa: PTH111, PTH112
    return [str(first), *options.more] if are_transcripts else []


def advise_on_transcripts(paths: list[str], options: MeasureOptions) -> TranscriptAdvice | DryRun:
    """It is saved as a fit, so that a curve can be added to its study."""
    folder, note = options.study or _usual_folder(paths), None
    if not options.model:
        options.refuse(
            [name for name in options.given if name not in _WITHOUT_A_MODEL],
            "Transcripts alone are advised on by their bill, so {} does not apply. "
            "To replay them, give --model.",
        )
        note, *others = options.note_tokens or (None,)
        if others:
            raise BadArgument("Give one --note-tokens: the length of the summaries that the agent writes.")
    data = read_dataset(paths, ReadOptions())
    if data.runs is None:
        raise BadInput(
            f"There is no agent's run in {paths[0]}. For a table of outcomes, use `handofftax fit`.",
            "no_data",
        )
    data.trials = None
    found = replay_into(folder, paths, options) if options.model else None
    if isinstance(found, DryRun):
        return found
    stated = FitParts(
        note_tokens=note,
        thresholds=list(options.thresholds or ()),
        prices=options.prices,
        seed=options.seed or 0,
    )
    asked = Replaying(
        agent=options.agent,
        window=options.window,
        restart_tokens=options.restart_tokens,
        reread_tokens=options.reread_tokens,
        found=found,
    )
    fit, parts = analyse(data, stated, asked, paths=paths)
    assert parts.advice is not None
    with Study.open(folder, write=True) as study:
        saved.save(study, " ".join(paths), parts, fit)
        return structs.replace(parts.advice, study=str(study.folder))


def _usual_folder(paths: list[str]) -> Path:
    """The study is named after the first folder. Other transcripts of that name get a study of their own."""
    sources = " ".join(map(_resolved, paths))
    name = Path(_resolved(paths[0])).name.partition(".json")[0]
    plain = Path("studies") / re.sub(r"[^\w-]+", "-", f"transcripts-{name}").lower()[:120]
    marked = plain.with_name(f"{plain.name}-{blake2b(os.fsencode(sources), digest_size=3).hexdigest()}")
    if Study.exists(marked):
        return marked
    if not Study.exists(plain):
        return plain
    with Study.open(plain) as study:
        typed = saved.summaries(study)
    is_free = not typed or " ".join(paths) in typed or sources in map(_resolved, typed)
    return plain if is_free else marked


def _resolved(path: str) -> str:
    return os.path.realpath(Path(path).expanduser())


def stored_advice(study: Study, options: PlanOptions) -> TranscriptAdvice | None:
    """None unless the study holds runs and nothing that speaks of success."""
    parts = latest(saved.saved_parts(study))
    if parts.curve or options.config or has_measured_task(study):
        return None
    if (advice := parts.advice or saved.advice_of_first_release(study)) is None:
        return None
    options.refuse(
        [name for name in options.given if name != "window"],
        "This study holds only what transcripts cost, so it takes no {}. Give that to `handofftax advise`.",
    )
    size, window = advice.policy.compact_at_tokens or 0, options.window or advice.window
    if window and size > window:
        raise BadInput(
            f"The advised {size:,} tokens pass that window. Run `handofftax advise` again, with it."
        )
    return structs.replace(advice, study=str(study.folder), window=window)
