"""A look before spending: a job whose first replies nearly all fail is stopped, and a few are shown."""

from collections.abc import Iterator
from contextlib import contextmanager

from handofftax.core.calls import GradedCall, Miss, Model, Reply, Request
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BudgetSpent, CannotFinish
from handofftax.core.estimates import as_json
from handofftax.study.configuration import Configuration, set_aside, stored_configurations
from handofftax.study.store import Study

REPLIES = 30
MOST_RIGHT = 1
_FEWEST_TO_WARN = 4
_STEPS_OF_A_JOB = 10
"""A job's later steps may all fail for one early error, so they are not looked at."""
_SHOWN = 3
_KIND = "look"


def was_stopped(study: Study, config: str) -> bool:
    """Whether it holds nothing but replies that were stopped for failing."""
    return bool(study.get(_KIND, config) == "stopped")


def make_way(study: Study, wanted: Configuration) -> None:
    """After a stop the user mends the command, and should not have to name another study for it."""
    stored = stored_configurations(study).get(wanted.name) if was_stopped(study, wanted.name) else None
    if stored and as_json((stored.settings, stored.recipe)) != as_json((wanted.settings, wanted.recipe)):
        set_aside(study, stored)
        study.put(_KIND, wanted.name, "open")


class Look:
    """It is taken once for a configuration. The same command again goes on."""

    def __init__(
        self, study: Study, config: str, check: str | None, *, wanted: bool, independent: bool
    ) -> None:
        self._study, self._config, self._check, self._independent = study, config, check, independent
        state = study.get(_KIND, config)
        self._open = wanted and (state == "open" or (state is None and not study.has_calls(config)))
        if self._open or state == "stopped":
            study.put(_KIND, config, "open" if self._open else "over")
        self._seen = self._right = self._capped = 0
        self._misses: list[Miss] = []
        self._failing = self._stopped = False

    def see(self, call: GradedCall) -> None:
        passed = call.checks.get(self._check or next(iter(call.checks), ""))
        is_early = self._independent or call.step <= _STEPS_OF_A_JOB
        if not self._open or call.kind != "step" or passed is None or not is_early:
            return
        self._seen += 1
        self._right += passed
        self._capped += call.capped
        if not passed and call.miss and len(self._misses) < _SHOWN:
            self._misses.append(call.miss)
        if self._right > MOST_RIGHT or self._seen == REPLIES:
            self._open, self._failing = False, self._right <= MOST_RIGHT
            self._study.put(_KIND, self._config, "over")

    def before(self, model: Model) -> Model:
        """Once the look has failed, it sends no more. Calls in flight end, and are stored."""

        async def unless_failing(request: Request) -> Reply:
            if self._failing:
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
            raise CannotFinish(
                f"Stopped early: {self._finding()}\nIf they are right, mend --grader, --prompt or --system. "
                "If the model is this weak, the same command again carries on.",
                "nearly_all_wrong",
            )

    @property
    def warnings(self) -> list[Caveat]:
        """For a job that ended before it could be stopped."""
        all_wrong = self._seen >= _FEWEST_TO_WARN and not self._right
        return [Caveat("nearly_all_wrong", f"Check the grading: {self._finding()}")] * (
            self._failing or all_wrong
        )

    def _finding(self) -> str:
        lines = [f"{self._seen - self._right} of the first {self._seen} replies failed."]
        if 2 * self._capped > self._seen:
            lines[0] += " Most were cut off, so raise --max-output-tokens."
        for miss in self._misses:
            shown = {"Input": miss.input, "Reply": miss.reply, "Target": miss.target}
            lines += [
                "",
                *(
                    f"  {name + ':':7} {' '.join(text.split())}"
                    for name, text in shown.items()
                    if text or name == "Reply"
                ),
            ]
        return "\n".join([*lines, ""])
