"""Uploaded files and their analyses, stored in the ledger so that every replica has them."""

from decimal import Decimal
from typing import Any, Literal

import msgspec
import sqlalchemy as sql

from handrail.exact_json import dumps
from handrail.ledger.db.database import Statement, Transaction, build_upsert, equals_parameter
from handrail.ledger.db.schema import analyses, chunks, uploads


class Upload(msgspec.Struct, frozen=True, kw_only=True):
    """An uploaded file's metadata. Its content is stored in chunks."""

    id: str
    actor: dict[str, Any]
    name: str
    size: int
    expires_at: float


class AnalysisJob(msgspec.Struct, kw_only=True):
    """A requested analysis of the uploads `files`, with its status and result."""

    id: str
    actor: dict[str, Any]
    question: str
    files: list[str]
    options: dict[str, Any]
    created_at: float
    status: Literal["running", "verified", "unverified", "failed"] = "running"
    # The current step, or the cause of failure.
    detail: str | None = None
    result: dict[str, Any] | None = None


_decode_upload = msgspec.json.Decoder(Upload, float_hook=Decimal).decode
_decode_analysis = msgspec.json.Decoder(AnalysisJob, float_hook=Decimal).decode
_ADD_UPLOAD = Statement(uploads.insert())
_LOAD_UPLOAD = Statement(sql.select(uploads.c.document).where(equals_parameter(uploads.c.id)))
_LIST_UPLOADS = Statement(sql.select(uploads.c.document).where(equals_parameter(uploads.c.actor)))
_LIST_EXPIRED = Statement(sql.select(uploads.c.id).where(uploads.c.expires <= sql.bindparam("now")))
_DELETE_UPLOAD = Statement(uploads.delete().where(equals_parameter(uploads.c.id)))
_ADD_CHUNK = Statement(chunks.insert())
_LOAD_CHUNK = Statement(
    sql.select(chunks.c.data).where(
        equals_parameter(chunks.c.upload), equals_parameter(chunks.c.seq)
    )
)
_DELETE_CHUNKS = Statement(chunks.delete().where(equals_parameter(chunks.c.upload)))
_SAVE_ANALYSIS = build_upsert(analyses)
_LOAD_ANALYSIS = Statement(sql.select(analyses.c.document).where(equals_parameter(analyses.c.id)))
_LOAD_REPORT = Statement(sql.select(analyses.c.page).where(equals_parameter(analyses.c.id)))
_LIST_ANALYSES = Statement(
    sql.select(analyses.c.document)
    .where(equals_parameter(analyses.c.actor))
    .order_by(analyses.c.id.desc())
    .limit(20)
)


def add_upload(transaction: Transaction, upload: Upload) -> None:
    """Insert the metadata `upload`."""
    actor = transaction.digest(upload.actor["id"])
    transaction.execute(
        _ADD_UPLOAD, id=upload.id, actor=actor, expires=upload.expires_at, document=dumps(upload)
    )


def find_upload(transaction: Transaction, upload_id: str) -> Upload | None:
    """Return the upload `upload_id`, or None."""
    row = transaction.fetch_one(_LOAD_UPLOAD, id=upload_id) if upload_id.isprintable() else None
    return _decode_upload(row[0]) if row else None


def list_uploads(transaction: Transaction, actor_id: str) -> list[Upload]:
    """Return the uploads of `actor_id`."""
    rows = transaction.fetch_all(_LIST_UPLOADS, actor=transaction.digest(actor_id))
    return [_decode_upload(document) for (document,) in rows]


def list_expired_uploads(transaction: Transaction) -> list[str]:
    """Return the ids of the uploads whose `expires_at` has passed."""
    return [upload_id for (upload_id,) in transaction.fetch_all(_LIST_EXPIRED, now=transaction.now)]


def delete_upload(transaction: Transaction, upload_id: str) -> None:
    """Delete the upload `upload_id` and its chunks."""
    transaction.execute(_DELETE_CHUNKS, upload=upload_id)
    transaction.execute(_DELETE_UPLOAD, id=upload_id)


def add_chunk(transaction: Transaction, upload_id: str, seq: int, data: bytes) -> None:
    """Insert `data` as chunk `seq` of `upload_id`."""
    transaction.execute(_ADD_CHUNK, upload=upload_id, seq=seq, data=data)


def load_chunk(transaction: Transaction, upload_id: str, seq: int) -> bytes:
    """Return chunk `seq` of `upload_id`, or empty bytes after the last chunk."""
    row = transaction.fetch_one(_LOAD_CHUNK, upload=upload_id, seq=seq)
    return bytes(row[0]) if row else b""


def save_analysis(transaction: Transaction, job: AnalysisJob, page: str | None = None) -> None:
    """Insert or replace `job`, with its HTML report `page`."""
    actor = transaction.digest(job.actor["id"])
    transaction.execute(_SAVE_ANALYSIS, id=job.id, actor=actor, document=dumps(job), page=page)


def find_analysis(transaction: Transaction, job_id: str) -> AnalysisJob | None:
    """Return the analysis `job_id`, or None."""
    row = transaction.fetch_one(_LOAD_ANALYSIS, id=job_id) if job_id.isprintable() else None
    return _decode_analysis(row[0]) if row else None


def list_recent_analyses(transaction: Transaction, actor_id: str) -> list[AnalysisJob]:
    """Return the latest 20 analyses of `actor_id`, newest first."""
    rows = transaction.fetch_all(_LIST_ANALYSES, actor=transaction.digest(actor_id))
    return [_decode_analysis(document) for (document,) in rows]


def load_report_html(transaction: Transaction, job_id: str) -> str | None:
    """Return the HTML report of the analysis `job_id`, or None."""
    row = transaction.fetch_one(_LOAD_REPORT, id=job_id)
    return row[0] if row else None
