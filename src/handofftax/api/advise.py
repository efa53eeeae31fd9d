"""`advise`: measure, then plan, then report."""

from dataclasses import replace

from msgspec import structs

from handofftax.advice.evidence import Advice, Source
from handofftax.advice.planning import Goal
from handofftax.api.page import EXAMPLES, page_of_plan, page_of_transcripts
from handofftax.api.plan import goal_for, plan_for
from handofftax.api.report import FILE_NAME
from handofftax.api.writing import is_page, require_writable, write_page
from handofftax.measuring.results import DryRun
from handofftax.options.declaring import public
from handofftax.options.shared import AdviseOptions, ChoiceOptions, MeasureOptions, PlanOptions
from handofftax.routes.records.measure import advise_on_records, records_setup
from handofftax.routes.steps.evidence import keep_goal, read_source
from handofftax.routes.steps.measure import measure_with
from handofftax.routes.tables.results import TranscriptAdvice
from handofftax.routes.transcripts.measure import advise_on_transcripts, transcripts_named
from handofftax.routes.transcripts.replay.measure import ONLY_FOR_TASKS
from handofftax.study.store import Study


def advise_with(options: AdviseOptions) -> Advice | TranscriptAdvice | DryRun:
    """One agent or a chain, where to hand off, how long a note, and how sure.

    With no arguments it runs the quick task on the embedded model. The same call again resumes.
    Given transcripts, it finds the threshold with the lowest bill, and needs no model. With a `model` it
    also replays them, to see what a handoff changes. Given a file of records and a `target`, it finds the
    cheapest way to reach that, with one `model` or several.
    """
    if options.study is not None and not options.dry_run:
        require_writable(options.study / FILE_NAME, is_page)
    measuring = MeasureOptions.of(options)
    if paths := transcripts_named(measuring):
        options.refuse(ChoiceOptions.declared, ONLY_FOR_TASKS)
        found = advise_on_transcripts(paths, measuring)
        return found if isinstance(found, DryRun) else _with_report(found)
    choice = PlanOptions.of(options, ChoiceOptions.declared)
    goal = goal_for(Goal(depth=options.depth or 1), choice)  # A bad one is refused before anything is spent.
    if setup := records_setup(options):
        advice = advise_on_records(setup, options)
        if isinstance(advice, DryRun):
            return advice
        with Study.open(str(advice.study)) as study:
            config = advice.configuration.name if advice.configuration else None
            return _written(study, read_source(study, config=config), advice, choice)
    measured = measure_with(measuring)
    if isinstance(measured, DryRun):
        return measured
    with Study.open(measured.study, write=True) as study:
        keep_goal(study, measured.config, goal)
        source = read_source(study, config=measured.config)
        # The study may hold other note lengths from before, and the budget may not have reached them all.
        asked = options.note_tokens or ()
        if lengths := [each.note_tokens for each in source.profile.handoffs if each.note_tokens in asked]:
            choice = choice.changed(note_tokens=lengths)
        return _written(study, source, replace(plan_for(source, choice), study=measured.study), choice)


def _written(study: Study, source: Source, advice: Advice, choice: PlanOptions) -> Advice:
    page = page_of_plan(study, source, advice, choice, EXAMPLES)
    return replace(advice, report=write_page(study.folder / FILE_NAME, page.html()))


def _with_report(advice: TranscriptAdvice) -> TranscriptAdvice:
    with Study.open(str(advice.study)) as study:
        page = page_of_transcripts(study, advice, EXAMPLES)
        return structs.replace(advice, report=str(write_page(study.folder / FILE_NAME, page.html())))


advise = public(AdviseOptions, advise_with)
