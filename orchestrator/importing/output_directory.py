"""The output directory of an import. A repeated import preserves the user's changes to it."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, MutableMapping
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import tomlkit
from dotenv import dotenv_values

from orchestrator.core.types.errors import FlowError
from orchestrator.engine import loader

type SettingKey = tuple[str, ...]
"""The path of a setting: the names of its enclosing tables, followed by its own name."""
SECRETS_FILE = "secrets.env"
_MANIFEST_FILE = ".imported"
_MANIFEST_VERSION = 1
_RESERVED_NAMES = re.compile(r"flow|con|prn|aux|nul|(com|lpt)\d")
"""Windows reserves most of these for devices, and a `flow.json` is named after its directory."""


def allocate_file_name(text: str, used_names: set[str], fallback: str) -> str:
    """Derive a name from `text` that is valid in any file system and URL, and add it to `used_names`."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold())
    stem = "-".join(words)[:48].rstrip("-") or fallback
    name, suffix = stem, 1
    while name in used_names or _RESERVED_NAMES.fullmatch(name):
        name = f"{stem}-{(suffix := suffix + 1)}"
    used_names.add(name)
    return name


def _compute_digest(value: Any) -> str | None:
    if value is None:
        return None
    return hashlib.sha256(value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()).hexdigest()


class OutputDirectory:
    """Replaces a file, setting or secret only if it is unchanged since the previous import."""

    def __init__(self, path: Path) -> None:
        self.path, self.settings_file = path, path / loader.SETTINGS_FILE
        self.conflicts: list[str] = []
        """The items that changed both in Flowise and in this directory."""
        exists = self.settings_file.exists()
        self.previous_settings = loader.read_settings(self.settings_file) if exists else None
        self._document = tomlkit.parse(self.settings_file.read_text("utf-8-sig") if exists else "")
        self._current_settings = self._document.unwrap()
        self._secrets_file = Path((self.previous_settings and self.previous_settings.secrets_file) or SECRETS_FILE)
        self._digests = self._read_manifest()

    def _read_manifest(self) -> dict[str, str | None]:
        path = self.path / _MANIFEST_FILE
        if not (self.previous_settings and path.exists()):
            return {}
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["version"] == _MANIFEST_VERSION:
                return dict(manifest["digests"])
        except ValueError, LookupError, TypeError:
            pass
        raise FlowError(
            f"{path} is not in a format that this release reads.", "Delete the file. Your edits will be preserved."
        )

    def _should_replace(self, item_key: str, current: Any, new: Any) -> bool:
        """Record `new` in the manifest, and return whether it should replace `current`.

        `item_key` is stored in the manifest, so its wording must not change.
        """
        previous_digest, current_digest, new_digest = (
            self._digests.get(item_key),
            _compute_digest(current),
            _compute_digest(new),
        )
        self._digests[item_key] = new_digest
        if current_digest not in (previous_digest, new_digest) and new_digest != previous_digest:
            self.conflicts.append(item_key)
        return current_digest == previous_digest != new_digest

    def is_variable_available(self, variable: str, secret: str) -> bool:
        return self._digests.get(f"the secret {variable}") in (None, _compute_digest(secret))

    def write_file(self, name: str, content: bytes) -> None:
        path = self.path / name
        if self._should_replace(f"the file {name}", path.read_bytes() if path.exists() else None, content):
            _write_atomically(path, content)

    def write_settings(self, settings: Mapping[SettingKey, Any]) -> None:
        for key, value in settings.items():
            *tables, name = key
            current: Any = self._current_settings
            for part in key:
                current = current.get(part) if isinstance(current, dict) else None
            if self._should_replace(f"the setting {'.'.join(key)}", current, value):
                self._ensure_table(tables)[name] = _to_toml_item(value)
        _write_atomically(self.settings_file, self._document.as_string().encode(errors="replace"))

    def _ensure_table(self, names: Iterable[str]) -> MutableMapping[str, Any]:
        table: MutableMapping[str, Any] = self._document
        for name in names:
            if name not in table:
                table[name] = {}
            table = table[name]
        return table

    def write_secrets(self, secrets: Mapping[str, str]) -> None:
        """Append changed `secrets` and preserve the user's lines. The last assignment of a name takes effect."""
        path = self.path / self._secrets_file.expanduser()
        if not path.exists():  # The file is not under version control, so treat it as lost rather than deleted.
            self._digests = {
                item_key: digest for item_key, digest in self._digests.items() if not item_key.startswith("the secret")
            }
        text = path.read_text("utf-8") if path.exists() else ""
        current, lines = dotenv_values(path, interpolate=False), text.removesuffix("\n").split("\n") if text else []
        for name, value in secrets.items():
            if self._should_replace(f"the secret {name}", current.get(name), value):
                stale = _format_assignment(name, current.get(name) or "")
                lines = [*(line for line in lines if line != stale), _format_assignment(name, value)]
        _write_atomically(path, "".join(f"{line}\n" for line in lines).encode(errors="replace"), private=True)

    def update_gitignore(self, database: str) -> None:
        """Add the secrets file, the manifest and `database` to `.gitignore`."""
        path = self.path / ".gitignore"
        text = path.read_text("utf-8") if path.exists() else ""
        patterns = [
            self._secrets_file.name,
            _MANIFEST_FILE,
            *([] if "://" in database else [f"{Path(database).name}*"]),
        ]
        if missing := [line for line in patterns if line not in text.splitlines()]:
            _write_atomically(path, "\n".join([*text.splitlines(), *missing, ""]).encode())

    def write_manifest(self) -> None:
        """Write the manifest. Call this last, because a listed file that is absent counts as deleted by the user."""
        manifest = {"version": _MANIFEST_VERSION, "digests": self._digests}
        _write_atomically(self.path / _MANIFEST_FILE, json.dumps(manifest).encode(), private=True)


def _format_assignment(name: str, value: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"}
    return f'{name}="{value.translate(str.maketrans(escapes))}"'


def _to_toml_item(value: Any) -> Any:
    """Convert `value` to a TOML item, using inline tables so that one setting occupies one line."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _to_toml_item(item) for key, item in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_to_toml_item, value))
        return array
    return value


def _write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    """Replace `path` atomically, because a server may be reading the directory."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:  # Its mode is 0o600.
        file.write(content)
    if not private:
        Path(file.name).chmod(path.stat().st_mode if path.exists() else path.parent.stat().st_mode & 0o666)
    Path(file.name).replace(path)
