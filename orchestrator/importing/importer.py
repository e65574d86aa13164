"""The entry point of an import, which plans it, writes the files and imports the history."""

import os
from collections.abc import Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from orchestrator.core.config.settings import Settings
from orchestrator.core.types.errors import FlowError, Problem, RunError
from orchestrator.engine import loader, sync
from orchestrator.importing.file_storage import FileStorage
from orchestrator.importing.history import HistoryImporter
from orchestrator.importing.output_directory import OutputDirectory
from orchestrator.importing.plan import ImportPlan, PlannedFlow, format_counts
from orchestrator.importing.source import Installation, open_installation
from orchestrator.importing.yaml_flows import convert_planned_flows
from orchestrator.storage.database import open_database
from orchestrator.storage.sessions import PUBLIC_OWNER

_MAX_LISTED_FILES = 5


@dataclass(frozen=True)
class ImportedFlow:
    file: str
    id: str
    title: str
    ready: bool
    conversations: int
    turns_added: int
    files_added: int
    leads_added: int
    problems: list[Problem]
    """The problems that `check` reports, including unmet requirements."""
    notes: list[str]


@dataclass(frozen=True)
class ImportReport:
    flows: list[ImportedFlow]
    notes: list[str]


def import_flowise(
    sources: Sequence[str | Path],
    to: Path,
    *,
    key_file: Path | None = None,
    storage: Path | None = None,
    as_yaml: bool = False,
) -> ImportReport:
    if storage and not storage.is_dir():
        raise FlowError(
            f"--storage {storage} is not a directory.", "Pass the value of BLOB_STORAGE_PATH.", code="no-file"
        )
    try:
        with open_installation(sources) as source:
            source_directory = source.directory
            if source_directory and to.resolve() == source_directory.resolve():
                raise FlowError(f"--to {to} is the source directory, which is read-only.", "Pass another directory.")
            default_storage = (
                [source_directory / "storage", source_directory / ".flowise" / "storage"] if source_directory else []
            )
            output_directory = OutputDirectory(to)
            file_storage = FileStorage([storage] if storage else default_storage)
            plan = ImportPlan(source, output_directory, _read_passphrase(key_file, source_directory), file_storage)
            file_names = convert_planned_flows(plan, to, as_yaml=as_yaml)
            settings = _write_plan(plan, output_directory)
            flows = [
                _import_history_and_check(flow, file_names[flow.id], source, file_storage, settings)
                for flow in plan.flows
                if (to / file_names[flow.id]).exists()
            ]
    except OSError as error:
        cause = f"{error.filename or to} cannot be used: {error.strerror}."
        raise RunError(cause, "Fix the cause and import again. No data will be duplicated.", code="no-file") from None
    conflict_notes = [
        f"Both you and Flowise have changed {item}. Your version was kept." for item in output_directory.conflicts
    ]
    return ImportReport(flows, list(dict.fromkeys(plan.notes + conflict_notes)))


def _read_passphrase(key_file: Path | None, source_directory: Path | None) -> bytes | None:
    if not key_file and (passphrase := os.environ.get("FLOWISE_SECRETKEY_OVERWRITE")):
        return passphrase.encode()
    if not key_file and source_directory and (source_directory / "encryption.key").exists():
        key_file = source_directory / "encryption.key"
    try:
        return key_file.read_bytes() if key_file else None
    except OSError as error:
        raise FlowError(f"{key_file} cannot be read: {error.strerror}.", "Check the path.", code="no-file") from None


def _write_plan(plan: ImportPlan, output_directory: OutputDirectory) -> Settings:
    """Write `plan` in an order that never exposes a secret to git or leaves a flow without its settings."""
    output_directory.update_gitignore(
        (output_directory.previous_settings and output_directory.previous_settings.db) or loader.DEFAULT_DATABASE
    )
    output_directory.write_secrets(plan.secret_extractor.secrets)
    output_directory.write_settings(plan.settings)
    for name, content in plan.files.items():
        output_directory.write_file(name, content.read_bytes() if isinstance(content, Path) else content)
    output_directory.write_manifest()
    return loader.read_settings(output_directory.settings_file)


def _import_history_and_check(
    flow: PlannedFlow, file_name: str, source: Installation, file_storage: FileStorage, settings: Settings
) -> ImportedFlow:
    """Store the sessions of `flow` in the database that `serve` will use, and check the flow."""
    path, flow_settings = settings.resolve_path(file_name), settings.resolve_for_flow(flow.name)
    database = loader.resolve_database_location(None, flow_settings)
    with chdir(settings.folder):  # Without a database file, flow ids are relative to where `serve` runs.
        flow_id = loader.compute_flow_id(path, database, None)
    keys = settings.server.keys
    owner = flow.key if flow.key in keys else PUBLIC_OWNER if keys and flow_settings.server.public else ""
    history = HistoryImporter(source, file_storage, flow.id, flow_id, owner)
    target = open_database(database)
    sync.run_sync(history.import_sessions(target))
    sync.run_sync(history.import_leads(target))
    counts, notes = history.counts, [*dict.fromkeys(flow.notes), *_describe_history_losses(history)]
    if owner == PUBLIC_OWNER:
        notes.append(_describe_public_access(settings))
    report = loader.check(path, settings=settings)
    problems = report.problems + [need.to_problem() for need in report.needs if not need.met]
    ready = not any(problem.fatal for problem in problems)
    return ImportedFlow(
        path.name,
        flow.id,
        flow.title,
        ready,
        counts["conversations"],
        counts["turns"],
        counts["files"],
        counts["leads"],
        problems,
        notes,
    )


def _describe_history_losses(history: HistoryImporter) -> Iterator[str]:
    counts = history.counts
    if counts["waiting"]:
        yield f"Sessions that were paused in Flowise and whose last question must be resent: {counts['waiting']}."
    if counts["busy"]:
        yield f"Sessions skipped because they have an unfinished run: {counts['busy']}. Import again later."
    if counts["stateless"]:
        yield f"Sessions whose state is not in the source, and starts from its defaults: {counts['stateless']}."
    if names := history.missing_file_names:
        listed = ", ".join(names[:_MAX_LISTED_FILES] + ["..."] * (len(names) > _MAX_LISTED_FILES))
        yield f"Files of messages that were not found: {len(names)} ({listed}). Import again with --storage."
    if losses := format_counts(history.losses):
        yield f"These parts of past turns were not imported: {losses}."


def _describe_public_access(settings: Settings) -> str:
    """Say which keys can list the conversations of a public flow. In Flowise, the workspace's keys could."""
    keys = {name: key for name, key in settings.server.keys.items() if not key.revoked}
    if operators := [name for name, key in keys.items() if key.operator]:
        return f"Only these operator keys can list the flow's public messages and leads: {', '.join(operators)}."
    fix = f"Add `operator = true` under [server.keys.NAME] for one that you trust: {', '.join(keys) or 'a new key'}."
    return f"No key can list the flow's public messages and leads. {fix}"
