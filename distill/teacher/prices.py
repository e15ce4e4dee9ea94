"""A hosted model's price, from the list that is bundled with genai-prices. Nothing is fetched."""

from typing import Any

from distill.core.money import Price
from distill.teacher.api import Api

_MILLION = 10**6
_SAMPLE = 1000  # tokens: few enough to lie in the lowest tier, as our requests do


def listed_price(url: str, api: Api, model: str) -> Price | None:
    places: list[dict[str, Any]] = [{"provider_api_url": f"{url}/"}] if url.startswith("https://") else []
    for place in places + ([{"provider_id": api.prices}] if api.prices else []):
        from genai_prices import Usage, calc_price

        prompt, completion = Usage(input_tokens=_SAMPLE), Usage(output_tokens=_SAMPLE)
        cached = Usage(input_tokens=_SAMPLE, cache_read_tokens=_SAMPLE)
        try:
            found = [
                calc_price(usage, model.removeprefix("models/"), **place) for usage in (prompt, completion, cached)
            ]
        except LookupError as error:
            if "find model" in str(error):  # the host is known, and another's price would be a guess
                return None
        else:
            return Price.model_validate([float(each.total_price * _MILLION / _SAMPLE) for each in found])
    return None
