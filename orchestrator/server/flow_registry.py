"""The registry of served flows, which reloads a flow when its files change."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path

from orchestrator.core.config.settings import Settings
from orchestrator.core.runtime.file_watcher import get_file_signature
from orchestrator.core.types.errors import FlowError
from orchestrator.engine import loader
from orchestrator.engine.export_file import ExportFile
from orchestrator.engine.flow import Flow, load
from orchestrator.server.errors import ApiError

log = logging.getLogger("orchestrator.server")
type _FileSignatures = dict[Path, tuple[int, int, int] | None]


@dataclass(frozen=True)
class ServedFlow:
    """One version of one flow."""

    name: str
    path: Path
    settings: Settings
    """The operator's settings, resolved for this flow."""
    file_signatures: _FileSignatures
    """The signatures of the flow's file and of its subflows' files."""
    selected_name: str | None = None
    """The id or name that selects the flow in a file with several flows."""
    loaded_flow: Flow | None = None
    """The most recent version that loaded successfully."""
    error: FlowError | None = None
    """The error that prevented this version from loading."""

    @property
    def flow(self) -> Flow:
        if self.loaded_flow is None:
            raise ApiError(500, f"The flow {self.name} cannot be loaded: {self.error}", code="broken-flow")
        return self.loaded_flow

    @property
    def is_flow(self) -> bool:
        """Whether the file is a flow export, even a broken one, rather than unrelated JSON."""
        return bool(self.loaded_flow or (self.error and self.error.problems[0].code != "not-a-flow"))

    @property
    def ids(self) -> list[str]:
        """The ids that identify the flow in addition to its name."""
        export_id = self.loaded_flow.info.exported_id if self.loaded_flow else self.selected_name
        return list(filter(None, (self.settings.server.id, export_id)))

    @property
    def modified_at(self) -> int:
        """The latest modification time of the flow's files, in seconds since the epoch."""
        return max((signature[0] for signature in self.file_signatures.values() if signature), default=0) // 10**9

    @property
    def revision(self) -> str:
        """A digest that changes with every edit of the flow's files, whether or not the edit loads."""
        return sha256(repr(list(self.file_signatures.values())).encode()).hexdigest()[:16]

    @property
    def changed_files(self) -> list[Path]:
        return [path for path, previous in self.file_signatures.items() if get_file_signature(path) != previous]

    @property
    def notices(self) -> list[str]:
        notice = f"The latest edit of {self.name} cannot be loaded, so the version before it runs: {self.error}"
        return [notice] if self.error and self.loaded_flow else []


class FlowRegistry:
    """The flows in one file, or in a directory of `NAME.yaml`, `NAME.json` and `NAME/flow.json` files."""

    def __init__(
        self, path: Path, settings: Settings, db: str | os.PathLike[str] | None, model: str | None, *, dry_run: bool
    ) -> None:
        self._path, self._settings, self._db = path, settings, db
        self._load_flow = partial(load, db=db, settings=settings, model=model, dry_run=dry_run)
        self._files: dict[Path, list[ServedFlow]] = {}
        self._by_name: dict[str, ServedFlow] = {}
        self.refresh_flows()
        if not path.is_dir() and not any(served.loaded_flow for served in self):
            self._load_flow(path)  # There is nothing to serve, so raise the load error to the caller.
        if path.is_dir() and not self._by_name:
            log.warning("%s", loader.create_no_flows_problem(path))

    def __iter__(self) -> Iterator[ServedFlow]:
        return (served for name, served in self._by_name.items() if name == served.name)

    def find_by_name(self, name: str) -> ServedFlow | None:
        """Return the flow with the name or id `name`, reloading it first if its files have changed."""
        served = self._by_name.get(name)
        if served is None or served.changed_files or loader.find_converted_flow(served.path):
            self.refresh_flows()
        return self._by_name.get(name)

    def find_by_flow_id(self, flow_id: str) -> Flow | None:
        """Return the loaded flow whose `Flow.id` is `flow_id`, which is how a queued run names its flow."""
        self.refresh_flows()
        return next(
            (served.loaded_flow for served in self if served.loaded_flow and served.loaded_flow.id == flow_id), None
        )

    def refresh_flows(self) -> None:
        paths = loader.list_flow_files(self._path)
        previous, self._files = (
            self._files,
            {path: self._refresh_file(path) for path in paths if get_file_signature(path)},
        )
        if previous.keys() == self._files.keys() and all(previous[path] is self._files[path] for path in previous):
            return
        self._by_name = _index_flows([served for file in self._files.values() for served in file if served.is_flow])

    def _refresh_file(self, path: Path) -> list[ServedFlow]:
        """Return the flows in `path`. If no file has changed, the result is the same list object as before."""
        previous = self._files.get(path, [])
        if previous and not any(served.changed_files for served in previous):
            return previous
        name = loader.get_flow_name(path)
        file_entry = ServedFlow(name, path, self._settings.resolve_for_flow(name), self._collect_signatures(path, {}))
        entry = self._load_entry(file_entry, path, previous)
        if entry.error and entry.error.problems[0].code == "which-flow":
            flows = self._load_workspace(file_entry, previous) or [entry]
        # The file had several flows. Each retains its last loaded version.
        elif entry.error and previous and previous[0].selected_name:
            flows = [
                replace(served, file_signatures=file_entry.file_signatures, error=entry.error) for served in previous
            ]
        else:
            flows = [entry]
        for served in flows:
            _log_load_result(served)
        return flows

    def _load_workspace(self, file_entry: ServedFlow, previous: list[ServedFlow]) -> list[ServedFlow]:
        """Load each flow of a workspace export or a list of API records, parsing the file only once."""
        flows = []
        with suppress(FlowError):
            export = ExportFile.from_path(file_entry.path, self._settings.limits)
            source = export.document if isinstance(export.document, dict) else {"ChatFlow": export.document}
            for record in export.list_flow_records():
                selected_name = str(record.get("id") or record.get("name"))
                name = str(record.get("name") or selected_name)
                flow_settings = self._settings.resolve_for_flow(name)
                signatures = file_entry.file_signatures | self._collect_subflow_signatures(
                    str(record).encode(), flow_settings, {}
                )
                flows.append(
                    self._load_entry(
                        ServedFlow(name, file_entry.path, flow_settings, signatures, selected_name), source, previous
                    )
                )
        return flows

    def _load_entry(
        self, served: ServedFlow, source: Path | dict[str, object], previous: list[ServedFlow]
    ) -> ServedFlow:
        last_loaded = next(
            (other for other in previous if other.selected_name == served.selected_name and other.loaded_flow), None
        )
        paths_to_validate = (
            []
            if last_loaded is None
            else list(served.file_signatures)
            if last_loaded.error
            else last_loaded.changed_files
        )
        try:
            for subflow_path in paths_to_validate:  # A subflow would otherwise be loaded only during a run.
                if subflow_path != served.path and subflow_path in served.file_signatures:
                    self._load_flow(subflow_path)
            # A dry run stores its sessions in a file only if `db` is explicit.
            location = loader.resolve_database_location(self._db, served.settings)
            flow_id = loader.compute_flow_id(served.path, location, served.selected_name)
            flow = self._load_flow(source, db=location, id=flow_id, name=served.selected_name)
            return replace(served, loaded_flow=flow)
        except Exception as error:  # One file's error must not stop the other flows from being served.
            load_error = error if isinstance(error, FlowError) else FlowError(f"{type(error).__name__}: {error}")
            return replace(served, loaded_flow=last_loaded.loaded_flow if last_loaded else None, error=load_error)

    def _collect_signatures(self, path: Path, signatures: _FileSignatures) -> _FileSignatures:
        """Add the signatures of `path` and its subflows to `signatures`, which also guards against cycles."""
        if (resolved_path := loader.resolve_flow_path(path)) != path:
            self._collect_signatures(resolved_path, signatures)
        if path not in signatures:
            signatures[path], flow_settings = (
                get_file_signature(path),
                self._settings.resolve_for_flow(loader.get_flow_name(path)),
            )
            with suppress(OSError):  # Loading the flow reports the error.
                self._collect_subflow_signatures(
                    path.read_bytes() if flow_settings.subflows else b"", flow_settings, signatures
                )
        return signatures

    def _collect_subflow_signatures(
        self, export: bytes, settings: Settings, signatures: _FileSignatures
    ) -> _FileSignatures:
        for id, path in settings.subflows.items():
            if id.encode() in export:
                self._collect_signatures(settings.resolve_path(path), signatures)
        return signatures


def _index_flows(flows: list[ServedFlow]) -> dict[str, ServedFlow]:
    """Index `flows` by name, and by each id that no other flow has with higher precedence."""
    flows_by_name: dict[str, ServedFlow] = {}
    # A name selects settings, so a file name takes precedence over a name inside a file.
    for served in sorted(flows, key=lambda served: served.selected_name is not None):
        if (first := flows_by_name.setdefault(served.name, served)) is not served:
            log.warning(
                "%s in %s is not served, because %s has the same name. Rename one of them.",
                served.name,
                served.path,
                first.path,
            )
    # An id in the settings takes precedence over an id in a file, which copies of the file share.
    aliases = [(served.settings.server.id, served) for served in flows_by_name.values() if served.settings.server.id]
    aliases += [(id, served) for served in flows_by_name.values() for id in served.ids]
    return flows_by_name | {id: served for id, served in reversed(aliases) if id not in flows_by_name}


def _log_load_result(served: ServedFlow) -> None:
    log_fields = {"flow": served.name}
    if not served.error:
        log.info("Serving %s", served.name, extra=log_fields)
        if (
            missing_names := []
            if served.flow.environment.dry_run
            else [requirement.name for requirement in served.flow.info.needs if not requirement.met]
        ):
            fix = "Run `orchestrator check` for instructions."
            log.warning("%s still needs %s. %s", served.name, ", ".join(missing_names), fix, extra=log_fields)
    elif served.loaded_flow:
        log.error("%s", served.notices[0], extra=log_fields)
    elif served.is_flow:
        location = f"{served.name} in {served.path}" if served.selected_name else served.path
        log.error("%s cannot be loaded: %s", location, served.error, extra=log_fields)
    else:
        log.info("Skipped %s: %s", served.path, served.error.problems[0].cause)
