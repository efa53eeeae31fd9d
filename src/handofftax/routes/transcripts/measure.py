"""Reading transcripts into a study, and replaying them if a model is named."""

import os
import re
from hashlib import blake2b
from pathlib import Path

import numpy as np

from handofftax.advice.workload import StatedFacts, Workload
from handofftax.core.calls import Spent
from handofftax.core.errors import BadArgument, BadInput
from handofftax.data.readers.formats import is_transcripts
from handofftax.data.readers.runs import Runs
from handofftax.measuring.results import Measurement
from handofftax.options.shared import RecordedOptions
from handofftax.routes.transcripts.collection import collect
from handofftax.routes.transcripts.forecast import REPLAY
from handofftax.routes.transcripts.options import ReplayOptions, TranscriptOptions
from handofftax.routes.transcripts.replay.measure import replay_into
from handofftax.routes.transcripts.replay.words import ReplayAnalysis
from handofftax.study.dry_run import DryRun
from handofftax.study.store import Study
from handofftax.study.upgrades.bills import earlier_source

_WITHOUT_A_MODEL = (
    *RecordedOptions.model_fields,
    *("task", "more", "study", "seed", "prices", "window", "note_tokens", "progress", "budget", "since"),
)


def measure_transcripts(options: TranscriptOptions) -> Measurement | DryRun:
    paths = [str(options.task), *options.more]
    folder, note = options.study or _usual_folder(paths), None
    if not options.model:
        if isinstance(options, ReplayOptions):
            raise BadInput("Transcripts are measured by replaying them to a --model. `advise` needs none.")
        options.refuse(
            [name for name in options.given if name not in _WITHOUT_A_MODEL],
            "Transcripts alone are advised on by their bill, so {} does not apply. "
            "To replay them, give --model.",
        )
        note, *others = options.note_tokens or (None,)
        if others:
            raise BadArgument("Give one --note-tokens: the length of the summaries that the agent writes.")
    elif pooled := [path for path in paths if Study.exists(path) and not is_transcripts(path)]:
        raise BadInput(f"The study in {pooled[0]} holds no text to replay. With --model, name transcripts.")
    collected = collect(paths, folder)
    if (data := collected.data).runs is None:
        raise BadInput(
            f"There is no agent's run in {paths[0]}. For a table of outcomes, use `handofftax fit`.",
            "no_data",
        )
    runs = data.runs if options.since is None else _begun_since(data.runs, options)
    found = replay_into(folder, paths, options) if options.model else None
    if isinstance(found, DryRun):
        return found
    stated = StatedFacts(
        agent=options.agent,
        window=options.window,
        restart_tokens=options.restart_tokens,
        reread_tokens=options.reread_tokens,
        note_tokens=note,
        thresholds=options.thresholds or (),
        prices=options.prices,
        seed=options.seed or 0,
        paths=tuple(paths),
        has_traces=data.has_traces,
        warnings=data.warnings_of_reading(),
    )
    with Study.open(folder, write=True) as study:
        study.change_files(collected.changes)
        study.put_workload(Workload(runs, stated))
        if found:
            study.put(*REPLAY, found)
        study.add_evidence("transcripts")
    return Measurement(
        study=study.folder,
        config=None,
        rounds=1,
        budget=str(options.budget or "the default"),
        budget_reached=any(each.code == "budget" for each in found.warnings) if found else False,
        spent=found.spent if found else Spent(),
        warnings=found.warnings if found else (),
        analysis=ReplayAnalysis(found) if found else None,
    )


def _begun_since(runs: Runs, options: TranscriptOptions) -> Runs:
    options.refuse(
        ["model"],
        "--since selects the runs for the bill, and not for a replay. With {}, name the files to replay.",
    )
    if not (kept := runs.began() >= (options.since or 0)).any():
        raise BadInput(f"No run that has a date began on or after {options.given['since']}.", "no_data")
    return runs.take(kept[np.cumsum(runs.starts) - 1])


def _usual_folder(paths: list[str]) -> Path:
    """Return a study named after the first folder.

    Other transcripts of that name get a study of their own.
    """
    sources = " ".join(map(_resolved, paths))
    name = Path(_resolved(paths[0])).name.partition(".json")[0]
    plain = Path("studies") / re.sub(r"[^\w-]+", "-", f"transcripts-{name}").lower()[:120]
    marked = plain.with_name(f"{plain.name}-{blake2b(os.fsencode(sources), digest_size=3).hexdigest()}")
    if Study.exists(marked):
        return marked
    if not Study.exists(plain):
        return plain
    with Study.open(plain) as study:
        stated, earlier = study.stated_of_workload(), earlier_source(study)
    if stated:
        is_free = sources == " ".join(map(_resolved, stated.paths))
    else:
        is_free = earlier in (None, " ".join(paths)) or sources == _resolved(earlier or "")
    return plain if is_free else marked


def _resolved(path: str) -> str:
    return os.path.realpath(Path(path).expanduser())
