"""Computes the cost of a turn. Unknown costs are overestimated, so that cost limits hold."""

import logging
import math
import threading
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from handrail.errors import HandrailError

_log = logging.getLogger("handrail")

# English prose takes about four bytes a token, so this overestimates.
_BYTES_PER_TOKEN = 3
_MILLION = 1_000_000


@dataclass(frozen=True)
class Price:
    """US dollars per million `input` and `output` tokens. Raises `HandrailError` unless both are
    finite and non-negative.
    """

    input: Decimal
    output: Decimal

    def __post_init__(self) -> None:
        for field in ("input", "output"):
            value = getattr(self, field)
            try:
                dollars = Decimal(str(value))
            except InvalidOperation:
                dollars = Decimal("NaN")
            if not dollars.is_finite() or dollars < 0:
                raise HandrailError(
                    f"The {field} price is {value}. "
                    "Give US dollars per million tokens, as a number of zero or more."
                )
            object.__setattr__(self, field, dollars)


FALLBACK_PRICE = Price(input=Decimal(30), output=Decimal(150))


@dataclass(frozen=True)
class Usage:
    """Token counts, with 0 for one that wasn't reported. `input` includes the cached tokens."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def estimate_missing_counts(self, request_bytes: int, reply_bytes: int) -> "Usage":
        """Return a copy with zero counts estimated from `request_bytes` and `reply_bytes`."""
        input_tokens = self.input or math.ceil(request_bytes / _BYTES_PER_TOKEN)
        output_tokens = self.output or math.ceil(reply_bytes / _BYTES_PER_TOKEN)
        if self.cache_read + self.cache_write > self.input:
            return Usage(input_tokens, output_tokens)
        return Usage(input_tokens, output_tokens, self.cache_read, self.cache_write)


def get_token_count(usage: object, *path: str) -> int:
    """Return the count at `path` in a provider's `usage` object, or 0 if absent or invalid."""
    for key in path:
        usage = usage.get(key) if isinstance(usage, dict) else None
    return usage if type(usage) is int and usage > 0 else 0


class CostMeter:
    """Prices the turns of `model` at `price`, or else at its listed price at `base_url`."""

    def __init__(self, model: str, base_url: str, price: Price | None) -> None:
        self._model = model
        self._base_url = base_url
        self._price = price
        self._first_warning = threading.Lock()

    def compute_cost(self, usage: Usage) -> Decimal:
        """Return the cost of `usage` in US dollars, at `FALLBACK_PRICE` if no price is known."""
        if self._price is not None:
            return _apply_price(self._price, usage)
        # A listed price of zero counts as unknown, because it would disable cost limits.
        if listed_cost := self._find_listed_cost(usage):
            return listed_cost
        if self._first_warning.acquire(blocking=False):
            _log.warning(
                "No price is known for the model %s, so cost limits count it at a deliberately "
                "high $%s for input and $%s for output per million tokens. "
                "Set `agent.price: {input: .., output: ..}` in the policy.",
                self._model,
                FALLBACK_PRICE.input,
                FALLBACK_PRICE.output,
            )
        return _apply_price(FALLBACK_PRICE, usage)

    def _find_listed_cost(self, usage: Usage) -> Decimal | None:
        import genai_prices

        tokens = genai_prices.Usage(
            input_tokens=usage.input,
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
        )
        # The host's own price first. Behind a proxy, only the model name identifies the vendor.
        for url in (self._base_url, None):
            with suppress(LookupError, ValueError):
                calculation = genai_prices.calc_price(tokens, self._model, provider_api_url=url)
                return calculation.total_price
        return None


def _apply_price(price: Price, usage: Usage) -> Decimal:
    return (price.input * usage.input + price.output * usage.output) / _MILLION
