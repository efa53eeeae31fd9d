"""The options of `trial`. It must be able to make the same choice as `plan`."""

from handofftax.app.api.options import TrialOptions
from handofftax.app.api.plan_options import ChoiceOptions


class TrialChoiceOptions(TrialOptions, ChoiceOptions, total=False):
    pass
