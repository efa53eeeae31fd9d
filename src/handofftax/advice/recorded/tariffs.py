"""What recorded calls cost, and how the cache would treat them at other sizes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from handofftax.advice.bill import USUAL_CACHE, Bill, Calls, PromptCache, Tariff, bill
from handofftax.advice.profile import Flags, Floats, Ints
from handofftax.advice.recorded.steps import Steps
from handofftax.core import prices as price_list
from handofftax.core.caveats import Caveat
from handofftax.core.prices import Prices
from handofftax.data.files.table import Column
from handofftax.data.readers.runs import ExtraPrompts, Runs
from handofftax.data.readers.selection import listed

_MAKERS = ("openai", "anthropic", "google", "deepseek", "mistral", "x-ai")
_OWN_MACHINE = re.compile(
    r"(local|oss|ollama(_chat)?|lm[-_]?studio|llama[-_.]?(cpp|server)|(hosted_)?vllm|mlx)[/:]|.*:\d[\d.x]*b\b",
    re.IGNORECASE,
)
"""A server that users run themselves, or a name with Ollama's tag for a size. Neither has a list price."""
_BEDROCK = re.compile(r"(amazon-)?bedrock|(.*/)?([a-z-]{2,6}\.)?anthropic\.")
_MOST_MODELS = 50
_PAUSES = (60, 300, 3600)
"""The lengths of pause that are told apart, in seconds. Caches last five minutes or an hour."""
_STAND_IN = Prices(input=3, output=15, cache_read=0.3, cache_write=3.75)
"""Only its ratios are used. Counting tokens alike would take a cached one for ten times its worth."""
_BY_COUNT = Prices(input=1, output=1)


@dataclass(frozen=True)
class PriceList:
    by_model: dict[str, Prices]
    """The prices of the models that have one."""
    stand_in: Prices

    @property
    def sources(self) -> str | None:
        sources = dict.fromkeys(own.source for own in self.by_model.values())
        if len(sources) > 1:  # One phrase for each maker.
            sources = dict.fromkeys(f"{source.partition(' for ')[0]}s" for source in sources)
        return listed(sources, 3) or None

    def priced(self, models: Column) -> Flags:
        return models.holds(lambda model: str(model) in self.by_model)

    def tariff(self, models: Column, cache: PromptCache) -> Tariff:
        each = [self.by_model.get(str(model), self.stand_in) for model in models.values]
        distinct = list(dict.fromkeys(each))
        places: Ints = np.array([distinct.index(own) for own in each], dtype=np.int64)[models.codes]
        return Tariff(distinct, cache, places)

    def as_logged(self, calls: Runs | ExtraPrompts, *, output: bool = True) -> Bill:
        cached = np.nan_to_num(calls.cached)
        written, hourly = _writes(calls)
        cache = PromptCache(warm=cached, written=written, for_an_hour=hourly)
        return bill([Calls(calls.load, calls.output * output)], self.tariff(calls.model, cache))

    def usd(self, runs: Runs) -> float:
        """Return the cost of those calls that have a price."""
        parts = ((self.as_logged(calls).usd, self.priced(calls.model)) for calls in (runs, runs.extra))
        return sum(float(usd[priced].sum()) for usd, priced in parts if usd is not None)


def price_list_for(runs: Runs, given: Prices | None) -> tuple[PriceList, list[Caveat]]:
    calls = np.bincount(runs.model.codes, minlength=len(runs.model.values))
    models = [str(runs.model.values[n]) for n in np.argsort(-calls, kind="stable") if calls[n]]
    every = list(dict.fromkeys([*models, *map(str, runs.extra.model.values)]))
    published = {model: list_price(model) for model in every[:_MOST_MODELS]}
    found = {model: given.with_cache_rates(published.get(model)) for model in every} if given else published
    any_cached = bool(np.nansum(runs.cached))
    prices = PriceList({m: own for m, own in found.items() if own}, _STAND_IN if any_cached else _BY_COUNT)
    caveats = []
    unnamed = "calls that name no model" if prices.by_model else "the model"
    if unpriced := [model or unnamed for model in every if model not in prices.by_model]:
        share = runs.load[~prices.priced(runs.model)].sum() / runs.load.sum()
        effect = (
            f"dollars leave out {f'{share:.0%}' if share >= 0.01 else 'under 1%'} of the prompt tokens"
            if prices.by_model
            else "bills are in tokens"
        )
        weighed = (
            " Savings take a cached token for a tenth of an input, and an output for five."
            if any_cached
            else ""
        )
        message = (
            f"No price is known for {listed(unpriced, 3)}, so {effect}.{weighed} Give one with --prices."
        )
        caveats.append(Caveat("no_price", message))
    if given and given.input and given.cache_read is None and any_cached:
        if unlisted := [model or "the model" for model in every if not published.get(model)]:
            message = (
                f"Your prices have no cache rate, and none is listed for {listed(unlisted, 3)}, so a cached "
                "token is charged a tenth of an input. To change that, add cache_read= to --prices."
            )
            caveats.append(Caveat("no_cache_price", message))
    elif not given and (standard := [m for m in prices.by_model if not _price_of_service(m)]):
        message = (
            f"No price is known for the service tier of {listed(standard, 3)}, so those calls are billed at "
            "the standard price and may really have cost more. Give their price with --prices."
        )
        caveats.append(Caveat("no_price", message))
    return prices, caveats


def with_assumed_cache(runs: Runs) -> tuple[Runs, list[Caveat]]:
    """Fill in the cached tokens of traces that log none, for models whose provider caches unasked.

    Each prompt is taken to have read the one before it from the cache. Claude caches only on request.
    """
    if not np.isnan(runs.cached).all():
        return runs, []

    def shortest_cached(model: object) -> float:
        own = list_price(str(model))
        if own is None or own.cache_read is None or "claude" in str(model).lower():
            return np.inf
        return max(own.shortest_cached, USUAL_CACHE.shortest)

    if (
        len(runs.model.values) > _MOST_MODELS
        or np.isinf(shortest := runs.model.floats(shortest_cached)).all()
    ):
        return runs, []
    before = np.roll(runs.load, 1)
    follows = ~runs.starts & ~runs.compacted & (before >= shortest) & (before <= runs.load)
    message = (
        "The traces do not say what was cached. This provider caches unasked, so each prompt was taken to "
        "read the one before it from the cache. With no cache, the bill and the savings would be larger."
    )
    return replace(runs, cached=np.where(follows, before, 0.0)), [Caveat("no_cache_counts", message)]


def spellings(model: str) -> Sequence[str]:
    """Return the names under which the price list may hold a model.

    Traces name a model with its provider, with a gateway's name in that place, or with neither.
    """
    model = price_list.split_service(model)[0]
    if not 0 < len(model) < 200 or _OWN_MACHINE.match(model):
        return ()
    name = model.rpartition("/")[2]
    as_given = model if "/" in model else model.replace(":", "/", 1)
    return [
        *([f"aws/{name}"] if _BEDROCK.match(model) else []),
        as_given,
        *(f"{by}/{name}" for by in _MAKERS),
    ]


def list_price(model: str) -> Prices | None:
    """Return the price of the model's service tier, or its standard price if that is unknown."""
    return _price_of_service(model) or _price_of_service(price_list.split_service(model)[0])


def _price_of_service(model: str) -> Prices | None:
    service = price_list.split_service(model)[1]
    return next(filter(None, (price_list.lookup(name, service=service) for name in spellings(model))), None)


def _writes(calls: Runs | ExtraPrompts) -> tuple[Floats, Floats | None]:
    """Return the share of what missed the cache that was written to it, and the share of that kept for an
    hour.
    """
    written = np.minimum(calls.cache_written / np.maximum(calls.load - np.nan_to_num(calls.cached), 1), 1)
    hourly = calls.cache_written_1h / np.maximum(calls.cache_written, 1)
    return written, hourly if hourly.any() else None


def cache_luck(steps: Steps) -> PromptCache:
    """Return how each step fared in the cache. Where a compaction hid that, it is told from the pause."""
    runs = steps.runs
    cached, before = np.nan_to_num(runs.cached), np.roll(runs.load, 1)
    # An expiry leaves the opening, which other runs keep warm. That does not grow with the load.
    opening = steps.openings[steps.run]
    expired = (cached < before / 2) | ((cached <= opening) & (cached < 0.9 * before))
    warm = np.where(runs.starts | steps.falls, cached, np.minimum(cached, opening) * expired)
    reuse, plain = (cached - warm) / before, steps.plain
    pause = np.digitize(np.nan_to_num(np.diff(runs.time, prepend=np.nan)), _PAUSES)
    for length in np.unique(pause[steps.cuts]):
        like, cuts = plain & (pause == length), steps.cuts[pause[steps.cuts] == length]
        # Writing the summary takes a minute or two, which is no pause.
        like = like if length > 1 and like.any() else plain & (pause <= 1)
        reuse[cuts], warm[cuts] = (part[like].sum() / max(like.sum(), 1) for part in (reuse, warm))
    written, hourly = _writes(runs)
    return PromptCache(reuse=reuse, warm=warm, written=written, for_an_hour=hourly)
