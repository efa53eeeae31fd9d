"""What calls cost. An unknown price is None, never zero."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.numbers import parse_number

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Tokens = TypeVar("Tokens", float, "NDArray[np.float64]")

MILLION = 1_000_000
_AN_HOUR = 2.0
"""What a write that the cache keeps for an hour costs, in inputs. Only Anthropic sells one."""
_RATES = ("input", "output", "cache_read", "cache_write")
_YOURS = "your prices"
_UNLISTED = ("local", "ollama", "sim")
_USUAL_CACHE_RATES = {"cache_read": 0.1, "cache_write": 1.25}
"""The rates are multiples of the input rate."""
_STANDARD_SERVICE = ("default", "standard", "auto")
_SERVICE_WORD = r"[a-z][a-z_-]{0,19}"
_WITH_SERVICE = re.compile(rf"(.*) \(({_SERVICE_WORD}(?:, {_SERVICE_WORD})*)\)", re.DOTALL)
_SURCHARGES = {"us": (r"claude", 1.1), "fast": (r"claude-opus-4-[67]", 6.0)}
"""Anthropic's surcharges that genai-prices does not list: the models, and the multiple of every rate."""
_SHORTEST_CACHED = {
    r"claude-(haiku-4-5|opus-4-[56])|gemini-(3-pro|3\.[1-9]|4)": 4096,
    r"claude-(3(-5)?-haiku|sonnet-4-6)|gemini-2\.5": 2048,
}
"""The models whose cache needs a longer prompt than is usual. genai-prices does not list that either."""
_FORM = (
    "Give dollars per million tokens, as '3,15' or 'input=3,output=15,cache_read=0.3,cache_write=3.75'. "
    "A long-context tier follows a semicolon: ';above=200k,input=6,output=22.5'."
)


class Rates(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Prices in dollars per million tokens.

    Where a cache rate is None, such tokens cost what other input does.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name in _RATES:
            rate = getattr(self, name)
            if rate is not None and not (math.isfinite(rate) and rate >= 0):
                raise BadInput(f"The {name} price must be a number of at least 0, not {rate!r}.")

    def dollars(
        self, plain: Tokens, read: Tokens, written: Tokens, output: Tokens, for_an_hour: Any = None
    ) -> Tokens:
        """Return the cost of these tokens. `for_an_hour` is a part of `written`."""
        from_cache = read * (self.input if self.cache_read is None else self.cache_read)
        to_cache = written * (self.input if self.cache_write is None else self.cache_write)
        if for_an_hour is not None and self.cache_write is not None:
            to_cache = to_cache + for_an_hour * (_AN_HOUR * self.input - self.cache_write)
        return (plain * self.input + from_cache + to_cache + output * self.output) / MILLION


class Tier(Rates, frozen=True, kw_only=True):
    """The rates for every token of a call whose prompt is longer than `above`."""

    above: int


class Prices(Rates, frozen=True, kw_only=True):
    """A model's rates, with its long-context tiers in rising order."""

    tiers: tuple[Tier, ...] = ()
    per_call: float = 0.0
    """Dollars, whatever the call's size."""
    shortest_cached: int = 0
    """The shortest prompt that the model's cache holds, where that is longer than is usual."""
    source: str = _YOURS

    def __post_init__(self) -> None:
        super().__post_init__()
        starts = [tier.above for tier in self.tiers]
        if starts != sorted(set(starts)):
            raise BadInput(f"Price tiers must start at rising sizes, not at {starts}.")

    def cost(
        self,
        prompt_tokens: Tokens,
        output_tokens: Tokens,
        cached_tokens: Tokens | None = None,
        cache_write_tokens: Tokens | None = None,
        cache_write_1h_tokens: Tokens | None = None,
    ) -> Tokens:
        """Return the dollars for one call, or for each of an array.

        The prompt includes what is read or written.
        """
        read = _at_most(cached_tokens, prompt_tokens)
        written = _at_most(cache_write_tokens, prompt_tokens - read)
        tokens = (prompt_tokens - read - written, read, written, output_tokens, cache_write_1h_tokens)
        usd = self.dollars(*tokens)
        for tier in self.tiers:
            usd = usd * (prompt_tokens <= tier.above) + tier.dollars(*tokens) * (prompt_tokens > tier.above)
        return self.per_call + usd

    def with_cache_rates(self, listed: Prices | None) -> Prices:
        """Return these prices with each missing cache rate in proportion to the input rate.

        The proportion is that of the model's `listed` price, or the usual one if it has none.
        """
        shares: dict[str, float] = _USUAL_CACHE_RATES
        if listed and listed.input:
            known = ((name, getattr(listed, name)) for name in shares)
            shares = {name: rate / listed.input for name, rate in known if rate is not None}

        def missing(rates: Rates) -> dict[str, float]:
            return {name: rates.input * by for name, by in shares.items() if getattr(rates, name) is None}

        tiers = tuple(replace(tier, **missing(tier)) for tier in self.tiers)
        return replace(self, **missing(self), tiers=tiers, shortest_cached=(listed or self).shortest_cached)

    @property
    def cache_caveats(self) -> list[Caveat]:
        """The warnings for a result in which tokens were read from the cache, or would be."""
        if self.cache_read is not None or self.source != _YOURS or not self.input:
            return []
        message = (
            "Your prices have no cache rate, so cached tokens are charged in full, which overstates both "
            "the cost and what a shorter prompt saves. Most providers charge a tenth: --prices "
            f"{self.input:g},{self.output:g},cache_read={self.input / 10:g}"
        )
        return [Caveat("no_cache_price", message)]

    def worst_cost(self, prompt_tokens: float, output_tokens: float) -> float:
        """Return the most that a call of at most this size can cost, however the cache treats it."""
        reachable = (self, *(tier for tier in self.tiers if prompt_tokens > tier.above))
        treated = ((prompt_tokens, 0, 0), (0, prompt_tokens, 0), (0, 0, prompt_tokens))
        return self.per_call + max(
            rates.dollars(plain, read, written, output_tokens)
            for rates in reachable
            for plain, read, written in treated
        )


def _at_most(tokens: Tokens | None, most: Tokens) -> Tokens:
    """Return the smaller of the two, in arithmetic that serves numbers and arrays alike."""
    return 0 * most if tokens is None else tokens * (tokens <= most) + most * (tokens > most)


def parse(text: str) -> Prices:
    """Read `--prices`. Where a tier names none, cache rates rise with the input rate, and output stays."""
    first, *later = (_fields(part, text) for part in text.strip().rstrip(";").split(";"))
    if "above" in first or not {"input", "output"} <= first.keys():
        raise BadInput(f"Prices must begin with an input and an output rate, unlike {text!r}. {_FORM}")
    tiers = []
    for given in later:
        if not {"above", "input"} <= given.keys():
            raise BadInput(f"Each price tier needs 'above' and an input rate, unlike {text!r}. {_FORM}")
        rise = given["input"] / first["input"] if first["input"] else 1.0
        rates = {name: rate * (1 if name == "output" else rise) for name, rate in first.items()} | given
        tiers.append(Tier(above=int(rates.pop("above")), **rates))
    return Prices(**{name: first.get(name) for name in _RATES}, tiers=tuple(tiers))  # type: ignore[arg-type]


def _fields(part: str, whole: str) -> dict[str, float]:
    found: dict[str, float] = {}
    unnamed = iter(_RATES)
    # A comma inside "above=200,000" groups digits; any other separates rates.
    ungrouped = re.sub(r"above\s*=\s*\d{1,3}(,\d{3})+\b", lambda size: size[0].replace(",", ""), part)
    for item in ungrouped.split(","):
        name, _, value = item.rpartition("=")
        name = name.strip().lower().replace("-", "_") or next(unnamed, "")
        if name not in (*_RATES, "above") or name in found:
            raise BadInput(f"Cannot place {item.strip()!r} in the prices {whole!r}. {_FORM}")
        try:
            found[name] = parse_number(value) if name == "above" else float(value.strip().lstrip("$"))
        except ValueError:
            raise BadInput(f"{value.strip()!r} in the prices {whole!r} is not a number. {_FORM}") from None
    return found


def with_service(model: str, *service: object) -> str:
    """Return the name under which a call is billed, such as `gpt-5.5 (priority)`.

    `service` holds what a transcript logs of the call's speed, service tier and region.
    """
    words = [
        word
        for word in service
        if isinstance(word, str) and word not in _STANDARD_SERVICE and re.fullmatch(_SERVICE_WORD, word)
    ]
    return f"{model} ({', '.join(words)})" if model and words else model


def split_service(name: str) -> tuple[str, list[str]]:
    """Return the model and the service words that `with_service` joined."""
    found = _WITH_SERVICE.fullmatch(name)
    return (found[1], found[2].split(", ")) if found else (name, [])


def lookup(model_name: str, base_url: str | None = None, service: Sequence[str] = ()) -> Prices | None:
    """Return the list price of `provider/NAME` in the data that genai-prices ships. No network is used.

    A `base_url` of a known host (OpenRouter, Groq, ...) gives that host's price. The result is None if the
    price of any word in `service`, such as `fast` or `priority`, is unknown.
    """
    listed = _listed(model_name, base_url)
    if listed is None:
        return None
    provider, model = listed
    today = datetime.now(UTC)
    context: dict[str, str] = {}
    surcharge = 1.0
    for word in service:
        variants = (each.when for each in model.price_variants or () if word in each.when.values())
        if variant := next(variants, None):
            context |= variant
        elif word in _SURCHARGES and re.search(_SURCHARGES[word][0], model.id):
            surcharge *= _SURCHARGES[word][1]
        else:
            return None
    # Some hosts are cheaper at night. A ceiling must hold at any hour, so take the most expensive.
    hourly = (model.get_prices(today.replace(hour=hour), context) for hour in range(24))
    price = max(hourly, key=lambda price: _rate(price.input_mtok, 0) or 0.0)
    published = {name: getattr(price, f"{name}_mtok") for name in _RATES}
    if published["input"] is None or published["output"] is None:
        return None

    def above(size: int) -> dict[str, Any]:
        rates = {name: _rate(rate, size) for name, rate in published.items()}
        return {name: rate and rate * surcharge for name, rate in rates.items()}

    starts = sorted({tier.start for rate in published.values() for tier in getattr(rate, "tiers", ())})
    return Prices(
        **above(0),
        tiers=tuple(Tier(above=start, **above(start)) for start in starts if start),
        per_call=(_rate(price.requests_kcount, 0) or 0.0) / 1000,
        shortest_cached=next((n for names, n in _SHORTEST_CACHED.items() if re.search(names, model.id)), 0),
        source=f"{provider.name}'s list price for {with_service(model.id, *service)}",
    )


def stated_or_listed(stated: Prices | None, model_name: str, base_url: str | None = None) -> Prices | None:
    """Return the user's prices, with missing cache rates in the model's proportions, or else the list price.

    For an unlisted model no discount is guessed, since these prices hold a budget.
    """
    return stated_or_known(stated, lookup(model_name, base_url))


def stated_or_known(stated: Prices | None, known: Prices | None) -> Prices | None:
    """Return the stated prices with their cache rates completed from the known ones, or else those."""
    return stated.with_cache_rates(known) if stated and known else stated or known


def listed_window(model_name: str, base_url: str | None = None) -> int | None:
    """Return the context window that the price list gives for this model."""
    listed = _listed(model_name, base_url)
    return listed[1].context_window if listed else None


@cache
def _listed(model_name: str, base_url: str | None) -> tuple[Any, Any] | None:
    protocol, _, name = model_name.partition("/")
    if protocol in _UNLISTED or not name:
        return None
    from genai_prices import Usage, calc_price

    hosts: list[dict[str, Any]] = [{"provider_api_url": base_url}] if base_url else []
    for host in [*hosts, {"provider_id": protocol.removesuffix("-responses")}]:
        try:
            found = calc_price(Usage(), name, **host)
        except LookupError:
            continue
        return found.provider, found.model
    return None


def _rate(published: Any, above: int) -> float | None:
    """Return one rate of genai-prices, plain or tiered, for prompts just longer than `above`."""
    if published is None:
        return None
    reached = [tier.price for tier in getattr(published, "tiers", ()) if tier.start <= above]
    return float(reached[-1] if reached else getattr(published, "base", published))
