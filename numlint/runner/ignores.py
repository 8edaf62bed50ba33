"""What a search of a folder leaves out because git would."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property

from numlint.documents.paths import folder_and_parents, is_within, repository_root, shown
from numlint.policy.patterns import Patterns


class Ignores:
    """For the paths below `top`, up to any nested repository. `top` is searched even if it is ignored itself.

    In a repository git decides, since only it knows what is tracked and how it is configured.
    Elsewhere the ignore files are read here.
    """

    def __init__(self, top: str, warn: Callable[[str], None]) -> None:
        self._top, self._warn = top, warn
        self._real_top = os.path.realpath(top)  # git does not follow links
        self._root = repository_root(self._real_top)
        self._git_failure = ""
        self._by_folder: dict[str, list[Patterns]] = {}

    def hides(self, path: str, is_folder: bool) -> bool:
        """Whether to skip `path`, given that the folders above it were entered."""
        real = path if self._top == self._real_top else self._real_top + path.removeprefix(self._top)
        if self._from_git is not None:
            return real in self._from_git
        verdicts = (patterns.verdict(real, is_folder) for patterns in self._files_for(os.path.dirname(real)))
        is_hidden = next((verdict for verdict in verdicts if verdict is not None), False)
        if is_hidden and self._git_failure:
            self._warn(f"ignored files in {shown(self._top)} are skipped even if tracked ({self._git_failure})")
        return is_hidden

    @cached_property
    def _from_git(self) -> set[str] | None:
        """The paths that git ignores. None where it has no answer, or ignores all of `top`."""
        if self._root is None:
            return None
        from numlint.runner.git import GitError, ignored_paths

        try:
            ignored = ignored_paths(self._root, self._real_top)
        except GitError as error:
            self._git_failure = str(error)
            return None
        is_top_hidden = self._real_top != self._root and not ignored.isdisjoint(folder_and_parents(self._real_top))
        return None if is_top_hidden else ignored

    def _files_for(self, folder: str) -> list[Patterns]:
        """The ignore files that apply in `folder`, the nearest first."""
        if folder not in self._by_folder:
            parent = os.path.dirname(folder)
            has_outer = parent != folder and (
                is_within(parent, self._real_top) or is_within(parent, self._root or os.getcwd())
            )
            own = _ignore_files_in(folder)
            if not is_within(folder, self._real_top):  # one that hides `top` itself is overruled by the user's asking
                own = [patterns for patterns in own if not patterns.covers(self._real_top, is_folder=True)]
            self._by_folder[folder] = own + (self._files_for(parent) if has_outer else [])
        return self._by_folder[folder]


def _ignore_files_in(folder: str) -> list[Patterns]:
    found = []
    for name in (".gitignore", ".git/info/exclude"):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                found.append(Patterns(folder, file.read().split("\n")))
    return found
