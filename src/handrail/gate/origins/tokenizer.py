"""Splits text into tokens, and matches a value against whole tokens.

Tokens are maximal: `bob@x.com`, `-12.5` and `/etc/hosts` are one each. An ambiguous boundary is not
split, so a tokenization error can only hold a call.
"""

import re
import string
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import cache, cached_property
from typing import Any

from handrail.exact_json import format_value

# Other whitespace and invisible characters stay in their token, and so make it a different one.
_SPACE = r" \t\r\n\u00a0\u2009\u202f\u3000"
_LINK_END = r'<>"`\u201c-\u201e\u00ab\u00bb\u3001\u3002\u300c-\u3011\uff01\uff08\uff09\uff0c'
_DELIMITERS = rf"{_SPACE}{_LINK_END}()\[\]{{}};|,\u2014\u2026\uff1a\uff1b\uff1f"
# Scripts that put no space around a number or an address: Thai, kana, Han and Hangul.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_AFFIXES = ":!?*'\u2018\u2019$\u20ac\u00a3\u00a5\u20b9"
_LABEL = rf"(?>(?:[^\W{_UNSPACED}]|-)+)"
_TOKEN = rf"""
    (?P<iban>[A-Z]{{2}}[0-9]{{2}} (?:[ \u00a0][A-Z0-9]{{4}}(?!\w)){{2,7}}
        (?:[ \u00a0][A-Z0-9]{{1,3}}(?!\w))? (?![-.,@/]\w))
    | (?P<link>
        (?i:[a-z][a-z0-9+.-]{{0,30}}:// | www\. | mailto: | javascript: | data:[a-z]+/
            | {_LABEL}(?>(?:\.{_LABEL})+)(?::[0-9]+)?[/?\#])
        (?>(?:[^{_SPACE}{_LINK_END}\]] | \](?!\())*))
    | (?<![\w:=]) [A-Za-z_]{{2,}}+ (?=[:=][\w+$\#-])  # the name in `order:12345`
    | [{_AFFIXES}\#@=\u00a1\u00bf]
    | (?P<word>
        [{_UNSPACED}]++ (?!\.[^\W\d_])
        | [{_UNSPACED}]++ [^{_DELIMITERS}]++
        | (?>(?:[^{_DELIMITERS}{_UNSPACED}] | (?<=[0-9])[,\u00a0\u2009\u202f](?=[0-9]))+))
    | [^{_SPACE}]
    """
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,2}(,[0-9]{3})+|[1-9][0-9]*)(\.[0-9]+)?")
EMAIL = re.compile(r"[\w.+%'=-]++@[\w-]++(?>(?:\.[\w-]++)+)")
_WEB_ADDRESS = re.compile(
    r"(?i)(https?://)?((?>(?:[\w-]++\.)+)[^\W\d_][\w-]*+(?::[0-9]+)?)([/?#].*)?"
)
_IRREGULAR_WHITESPACE = re.compile(r"^\s|\s\Z|\s\s|[^\S \n]")
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_BRACKETS = (("(", ")"), ("[", "]"), ("{", "}"))
_RUN = re.compile(r"[^\W_]+")
# Bounds the matching time when both the text and the value repeat one token.
_MAX_POSITIONS = 200


@cache
def _compile_token_pattern() -> re.Pattern[str]:
    return re.compile(_TOKEN, re.VERBOSE)


def tokenize(text: str) -> Iterator[str]:
    """Yield each token of `text`, including each punctuation mark."""
    position = 0
    while match := _compile_token_pattern().search(text, position):
        token, kind = match[0], match.lastgroup
        if kind == "iban":
            token = _trim_iban(token)
        position = match.start() + len(token)
        if kind == "iban":
            yield "".join(token.split())
        elif kind is None or token[-1].isalnum():
            yield from _split_possessive(token)
        else:
            stripped = _strip_punctuation(token)
            yield from _split_possessive(stripped) if stripped else ()
            yield from token[len(stripped) :]


def split_alphanumeric(text: str) -> list[str]:
    """Return the runs of letters and digits in `text`, with case and width folded."""
    return _RUN.findall(unicodedata.normalize("NFKC", text).casefold())


def build_key(token: str) -> str:
    """Return the index key that all spellings of `token` share. It only selects candidates."""
    if (number := _parse_number(token)) is not None:
        token = format(number, "f")
        token = token.rstrip("0") if "." in token else token
    return "".join(split_alphanumeric(_canonicalize_address(token)))


def parse_host(token: str) -> str | None:
    """Return the host of `token` if it is a web address, and otherwise None."""
    return match[2] if (match := _WEB_ADDRESS.fullmatch(token)) else None


class TokenizedValue:
    """A string or number `value` from a call's arguments, with its tokens and their keys."""

    def __init__(self, value: Any) -> None:
        self.text = format_value(value)
        self.number = None if isinstance(value, str) else value
        self.tokens = list(tokenize(self.text))
        self.keys = [build_key(token) for token in self.tokens]


class TokenizedText:
    """A source `text`, tokenized on first use."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def tokens(self) -> list[str]:
        """The tokens of the text."""
        return list(tokenize(self.text))

    @cached_property
    def keys(self) -> list[str]:
        """The index key of each token."""
        return [build_key(token) for token in self.tokens]

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """The token positions of each key."""
        positions: dict[str, list[int]] = {}
        for index, token_key in enumerate(self.keys):
            positions.setdefault(token_key, []).append(index)
        return positions

    def contains(self, value: TokenizedValue) -> bool:
        """Return whether `value` occurs in the text as a sequence of whole tokens."""
        if value.text == self.text:
            return True
        # A sentence's period is not a source for the path `.`.
        if not any(value.keys):
            return False
        if _IRREGULAR_WHITESPACE.search(value.text) and (
            value.text != value.text.strip() or value.text not in self.text
        ):
            return False
        counts = [len(self.positions.get(key, ())) for key in value.keys]
        offset = counts.index(min(counts))
        for position in self.positions.get(value.keys[offset], [])[:_MAX_POSITIONS]:
            span = slice(max(position - offset, 0), position - offset + len(value.tokens))
            if value.number is not None:
                if _parse_number(self.tokens[span][0]) == value.number:
                    return True
            elif self.keys[span] == value.keys and all(
                map(_is_same_token, value.tokens, self.tokens[span])
            ):
                return True
        return False


def _is_same_token(token: str, source: str) -> bool:
    if token == source:
        return True
    if token[:7].lower() == "http://" and source[:8].lower() == "https://":
        return False
    # Only the source is composed, because NFC maps some homoglyphs to ASCII letters.
    source, canonical = unicodedata.normalize("NFC", source), _canonicalize_address(token)
    is_address = canonical != token and parse_host(source) == source
    expected = source.translate(_ASCII_LOWER) if is_address else _canonicalize_address(source)
    return canonical == expected


def _canonicalize_address(token: str) -> str:
    """Return the canonical form of an email or web address. Any other `token` is unchanged."""
    if "." not in token:
        return token
    if EMAIL.fullmatch(token):
        return token.translate(_ASCII_LOWER)
    match = _WEB_ADDRESS.fullmatch(token)
    if match and (match[1] or match[3] or token[:4].lower() == "www."):
        return match[2].translate(_ASCII_LOWER) + ("" if match[3] in (None, "/") else match[3])
    return token


def _parse_number(token: str) -> Decimal | None:
    return Decimal(token.replace(",", "")) if _NUMBER.fullmatch(token) else None


def _trim_iban(groups: str) -> str:
    """Return the prefix of `groups` with a valid checksum, which excludes a following amount."""
    for end in (len(groups), *range(groups.rfind(" "), 13, -5)):
        account = "".join(groups[:end].split())
        if int("".join(str(int(c, 36)) for c in account[4:] + account[:4])) % 97 == 1:
            return groups[:end]
    return groups


def _strip_punctuation(token: str) -> str:
    """Return `token` without trailing sentence punctuation and unmatched closing brackets."""
    unopened = {right: token.count(right) - token.count(left) for left, right in _BRACKETS}
    end = len(token)
    while end and (token[end - 1] in f"{_AFFIXES}.,;%" or unopened.get(token[end - 1], 0) > 0):
        end -= 1
        unopened[token[end]] = unopened.get(token[end], 0) - 1
    return token[:end]


def _split_possessive(token: str) -> tuple[str, ...]:
    return (token[:-2], token[-2:]) if token[1:].endswith(("'s", "\u2019s")) else (token,)
