"""Detection of the credentials in a policy, so that they can be masked in results."""

import base64
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from urllib.parse import parse_qsl, unquote, urlsplit

from handrail.masking import MIN_SUBSTRING_LENGTH, list_encodings
from handrail.policy.spec import McpServiceSpec, PolicySpec, ServiceSpec, ensure_list

_MODEL_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY")
_CREDENTIAL_NAME = re.compile(r"auth|cookie|credential|key|pass|secret|session|sig|token", re.I)
_NON_CREDENTIAL_NAME = re.compile(r"accept.*|content-type|user-agent|.*version", re.I)
# A shorter string, such as a tenant's name, also occurs in ordinary results.
_MIN_TOKEN_LENGTH = 16
# The values of these variables also occur in ordinary results, especially in paths.
_NON_CREDENTIAL_VARIABLE = re.compile(
    r"(.*_)?(\w*PATH|HOME|DIR|ROOT|FOLDER)|USER|LOGNAME|SHELL|TERM|LANG|LC_\w+|TZ|TMPDIR|NODE_ENV",
    re.I,
)
_URL_PASSWORD = re.compile(r"://[^/@:\s]*:([^/@\s]+)@")
# As in `-e API_KEY=...`, a header, a query, a connection string or JSON.
_SETTING = re.compile(
    r"""(?<![\w/-])([\w-]+)(?:=|["']?: |["']:|:(?=Bearer|Basic))["' ]*"""
    r"""(?=((?:(?:Bearer|Basic|Token) )?[^\s"'&;,]+))""",
    re.I,
)


def find_credentials(
    spec: PolicySpec, services: Mapping[str, ServiceSpec | McpServiceSpec], variables: set[str]
) -> Iterator[str]:
    """Yield each encoding of the credentials in `spec` and its `services`.

    `variables` are the values that were substituted from the environment.
    """
    for service in services.values():
        if isinstance(service, ServiceSpec):
            yield from _find_http_credentials(service, variables)
        else:
            yield from _find_mcp_credentials(service, variables)
    keys = [spec.agent.api_key, *map(os.environ.get, _MODEL_KEY_VARIABLES)]
    webhooks = ensure_list(spec.server.get("webhooks"))
    keys += [webhook.get("secret") for webhook in webhooks if isinstance(webhook, dict)]
    for key in keys:
        if isinstance(key, str) and len(key.strip()) >= 8:
            yield from list_encodings(key.strip())


def _find_http_credentials(service: ServiceSpec, variables: set[str]) -> Iterator[str]:
    named_values = (*service.headers.items(), *service.query.items())
    yield from _find_named_credentials(service.base_url, named_values, variables)
    proxy = urlsplit(service.proxy or "")
    if len(password := unquote(proxy.password or "")) >= MIN_SUBSTRING_LENGTH:
        yield from list_encodings(password)


def _find_mcp_credentials(service: McpServiceSpec, variables: set[str]) -> Iterator[str]:
    url, env, command = service.url or "", service.env or {}, service.command or []
    named_values = [*service.headers.items(), *parse_qsl(urlsplit(url).query)]
    named_values += [
        (name, value)
        for name, value in env.items()
        if _CREDENTIAL_NAME.search(name) or not _NON_CREDENTIAL_VARIABLE.fullmatch(name)
    ]
    for previous, argument in pairwise(command):
        flag, _, value = (
            argument.partition("=") if argument.startswith("-") else (previous, "", argument)
        )
        if flag.startswith("-") and _CREDENTIAL_NAME.search(flag):
            named_values.append((flag, value))
        elif not os.path.exists(value or argument):
            named_values += [
                ("", text) for text in variables if text in argument and not os.path.exists(text)
            ]
    for text in (*env.values(), *command):
        named_values += [
            pair for pair in _SETTING.findall(text) if _CREDENTIAL_NAME.search(pair[0])
        ]
        for password in _URL_PASSWORD.findall(text):
            if len(password) >= MIN_SUBSTRING_LENGTH:
                yield from list_encodings(password) | list_encodings(unquote(password))
    yield from _find_named_credentials(url, named_values, variables)


def _find_named_credentials(
    url: str, named_values: Iterable[tuple[str, str]], variables: set[str]
) -> Iterator[str]:
    """Yield each encoding of the credentials in the path of `url` and in `named_values`."""
    secrets = {
        segment
        for segment in urlsplit(url).path.split("/")
        if len(segment) >= _MIN_TOKEN_LENGTH
        and any(segment in value or value in segment for value in variables)
    }
    # A value under another name may be an account's id, which is masked only as a whole.
    named_secrets: set[str] = set()
    for name, value in named_values:
        substituted = {variable for variable in variables if variable in value}
        if _CREDENTIAL_NAME.search(name):
            group, min_length = named_secrets, MIN_SUBSTRING_LENGTH
        else:
            group, min_length = secrets, 8 if substituted else _MIN_TOKEN_LENGTH
        if len(value) >= min_length and not _NON_CREDENTIAL_NAME.fullmatch(name):
            parts = {*substituted, *_split_credential(value.strip())}
            group.add(value.strip())
            group.update(part for part in parts if len(part) >= MIN_SUBSTRING_LENGTH)
    for secret in secrets | named_secrets:
        yield from list_encodings(secret, match_fragments=secret in named_secrets)


def _split_credential(value: str) -> Iterator[str]:
    """Yield the token after a scheme, cookie values and the Basic password in `value`.

    Also each line of a key, since a log is masked line by line.
    """
    lines = map(str.strip, value.splitlines())
    yield from (line for line in lines if len(line) >= _MIN_TOKEN_LENGTH)
    scheme, _, token = value.rpartition(" ")
    yield token
    yield from (pair.partition("=")[2].strip('"') for pair in re.split(r"[;,] *", value))
    if scheme.lower() == "basic":
        try:
            user, _, password = base64.b64decode(token).decode().partition(":")
        except ValueError:
            return
        yield password or user
