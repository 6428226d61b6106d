"""Writes and reads claims.json, the untrusted input of `handrail verify`."""

import os
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from handrail.analysis.prompts import MAX_CLAIMS
from handrail.analysis.result import Analysis, Claim, Judgement, Source, Status
from handrail.analysis.tables import ReadOptions, Table
from handrail.errors import HandrailError
from handrail.exact_json import encode, loads, normalize_json

FILE_NAME = "claims.json"
FORMAT = 1
MAX_BYTES = 16 * 1024 * 1024
_MAX_SANDBOX_LIMITS = {"timeout": 300, "memory_mb": 8192, "disk_mb": 2048}


class Inputs(NamedTuple):
    """What a rerun needs: the `tables`, their reading `options` and the `sandbox` settings."""

    tables: list[Table]
    options: ReadOptions
    sandbox: dict[str, Any]


class FileLocation(Struct):
    """A data file's path, both relative to the report and absolute."""

    relative: str
    absolute: str


class SandboxLimits(Struct, omit_defaults=True):
    """The only sandbox settings that a saved report may request."""

    timeout: float | None = None
    memory_mb: int | None = None
    disk_mb: int | None = None

    def to_keywords(self) -> dict[str, Any]:
        """Return the limits as `Sandbox` arguments, each capped at its maximum."""
        requested = msgspec.to_builtins(self)
        return {name: min(value, _MAX_SANDBOX_LIMITS[name]) for name, value in requested.items()}


class SavedReport(Struct):
    """The fields of claims.json that `verify` reads."""

    status: Status
    question: str
    answer: str | None
    claims: list[Claim]
    reasons: list[str]
    judgments: list[str]
    judgement: Judgement | None
    data: list[Source]
    files: list[FileLocation]
    options: ReadOptions
    sandbox: SandboxLimits


def encode_report(analysis: Analysis, inputs: Inputs, directory: Path) -> bytes:
    """Return the claims.json in `directory` for `analysis` of `inputs`."""
    paths = dict.fromkeys(os.path.abspath(table.source) for table in inputs.tables)
    content = {
        "format": FORMAT,
        **analysis.as_json(),
        "files": [FileLocation(os.path.relpath(path, directory.resolve()), path) for path in paths],
        "options": asdict(inputs.options),
        "sandbox": msgspec.convert(inputs.sandbox, SandboxLimits),
    }
    return msgspec.json.format(encode(content)) + b"\n"


def load_report(directory: Path) -> SavedReport:
    """Read claims.json in `directory`. Raises `HandrailError` if it is unreadable or invalid."""
    path = directory / FILE_NAME
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES:,} characters long")
        content = loads(text)
        version = content.get("format") if isinstance(content, dict) else None
        if type(version) is int and version > FORMAT:
            raise HandrailError(
                f"{path} has format {version}, and this Handrail reads up to {FORMAT}. Upgrade it."
            )
        if version != FORMAT:
            raise ValueError("it has no format number")
        saved = msgspec.convert(content, SavedReport)
        if len(saved.claims) > MAX_CLAIMS or not (saved.files and saved.data):
            raise ValueError(f"it must name its data, and have at most {MAX_CLAIMS} claims")
        saved.claims = [_normalize_claim(claim) for claim in saved.claims]
    except OSError as error:
        message = f"Can't read {path}: {error.strerror}. Pass a report directory."
        raise HandrailError(message) from None
    except (ValueError, msgspec.ValidationError) as error:
        raise HandrailError(f"{path} is not a valid claims file: {error}.") from None
    return saved


def _normalize_claim(claim: Claim) -> Claim:
    if not isinstance(claim.value, str | int | Decimal) or claim.value == "":
        raise ValueError(f"the value of {claim.name} is not a number or a label")
    return replace(claim, value=normalize_json(claim.value))
