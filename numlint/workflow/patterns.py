"""Path patterns in .gitignore syntax, which excludes and per-file ignores use too."""

from __future__ import annotations

import os
from collections.abc import Iterable

from numlint.workflow.errors import UsageError


class Patterns:
    """Patterns that are relative to the folder `base`. Those without a slash also match outside it."""

    def __init__(self, base: str, lines: Iterable[str]) -> None:
        from pathspec import GitIgnoreSpec

        self._prefix = os.path.join(base, "")
        try:
            self._spec = GitIgnoreSpec.from_lines(lines)
        except ValueError as error:
            raise UsageError(str(error)) from None

    @classmethod
    def from_globs(cls, base: str, globs: Iterable[str]) -> Patterns:
        """For globs that a person wrote in a setting, where `./data` means `/data`."""
        return cls(base, (glob[1:] if glob.startswith("./") else glob for glob in globs))

    def verdict(self, path: str, is_folder: bool = False) -> bool | None:
        """Whether the absolute `path` is matched, or brought back by a `!` pattern. None when no pattern speaks."""
        relative = path[len(self._prefix) :] if path.startswith(self._prefix) else os.path.basename(path)
        return self._spec.check_file(relative + "/" * is_folder).include
