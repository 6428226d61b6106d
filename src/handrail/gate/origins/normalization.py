"""Normalizes a source text, so that it matches the values that a person would copy from it.

The tokenizer never splits at an ambiguous boundary. These rewrites are safe because each matches a
whole token of a known format. They apply to sources, never to the value that is checked.
"""

import re
from functools import cache

_DIRECTION = r"\u200e\u200f\u202a-\u202c\u2066-\u2069\ufeff"
_EMOJI = r"\u2022\u2600-\u27bf\ufe0f\U0001f300-\U0001faff"
_DECORATION = f"[{_DIRECTION}{_EMOJI}]"
_DECORATED = re.compile(
    rf"(?<!\S){_DECORATION}++|(?<!{_DECORATION}){_DECORATION}++(?=[.,;:!?)]*+(?!\S))"
)
# The markup that chat clients add to a typed link or address.
_CHAT_LINK = re.compile(
    r"<(?:(https?://[^\s<>|]++)|(?:mailto|tel):([^\s<>|]++))(?:\|([^<>]*+))?>"
    r"|(?<=\]\()mailto:([^\s()?]++)"
)
_EMAIL = r"[\w.+%-]++@[\w-]++(?>(?:\.[\w-]++)+)"
_AMOUNT = r"[0-9]++(?>(?:[.,][0-9]++)*)"
_CURRENCY = "(?i:usd|eur|gbp|chf|cad|aud|nzd|jpy|cny|inr|sek|nok|dkk|pln|brl|mxn)"
_TOKEN = rf"""
    (?<!\S) (?P<before>[(\["]??) (?:
        (?P<phone> (?:\+[0-9]{{1,3}} | 0[0-9]{{1,4}} | \([0-9]{{2,5}}\) | [0-9]{{3}}(?=[-. ]))
            (?:[-. ]?\([0-9]{{1,5}}\))? (?:[-. ]?[0-9]{{1,8}}+){{0,5}} [-. ][0-9]{{2,8}}+)
        | (?P<iban> [a-z]{{2}}[0-9]{{2}} [ ]?[a-z0-9]{{4}} (?:[ ]?[0-9]{{4}}){{2,6}}
            (?:[ ]?[0-9]{{1,3}})?)
        | (?P<list> [0-9]{{4,}}+ (?>(?:,[0-9]{{4,}}+)+) | {_EMAIL} (?>(?:[/&]{_EMAIL})+))
        | (?P<name> [^\W\d_]++ (?>(?:\u2019[^\W\d_]++)+))
        | (?i:[a-z]++\# | n[or]\.) (?P<number>[0-9][\w-]*+)
        | (?:{_CURRENCY} | [A-Z]{{1,2}}\$ | ~\$?) (?P<amount>{_AMOUNT})
        | (?P<sum>{_AMOUNT}) {_CURRENCY}
        | mailto: (?P<mailto>{_EMAIL})
        | _ (?P<emphasized>[^\s_]++) _
        | (?P<address>{_EMAIL} | https?://[^\s\u2013\u2014]++)
            (?:[\u2013\u2014]|\.\.\.) [^\W\d_]++ (?:['\u2019][a-z]++)?
    ) (?=[.,;:!?)\]"]*+(?!\S))
    """
_PHONE_LENGTHS = range(9, 16)


@cache
def _compile_token_pattern() -> re.Pattern[str]:
    return re.compile(_TOKEN, re.VERBOSE)


def list_variants(text: str) -> tuple[str, ...]:
    """Return `text`, followed by its normalized form if that differs."""
    normalized = text if text.isascii() else _DECORATED.sub("", text)
    normalized = _CHAT_LINK.sub(
        lambda match: f" {' '.join(filter(None, match.groups()))} ", normalized
    )
    normalized = _compile_token_pattern().sub(_normalize_token, normalized).replace("&amp;", "&")
    return (text,) if normalized == text else (text, normalized)


def _normalize_token(token: re.Match[str]) -> str:
    kind = str(token.lastgroup)
    value = token[kind]
    match kind:
        case "phone":
            # In `+44 (0)20`, the zero is not dialled.
            value = re.sub(r"\(0\)|[-. ()]", "", value)
            if len(value.lstrip("+")) not in _PHONE_LENGTHS or not _has_phone_format(token[kind]):
                return token[0]
        case "iban":
            value = value.upper()
        case "list":
            value = re.sub("[,/&]", " ", value)
        case "name":
            value = value.replace("\u2019", "'")
    return token["before"] + value


def _has_phone_format(number: str) -> bool:
    """Return whether `number` can only be a phone number, and not an IP address or a list."""
    return number[0] in "+0(" or bool(re.fullmatch(r"\d{3}([-. ])\d{3}\1\d{4}", number))
