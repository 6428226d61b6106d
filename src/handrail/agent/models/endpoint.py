"""A model's base URL and API key, from settings or else the SDKs' environment variables."""

import os
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from handrail.errors import HandrailError, ModelError
from handrail.http_common import is_http_url


@dataclass(frozen=True)
class Vendor:
    """A vendor's SDK module, default base URL and environment variables."""

    sdk: Literal["anthropic", "openai"]
    default_url: str
    url_variable: str
    key_variables: tuple[str, ...]


ANTHROPIC = Vendor(
    "anthropic",
    "https://api.anthropic.com",
    "ANTHROPIC_BASE_URL",
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
)
OPENAI = Vendor("openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",))


@dataclass(frozen=True)
class Endpoint:
    """The base URL and API key for requests. An empty `key` sends none."""

    vendor: Vendor
    url: str
    key: str = field(repr=False)
    # The base URL's query string, such as Azure's `api-version=...`. It follows the API's path.
    query: str = field(default="", repr=False)

    @classmethod
    def from_settings(cls, vendor: Vendor, base_url: str | None, api_key: str | None) -> "Endpoint":
        """Use `base_url` and `api_key`, or else `vendor`'s variables. As in the SDKs, a key from
        the environment is sent to any base URL. Raises `HandrailError` for an invalid URL.
        """
        url = base_url or os.environ.get(vendor.url_variable) or vendor.default_url
        parts = urlsplit(_validate_url(url.strip()))
        url = parts._replace(query="", fragment="").geturl().rstrip("/")
        if vendor.sdk == "anthropic":
            # Its paths begin with /v1, and one base URL should work for every API of a server.
            url = url.removesuffix("/v1")
        if api_key is None:
            api_key = next(filter(None, map(os.environ.get, vendor.key_variables)), "")
        return cls(vendor, url, api_key.strip(), parts.query)

    @property
    def host(self) -> str:
        """The only part of the URL that messages show: a gateway's path may contain a token."""
        return urlsplit(self.url).netloc

    def validate_key(self, model: str) -> None:
        """Raise `ModelError`, naming `model`, if the key is malformed, or required and missing."""
        key_source = f"{self.vendor.key_variables[0]}, or `agent.api_key` in the policy"
        if not self.key and self.host == urlsplit(self.vendor.default_url).netloc:
            raise ModelError(f"The model {model} needs an API key. Set {key_source}.")
        if not (self.key.isascii() and self.key.isprintable()):
            message = f"The API key for {model} contains an invalid character. Check {key_source}."
            raise ModelError(message)


def _validate_url(url: str) -> str:
    # Messages omit the URL, which may contain a password or be a misplaced API key.
    if not is_http_url(url):
        raise HandrailError(
            "The model's base URL isn't an HTTP URL. Write it like http://127.0.0.1:8080/v1."
        )
    if "@" in urlsplit(url).netloc:
        raise HandrailError(
            "The model's base URL contains a user name or password. Use `agent.api_key` instead."
        )
    return url
