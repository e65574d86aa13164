"""Lookup of uploaded files in Flowise's storage directory."""

import re
from collections.abc import Sequence
from pathlib import Path

_REMOVED_CHARACTERS = re.compile(r'[/?<>\\:*|"\x00-\x1f\x80-\x9f]|[. ]+$')
"""Matches what Flowise removes from a name before it stores the file. A message lists the original name."""


class FileStorage:
    def __init__(self, roots: Sequence[Path]) -> None:
        resolved_roots = [root.resolve() for root in roots if root.is_dir()]
        # Newer Flowise versions nest the flows' directories in one directory per organization.
        self._parents = [(root, parent) for root in resolved_roots for parent in (root, *root.iterdir())]

    def find_file(self, *directories: str, name: str) -> Path | None:
        """Return the file `name` under `directories`, which are a flow's id and, for a message's file, its chat's id.

        The result is never outside the storage directory, nor in the directory of another flow or chat.
        """
        for file_name in dict.fromkeys([name, _REMOVED_CHARACTERS.sub("", name).lstrip(".")]):
            parts = (*directories, file_name)
            if all(map(_is_path_segment, parts)):
                for root, parent in self._parents:
                    if (file := parent.joinpath(*parts)).is_file() and file.resolve().is_relative_to(root):
                        return file
        return None


def _is_path_segment(text: str) -> bool:
    return text not in ("", "..") and Path(text).name == text
