"""Decides whether an amount can be derived from the source amounts other than by chance.

Given enough operands, some sum equals any target. Derivations are therefore tried from the smallest
result set to the largest, and a match counts only while few amounts near the target are also
derivable.
"""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import accumulate, chain, combinations, product

from handrail.agent.grounding.index import is_in_range, round_to_cents, truncate_index

# A simple derivation with at most this many results skips the test for chance matches.
_MAX_SIMPLE_RESULTS = 20
_NEIGHBOUR_COUNT = 40
_MAX_DERIVABLE_NEIGHBOURS = 2
_MAX_INDEX_LENGTH = 6000
_ROUND_STEPS = (100_000, 10_000, 1000, 100, 50, 10)

Amounts = Sequence[Decimal]


class DerivationSearch:
    """Derives amounts from the indexes of a conversation and its prompt, newest operands first."""

    def __init__(self, recent_index: str, prompt_index: str) -> None:
        self._lines = truncate_index(recent_index, _MAX_INDEX_LENGTH).splitlines()[::-1]
        terms = " ".join(self._lines).split()
        prompt_terms = truncate_index(prompt_index, _MAX_INDEX_LENGTH).split()
        self._amounts = _select_latest("$", terms, 24)
        self._prompt_amounts = _select_latest("$", prompt_terms, 8)
        self._counts = _select_latest("x", terms, 3)
        self._percents = [*_select_latest("%", terms, 2), *_select_latest("%", prompt_terms, 3)]
        # A difference is zero only if the same amount occurs twice.
        amount_terms = [term for term in terms if term[0] == "$"][:24]
        self._has_duplicates = len(set(amount_terms)) < len(amount_terms)

    def is_derivable(
        self, target: Decimal, reply_amounts: Amounts, counts: Amounts, percents: Amounts
    ) -> bool:
        """Whether `target` is derivable, given `reply_amounts`, `counts` and `percents`."""
        if not target:
            return self._has_duplicates
        derivable: set[Decimal] = set()
        for is_simple, derivation in self._generate_derivations(reply_amounts, counts, percents):
            results = {round_to_cents(abs(result)) for result in derivation if is_in_range(result)}
            derivable |= results
            is_small = is_simple and len(results) <= _MAX_SIMPLE_RESULTS
            if target in results and (is_small or _has_low_collision_rate(target, derivable)):
                return True
        return False

    def _generate_derivations(
        self, reply_amounts: Amounts, reply_counts: Amounts, reply_percents: Amounts
    ) -> Iterator[tuple[bool, Iterable[Decimal]]]:
        """Yield whether each derivation is simple, and its results."""
        amounts, counts = self._amounts, [*dict.fromkeys([*reply_counts[:2], *self._counts])]
        # Percentages must come from a source, except for 50.
        percents = [*self._percents, *(percent for percent in reply_percents if percent == 50)]
        yield True, [*_compute_pairs(reply_amounts[:4]), *accumulate(reply_amounts[:8])]
        yield True, _compute_multiples(reply_amounts[:4], counts)
        yield True, _compute_pairs(amounts[:5])
        yield True, _compute_multiples(amounts[:6], counts[:3])
        yield True, self._compute_grand_totals()
        yield True, (max(amounts[:5]) - part for part in amounts[:10])
        yield True, _compute_percentages([*reply_amounts[:2], *amounts[:1]], percents[:2])
        operands = product(amounts[:2], self._prompt_amounts[:4])
        yield True, (result for a, b in operands for result in (a + b, a - b))
        yield True, _compute_multiples(self._prompt_amounts[:4], counts[:3])
        yield len(amounts) <= 3, _compute_multiples([a for a in amounts[:3] if a > 20], range(2, 6))
        yield False, (a / n for a, n in product([*reply_amounts[:2], *amounts[:3]], counts[:3]))
        yield False, _compute_signed_sums(reply_amounts[:5], (0, 1, -1))
        rows = (_select_latest("$", line.split(), 6) for line in self._lines[:100])
        yield True, chain.from_iterable(map(_compute_pairs, rows))
        yield False, _compute_multiples(amounts, counts)
        yield False, _compute_percentages(amounts[:8], percents)
        yield False, _compute_signed_sums(amounts[:8], (0, 1))
        yield False, _compute_signed_sums(amounts[:5], (0, 1, -1))
        yield False, _compute_pairs([*reply_amounts[:2], *amounts[:16], *self._prompt_amounts])
        # 10 is excluded: that multiple is more often a misplaced decimal point.
        yield False, _compute_multiples(amounts[:8], [*range(2, 10), 12])

    def _compute_grand_totals(self) -> Iterator[Decimal]:
        """Yield the sum of the latest record's amounts, then with each one as a discount."""
        rows = (_select_latest("$", line.split(), 6) for line in self._lines[:3])
        if row := next((row for row in rows if len(row) > 2), None):
            yield sum(row, Decimal(0))
            yield from (sum(row) - 2 * deduction for deduction in row)


def _select_latest(prefix: str, terms: list[str], max_count: int) -> list[Decimal]:
    distinct = dict.fromkeys(term for term in terms if term[0] == prefix and term[1:] != "0")
    return [Decimal(term[1:]) for term in list(distinct)[:max_count]]


def _compute_pairs(amounts: Amounts) -> Iterator[Decimal]:
    for a, b in combinations(amounts, 2):
        yield from (a + b, a - b)


def _compute_multiples(amounts: Amounts, counts: Iterable[Decimal | int]) -> Iterator[Decimal]:
    return (amount * count for amount, count in product(amounts, counts))


def _compute_percentages(amounts: Amounts, percents: Amounts) -> Iterator[Decimal]:
    for amount, percent in product(amounts, percents):
        if is_in_range(share := amount * percent / 100):
            yield from (share, amount - round_to_cents(share), amount + share, amount - share)


def _compute_signed_sums(amounts: Amounts, signs: Sequence[int]) -> list[Decimal]:
    sums = [Decimal(0)]
    for amount in amounts:
        sums = [subtotal + sign * amount for subtotal in sums for sign in signs]
    return sums


def _has_low_collision_rate(target: Decimal, derivable: set[Decimal]) -> bool:
    """Return whether few neighbours of `target`, with equal cents or roundness, are derivable."""
    round_steps = (step for step in _ROUND_STEPS if target % step == 0 and step * 10 <= target)
    step = next(round_steps, 5 if target % 5 == 0 else 1)
    lower_count = min(int(target / step), _NEIGHBOUR_COUNT // 2)
    offsets = range(-lower_count, _NEIGHBOUR_COUNT - lower_count + 1)
    neighbours = (target + step * offset for offset in offsets if offset)
    return sum(amount in derivable for amount in neighbours if amount) <= _MAX_DERIVABLE_NEIGHBOURS
