"""From the paths on the command line to the files to check."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import takewhile

from numlint.workflow.document import Document
from numlint.workflow.errors import UsageError
from numlint.workflow.paths import folder_and_parents, is_within, repository_root
from numlint.workflow.patterns import Patterns
from numlint.workflow.settings import Projects, Settings

SUFFIXES = (".py", ".ipynb")


def discover(paths: Iterable[str], projects: Projects) -> list[Document]:
    """Each file once, in order of its path. A file or folder that cannot be read is a document that says so."""
    by_identity: dict[object, Document] = {}
    for path in map(os.path.abspath, paths):
        is_folder = os.path.isdir(path)
        settings = projects.settings_in(path if is_folder else os.path.dirname(path))
        if is_force_excluded(path, settings, is_folder):
            continue
        found = _walk(path, _ignore_files_above(path), projects) if is_folder else [Document.read(path, settings)]
        for document in found:
            # Of a file and a link to it, keep the file: fixes must reach it once, and CI shows only real paths.
            identity = document.identity or document.path
            if identity not in by_identity or os.path.islink(by_identity[identity].path):
                by_identity[identity] = document
    return sorted(by_identity.values(), key=lambda document: document.path)


def is_force_excluded(path: str, settings: Settings, is_folder: bool = False) -> bool:
    if not settings.force_exclude:
        return False
    parents = folder_and_parents(os.path.dirname(path))
    inside = takewhile(lambda folder: is_within(folder, settings.root) and folder != settings.root, parents)
    return (path != settings.root and settings.excludes(path, is_folder)) or any(
        settings.excludes(folder, is_folder=True) for folder in inside
    )


def _walk(top: str, outer_ignores: list[Patterns], projects: Projects) -> Iterator[Document]:
    pending = [(top, outer_ignores)]
    while pending:
        folder, ignores = pending.pop()
        settings = projects.settings_in(folder)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            yield Document.unreadable(folder, settings, error)
            continue
        names = {entry.name for entry in entries}
        if "pyvenv.cfg" in names and folder != top:  # a virtual environment, whatever it is called
            continue
        if names & {".gitignore", ".git"}:
            ignores = _ignore_files_in(folder) + ([] if ".git" in names else ignores)
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)  # a link to a folder could lead in a circle
            if not (is_folder or entry.name.lower().endswith(SUFFIXES)) or settings.excludes(entry.path, is_folder):
                continue
            if settings.respect_gitignore and _is_ignored(entry.path, is_folder, ignores):
                continue
            if is_folder:
                pending.append((entry.path, ignores))
            elif not (entry.is_symlink() and os.path.isdir(entry.path)):
                yield Document.read(entry.path, settings)


def _is_ignored(path: str, is_folder: bool, ignores: list[Patterns]) -> bool:
    """`ignores` has the nearest file first, and the nearest that speaks decides."""
    verdicts = (patterns.verdict(path, is_folder) for patterns in ignores)
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _ignore_files_above(folder: str) -> list[Patterns]:
    """Those that hide `folder` itself are left out, since the user asked for it."""
    top = repository_root(folder) or os.getcwd()
    parents = takewhile(lambda parent: is_within(parent, top), folder_and_parents(os.path.dirname(folder)))
    ignores = [patterns for parent in parents for patterns in _ignore_files_in(parent)]
    return [patterns for patterns in ignores if not patterns.verdict(folder, is_folder=True)]


def _ignore_files_in(folder: str) -> list[Patterns]:
    ignores = []
    for name in (".gitignore", ".git/info/exclude"):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                lines = [line for line in file.read().split("\n") if line and not line.startswith("#")]
            if lines:
                ignores.append(_as_git_reads(folder, lines))
    return ignores


def _as_git_reads(folder: str, lines: list[str]) -> Patterns:
    """Git passes over a malformed pattern, such as one that ends in a backslash."""
    try:
        return Patterns(folder, lines)
    except UsageError:
        return Patterns(folder, [line for line in lines if _is_well_formed(line)])


def _is_well_formed(line: str) -> bool:
    try:
        Patterns("", [line])
    except UsageError:
        return False
    return True
