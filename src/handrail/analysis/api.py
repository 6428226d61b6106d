"""The public entry points of an analysis."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from handrail.actor import Actor
from handrail.agent.models.protocol import Model
from handrail.analysis import prompts
from handrail.analysis.analyst import Analyst
from handrail.analysis.dataset import Dataset
from handrail.analysis.pipeline import Pipeline
from handrail.analysis.result import Analysis
from handrail.analysis.session import AgentSession, ProgressCallback
from handrail.analysis.settings import Settings
from handrail.analysis.tables import ReadOptions, read_tables
from handrail.analysis.verification.recompute import Recomputer
from handrail.analysis.verifier import Verifier
from handrail.async_bridge import make_async
from handrail.errors import HandrailError, SandboxError, build_missing_extra_error
from handrail.exact_json import replace_surrogates
from handrail.gate import Gate
from handrail.ledger.db.database import get_default_location
from handrail.policy.policy import Policy, PolicySource
from handrail.sandbox import available_walls, warm

StrPath = str | os.PathLike[str]
MAX_QUESTION_LENGTH = 4000


def analyze(
    files: StrPath | Iterable[StrPath],
    question: str,
    *,
    out: StrPath | None = None,
    policy: Policy | PolicySource | None = None,
    db: StrPath | None = None,
    model: Model | str | None = None,
    verifier: Model | str | None = None,
    base_url: str | None = None,
    verifier_base_url: str | None = None,
    actor: Actor | None = None,
    options: ReadOptions | None = None,
    cache: StrPath | None = None,
    on_progress: ProgressCallback | None = None,
) -> Analysis:
    """Answer `question` about `files`, and save a report in the directory `out` if it is given.

    `model` analyses and `verifier` recomputes; docs/analysis.md lists the other parameters. An
    unverified result is returned, not raised. Raises `HandrailError` for an invalid argument,
    `SandboxError` if no sandbox can run, and `ModelError` if the analyst completes no turn.
    """
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not paths:
        raise HandrailError("`files` is empty. Pass at least one file to analyse.")
    if not (isinstance(question, str) and question.strip()) or len(question) > MAX_QUESTION_LENGTH:
        raise HandrailError(f"`question` must be text of 1 to {MAX_QUESTION_LENGTH:,} characters.")
    question, options = replace_surrogates(question).strip(), options or ReadOptions()
    actor, on_progress = actor or Actor("analyst"), on_progress or (lambda _: None)
    settings = Settings(policy, actor)
    model, verifier = settings.choose_models(model, verifier, base_url, verifier_base_url)
    prepare_sandbox()
    from handrail.analysis.report import claims_file, writer

    with ExitStack() as stack:
        directory = None if out is None else stack.enter_context(writer.reserve_directory(out))
        on_progress("Reading the tables")
        tables = read_tables(paths, options, cache=None if cache is None else Path(cache))
        dataset = stack.enter_context(closing(Dataset(tables)))
        recomputer = stack.enter_context(closing(Recomputer(tables, settings.sandbox)))
        private_ledger = dataset.directory / "handrail.db"
        ledger = db or _find_shared_ledger(policy, settings.policy) or private_ledger
        with (
            Gate(settings.build_analyst_policy(tables), ledger) as analyst_gate,
            Gate(settings.build_verifier_policy(), ledger) as verifier_gate,
        ):
            analyst_session = AgentSession("analyst", analyst_gate, model, actor, on_progress)
            verifier_session = AgentSession("verifier", verifier_gate, verifier, actor, on_progress)
            analyst = Analyst(analyst_session, question, dataset)
            pipeline = Pipeline(analyst, Verifier(verifier_session, settings, recomputer))
            analysis = pipeline.run(prompts.build_task_prompt(question, tables, settings.metrics))
        if directory is not None:
            inputs = claims_file.Inputs(tables, options, settings.sandbox)
            writer.write_report(directory, analysis, inputs, private_ledger)
        return replace(analysis, folder=directory)


aanalyze = make_async(analyze)


def check_machine() -> None:
    """Wait for the sandbox to start. Raises `SandboxError` if no analysis can run here."""
    prepare_sandbox()
    available_walls()


def prepare_sandbox() -> None:
    """Start the fork server in the background. Raises `SandboxError` if the extra is missing."""
    warm()
    if not all(map(find_spec, ("jinja2", "nbformat"))):
        raise SandboxError(str(build_missing_extra_error("analysis", "An analysis")))


def _find_shared_ledger(source: Policy | PolicySource | None, policy: Policy) -> str | None:
    """Return the configured ledger's location. Only a policy file implies a default one."""
    if source is None or isinstance(source, Mapping):
        return os.environ.get("HANDRAIL_DB")
    return get_default_location(policy.directory)
