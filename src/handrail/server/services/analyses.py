"""Storing uploads, and running analyses of them as background jobs."""

import importlib.util
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import fields
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import msgspec

from handrail.actor import Actor
from handrail.errors import HandrailError, LedgerError, NotFound, build_missing_extra_error
from handrail.exact_json import replace_surrogates
from handrail.ledger.db.database import Ledger, Transaction, generate_id
from handrail.ledger.stores import outbox, uploads
from handrail.ledger.stores.outbox import Job
from handrail.ledger.stores.uploads import AnalysisJob, Upload
from handrail.policy.errors import suggest_name
from handrail.server.errors import Problem
from handrail.server.state import ServerState

if TYPE_CHECKING:
    from handrail.analysis import Analysis

QUEUE = "analysis"
UPLOAD_TTL_SECONDS = 86_400
MAX_FILES = 20
MAX_RUNNING = 10
# An actor's storage quota, as a multiple of `max_upload_mb`.
QUOTA_MULTIPLIER = 10
MAX_UPLOADS = 1000
# Each chunk has its own commit, so that an upload doesn't block calls.
_CHUNK_BYTES = 512 * 1024
_MAX_ATTEMPTS = 3
_MAX_NAME_BYTES = 200


def store_upload(state: ServerState, actor: Actor, name: str, content: BinaryIO) -> Upload:
    """Store `content` in the server `state` as the file `name` of `actor`, and return its record.

    Raises HandrailError if `name` is invalid, and a 413 Problem if a size limit is exceeded.
    """
    name = re.split(r"[/\\]", name)[-1].strip()
    if not (name.strip(".") and name.isprintable() and len(name.encode()) <= _MAX_NAME_BYTES):
        raise HandrailError(f"A file needs a printable name of at most {_MAX_NAME_BYTES} bytes.")
    ledger, max_mb = state.ledger, state.runtime.settings.max_upload_mb
    size, max_bytes = content.seek(0, 2), max_mb * 1024 * 1024
    if size > max_bytes:
        raise Problem(413, f"The file is over the limit of {max_mb} MB.")
    with ledger.write() as transaction:
        existing = uploads.list_uploads(transaction, actor.id)
        total_size = size + sum(record.size for record in existing)
        if len(existing) >= MAX_UPLOADS or total_size > max_bytes * QUOTA_MULTIPLIER:
            limit = f"{MAX_UPLOADS:,} files or {max_mb * QUOTA_MULTIPLIER:,} MB"
            detail = f"The upload exceeds your quota of {limit}. Delete files, or let them expire."
            raise Problem(413, detail, code="quota_exceeded")
        upload = Upload(
            id=generate_id("file"),
            actor=actor.to_json(),
            name=name,
            size=size,
            expires_at=transaction.now + UPLOAD_TTL_SECONDS,
        )
        uploads.add_upload(transaction, upload)
    content.seek(0)
    for seq, data in enumerate(iter(lambda: content.read(_CHUNK_BYTES), b"")):
        with ledger.write() as transaction:
            load_upload(transaction, actor.id, upload.id)
            uploads.add_chunk(transaction, upload.id, seq, data)
    return upload


def load_upload(transaction: Transaction, actor_id: str, upload_id: str) -> Upload:
    """Return the upload `upload_id`. Raises NotFound unless it is a current one of `actor_id`."""
    upload = uploads.find_upload(transaction, upload_id)
    if not upload or upload.actor["id"] != actor_id or upload.expires_at <= transaction.now:
        raise NotFound(f"There is no file {upload_id[:100]!r} of yours. Files are kept for a day.")
    return upload


def load_analysis(ledger: Ledger, actor_id: str, analysis_id: str) -> AnalysisJob:
    """Load `analysis_id` from `ledger`. Raises NotFound unless it belongs to `actor_id`."""
    with ledger.read() as transaction:
        record = uploads.find_analysis(transaction, analysis_id)
    if not record or record.actor["id"] != actor_id:
        raise NotFound(f"There is no analysis {analysis_id[:100]!r} of yours.")
    return record


def _validate_options(options: dict[str, Any]) -> None:
    if importlib.util.find_spec("duckdb") is None:
        raise build_missing_extra_error("analysis", "Asking about a file")
    from handrail.analysis.tables import ReadOptions

    option_names = [field.name for field in fields(ReadOptions)]
    for name in options.keys() - option_names:
        hint = suggest_name(name[:100], option_names)
        raise HandrailError(f"`{name[:100]}` is not an option. {hint}")
    try:
        msgspec.convert(options, ReadOptions)
    except msgspec.ValidationError as error:
        raise HandrailError(f"Invalid option: {error}.") from None


def queue_analysis(
    ledger: Ledger, actor: Actor, text: str, files: Sequence[str], options: dict[str, Any]
) -> AnalysisJob:
    """Queue in `ledger` and return an analysis of the question `text` on `files` with `options`.

    Raises HandrailError for invalid input, and a 429 Problem if `actor` has too many running.
    """
    _validate_options(options)
    from handrail.analysis.api import MAX_QUESTION_LENGTH

    if not (text.strip() and len(text) <= MAX_QUESTION_LENGTH and 0 < len(files) <= MAX_FILES):
        raise HandrailError(
            f"Give a question of up to {MAX_QUESTION_LENGTH:,} characters, "
            f"and 1 to {MAX_FILES} files."
        )
    with ledger.write() as transaction:
        for upload_id in files:
            load_upload(transaction, actor.id, upload_id)
        recent = uploads.list_recent_analyses(transaction, actor.id)
        if sum(record.status == "running" for record in recent) >= MAX_RUNNING:
            detail = f"You have {MAX_RUNNING} analyses running. Wait for one to end."
            raise Problem(429, detail, code="concurrency_limited")
        record = AnalysisJob(
            id=generate_id("analysis"),
            actor=actor.to_json(),
            question=replace_surrogates(text),
            files=list(files),
            options=options,
            created_at=transaction.now,
        )
        uploads.save_analysis(transaction, record)
        outbox.add_job(transaction, Job(record.id, QUEUE, record.id), actor.id)
    return record


def run_analysis_job(state: ServerState, job: Job, _worker: str) -> bool:
    """Run the analysis of `job` on `state`, store its result or failure, and return True."""
    with state.ledger.read() as transaction:
        record = uploads.find_analysis(transaction, job.body)
    if record is None or record.status != "running":
        return True

    def save_status(detail: str | None, html: str | None = None) -> None:
        record.detail = detail and replace_surrogates(detail)
        with state.ledger.write() as transaction:
            # Don't restore an analysis that has been erased in the meantime.
            if uploads.find_analysis(transaction, record.id):
                uploads.save_analysis(transaction, record, html)

    with tempfile.TemporaryDirectory(prefix="handrail-") as directory:
        try:
            if job.attempts > _MAX_ATTEMPTS:
                raise HandrailError(f"Analysis interrupted {_MAX_ATTEMPTS} times. See the log.")
            analysis = _run_analysis(state, record, Path(directory), save_status)
            record.result, html = analysis.as_json(), analysis.html()
            record.status, detail = analysis.status, " ".join(analysis.reasons) or None
        except LedgerError:
            raise
        except HandrailError as error:
            record.status, html = "failed", None
            # Name each file as it was uploaded, without its temporary directory.
            detail = re.sub(rf"{re.escape(directory)}/\d+/", "", str(error))
    save_status(detail, html)
    return True


def _run_analysis(
    state: ServerState, record: AnalysisJob, directory: Path, on_progress: Callable[[str], None]
) -> "Analysis":
    from handrail.analysis import analyze
    from handrail.analysis.tables import ReadOptions

    paths = [
        _download_file(state.ledger, record.actor["id"], upload_id, directory / str(index))
        for index, upload_id in enumerate(record.files)
    ]
    return analyze(
        paths,
        record.question,
        policy=state.gate.policy,
        db=state.ledger.location,
        model=state.loader.model,
        verifier=state.runtime.settings.verifier,
        base_url=state.loader.base_url,
        actor=Actor(**record.actor),
        options=ReadOptions(**record.options),
        # In the temporary directory, so that no copy survives an erasure.
        cache=directory / "cache",
        on_progress=on_progress,
    )


def _download_file(ledger: Ledger, actor_id: str, upload_id: str, directory: Path) -> Path:
    with ledger.read() as transaction:
        upload = load_upload(transaction, actor_id, upload_id)
    directory.mkdir()
    with (directory / upload.name).open("wb") as file:
        for seq in count():
            with ledger.read() as transaction:
                if not file.write(uploads.load_chunk(transaction, upload.id, seq)):
                    break
        if file.tell() != upload.size:
            raise HandrailError(f"{upload.name} is incomplete. Upload it again.")
    return directory / upload.name
