"""What a study's report holds: the planner's answers, and a section for each kind of data that there is."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from textwrap import shorten

import msgspec

from handofftax.advice.evidence import Source
from handofftax.advice.planning import Plan
from handofftax.advice.planning.joint import PROBES_ONLY, on_records
from handofftax.advice.probes import COMBINATIONS
from handofftax.advice.ranking import PlanRanking
from handofftax.api.plan import plan_for, with_other_models
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.secrets import hide_command, hide_url
from handofftax.measuring.trial import stored_trials
from handofftax.options.shared import PlanOptions
from handofftax.paper.predictions.results import PredictionResult
from handofftax.report.blocks import ResultTable
from handofftax.report.display import blocks_of
from handofftax.report.numbers import spending
from handofftax.report.page import Page
from handofftax.report.page.answer import Answer, answer, controls
from handofftax.report.page.chunks import chunk_section, tax_section
from handofftax.report.page.curve import Graded, curve_section, graded_steps
from handofftax.report.page.depth import depth_section
from handofftax.report.page.models import models_section, ranking_parts
from handofftax.report.page.parts import Code, Facts, Section, last_part, short_command
from handofftax.report.page.regime import regime_section
from handofftax.report.page.trials import trial_sections
from handofftax.report.page.votes import votes_section
from handofftax.report.words import advice as plan_words
from handofftax.report.words import records
from handofftax.routes import agent as tuning
from handofftax.routes.agent import TunedPlan
from handofftax.routes.agent.page import tuned_parts
from handofftax.routes.agent.store import load_setup
from handofftax.routes.steps.evidence import advice_of, read_source
from handofftax.routes.steps.examples import example_sections
from handofftax.routes.tables import saved
from handofftax.routes.tables.page import fit_sections
from handofftax.routes.tables.results import FitResult, TranscriptAdvice
from handofftax.routes.transcripts import words as transcript_words
from handofftax.routes.transcripts.measure import stored_advice
from handofftax.routes.transcripts.page import transcript_answer, transcript_sections
from handofftax.study.configuration import Configuration, stored_configurations
from handofftax.study.store import Study

EXAMPLES = 3

_LONGEST_FACT = 400
_METHODS = {
    "posterior": "one likelihood over every graded call",
    "probes": "the probes' own rates, with no curve",
    "fit": "fitted to your files",
    "paper": "the paper's: bins and a cluster bootstrap",
}


def page_of_study(study: Study, options: PlanOptions, examples: int) -> Page:
    if tuning.is_tuned(study):
        return _tuned_page(study, options)
    if by_the_bill := stored_advice(study, options):
        return page_of_transcripts(study, by_the_bill, examples)
    try:
        source = read_source(study, config=options.config, check=options.check, method=options.method)
    except BadInput as error:
        if options.given or stored_configurations(study) or not (sections := _fits(study)):
            raise
        words = Answer(
            headline="What your data show, short of a recommendation.",
            sentences=[_shortened(study, error.message)],
        )
        return Page(subject="your data", answer=words, sections=sections)
    plan = with_other_models(study, plan_for(source, options), options)
    return page_of_plan(study, source, plan, options, examples)


def page_of_plan(study: Study, source: Source, plan: Plan, options: PlanOptions, examples: int) -> Page:
    configuration = source.configuration
    if len(stored_configurations(study)) > 1 and configuration is not None:
        options = options.changed(config=configuration.name)
    planned = replace(source, goal=plan.goal)

    def answer_for(changes: dict[str, int]) -> Answer:
        changed = options.changed(**changes)
        command = _command("plan", study, changed)
        try:
            return answer(plan_for(planned, changed, brief=True), command)
        except (BadInput, CannotFinish) as error:
            return Answer(headline="No design fits this job.", sentences=[error.message], command=command)

    own = answer(plan, _command("plan", study, options))
    settings = _settings_section(source, plan, _command("report", study, options))
    return Page(
        subject=_shortened(study, plan.label),
        answer=own,
        controls=None if on_records(plan) else controls(plan, own, answer_for),
        basis=plan_words.basis(plan),
        sections=[*filter(None, _sections(study, source, plan, examples)), settings],
    )


def _sections(study: Study, source: Source, plan: Plan, examples: int) -> Iterator[Section | None]:
    configuration, observations = source.configuration, source.observations
    graded = configuration and observations and graded_steps(study, configuration, observations)
    if on_records(plan):
        yield _records_section(plan)
    yield curve_section(plan, graded or Graded())
    if plan.profile.method != PROBES_ONLY:
        yield from (depth_section(plan), chunk_section(plan), tax_section(plan))
    yield votes_section([probe for probe in plan.profile.probes if probe.name != COMBINATIONS])
    yield regime_section(plan)
    if configuration is not None:
        yield from trial_sections(stored_trials(study, configuration.name))
        tested = study.all(f"{configuration.name}/prediction").values()
        for each in msgspec.convert(list(tested), list[PredictionResult]):
            yield Section.of(f"prediction-{each.prediction}", f"Prediction {each.prediction}", each.blocks())
        yield _protocol(study, configuration)
    yield from _fits(study)
    if configuration is not None and observations is not None:
        yield from example_sections(study, configuration.name, observations, examples)


def _records_section(plan: Plan) -> Section:
    tables = [each for each in records.blocks(plan) if isinstance(each, ResultTable)]
    return replace(models_section([plan, *records.other_models(plan)], tables), title="Right, against cost")


def page_of_ranking(ranking: PlanRanking, folders: Sequence[Path], options: PlanOptions) -> Page:
    own, section = ranking_parts(ranking, _command("plan", folders, options))
    each = [Section.of(f"study-{n}", p.label, plan_words.blocks(p)) for n, p in enumerate(ranking.plans, 1)]
    return Page(subject=f"{len(folders)} studies", answer=own, sections=[section, *each])


def page_of_transcripts(study: Study, advice: TranscriptAdvice, examples: int) -> Page:
    return Page(
        subject="your transcripts",
        answer=transcript_answer(advice, _command("plan", study, PlanOptions())),
        basis=transcript_words.basis(advice),
        sections=[*transcript_sections(advice, examples), *_fits(study, only_outcomes=True)],
    )


def _tuned_page(study: Study, options: PlanOptions) -> Page:
    plan = advice_of(study, options)
    own, policies = tuned_parts(plan, _command("plan", study, options))
    curve = curve_section(plan, Graded())
    inferred = ["No step is graded: this curve is inferred from how whole runs ended under each policy."]
    sections = [policies, *([replace(curve, explanation=inferred)] if curve else [])]
    settings = _tuned_settings(study, plan, _command("report", study, options))
    return Page(
        subject=short_command(plan.label),
        answer=own,
        sections=[*sections, *trial_sections(tuning.stored_trials(study)), settings],
    )


def _fits(study: Study, *, only_outcomes: bool = False) -> list[Section]:
    fits = msgspec.convert(saved.summaries(study), dict[str, FitResult], str_keys=True)
    return fit_sections({name: fit for name, fit in fits.items() if fit.observations or not only_outcomes})


def _protocol(study: Study, configuration: Configuration) -> Section | None:
    """The analysis that `measure --preset` ends with."""
    if configuration.aim is None or configuration.aim.preset is None:
        return None
    from handofftax.paper.presets import preset

    try:
        analysis = preset(configuration.settings.task, configuration.recipe.options).analyse(
            study, configuration.name
        )
    except CannotFinish:
        return None
    return Section(
        name="protocol",
        title="The paper's protocol",
        finding="This study ran the paper's own design. These are its tables, on this model.",
        blocks=blocks_of(analysis),
    )


def _command(name: str, on: Study | Sequence[Path], options: PlanOptions) -> str:
    """For the current folder, or else for the one that holds the study."""
    folders, here = map(Path.resolve, [on.folder] if isinstance(on, Study) else on), Path.cwd().resolve()
    named = (own.relative_to(here).as_posix() if own.is_relative_to(here) else own.name for own in folders)
    return shlex.join(["handofftax", name, *named, *options.words()])


def _settings_section(source: Source, plan: Plan, command: str) -> Section:
    """`command` is the one that writes this page."""
    configuration = source.configuration
    measured = list(_measured(configuration)) if configuration else []
    if source.observations is not None:
        steps, served_by = source.observations.steps, source.observations.served_by
        measured.append(("Served by", ", ".join(last_part(name) for name in served_by if name)))
        measured.append(("Episodes", f"{len(set(steps.episode.tolist())):,}"))
    again = configuration.aim.command if configuration and configuration.aim else ""
    commands = [Code("To measure it again", short_command(hide_command(again)))] * bool(again)
    return _settings([*measured, *_planned(plan)], [*commands, Code("To write this page", command)])


def _tuned_settings(study: Study, plan: TunedPlan, command: str) -> Section:
    setup = load_setup(study)
    facts = [
        ("Agent", short_command(hide_command(setup.agent))),
        ("Cases", f"{len(setup.cases):,}, of which {plan.cases:,} were run"),
        ("Runs", f"{plan.episodes:,}"),
        ("Seed", setup.seed),
        ("Baseline", json.dumps(plan.baseline.policy.to_dict(), ensure_ascii=False)),
        ("Objective", plan.to_dict()["objective"]),
        ("Spent", spending(plan.spent)),
    ]
    return _settings(facts, [Code("To write this page", command)])


def _shortened(study: Study, text: str) -> str:
    """With the study's own paths cut to their last part, whatever spaces they hold."""
    values = [str(study.folder)]
    for own in stored_configurations(study).values():
        values += [own.settings.model.name, own.settings.task]
    for value in values:
        text = text.replace(value, last_part(value))
    return text


def _settings(facts: list[tuple[str, object]], commands: list[Code]) -> Section:
    known = [(name, shorten(str(value), _LONGEST_FACT)) for name, value in facts if value not in (None, "")]
    return Section(
        name="settings",
        title="Settings",
        finding="The advice holds for these settings.",
        explanation=[
            "Another model, prompt or temperature has another curve. Paths are cut to their last part."
        ],
        blocks=[Facts(known), *commands],
    )


def _measured(configuration: Configuration) -> Iterator[tuple[str, object]]:
    settings, model = configuration.settings, configuration.settings.model
    yield "Model", last_part(model.name)
    yield "Server", ", ".join(map(hide_url, configuration.base_urls))
    yield "Task", last_part(settings.task)
    options = (f"{name} = {last_part(value)}" for name, value in settings.task_settings.items())
    yield "Task settings", ", ".join(options)
    yield "Temperature", "the server's own" if model.temperature is None else f"{model.temperature:g}"
    yield "Thinking", model.thinking
    raised = ", raised where a reply was cut off" if configuration.raises_cap else ""
    yield "Output cap", f"{settings.max_output_tokens:,} tokens a step{raised}"
    if configuration.aim is not None:
        template = configuration.aim.template
        yield "Notes written by", template.note_model and last_part(template.note_model)
        yield "Messages kept", template.keep_recent or None


def _planned(plan: Plan) -> Iterator[tuple[str, object]]:
    profile, goal = plan.profile, plan.goal
    yield (
        "Job",
        f"{goal.depth:,} steps of {profile.step_tokens:,.0f} tokens, on a base of {profile.base_tokens:,.0f}",
    )
    yield "Objective", goal.objective
    yield "Check", profile.check
    yield "Estimator", _METHODS.get(profile.method, profile.method)
    yield "Window", f"{plan.window:,} tokens" if plan.window else "unknown"
    yield "Prices", goal.prices.source if goal.prices else "unknown, so cost is in tokens"
    yield "Spent on measuring", spending(plan.spent) if plan.spent.calls else None
