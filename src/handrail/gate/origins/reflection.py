"""Recognizes a model's own argument when a service echoes it in a result.

Services normalize their input, so this comparison is loose, unlike that of the tokenizer.
"""

import html
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote

from handrail.gate.origins.normalization import list_variants
from handrail.gate.origins.tokenizer import TokenizedValue, build_key, split_alphanumeric, tokenize

# A shorter value occurs inside other words by chance.
_MIN_SUBSTRING_LENGTH = 5
# The trailing digits of a phone number, which no dialling prefix changes.
_LOCAL_DIGITS = 8
_PHONE = re.compile(r"[0-9](?>(?:[-. ()]{0,2}[0-9]){7,14})")
_EMAIL_TAG = re.compile(r"(?<=\w)\+[\w.-]*+(?=@)")
_ADDED_PREFIX = re.compile(r"(?i)^(?:mailto:|tel:)|^(https?://)?www\.")
_PUNYCODE = re.compile(r"(?i)xn--([a-z0-9-]{1,59})")


class ArgumentIndex:
    """The lookup keys of a call's argument `texts`, in each form that a service may return."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.keys: set[str] = set()
        self.token_keys: set[str] = set()
        variants = [variant for text in texts for variant in list_variants(text)]
        decoded = [html.unescape(unquote(text)) for text in variants]
        letters = []
        for text in dict.fromkeys([*variants, *decoded, *map(_strip_accents_and_tag, decoded)]):
            parts = split_alphanumeric(text)
            letters.append("".join(parts))
            self.token_keys.update(map(build_key, tokenize(text)))
            self.keys.update(parts, (letters[-1], letters[-1].lstrip("0")))
            phones = map(_extract_digits, _PHONE.findall(text))
            self.keys.update(digits[-_LOCAL_DIGITS:] for digits in phones)
        self.keys = (self.keys | self.token_keys) - {""}
        self._letters = "".join(letters)

    def is_echoed_by(self, value: TokenizedValue) -> bool:
        """Return whether `value` could be a normalized copy of part of the arguments."""
        letters = "".join(value.keys)
        is_long = len(letters) >= _MIN_SUBSTRING_LENGTH
        return letters in self.keys or (is_long and letters in self._letters)


def infer_original(value: TokenizedValue) -> tuple[TokenizedValue, list[TokenizedValue]] | None:
    """Return the input that a service may have expanded to `value`, and its spellings, or None."""
    phone = value.text.removeprefix("tel:").lstrip("+(")
    if _PHONE.fullmatch(phone) and len(digits := _extract_digits(phone)) > _LOCAL_DIGITS:
        national = [digits[start:] for start in range(4) if len(digits) - start >= _LOCAL_DIGITS]
        spellings = [prefix + number for number in national for prefix in ("", "0", "+")]
        return TokenizedValue(digits[-_LOCAL_DIGITS:]), list(map(TokenizedValue, spellings))
    stripped = _PUNYCODE.sub(_decode_punycode, _ADDED_PREFIX.sub(r"\1", value.text))
    if stripped == value.text:
        return None
    return TokenizedValue(stripped), [TokenizedValue(stripped)]


def _strip_accents_and_tag(text: str) -> str:
    """Return `text` without accents, and without the tag in `eve+tag@x.com`."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFD", text)
        text = "".join(char for char in decomposed if not unicodedata.combining(char))
    return _EMAIL_TAG.sub("", text)


def _extract_digits(phone: str) -> str:
    return "".join(filter(str.isdigit, phone))


def _decode_punycode(label: re.Match[str]) -> str:
    with suppress(UnicodeError):
        return label[1].encode().decode("punycode").encode().decode()
    return label[0]
