"""What tokens cost, by the user's `price` or the provider's published one."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.providers import PROVIDERS, maker_of
from nightcrew.core.state.pins import Model

_ROUTING = re.compile(r":(nitro|floor|exacto|online)$")
"""OpenRouter's suffixes that choose how a model is served, and not which."""
_LONG_WRITE = 2
"""Claude's hour-long cache costs this many times its input. Not every price list has that rate."""


@dataclass(frozen=True)
class Listing:
    provider: str
    context_window: int | None
    step: int | None
    """The size of a request above which all of its tokens cost more."""


def look_up(model: str, provider: str, url: str) -> Listing | None:
    from genai_prices.data_snapshot import get_snapshot

    by_url = provider in PROVIDERS and not PROVIDERS[provider].native
    seller = None if by_url else maker_of(provider)
    try:
        found, info = get_snapshot().find_provider_model(
            _ROUTING.sub("", model), None, seller, None if seller else url
        )
    except LookupError:
        return None
    prices = vars(info.get_prices(datetime.now(UTC))).values()
    steps = [tier.start for price in prices for tier in getattr(price, "tiers", ())]
    return Listing(found.id, info.context_window, min(steps, default=None))


def priced(model: Model, usage: Spend, long_cache: bool = False) -> Spend:
    """With `long_cache`, what the call wrote to the cache stays for an hour."""
    at_api = at_api_prices(model, usage, long_cache)
    return usage.but(equivalent_usd=at_api.usd) if model.subscription else at_api


def at_api_prices(model: Model, usage: Spend, long_cache: bool = False) -> Spend:
    if usage.usd and not model.price:  # The provider has said what it charged.
        return usage
    if price := model.price:
        read = price.input if price.cache_read is None else price.cache_read
        write = price.input if price.cache_write is None else price.cache_write
        write = max(write, _LONG_WRITE * price.input) if long_cache else write
        plain = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        millions = (
            plain * price.input
            + usage.cache_read_tokens * read
            + usage.cache_write_tokens * write
            + usage.output_tokens * price.output
        )
        return usage.but(usd=millions / 1e6)
    if model.price_list is None:
        return usage.but(unpriced=usage.tokens > 0)

    from genai_prices import Usage, calc_price
    from genai_prices.types import calc_unit_price

    counts = Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    listed = calc_price(counts, _ROUTING.sub("", model.model), provider_id=model.price_list)
    total, rates = listed.total_price, listed.model_price
    if long_cache:
        as_input, as_written = (
            calc_unit_price(rate, usage.cache_write_tokens, usage.input_tokens, 1_000_000)
            for rate in (rates.input_mtok, rates.cache_write_mtok or rates.input_mtok)
        )
        total += _LONG_WRITE * as_input - as_written
    return usage.but(usd=float(total))


def worst_case(model: Model, input_tokens: int, long_cache: bool = False) -> Spend:
    """A reply of the greatest length, to input that is billed in the dearest way."""
    plain = Spend(input_tokens=input_tokens, output_tokens=model.max_output_tokens, turns=1)
    ways = (plain, plain.but(cache_write_tokens=input_tokens))
    return max((priced(model, way, long_cache) for way in ways), key=lambda spend: spend.usd)
