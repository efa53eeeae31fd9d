"""What a compaction costs, and what a threshold saves, in words."""

from handofftax.advice.recorded.results import Restart, Threshold
from handofftax.core.estimates import Estimate
from handofftax.reporting.numbers import amount, counted, saving


def compaction(restart: Restart, agent: str = "a run") -> str:
    seen = restart.compactions
    source = f"Going by the {counted(seen, 'compaction')} seen" if seen else "By default"
    words = (
        f"{source}, {agent} restarts at {amount(restart.tokens)} tokens, with a summary of about "
        f"{restart.note_tokens:,}."
    )
    reread, regrowth = restart.reread_tokens, restart.regrowth_tokens
    if regrowth.value or reread.value:
        words += f" It then adds about {_tokens(regrowth)} extra tokens"
        if reread == regrowth:
            words += "."
        elif reread.value <= regrowth.value:
            words += f", {_tokens(reread)} of them by reading things again."
        else:
            words += f", although it reads {_tokens(reread)} again, since it reads less that is new."
    if restart.reread_steps:
        words += f" It takes about {restart.reread_steps:g} more steps."
    return words


def _tokens(size: Estimate) -> str:
    spread = "" if size.low == size.high else f" ({amount(size.low or 0)} to {amount(size.high or 0)})"
    return amount(size.value) + spread


def row_saving(row: Threshold) -> str:
    return "too low" if row.too_low else saving(row.estimate)
