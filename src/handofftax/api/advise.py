"""`measure`, `advise` and `tune`: find the route, measure, and then plan and report."""

from dataclasses import replace

from handofftax.advice.evidence import goal_for
from handofftax.advice.goal import Goal
from handofftax.advice.results import Advice
from handofftax.api.page import EXAMPLES, PAGE_NAME, page_of_advice
from handofftax.api.plan import advice_in
from handofftax.api.public import public
from handofftax.api.writing import is_page, require_writable, write_page
from handofftax.measuring.results import Measurement
from handofftax.options.declaring import Options
from handofftax.options.shared import ChoiceOptions, PlanOptions, SavingOptions, SpendOptions
from handofftax.routes import route_for
from handofftax.study.dry_run import DryRun
from handofftax.study.store import DEFAULT_CONFIG, Study


def _measured(command: str, options: Options) -> Measurement | DryRun:
    route = route_for(command, options)
    return route.measure(options.narrowed(route.options[command], route.subject))


def measure_with(options: Options) -> Measurement | DryRun:
    """Measure a model on a task, or replay transcripts to it, into a study. The same call again resumes.

    A `probe` measures votes, thinking, a verifier or batches. A `preset` runs the paper's own protocol.
    """
    if "preset" in options.given:
        from handofftax.reproduction.measure import measure_preset

        return measure_preset(options)
    return _measured("measure", options)


def advise_with(options: Options) -> Advice | DryRun:
    """Advise on one agent or a chain, where to hand off and how long a note to write, with intervals.

    With no arguments it runs the quick task on the embedded model. The same call again resumes. Given
    transcripts, it finds the threshold with the lowest bill, and needs no model. With a `model` it also
    replays them, to see what a handoff changes. Given a file of records and a `target`, it finds the cheapest
    way to reach that, with one `model` or several.
    """
    # A page that cannot be written, or a goal that cannot be met, is refused before anything is spent.
    if (folder := SavingOptions.of(options).study) and not SpendOptions.of(options).dry_run:
        require_writable(folder / PAGE_NAME, is_page)
    goal_for(Goal(depth=1), PlanOptions.of(options, ChoiceOptions.model_fields))
    if isinstance(measured := _measured("advise", options), DryRun):
        return measured
    # The study remembers the goal, so this is the answer that `plan` gives with no flags.
    shaping = PlanOptions.parse(config=None if measured.config == DEFAULT_CONFIG else measured.config)
    with Study.open(measured.study) as study:
        evidence, advice = advice_in(study, shaping)
        page = page_of_advice(study, evidence, advice, shaping, EXAMPLES)
        return replace(advice, report=write_page(study.folder / PAGE_NAME, page.html()))


def tune_with(options: Options) -> Advice | DryRun:
    """Run an agent on `cases` under policies assigned at random, in rounds, and plan from the outcomes.

    `command` is a command line, a list of its words, or a function `agent(case, policy)`, sync or async, that
    returns `{"success": ..., "loads": [...], "handoffs": ...}`. `episodes` limits the runs in all. With a
    `margin` in points, the choice is the cheapest policy that is surely within it of `baseline`. A `study`
    that `advise` made from transcripts gives the baseline, the prices and a short list.
    """
    if isinstance(measured := _measured("tune", options), DryRun):
        return measured
    with Study.open(measured.study) as study:
        return advice_in(study, PlanOptions())[1]


measure = public("measure", measure_with)
advise = public("advise", advise_with)
tune = public("tune", tune_with)
