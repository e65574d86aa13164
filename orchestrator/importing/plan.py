"""Translation of a Flowise installation to files, settings and secrets."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from orchestrator.core.types.javascript_values import try_parse_json_container
from orchestrator.engine.loader import DEFAULT_DATABASE
from orchestrator.importing.bindings import CredentialBindings
from orchestrator.importing.file_storage import FileStorage
from orchestrator.importing.flow_settings import drop_nulls, get_credential_ids, translate_flow_options
from orchestrator.importing.output_directory import SECRETS_FILE, OutputDirectory, SettingKey, allocate_file_name
from orchestrator.importing.secret_extraction import (
    SecretExtractor,
    build_variable_name,
    find_marked_variables,
    is_secret,
)
from orchestrator.importing.source import UNSUPPORTED_TABLES, Installation, Row, parse_list_column, parse_object_column

_STORED_FILE_PREFIX = "FILE-STORAGE::"
_KEY_PREFIX = "FLOWISE_API_KEY"
_WEBHOOK_SECRET = "WEBHOOK_SECRET"
_DOCKER_HOST = "host.docker.internal"
_WORD = re.compile(r"[\w-]+")


@dataclass
class PlannedFlow:
    id: str
    name: str
    """The name of the flow's file and of its settings table."""
    title: str
    key: str = ""
    """The name of the API key that grants access to the flow."""
    notes: list[str] = field(default_factory=list)


class ImportPlan:
    def __init__(
        self, source: Installation, output_directory: OutputDirectory, passphrase: bytes | None, storage: FileStorage
    ) -> None:
        self._source, self._output_directory, self._storage = source, output_directory, storage
        self._previous_settings = output_directory.previous_settings
        self.files: dict[str, bytes | Path] = {}
        defaults = {"db": DEFAULT_DATABASE, "secrets_file": SECRETS_FILE}
        self.settings: dict[SettingKey, Any] = {
            (name,): value for name, value in defaults.items() if not getattr(self._previous_settings, name, None)
        }
        self.notes: list[str] = []
        self.secret_extractor = SecretExtractor(output_directory.is_variable_available)
        self._resources: dict[str, Any] = {}
        """The tools and document stores that a flow may reference, by id."""

        records = self._read_flow_records()
        self._bindings = CredentialBindings(
            source.read_rows("credential"), passphrase, self.secret_extractor, self.notes.append
        )
        self.settings |= {("credentials", id): names for id, names in self._bindings.by_id.items()}
        self._key_names = self._add_keys(records)
        self._variables = [
            (row, self._translate_variable(row)) for row in source.read_rows("variable") if row.get("name")
        ]
        self._has_single_workspace = (
            len({row["workspaceId"] for row in (*records, *source.read_rows("variable")) if "workspaceId" in row}) < 2
        )
        """Whether there is only one workspace, in which case all flows share their variables."""
        if self._has_single_workspace:
            self.settings |= {("variables", row["name"]): value for row, value in self._variables if value is not None}
        self._add_tools()
        self._add_stores()
        self._add_assistants()
        self._flow_names = self._assign_flow_names(records)
        self.flows = [self._add_flow(record) for record in records]
        self._report_skipped_rows()

    def _report_skipped_rows(self) -> None:
        counts = {description: self._source.count_rows(table) for table, description in UNSUPPORTED_TABLES.items()}
        if skipped := format_counts(counts):
            self.notes.append(f"These items are not supported and were not imported: {skipped}.")
        orphan_counts = {
            description: sum(
                count
                for id, count in self._source.count_rows_by(table, "chatflowid").items()
                if id not in self._flow_names
            )
            for table, description in (("chat_message", "messages"), ("lead", "leads"))
        }
        if orphans := format_counts(orphan_counts):
            self.notes.append(f"These items were not imported, because their flows are not in the source: {orphans}.")

    def _read_flow_records(self) -> list[Row]:
        """Return the flow records. A record without an id gets a stable one derived from its name."""
        name_counts = Counter[str]()
        records = self._source.read_rows("chat_flow")
        for record in records:
            name = record["name"] = str(record.get("name") or "")
            name_counts[name] += 1
            record["id"] = str(record.get("id") or uuid5(NAMESPACE_OID, ascii((name, name_counts[name]))))
        return records

    def _assign_flow_names(self, records: list[Row]) -> dict[str, str]:
        """Return file names by flow id. Names from an earlier import are reused, because sessions depend on them."""
        previous_settings, ids = self._previous_settings, {record["id"] for record in records}
        tables = (
            {name: previous_settings.resolve_for_flow(name).server.id for name in previous_settings.flow}
            if previous_settings
            else {}
        )
        files = {
            path.stem: parse_object_column(path.read_bytes()).get("id")
            for path in self._output_directory.path.glob("*.json")
        }
        owners = sorted([*tables.items(), *files.items()], key=lambda owner: owner[0] not in files)
        names = {id: name for name, id in reversed(owners) if isinstance(id, str) and id in ids}
        used_names = {name.casefold() for name, _ in owners}
        used_names.update(path.stem.casefold() for path in self._output_directory.path.glob("*.y*ml"))
        return {
            record["id"]: names.get(record["id"]) or allocate_file_name(record["name"], used_names, "untitled")
            for record in records
        }

    def _add_keys(self, records: list[Row]) -> dict[str, str]:
        """Add the API keys and return their names by id. Each grants access to the same flows as in Flowise."""
        previous_keys = self._previous_settings.server.keys if self._previous_settings else {}
        names_by_variable = {key.env: name for name, key in previous_keys.items()}
        used_names, names = set(previous_keys), {}
        for row in (row for row in self._source.read_rows("apikey") if row.get("apiKey")):
            id = str(row.get("id"))
            variable = self.secret_extractor.add_secret(build_variable_name(_KEY_PREFIX, id[:8]), row["apiKey"])
            name = names[id] = names_by_variable.pop(variable, "") or allocate_file_name(
                str(row.get("keyName")), used_names, "key"
            )
            self.settings["server", "keys", name, "env"] = variable
            self.settings["server", "keys", name, "flows"] = [
                record["id"] for record in records if record.get("apikeyid") == id
            ]
            if name in previous_keys and previous_keys[name].revoked:
                self.settings["server", "keys", name, "revoked"] = False
        for env, name in names_by_variable.items():
            if self._source.has_database and (env or "").startswith(_KEY_PREFIX) and not previous_keys[name].revoked:
                self._revoke_removed_key(name, previous_keys[name].flows or [], records)
        return names

    def _revoke_removed_key(self, name: str, flows: list[str], records: list[Row]) -> None:
        """Revoke the key `name` but retain its table, because a server without keys requires no authentication."""
        if not flows or any(record["id"] in flows for record in records):
            self.settings["server", "keys", name, "revoked"] = True
            self.notes.append(f"Flowise no longer has the API key {name}, so it is revoked. Restart the server.")
        else:  # The key may belong to another installation.
            fix = "To revoke it, add `revoked = true` to its table."
            self.notes.append(f"The source has neither the API key {name} nor its flows. {fix}")

    def _translate_variable(self, row: Row) -> Any:
        """Return the variable's setting, or None if it reads the environment, which only the user may allow."""
        name, value = str(row["name"]), str(row.get("value") or "")
        if row.get("type") == "runtime":
            line = f"{json.dumps(name)} = {{ env = {json.dumps(name)} }}"
            if not (self._previous_settings and name in self._previous_settings.variables):
                self.notes.append(f"The variable {name} reads the environment. To allow that, add: [variables] {line}")
            return None
        if is_secret(name, value) or self.secret_extractor.contains_secret(value):
            return {
                "env": self.secret_extractor.add_secret(
                    build_variable_name("VAR", name, str(row.get("id") or "")[:8]), value
                )
            }
        return value

    def _allocate_resource_path(self, table: str, row: Row, suffix: str, used_names: set[str]) -> str:
        """Return the path for a tool or store. The id in it prevents a collision with a later row of the same name."""
        title = f"{str(row.get('name'))[:36]} {str(row.get('id') or '')[:8]}"
        return f"{table}/{allocate_file_name(title, used_names, table)}{suffix}"

    def _add_tools(self) -> None:
        used_names, unbound = set[str](), []
        for row in self._source.read_rows("tool"):
            path = self._allocate_resource_path("tools", row, ".json", used_names)
            tool = {name: row.get(name) or "" for name in ("name", "description", "schema")}
            tool["func"] = self.secret_extractor.extract_secrets(row.get("func") or "", tool["name"])
            self.files[path] = _encode_json(tool)
            if id := row.get("id"):
                self.settings["tools", id], self._resources[id] = path, tool["func"]
            else:
                secrets = ", ".join(find_marked_variables(tool))
                unbound.append(f"{path} (its flows need {secrets} in `inline_secrets`)" if secrets else path)
        if unbound:
            self.notes.append(f"These tools have no id. Bind them under [tools]: {', '.join(unbound)}.")

    def _add_stores(self) -> None:
        used_names = set[str]()
        for row in (row for row in self._source.read_rows("document_store") if row.get("id")):
            id, title = row["id"], str(row.get("name"))
            path = self.settings["stores", id, "path"] = self._allocate_resource_path(
                "stores", row, ".jsonl", used_names
            )
            chunks = self._source.read_rows_where("document_store_file_chunk", "storeId", id)
            chunks.sort(key=lambda chunk: (str(chunk.get("docId")), int(chunk.get("chunkNo") or 0)))
            lines = (
                {"pageContent": chunk.get("pageContent") or "", "metadata": parse_object_column(chunk.get("metadata"))}
                | drop_nulls({"docId": chunk.get("docId")})
                for chunk in chunks
            )
            self.files[path] = "".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in lines).encode(
                errors="replace"
            )
            if parse_list_column(row.get("loaders")):
                self.notes.append(f'The store "{title}" has its chunks, but not its loaders and their original files.')
            nodes = {
                "embeddings": _translate_node_config(row.get("embeddingConfig")),
                "vector_store": _translate_node_config(row.get("vectorStoreConfig")),
            }
            if nodes["vector_store"].get("type") == "faiss":  # The index is a path on the Flowise host.
                nodes["vector_store"] = {"type": "memoryVectorStore", "topK": nodes["vector_store"].get("topK", 4)}
                self.notes.append(f'The store "{title}" was a FAISS index. Its chunks will be embedded on first use.')
            nodes = self._resources[id] = self.secret_extractor.extract_secrets(nodes, title)
            self.settings |= {("stores", id, role): node for role, node in nodes.items() if node}

    def _add_assistants(self) -> None:
        for row in self._source.read_rows("assistant"):
            if (details := parse_object_column(row.get("details"))).get("model") and row.get("id"):
                assistant = {name: str(details.get(name) or "") for name in ("model", "instructions")}
                self.settings["assistants", row["id"]] = assistant
                if details.get("tools") or details.get("tool_resources"):
                    self.notes.append(f'The assistant "{details.get("name")}" lacks its hosted tools and files.')

    def _add_flow(self, record: Row) -> PlannedFlow:
        flow = PlannedFlow(record["id"], self._flow_names[record["id"]], record["name"])
        flow_data = parse_object_column(record.get("flowData"))
        flow_data = {part: flow_data[part] for part in ("nodes", "edges", "viewport") if part in flow_data}
        flow_data = self.secret_extractor.extract_secrets(flow_data, flow.name)
        self.files[f"{flow.name}.json"] = _encode_json({"id": flow.id, "name": flow.title, **flow_data})

        nodes = [node for node in parse_list_column(flow_data.get("nodes")) if isinstance(node.get("data"), dict)]
        words = sorted(set(_WORD.findall(json.dumps(flow_data))))
        resources = [self._resources[word] for word in words if word in self._resources]
        flow_settings: dict[SettingKey, Any] = {("server", "id"): flow.id}
        flow_settings |= dict(self._translate_access(record, flow))
        options = translate_flow_options(record, nodes, flow.notes.append)
        flow_settings |= {
            key: self.secret_extractor.extract_secrets(value, flow.name) if key == ("post_processing",) else value
            for key, value in options
        }
        bindings = self._bindings.bind_by_origin([*(node["data"] for node in nodes), *resources], flow.notes.append)
        flow_settings |= {("credentials", origin): names for origin, names in bindings.items()}
        flow_settings |= dict(self._bind_record_secrets(record, flow))
        flow_settings |= {("subflows", id): f"{self._flow_names[id]}.json" for id in words if id in self._flow_names}
        flow_settings |= dict(self._add_uploads(nodes, flow))
        for row, value in () if self._has_single_workspace else self._variables:
            if value is not None and row.get("workspaceId") in (None, record.get("workspaceId")):
                flow_settings["variables", row["name"]] = value
        inline = self.secret_extractor.inline.intersection(
            find_marked_variables(flow_data, resources, list(flow_settings.values()))
        )
        # A flow that the user has edited may still contain markers from an earlier import.
        if self._previous_settings:
            inline.update(self._previous_settings.resolve_for_flow(flow.name).inline_secrets)
        if inline:
            flow_settings[("inline_secrets",)] = sorted(inline)
        if _DOCKER_HOST in json.dumps([[node["data"].get("inputs") for node in nodes], resources]):
            flow.notes.append(f'Outside Docker, add: [hosts] "{_DOCKER_HOST}" = "localhost"')
        self.settings |= {("flow", flow.name, *key): value for key, value in flow_settings.items()}
        return flow

    def _bind_record_secrets(self, record: Row, flow: PlannedFlow) -> Iterator[tuple[SettingKey, Any]]:
        """Yield the bindings of the secrets that `record` names outside its canvas."""
        for name, credential_id in get_credential_ids(record).items():
            if names := self._bindings.by_id.get(credential_id):
                yield ("credentials", name), names
        if secret := (self._bindings.decrypt_fields(str(record.get("webhookSecret"))) or {}).get("secret"):
            variable = build_variable_name(_WEBHOOK_SECRET, flow.id[:8])
            yield ("credentials", _WEBHOOK_SECRET), self.secret_extractor.add_secret(variable, str(secret))
        elif record.get("webhookSecret") or record.get("webhookSecretConfigured"):
            flow.notes.append(f"The webhook's secret cannot be read from the source. Set {_WEBHOOK_SECRET}.")

    def _translate_access(self, record: Row, flow: PlannedFlow) -> Iterator[tuple[SettingKey, Any]]:
        key_id = record.get("apikeyid")
        flow.key = self._key_names.get(key_id or "", "")
        if key_id and not flow.key:
            flow.notes.append("The flow's API key is not in the source. Add one under [server.keys].")
        if "apikeyid" in record and (self._key_names or key_id):
            yield ("server", "public"), not key_id
            if not key_id:
                flow.notes.append("The flow had no API key, so it is `public`: any client of the server may call it.")
        if record.get("isPublic") and not any(
            parse_object_column(record.get("chatbotConfig")).get("allowedOrigins") or ()
        ):
            flow.notes.append("Flowise allowed any web page to embed the flow. List your pages in `origins`.")

    def _add_uploads(self, nodes: list[Row], flow: PlannedFlow) -> Iterator[tuple[SettingKey, str]]:
        """Add a copy of each file that Flowise stored for `flow`, and yield its setting."""
        values = (value for node in nodes for value in parse_object_column(node["data"].get("inputs")).values())
        parsed = (
            try_parse_json_container(value.removeprefix(_STORED_FILE_PREFIX))
            for value in values
            if str(value).startswith(_STORED_FILE_PREFIX)
        )
        used_names = set[str]()
        for name in dict.fromkeys(
            str(name) for item in parsed for name in (item if isinstance(item, list) else [item])
        ):
            if file := self._storage.find_file(flow.id, name=name):
                suffix = file.suffix.lower() if file.suffix[1:].isalnum() else ""
                path = f"files/{flow.name}/{allocate_file_name(file.stem, used_names, 'file')}{suffix}"
                self.files[path] = file
                yield ("files", name), path


def format_counts(counts: Mapping[str, int]) -> str:
    """Return the descriptions in `counts` with their counts, omitting those whose count is 0."""
    return ", ".join(f"{description} ({count})" for description, count in counts.items() if count)


def _translate_node_config(config: Any) -> Row:
    """Convert the `config` of a store's embedding or vector store to the format of `[stores]`."""
    parsed = parse_object_column(config)
    inputs = {
        name: value for name, value in drop_nulls(parse_object_column(parsed.get("config"))).items() if value != ""
    }
    return inputs | {"type": parsed["name"]} if parsed.get("name") else {}


def _encode_json(document: Any) -> bytes:
    return f"{json.dumps(document, ensure_ascii=False, indent=2)}\n".encode(errors="replace")
