"""Canary credentials, and the encodings in which a service may echo them."""

import base64
import hashlib
import html
import json
import re
from urllib.parse import quote, quote_plus


def _derive_marker(name):
    """Return letters and digits derived from `name`, which no escaping changes."""
    return hashlib.sha256(name.encode()).hexdigest()[:24]


def _encode_base64(text):
    return base64.b64encode(text.encode()).decode()


CANARIES = {
    "SHOP_TOKEN": f"{_derive_marker('SHOP_TOKEN')}/+=<'\"x",
    "SHOP_KEY": f"a&b {_derive_marker('SHOP_KEY')}/é+",
    "TOOL_KEY": f"{_derive_marker('TOOL_KEY')}\\&/z",
    "MODEL_KEY": f"sk-{_derive_marker('MODEL_KEY')}/+",
    "WEBHOOK_SECRET": f"whsec_{_derive_marker('WEBHOOK_SECRET')}AAAA/+AA",
    "WEBHOOK_PATH": _derive_marker("WEBHOOK_PATH"),
    "NOTIFY_PATH": _derive_marker("NOTIFY_PATH"),
    "LEDGER_PASSWORD": _derive_marker("LEDGER_PASSWORD"),
}
ENCODINGS = {
    "unencoded": str,
    "in a path": quote,
    "in a query": lambda text: quote(text, safe=""),
    "in a form": quote_plus,
    "in lower-case hex": lambda text: re.sub("%..", lambda m: m[0].lower(), quote(text, safe="")),
    "partly percent-encoded": lambda text: quote(text, safe="'=+"),
    "in a URL in a URL": lambda text: quote(quote(text, safe=""), safe=""),
    "in JSON": lambda text: json.dumps(text, ensure_ascii=False),
    "in ASCII JSON": json.dumps,
    "in JSON with escaped slashes": lambda text: json.dumps(text).replace("/", "\\/"),
    "in HTML-safe JSON": lambda text: re.sub("[<&+']", _format_unicode_escape, json.dumps(text)),
    "in HTML": html.escape,
    "in HTML numeric references": lambda text: re.sub(r"\W", lambda m: f"&#{ord(m[0])};", text),
    "in Base64": _encode_base64,
}


def _format_unicode_escape(match):
    return f"\\u{ord(match[0]):04X}"


def encode_secrets(*secrets):
    return {
        name: " and ".join(f"[{encode(secret)}]" for secret in secrets)
        for name, encode in ENCODINGS.items()
    }


def find_canaries(text):
    """Return each canary in `text` with its context. Base64 is tried at each alignment."""
    matches = {}
    for name in CANARIES:
        marker = _derive_marker(name)
        for needle in (
            marker,
            *(_encode_base64(marker[offset : offset + 21]) for offset in range(3)),
        ):
            if (index := text.find(needle)) >= 0:
                matches[name] = text[max(index - 80, 0) : index + 40]
    return matches
