"""What a cached result must find unchanged in the other files that it rests on."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping

from numlint.model.queries import MENTION, SEPARATOR
from numlint.project.filesystem import Disk, answer
from numlint.project.mentions import MentionIndex, Stored
from numlint.runner.cache import Cache, digest


class FileStates:
    """Make one before the work whose result is to be stored. It reads each file once."""

    def __init__(self, cache: Cache | None = None) -> None:
        """With a cache, what is learned of who mentions what is kept there, and brought up to date by file."""
        self._cache = cache
        self._indexes: dict[str, tuple[MentionIndex, Stored | None]] = {}
        self._disk = Disk(self._index_of)
        self._started = time.time()
        self._states: dict[str, str] = {}
        self._layouts: dict[str, str] = {}

    def are_current(self, stored: Mapping[str, str]) -> bool:
        return all(self._state(path) == state for path, state in stored.items())

    def to_store(self, paths: Iterable[str]) -> dict[str, str] | None:
        """The state of each path. None if one changed during the work, which may have read either version."""
        states = {path: self._state(path) for path in paths}
        return None if any(map(self._changed_meanwhile, states)) else states

    def layout(self, folder: str) -> str:
        """For `folder` and each one above it, whether it is a package. That decides what an import in it means."""
        if folder not in self._layouts:
            parent = os.path.dirname(folder)
            above = self.layout(parent) if parent != folder else ""
            self._layouts[folder] = above + ("p" if os.path.exists(os.path.join(folder, "__init__.py")) else "-")
        return self._layouts[folder]

    def _state(self, path: str) -> str:
        if path not in self._states:
            self._states[path] = self._read(path)
        return self._states[path]

    def _index_of(self, root: str) -> MentionIndex:
        if root not in self._indexes:
            earlier = self._cache.get(("mentions", root)) if self._cache else None
            self._indexes[root] = MentionIndex(root, earlier), earlier
        return self._indexes[root][0]

    def save(self) -> None:
        """Put in the cache what has been learned."""
        for root, (index, earlier) in self._indexes.items():
            if self._cache and index.to_store() != earlier:
                self._cache.put(("mentions", root), index.to_store())

    def _read(self, path: str) -> str:
        if SEPARATOR in path:
            return digest(answer(self._disk, path).encode())
        if not os.path.isfile(path):
            return "present" if os.path.exists(path) else "absent"
        try:
            with open(path, "rb") as file:
                return f"{digest(file.read())} {self.layout(os.path.dirname(path))}"
        except OSError:
            return "unreadable"

    def _changed_meanwhile(self, path: str) -> bool:
        if SEPARATOR in path:
            kind, root, *word = path.split(SEPARATOR)
            return kind == MENTION and any(map(self._changed_meanwhile, self._disk.mentioning(root, *word) or ()))
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return self._state(path) != "absent"
        # On Windows, st_ctime is the time of creation.
        return (status.st_mtime if os.name == "nt" else status.st_ctime) > self._started
