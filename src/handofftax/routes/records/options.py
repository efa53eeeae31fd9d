"""The options of `advise` on a file of records."""

from typing import Annotated

from handofftax.options.shared import ChoiceOptions, GoalOptions, SetupOptions, SourceOptions


class RecordOptions(SourceOptions, SetupOptions, ChoiceOptions):
    objective: Annotated[str | None, GoalOptions.flags()["objective"]] = None
