"""Masking of known strings, such as credentials, in JSON values."""

import base64
import html
import re
from collections.abc import Iterable
from decimal import Decimal
from itertools import takewhile
from operator import eq
from typing import Any
from urllib.parse import quote, quote_plus

from handrail.exact_json import dumps, format_value, is_number

MASKED = "[sensitive]"
# A shorter string also occurs inside ordinary words and numbers, so it is masked only as a word.
MIN_SUBSTRING_LENGTH = 6
# Characters that no encoder of URLs, JSON or HTML changes.
_ALPHANUMERIC = re.compile("[0-9A-Za-z]+")
_SYMBOL = re.compile("[^0-9A-Za-z]")
_PUNCTUATION = re.compile(r"[\W_]+")
_SEPARATOR = r"[\W_]{0,3}"
# Services reformat card, phone and account numbers. Longer text is found only verbatim.
_MAX_REFORMATTED_LENGTH = 64
# The search budget for each of `max_search_count` strings.
_SEARCH_CHARACTERS = 2**17
_MIN_FRAGMENT_LENGTH = 12
_TOKEN = re.compile(rf"[\w+/=.~:|-]{{{_MIN_FRAGMENT_LENGTH},}}", re.ASCII)
_RANDOM_CHARACTER = re.compile("[0-9A-Z]")


class Secret(str):
    """A credential that `Mask` also finds truncated, or in another case."""

    __slots__ = ()


class Mask:
    """A callable that replaces `hidden` strings with `marker` in text, keys and numbers.

    A string matches whichever of its symbols are escaped for a URL, JSON or HTML, since encoders
    differ in which ones they escape.

    Pass `max_search_count` for strings that a model chose, to bound the search time. They then
    match verbatim, or in another case or with other punctuation. If there are more than that
    and the value is too large to search for them all, all of its text is masked.
    """

    def __init__(
        self, hidden: Iterable[str], marker: str, max_search_count: int | None = None
    ) -> None:
        strings = list(filter(None, hidden))
        self._strings = set(strings)
        secrets = sorted({text for text in strings if isinstance(text, Secret)})
        self._secret_blocks = {secret: _split_blocks(secret) for secret in secrets}
        longest_first = sorted(self._strings, key=len, reverse=True)
        is_exact = max_search_count is not None
        # A document can contain a string only if it contains this substring.
        self._prefilters = {
            text: _escape_json(text) if is_exact else _find_longest_alphanumeric(text)
            for text in longest_first
        }
        self._build_pattern = re.escape if is_exact else _build_escaped_pattern
        self._marker = marker
        self._compact_forms = [
            form
            for form in dict.fromkeys(map(_strip_punctuation, longest_first if is_exact else ()))
            if MIN_SUBSTRING_LENGTH <= len(form) <= _MAX_REFORMATTED_LENGTH
        ]
        self._max_document_length = None
        if max_search_count is not None and len(longest_first) > max_search_count:
            self._max_document_length = max_search_count * _SEARCH_CHARACTERS // len(longest_first)

    def __call__(self, value: Any) -> Any:
        """Return the JSON `value` with each hidden string replaced by the marker."""
        if not self._strings:
            return value
        document = dumps(value)
        if self._max_document_length is not None and len(document) > self._max_document_length:
            return self._mask_all_text(value)
        matches = [text for text, prefilter in self._prefilters.items() if prefilter in document]
        compact_document = _strip_punctuation(document) if self._compact_forms else ""
        compact_forms = [form for form in self._compact_forms if form in compact_document]
        lowercase_document = document.lower() if self._secret_blocks else ""
        secrets = [
            secret
            for secret, blocks in self._secret_blocks.items()
            if any(block in lowercase_document for _, block in blocks)
        ]
        if not (matches or compact_forms or secrets):
            return value
        long_patterns = [self._build_pattern(s) for s in matches if len(s) >= MIN_SUBSTRING_LENGTH]
        word_patterns = [rf"(?<!\w){re.escape(s)}(?!\w)" for s in matches[len(long_patterns) :]]
        key_pattern = _compile_alternatives(long_patterns)
        text_pattern = _compile_alternatives(long_patterns + word_patterns)
        reformatted = _compile_alternatives(map(_SEPARATOR.join, compact_forms), re.I)

        def mask_text(text: str, pattern: re.Pattern[str]) -> str:
            text = pattern.sub(self._marker, text)
            if compact_forms:
                parts = text.split(self._marker)
                text = self._marker.join(reformatted.sub(self._marker, part) for part in parts)
            for secret in secrets:
                text = _mask_fragments(text, secret, self._marker)
            return text

        def mask_value(item: Any) -> Any:
            if isinstance(item, dict):
                return {mask_text(k, key_pattern): mask_value(v) for k, v in item.items()}
            if isinstance(item, list | tuple):
                return [mask_value(child) for child in item]
            if isinstance(item, str | int | Decimal) and format_value(item) in self._strings:
                return self._marker
            if isinstance(item, str):
                return mask_text(item, text_pattern)
            return self._marker if is_number(item) and format_value(item) in compact_forms else item

        return mask_value(value)

    def _mask_all_text(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._mask_all_text(item) for item in value]
        # An object's keys are text too.
        is_text = isinstance(value, str | dict)
        is_masked_number = is_number(value) and format_value(value) in self._strings
        return self._marker if is_text or is_masked_number else value


def list_encodings(secret: str, match_fragments: bool = True) -> set[str]:
    """List the forms in which `secret` may be echoed: escaped, hex, and Base64 at any offset.

    Unset `match_fragments` for a value that may be an identifier, since other identifiers of the
    same service can share most of it.
    """
    data, escaped = secret.encode(), _escape_json(secret)
    in_base64 = (
        base64.b64encode(bytes(offset) + data).decode()[start : (offset + len(data)) * 4 // 3]
        for offset, start in ((0, 0), (1, 2), (2, 3))
    )
    encoded = {
        *(quote(secret, safe=""), quote(secret), quote_plus(secret), html.escape(secret)),
        *(escaped, escaped.replace("/", "\\/"), base64.b64encode(data).decode().rstrip("=")),
        *(part for part in in_base64 if len(part) >= MIN_SUBSTRING_LENGTH),
        *(data.hex(), data.hex().upper()),
    }
    is_token = match_fragments and _TOKEN.fullmatch(secret)
    return (encoded - {secret}) | {Secret(secret) if is_token else secret}


def _compile_alternatives(patterns: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)", flags)


def _strip_punctuation(text: str) -> str:
    return _PUNCTUATION.sub("", text.lower())


def _get_min_fragment_length(secret: str) -> int:
    return max(_MIN_FRAGMENT_LENGTH, (len(secret) + 1) // 2)


def _split_blocks(secret: str) -> list[tuple[int, str]]:
    """Lowercase blocks with their offsets. Each fragment that must be masked contains a block."""
    size = _get_min_fragment_length(secret) // 2
    offsets = range(0, len(secret) - size + 1, size)
    return [(offset, secret[offset : offset + size].lower()) for offset in offsets]


def _count_common_prefix(first: str, second: str) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _mask_fragments(text: str, secret: str, marker: str) -> str:
    """Replace each substring of `text` that is at least half of `secret`, in any case."""
    min_length, expected = _get_min_fragment_length(secret), secret.lower()
    if len(text) < min_length:
        return text
    for offset, block in _split_blocks(secret):
        # Unlike `str.lower`, this keeps every index.
        lowercase = text.encode("ascii", "replace").decode().lower()
        parts, copied_length = [], 0
        index = lowercase.find(block)
        while index >= 0:
            preceding = lowercase[max(index - offset, copied_length) : index]
            before = _count_common_prefix(preceding[::-1], expected[:offset][::-1])
            after = _count_common_prefix(lowercase[index : index + len(secret)], expected[offset:])
            fragment = secret[offset - before : offset + after]
            # Lowercase words, such as a host's domain, also occur in ordinary results.
            is_distinctive = fragment == secret or _RANDOM_CHARACTER.search(fragment)
            if len(fragment) >= min_length and is_distinctive:
                parts += [text[copied_length : index - before], marker]
                copied_length = index + after
            index = lowercase.find(block, max(index + 1, copied_length))
        text = "".join([*parts, text[copied_length:]])
    return text


def _escape_json(text: str) -> str:
    return dumps(text)[1:-1]


def _find_longest_alphanumeric(text: str) -> str:
    return max(_ALPHANUMERIC.findall(text), key=len, default="")


def _build_escaped_pattern(text: str) -> str:
    return _SYMBOL.sub(lambda match: _build_symbol_pattern(match[0]), text)


def _build_symbol_pattern(symbol: str) -> str:
    in_url = "%" + symbol.encode().hex("%")
    in_json = r"\\u" + symbol.encode("utf-16-be").hex(" ", 2).replace(" ", r"\\u")
    in_html = f"&#0*{ord(symbol)};|&#x0*{ord(symbol):x};|&[a-z]{{2,8}};"
    literal = "[ +]" if symbol == " " else re.escape(symbol)
    return rf"(?:(?i:{in_url}|{in_json}|{in_html})|\\?{literal})"
