"""A look before spending: a job stops if its first replies nearly all fail, or if many cannot be graded."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from handofftax.core.calls import FailedStep, GradedCall, Model, Reply, Request
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BudgetSpent, CannotFinish
from handofftax.core.estimates import as_json
from handofftax.study.configuration import Configuration, set_aside, stored_configurations
from handofftax.study.store import Study
from handofftax.tasks.grader import JUDGE
from handofftax.tasks.grading import is_undecided

REPLIES = 30
MOST_RIGHT = 1
MOST_UNDECIDED = 3
"""So few undecided replies never stop a job."""
_LONGEST_LOOK = 300
"""Replies. A few undecided steps in a hundred already decide whether a long job succeeds."""
_MOST_DOUBT = 0.1
_FEWEST_TO_WARN = 4
_STEPS_OF_A_JOB = 10
"""A job's later steps may all fail for one early error, so they are not looked at."""
_SHOWN = 3
_KIND = "look"
_WITH_A_JUDGE = (
    "Give the same command with --grader judge:{model}, or with another model as the judge. It is asked only "
    "about the replies that cannot be told. Without a judge, the same command again carries on, and none of "
    "those replies counts as right."
)
_FOR_A_LIST = "If one item of a list will do, give --set lists=any. If all are wanted, give --set lists=set."


def was_stopped(study: Study, config: str) -> bool:
    """Return whether a configuration holds nothing but replies that were stopped for failing."""
    return bool(study.get(_KIND, config) == "stopped")


def make_way(study: Study, wanted: Configuration) -> None:
    """Set aside a stopped configuration, so that the user can mend the command and keep the same study."""
    stored = stored_configurations(study).get(wanted.name) if was_stopped(study, wanted.name) else None
    if stored and as_json((stored.settings, stored.recipe)) != as_json((wanted.settings, wanted.recipe)):
        set_aside(study, stored)
        study.put(_KIND, wanted.name, "open")


class GradingCheck:
    """An early check that the first replies can be graded and are not all wrong.

    It is made once for a configuration, so the same command again goes on.
    """

    def __init__(
        self, study: Study, config: str, check: str | None, *, wanted: bool, independent: bool
    ) -> None:
        self._study, self._config, self._check, self._independent = study, config, check, independent
        state = study.get(_KIND, config)
        self._open = wanted and (state == "open" or (state is None and not study.has_calls(config)))
        if self._open or state == "stopped":
            study.put(_KIND, config, "open" if self._open else "over")
        self._seen = self._right = self._capped = 0
        self._misses: list[FailedStep] = []
        self._failing = self._stopped = False
        self._undecided: list[FailedStep] = []
        self._doubt = ""
        own = stored_configurations(study).get(config)
        self._model = own.settings.model.name if own else "MODEL"
        aim = own.aim if own else None
        self._steps_that_must_pass = aim.depth if aim and aim.objective != "step-accuracy" else 1
        self._graded = self._not_right = 0
        self._most_doubt = _MOST_DOUBT
        has_judge = own is not None and (own.recipe.grader or "").startswith(JUDGE)
        self._asks_for_a_judge = self._open and not has_judge
        if self._asks_for_a_judge and own and check != "format":
            self._doubt = next((each.message for each in own.warnings if each.code == "no_verdict"), "")

    def see(self, call: GradedCall) -> None:
        passed = call.checks.get(self._check or next(iter(call.checks), ""))
        is_early = self._independent or call.step <= _STEPS_OF_A_JOB
        cannot_tell = passed is None and is_undecided(call.checks)
        if cannot_tell and call.miss and len(self._undecided) < _LONGEST_LOOK:
            self._undecided.append(call.miss)
        if call.kind != "step" or (passed is None and not cannot_tell):
            return
        self._graded += 1
        self._not_right += not passed
        if REPLIES <= self._graded <= _LONGEST_LOOK and self._undecided_decide():
            self.doubt(
                f"The grader cannot tell whether {len(self._undecided)} of the first {self._graded} replies "
                "are right."
            )
        if not self._open or not is_early:
            return
        self._seen += 1
        self._right += passed is not False
        self._capped += call.capped
        if passed is False and call.miss and len(self._misses) < _SHOWN:
            self._misses.append(call.miss)
        if self._seen == REPLIES:
            self._open, self._failing = False, self._right <= MOST_RIGHT
            self._study.put(_KIND, self._config, "over")

    def aim_at(self, target: float | None) -> None:
        """Allow no more doubt than the share of failures that this target allows."""
        self._most_doubt = min(_MOST_DOUBT, 1 - (target or 0))

    def _undecided_decide(self) -> bool:
        """Return whether the undecided replies so far leave the job's rate too far open."""
        count = len(self._undecided)
        if count <= MOST_UNDECIDED:
            return False
        share = count / self._graded
        is_few = count < _MOST_DOUBT * self._not_right and share <= _MOST_DOUBT
        return not is_few and 1 - (1 - share) ** self._steps_that_must_pass > self._most_doubt + 1e-9

    def doubt(self, finding: str) -> None:
        """Stop before the next call and ask for a judge, unless the user has one or was already asked."""
        if self._asks_for_a_judge:
            self._doubt = self._doubt or finding

    def before(self, model: Model) -> Model:
        """Wrap a model so that it sends no more once the check has failed.

        Calls in flight end, and are stored.
        """

        async def unless_failing(request: Request) -> Reply:
            if self._failing or self._doubt:
                self._stopped = True
                raise BudgetSpent("Stopped.")
            return await model(request)

        return unless_failing

    @contextmanager
    def stopping(self) -> Iterator[None]:
        try:
            yield
        except CannotFinish:
            if not self._stopped:
                raise
        if self._stopped:
            self._study.put(_KIND, self._config, "stopped")
            if self._doubt:
                shown = self._undecided[:_SHOWN]
                advice = _WITH_A_JUDGE.format(model=self._model)
                if any(miss.target.startswith("[") for miss in shown):
                    advice = f"{_FOR_A_LIST}\nOtherwise: {advice}"
                raise CannotFinish(
                    f"Stopped early: {_with_replies(self._doubt, shown)}\n{advice}", "ungraded"
                )
            raise CannotFinish(
                f"Stopped early: {self._finding()}\nIf they are right, mend --grader, --prompt or --system. "
                "If the model is this weak, the same command again carries on.",
                "nearly_all_wrong",
            )

    @property
    def warnings(self) -> list[Caveat]:
        """The warnings for a job that ended before it could be stopped."""
        all_wrong = self._seen >= _FEWEST_TO_WARN and not self._right
        return (
            [Caveat("nearly_all_wrong", f"Check the grading: {self._finding()}")]
            if self._failing or all_wrong
            else []
        )

    def _finding(self) -> str:
        finding = f"{self._seen - self._right} of the first {self._seen} replies failed."
        if 2 * self._capped > self._seen:
            finding += " Most were cut off, so raise --max-output-tokens."
        return _with_replies(finding, self._misses)


def _with_replies(finding: str, misses: Iterable[FailedStep]) -> str:
    lines = [finding]
    for miss in misses:
        shown = {"Input": miss.input, "Reply": miss.reply, "Target": miss.target}
        lines.append("")
        lines += [
            f"  {name + ':':7} {' '.join(text.split())}"
            for name, text in shown.items()
            if text or name == "Reply"
        ]
    return "\n".join([*lines, ""])
