"""What tokens cost, by the user's `price` or the provider's published one."""

from dataclasses import dataclass

from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.providers import PROVIDERS, maker_of
from nightcrew.core.state.pins import Model


@dataclass(frozen=True)
class Listing:
    provider: str
    context_window: int | None


def look_up(model: str, provider: str, url: str) -> Listing | None:
    from genai_prices.data_snapshot import get_snapshot

    by_url = provider in PROVIDERS and PROVIDERS[provider].priced_by_url
    seller = None if by_url else maker_of(provider)
    try:
        found, info = get_snapshot().find_provider_model(
            model, None, seller, None if seller else url
        )
    except LookupError:
        return None
    return Listing(found.id, info.context_window)


def priced(model: Model, usage: Spend) -> Spend:
    if price := model.price:
        read = price.input if price.cache_read is None else price.cache_read
        write = price.input if price.cache_write is None else price.cache_write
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

    counts = Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    total = calc_price(counts, model.model, provider_id=model.price_list).total_price
    return usage.but(usd=float(total))


def worst_case(model: Model, input_tokens: int) -> Spend:
    """A reply of the greatest length, to input that is billed in the dearest way."""
    plain = Spend(input_tokens=input_tokens, output_tokens=model.max_output_tokens, turns=1)
    ways = (plain, plain.but(cache_write_tokens=input_tokens))
    return max((priced(model, way) for way in ways), key=lambda spend: spend.usd)
