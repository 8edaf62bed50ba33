"""Where files lie, and how they are named in output."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


def folder_and_parents(folder: str) -> Iterator[str]:
    yield folder
    while folder != (folder := os.path.dirname(folder)):
        yield folder


def repository_root(folder: str) -> str | None:
    return next((each for each in folder_and_parents(folder) if os.path.exists(os.path.join(each, ".git"))), None)


def working_root() -> str:
    """The top of the repository that holds the working directory, or else that directory."""
    return _root_of(os.getcwd())


@cache
def _root_of(folder: str) -> str:
    return repository_root(folder) or folder


def absolute(path: str) -> str:
    """An absolute path. One that enters the project through a link, as `$PWD` can, is given by its real way in."""
    path, root = os.path.abspath(path), working_root()
    if not is_within(path, root):
        for outer in reversed(list(folder_and_parents(path))):
            if is_within(real := os.path.realpath(outer), root):
                return real + path.removeprefix(outer)
    return path


def shown_from(folder: str, path: str) -> str:
    """The absolute `path`, made relative if it lies in `folder`, with forward slashes."""
    return path.removeprefix(os.path.join(folder, "")).replace(os.sep, "/")


def relative(path: str, folder: str) -> str:
    """The way from `folder` to `path`, with forward slashes. To another drive of Windows, that is the whole path."""
    is_same_drive = os.path.splitdrive(path)[0].lower() == os.path.splitdrive(folder)[0].lower()
    return (os.path.relpath(path, folder) if is_same_drive else path).replace(os.sep, "/")


def shown(path: str) -> str:
    return shown_from(os.getcwd(), path)
