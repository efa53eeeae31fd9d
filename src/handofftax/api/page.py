"""A study's page: the answer, the sections of each route whose evidence it holds, and the next steps."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from handofftax.advice.evidence import Evidence, advice_from
from handofftax.advice.planning.joint import on_records
from handofftax.advice.ranking import PlanRanking
from handofftax.advice.results import Advice
from handofftax.api.plan import advice_in
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.secrets import hide_command
from handofftax.options.shared import PlanOptions
from handofftax.reporting.page import Page
from handofftax.reporting.page.answer import Answer, answer, controls
from handofftax.reporting.page.models import ranking_parts
from handofftax.reporting.page.parts import Code, Section, last_part, short_command
from handofftax.reporting.words import advice as advice_words
from handofftax.reproduction.page import paper_sections
from handofftax.routes import evidence_in, routes_in
from handofftax.study.configuration import stored_configurations
from handofftax.study.store import Study

PAGE_NAME = "report.html"
EXAMPLES = 3


def page_of_study(study: Study, options: PlanOptions, examples: int) -> Page:
    try:
        evidence, advice = advice_in(study, options)
    except BadInput as error:
        if options.given or not (
            sections := list(_sections(study, evidence_in(study, options), None, examples))
        ):
            raise
        words = Answer(
            headline="What your data show, short of a recommendation.",
            sentences=[_shortened(study, error.message)],
        )
        return Page(subject="your data", answer=words, sections=sections)
    return page_of_advice(study, evidence, advice, options, examples)


def page_of_advice(
    study: Study, evidence: Evidence, advice: Advice, options: PlanOptions, examples: int
) -> Page:
    if advice.config and len(stored_configurations(study)) > 1 and not advice.other_models:
        options = options.changed(config=advice.config)

    def answer_for(changes: dict[str, int]) -> Answer:
        changed = options.changed(**changes)
        command = _command("plan", study, changed)
        try:
            return answer(advice_from(evidence, changed, brief=True), command)
        except (BadInput, CannotFinish) as error:
            return Answer(headline="No design fits this job.", sentences=[error.message], command=command)

    own = answer(advice, _command("plan", study, options))
    sections = sorted(
        _sections(study, evidence, advice, examples), key=lambda section: section.name == "settings"
    )
    if sections and sections[-1].name == "settings":
        again = Code("To write this page", _command("report", study, options))
        sections[-1] = replace(sections[-1], blocks=[*sections[-1].blocks, again])
    if advice.next_steps:
        commands = [
            Code(step.purpose, short_command(hide_command(step.command), to_run=True))
            for step in advice.next_steps
        ]
        sections.append(Section(name="next", title="Next steps", blocks=commands))
    is_of_any_job = (
        advice.basis == "steps" and advice.fitted and not (on_records(advice) or advice.terms.is_todays)
    )
    return Page(
        subject=short_command(advice.label)
        if advice.basis == "outcomes"
        else _shortened(study, advice.label),
        answer=own,
        controls=controls(advice, own, answer_for) if is_of_any_job else None,
        basis=advice_words.basis(advice),
        sections=sections,
    )


def _sections(study: Study, evidence: Evidence, advice: Advice | None, examples: int) -> Iterator[Section]:
    """The route that decides the answer comes first."""
    for route in sorted(routes_in(study), key=lambda route: route.name != evidence.route):
        yield from route.sections(study, evidence, advice, examples)
    if advice and advice.config:
        yield from paper_sections(study, advice.config)


def page_of_ranking(ranking: PlanRanking, folders: Sequence[Path], options: PlanOptions) -> Page:
    own, section = ranking_parts(ranking, _command("plan", folders, options))
    each = [
        Section.of(f"study-{number}", plan.label, advice_words.blocks(plan))
        for number, plan in enumerate(ranking.plans, 1)
    ]
    return Page(subject=f"{len(folders)} studies", answer=own, sections=[section, *each])


def _command(name: str, on: Study | Sequence[Path], options: PlanOptions) -> str:
    """Return a command to be run in the current folder, or else in the one that holds the study."""
    folders, here = map(Path.resolve, [on.folder] if isinstance(on, Study) else on), Path.cwd().resolve()
    named = (own.relative_to(here).as_posix() if own.is_relative_to(here) else own.name for own in folders)
    return shlex.join(["handofftax", name, *named, *options.words()])


def _shortened(study: Study, text: str) -> str:
    """Return the text with the study's own paths cut to their last part, whatever spaces they hold."""
    values = [str(study.folder)]
    for own in stored_configurations(study).values():
        values += [own.settings.model.name, own.settings.task]
    for value in values:
        text = text.replace(value, last_part(value))
    return text
