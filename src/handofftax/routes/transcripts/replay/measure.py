"""Replaying transcripts to a model: what `advise` and `measure` do with `--model`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from handofftax.core import prices
from handofftax.core.calls import CallKey
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.handoff import NOTE_PROMPTS
from handofftax.core.messages import Tool, tools_text
from handofftax.data.files import read_json
from handofftax.data.readers.replayable import read_recordings
from handofftax.measuring.loop import run_job, run_sync
from handofftax.measuring.setup import begun, default_budget, model_names, setup_on, spent_so_far
from handofftax.reporting.console import console, text
from handofftax.reporting.numbers import counted
from handofftax.routes.transcripts.options import TranscriptOptions
from handofftax.routes.transcripts.replay.design import LOOKAHEAD, ReplayDesign, ways_of
from handofftax.routes.transcripts.replay.findings import ReplayFindings
from handofftax.routes.transcripts.replay.kept import is_finished, keep, kept, mark_finished, source_of
from handofftax.routes.transcripts.replay.outlay import nothing_to_buy, replay_outlay
from handofftax.routes.transcripts.replay.rounds import JOB, run_replay
from handofftax.study.configuration import RECORDED_RUNS
from handofftax.study.dry_run import DryRun
from handofftax.study.session import JobSetup, Session
from handofftax.study.store import Study
from handofftax.tasks.loading import TaskRecipe
from handofftax.tasks.recorded.scripts import Scripts, scripts_of
from handofftax.tasks.tools import as_tools

_FOLDER_CHANGED = Caveat(
    "left_out",
    "The transcripts have changed since this replay began, so it keeps to the runs that it began with. To "
    "replay today's runs, give a new --config NAME.",
)


def replay_into(folder: Path, paths: Sequence[str], options: TranscriptOptions) -> ReplayFindings | DryRun:
    if len(model_names(options)) > 1:
        raise BadInput("Transcripts are replayed to one --model. Others can write notes, as --note-model.")
    seed = options.seed or 0
    config, tools = options.config or JOB, _tools(options)
    today = scripts_of(read_recordings(paths), system=options.system, tools=tools, seed=seed)
    source = source_of(paths, options.system, tools_text(tools), seed)
    begun_with = kept(folder, config, source, today)
    scripts, named = begun_with or today, options.changed(config=config)
    warnings = [_FOLDER_CHANGED] if scripts.each != today.each else []
    setup = setup_on(scripts.task(RECORDED_RUNS), TaskRecipe(source="", seed=seed), named)
    setup = replace(setup, guard=scripts.guard)
    warnings += _caveats(scripts, setup)
    model = setup.configuration.settings.model
    window = model.window or prices.listed_window(model.name, *setup.configuration.base_urls[:1])
    design = _design(scripts, options, window)
    budget = options.budget or default_budget(setup)
    if options.dry_run:
        setup.known_models(options.note_model)
        _refuse_other_runs(folder, setup)
        if begun_with and is_finished(folder, config, design):
            return nothing_to_buy(setup.configuration.prices)
        so_far = spent_so_far(folder, setup, JOB), _stored(folder, setup)
        outlay = run_sync(replay_outlay(design, setup.configuration.prices, budget, *so_far))
        said = [outlay.remark, *(each.message for each in warnings)]
        return replace(outlay, remark=" ".join([*said, _notice(scripts, setup, options, folder, "would")]))
    setup.require_ready(budget, options.note_model)

    async def replay(session: Session) -> ReplayFindings:
        fitted = _design(scripts, options, session.info.window or window)
        if begun_with is None:
            keep(session.study, config, source, scripts)
        found = await run_replay(session, fitted, warnings)
        if all(each.code != "budget" for each in found.warnings):
            mark_finished(session.study, config, design)
        return found

    console(stderr=True).print(text(_notice(scripts, setup, options, folder, "will")), soft_wrap=True)
    with Study.open(folder, write=True) as study:
        return run_job(study, setup, JOB, budget, options.progress, replay)[1]


def _refuse_other_runs(folder: Path, setup: JobSetup) -> None:
    """Refuse other transcripts than the study's, so that a dry run counts on no calls that cannot be used."""
    stored, wanted = begun(folder, setup.configuration.name), setup.configuration.settings
    if stored and stored.settings.task_settings != wanted.task_settings:
        raise BadInput(
            f"The study in {folder} holds a replay of other transcripts, and replays are never pooled. Give "
            "another --study, or a new --config NAME.",
            "different_settings",
        )


def _stored(folder: Path, setup: JobSetup) -> list[CallKey]:
    if not Study.exists(folder):
        return []
    with Study.open(folder) as study:
        calls = study.every_call(setup.configuration.name)
        return [CallKey(*(call[part] for part in CallKey.__struct_fields__)) for call in calls]


def _tools(options: TranscriptOptions) -> tuple[Tool, ...]:
    given = read_json(options.tools) if isinstance(options.tools, str | Path) else options.tools or ()
    return as_tools(given.get("tools") if isinstance(given, dict) else given)


def _design(scripts: Scripts, options: TranscriptOptions, window: int | None) -> ReplayDesign:
    design = ReplayDesign(
        scripts=scripts.each, lookahead=options.lookahead or LOOKAHEAD, window=window, seed=options.seed or 0
    )
    ways = ways_of(
        design.usual_load,
        strategies=options.strategy,
        note_prompts=[NOTE_PROMPTS.get(prompt, prompt) for prompt in options.note_prompt],
        note_tokens=options.note_tokens or (),
        note_models=options.note_model,
        keep_recent=options.keep_recent or (),
    )
    return replace(design, ways=ways)


def _notice(scripts: Scripts, setup: JobSetup, options: TranscriptOptions, folder: Path, verb: str) -> str:
    configuration = setup.configuration
    models = " and ".join(dict.fromkeys([configuration.settings.model.name, *options.note_model]))
    place = f" at {', '.join(configuration.base_urls)}" if configuration.base_urls else ""
    count = scripts.secrets.count
    found = f"Placeholders replace {counted(count, 'secret')}" if count else "No secret was found"
    return (
        f"The text of these transcripts {verb} go to {models}{place}, and {verb} be kept in {folder}. "
        f"{found} in it. No tool is run."
    )


def _caveats(scripts: Scripts, setup: JobSetup) -> Iterator[Caveat]:
    if setup.configuration.simulated:
        yield Caveat("simulated", "The model is simulated, so what it changed says nothing of a real one.")
    if scripts.rebuilt_tools:
        yield Caveat(
            "rebuilt",
            f"The tools of {counted(scripts.rebuilt_tools, 'run')} were worked out from the calls to them, "
            "and have no descriptions. --tools FILE gives the real ones.",
        )
    if scripts.stand_in_systems:
        yield Caveat(
            "rebuilt",
            f"The system prompt of {counted(scripts.stand_in_systems, 'run')} was not recorded, so one "
            "general sentence stands in. --system gives the real one.",
        )
