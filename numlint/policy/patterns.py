"""Path patterns in .gitignore syntax, which excludes and per-file ignores use too."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple


class _Pattern(NamedTuple):
    matches: Callable[[str], bool]
    brings_back: bool  # it starts with `!`
    only_folders: bool  # it ends with `/`


class Patterns:
    """Patterns that are relative to the folder `base`. Those without a slash also match outside it."""

    def __init__(self, base: str, lines: Iterable[str]) -> None:
        self._prefix = os.path.join(base, "")
        self._last_first = [pattern for line in lines if (pattern := _parsed(line))][::-1]

    @classmethod
    def from_globs(cls, base: str, globs: Iterable[str]) -> Patterns:
        """For globs that a person wrote in a setting, where `./data` means `/data`."""
        return cls(base, (glob[1:] if glob.startswith("./") else glob for glob in globs))

    def verdict(self, path: str, is_folder: bool = False) -> bool | None:
        """Whether the absolute `path` itself is matched, or brought back by a `!`. None when no pattern speaks."""
        relative = path[len(self._prefix) :] if path.startswith(self._prefix) else os.path.basename(path)
        relative = relative.replace(os.sep, "/")
        for pattern in self._last_first:
            if (is_folder or not pattern.only_folders) and pattern.matches(relative):
                return not pattern.brings_back
        return None

    def covers(self, path: str, is_folder: bool = False) -> bool:
        """Whether `path` is matched, or a folder on the way to it from `base`."""
        if self.verdict(path, is_folder):
            return True
        parent = os.path.dirname(path)
        return parent.startswith(self._prefix) and parent != self._prefix and self.covers(parent, is_folder=True)


def _parsed(line: str) -> _Pattern | None:
    """None for a blank line, a comment, or a pattern that can match nothing."""
    from wcmatch import glob

    text = line.rstrip(" ")
    if _ends_in_escape(text) and text != line:
        text += " "
    body = text.removeprefix("!").removesuffix("/")
    if not body or text.startswith("#") or _ends_in_escape(body):
        return None
    anchored = body.removeprefix("/") if "/" in body else f"**/{body}"
    if anchored.rpartition("/")[2] == "**":  # what is inside a folder, and not the folder
        anchored += "/*"
    matcher = glob.compile(anchored, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX)
    return _Pattern(matcher.match, brings_back=text.startswith("!"), only_folders=text.endswith("/"))


def _ends_in_escape(text: str) -> bool:
    """Whether the last character is a backslash that is not itself escaped."""
    return text.replace("\\\\", "").endswith("\\")
