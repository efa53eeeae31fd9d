"""The budget to suggest for a replay, from the size of the runs alone."""

from decimal import ROUND_UP, Context

from handofftax.core.prices import lookup
from handofftax.routes.transcripts.replay.design import FEWEST_RUNS, LOOKAHEAD

_CUTS = 2 * FEWEST_RUNS
_WHOLE_PROMPTS = 1 + LOOKAHEAD + 3 + LOOKAHEAD / 2
"""The whole prompts at one cut: one to fill the cache, the actions, three notes, and actions after
masking."""
_SHORT_PROMPTS, _SHORT_TOKENS = 3 * LOOKAHEAD, 5000
_OUTPUT_TOKENS = 12_000


def budget_to_answer(model: str, mean_load: float) -> str:
    """Return a value for `--budget` that replays enough cuts to show an effect, even with no prompt cache.

    It is in dollars if the model has a list price, and otherwise in tokens.
    """
    if prices := lookup(model):
        prompts = _WHOLE_PROMPTS * prices.cost(mean_load, 0.0)
        rest = _SHORT_PROMPTS * prices.cost(float(_SHORT_TOKENS), _OUTPUT_TOKENS / _SHORT_PROMPTS)
        return f"{_rounded_up(_CUTS * (prompts + rest))}usd"
    tokens = _WHOLE_PROMPTS * mean_load + _SHORT_PROMPTS * _SHORT_TOKENS + _OUTPUT_TOKENS
    return f"{_rounded_up(_CUTS * tokens / 1e6)}M"


def _rounded_up(amount: float) -> int:
    return int(Context(prec=2, rounding=ROUND_UP).create_decimal(max(amount, 1.0)).to_integral(ROUND_UP))
