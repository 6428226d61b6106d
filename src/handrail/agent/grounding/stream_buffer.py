"""Streams a turn's text, buffering each date and amount until it is verified."""

import re

from handrail.agent.grounding import extraction
from handrail.agent.grounding.check import GroundingCheck
from handrail.agent.grounding.extraction import SHORT_WEEKDAYS, WEEKDAYS, ExtractedFigures
from handrail.agent.models.protocol import OnText
from handrail.text import numbers
from handrail.text.dates import ENGLISH_MONTHS, ORDINAL_DAYS
from handrail.text.numbers import NUMBER_WORDS, WORD, find_numerals

# How many later characters can change a number's meaning: `2 millones de dólares`.
_LOOKAHEAD_LENGTH = 40
# How many emitted characters are kept as context: `3 nights at`, `your total is`.
_CONTEXT_LENGTH = 120
# Each check parses the context again, so checks become less frequent after this many.
_MAX_EAGER_CHECKS = 50
_MAX_BATCH_PADDING = 500
_START_WORDS = frozenset(
    (*NUMBER_WORDS, *ORDINAL_DAYS, *ENGLISH_MONTHS, *WEEKDAYS, *SHORT_WEEKDAYS, "half")
)
_START_WORD_PREFIXES = frozenset(
    word[:length] for word in _START_WORDS for length in range(1, len(word) + 1)
)
_TOKEN = re.compile(rf"\d|{WORD.pattern}|[^\w\s]")


class StreamBuffer:
    """Forwards streamed text to `on_text`, delaying each figure until `check` has verified it."""

    def __init__(self, check: GroundingCheck, on_text: OnText) -> None:
        self._check = check
        self._on_text = on_text
        self._context = ""
        self._buffer = ""
        self._chunks: list[str] = []
        self._length_until_check = 0
        self._check_count = 0
        # After a failure, nothing more is emitted unless the complete text passes.
        self._is_stopped = False

    def add_chunk(self, text: str) -> None:
        """Buffer the chunk `text`, and emit the prefix that has no unverified figure."""
        self._chunks.append(text)
        if "\n" in text and self._check_count < _MAX_EAGER_CHECKS:
            self._length_until_check -= _LOOKAHEAD_LENGTH
        self._length_until_check -= len(text)
        if self._is_stopped or self._length_until_check > 0:
            return
        self._buffer += "".join(self._chunks)
        self._chunks, self._length_until_check = [], 0
        figure_start = _find_figure_start(self._buffer, 0)
        self._emit_prefix(len(self._buffer) if figure_start is None else figure_start)
        if "\n" in self._buffer or len(self._buffer) > _LOOKAHEAD_LENGTH:
            self._check_buffer()

    def _check_buffer(self) -> None:
        window, start = self._context + self._buffer, len(self._context)
        extracted = extraction.extract_figures(window, is_excerpt=True)
        end = _find_stable_end(window, start, extracted)
        if end > start:
            failed = self._check.find_failures(window, extracted, start, end)
            self._is_stopped = bool(failed)
            self._emit_prefix(max((failed[0].span[0] if failed else end) - start, 0))
        # Text that is dense with figures is checked in batches, which keeps the time linear.
        self._check_count += 1
        padding = min(max(self._check_count - _MAX_EAGER_CHECKS, 0) * 4, _MAX_BATCH_PADDING)
        self._length_until_check = len(self._buffer) // 2 + padding

    def flush_remaining(self, verified_text: str) -> None:
        """Emit the remaining text if it ends `verified_text`, or passes the check by itself."""
        self._buffer += "".join(self._chunks)
        window = self._context + self._buffer
        if verified_text.endswith(self._buffer) or not self._check.find_unsourced_figures(window):
            self._emit_prefix(len(self._buffer))

    def _emit_prefix(self, length: int) -> None:
        text, self._buffer = self._buffer[:length], self._buffer[length:]
        if text:
            self._context = (self._context + text)[-_CONTEXT_LENGTH:]
            self._on_text(text)


def _find_figure_start(text: str, start: int) -> int | None:
    """Return the first offset from `start` at which a figure could begin, or None."""
    for token in _TOKEN.finditer(text, start):
        word = token[0].lower()
        if word.isdecimal() or word in _START_WORDS or numbers.is_currency_sign(word):
            return token.start()
        if token.end() == len(text) and word in _START_WORD_PREFIXES:
            return token.start()
    return None


def _find_stable_end(text: str, start: int, extracted: ExtractedFigures) -> int:
    """Return the end of the prefix that later text cannot change. No figure spans two lines."""
    unstable_start = max(len(text) - _LOOKAHEAD_LENGTH, text.rfind("\n") + 1, start)
    min_start = max(start, len(text) - 2 * _LOOKAHEAD_LENGTH)
    while unstable_start > min_start and text[unstable_start - 1].isalpha():
        unstable_start -= 1
    figure_start = _find_figure_start(text, unstable_start)
    end = len(text) if figure_start is None else figure_start
    if end > start:
        spans = [*(n.span for n in find_numerals(text)), *(d.span for d in extracted.dates)]
        for span_start, span_end in sorted(spans, reverse=True):
            if span_start < end and span_end > min(end, unstable_start):
                end = span_start
    return max(end, start)
