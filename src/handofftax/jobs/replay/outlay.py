"""What a replay would cost, found by replaying to a stand-in that only counts."""

from dataclasses import replace

import numpy as np

from handofftax.core.calls import CallKey, Reply, Request
from handofftax.core.messages import estimate_tokens
from handofftax.core.prices import Prices
from handofftax.core.usage import Usage
from handofftax.inference.bill import USUAL_CACHE, Calls, Tariff, bill
from handofftax.jobs.dry_run import as_dry_run, total_of
from handofftax.jobs.replay.cuts import CutReplay
from handofftax.jobs.replay.design import ReplayDesign
from handofftax.jobs.results import DryRun


class _StandIn:
    """Each action is as long as the recorded one, and each note fills its allowance."""

    def __init__(self) -> None:
        self._calls: dict[CallKey, tuple[int, int, int]] = {}
        self._sent: dict[int, int] = {}
        """The load of each prompt, by its hash. Some providers cache only where a prompt ended."""

    async def __call__(self, request: Request) -> Reply:
        assert request.tag is not None
        is_note = request.key.kind == "note"
        text = "word" * (request.tag.note_tokens or 1) if is_note else request.tag.right
        usage = Usage(request.estimated_load, estimate_tokens(text))
        start, seen = hash((request.model, bool(request.tools))), 0
        for message in request.messages:
            start = hash((start, message.digest))
            seen = self._sent.get(start, seen)
        self._sent[start] = usage.prompt_tokens
        self._calls.setdefault(request.key, (usage.prompt_tokens, usage.output_tokens, seen))
        return Reply(text=text, usage=usage)

    @property
    def calls(self) -> Calls:
        return Calls(*np.array(list(self._calls.values())).T)


async def replay_calls(design: ReplayDesign) -> Calls:
    """Of every cut, with no way dropped. The stand-in is never cut off, so it needs no cap."""
    stand_in = _StandIn()
    for number, cuts in design.cuts.items():
        for cut in cuts:
            await CutReplay(design, number, cut, stand_in, 1).run(design.ways)
    return stand_in.calls


def cached_usd(calls: Calls, prices: Prices) -> float:
    return float(bill([calls], Tariff.of(prices, USUAL_CACHE)).total().usd or 0)


async def replay_outlay(design: ReplayDesign, prices: Prices | None) -> DryRun:
    calls, cuts = await replay_calls(design), sum(map(len, design.cuts.values()))
    remark = (
        f"That is all {cuts:,} cuts of {len(design.cuts):,} runs, each handed off in {len(design.ways)} "
        "ways. A replay stops sooner if its answer is sharp or its budget is spent."
    )
    if prices:
        cached = cached_usd(calls, prices)
        remark += f" With a prompt cache, about ${cached:,.2f}, or ${cached / cuts:,.2f} a cut."
    return replace(as_dry_run(total_of([calls], prices)), remark=remark)
