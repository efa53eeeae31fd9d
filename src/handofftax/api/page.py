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
from handofftax.core.blocks import Caution
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.secrets import hide_command
from handofftax.measuring.next_steps import to_use_it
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
        if options.given or not (page := _page_without_advice(study, error)):
            raise
        return page
    return page_of_advice(study, evidence, advice, options, examples)


def _page_without_advice(study: Study, why: BadInput) -> Page | None:
    """Return the findings of a study that holds too little for a plan, and the command that adds the rest."""
    evidence = evidence_in(study, PlanOptions())
    if not (sections := list(_sections(study, evidence, None, 0))):
        return None
    words = Answer(
        headline=sections[0].finding or "This study has no advice yet.",
        sentences=[each.words for each in sections[0].blocks if isinstance(each, Caution)],
    )
    if remedy := evidence.remedy:
        words = replace(words, purpose=remedy.purpose, command=_to_run(remedy.command, study.folder))
    else:
        words = replace(words, sentences=[*words.sentences, _shortened(study, why.message)])
    return Page(subject="your data", answer=words, sections=sections)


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
    added = [words for section in sections for words in section.for_the_first_screen]
    own = replace(own, sentences=[*own.sentences[:1], *added, *own.sentences[1:]])
    if sections and sections[-1].name == "settings":
        again = Code("To write this page", _command("report", study, options))
        sections[-1] = replace(sections[-1], blocks=[*sections[-1].blocks, again])
    sections += _next_steps(advice)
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
    """Yield the page's sections, starting with those of the route that decides the answer."""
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
    best = ranking.best
    use = [to_use_it(best.study, best, options.changed(depth=best.goal.depth))] if best.study else []
    to_use = _next_steps(replace(best, next_steps=tuple(use)))
    return Page(subject=f"{len(folders)} studies", answer=own, sections=[section, *each, *to_use])


def _next_steps(advice: Advice) -> list[Section]:
    commands = [Code(step.purpose, _to_run(step.command, advice.study)) for step in advice.next_steps]
    return [Section(name="next", title="Next steps", blocks=commands)] if commands else []


def _command(name: str, on: Study | Sequence[Path], options: PlanOptions) -> str:
    folders = [on.folder] if isinstance(on, Study) else on
    return _to_run(shlex.join(["handofftax", name, *map(str, folders), *options.words()]), *folders)


def _to_run(command: str, *folders: Path | None) -> str:
    """Return a command for the current folder. A placeholder stands for the way to anything outside it."""
    here = Path.cwd().resolve()
    within = {
        str(folder): folder.resolve().relative_to(here).as_posix()
        for folder in folders
        if folder and folder.resolve().is_relative_to(here)
    }
    words = [within.get(word, word) for word in shlex.split(hide_command(command))]
    return short_command(shlex.join(words), to_run=True)


def _shortened(study: Study, text: str) -> str:
    """Return the text with the study's own paths cut to their last part, whatever spaces they hold."""
    values = [str(study.folder)]
    for own in stored_configurations(study).values():
        values += [own.settings.model.name, own.settings.task]
    for value in values:
        text = text.replace(value, last_part(value))
    return text
