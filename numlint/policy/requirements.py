"""What a project's lock files and requirements say about torch. No file is executed, and no URL is fetched."""

from __future__ import annotations

import ast
import configparser
import json
import os
import re
import tomllib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from numlint.model.versions import TorchVersions
from numlint.policy.specifiers import (
    CONDA_NAMES,
    from_conda,
    from_constraint,
    from_file_name,
    from_pip,
    shared,
    spanning,
)

_MOST_BYTES = 50_000_000
_COMMENT = re.compile(r"(?:^|\s)#.*")
_INCLUDE = re.compile(r"(?:--requirement|--constraint|-r|-c)[\s=]*(?P<path>.+)")
# What the parsers raise, and what a file of another shape than the expected one does.
_UNREADABLE = (OSError, ValueError, SyntaxError, configparser.Error, RecursionError, MemoryError)
_MISSHAPEN = (AttributeError, LookupError, TypeError)


class Demand(NamedTuple):
    versions: TorchVersions | None  # None if it is not about torch
    always: bool = True  # False in an extra or a group, or for some platforms only


def stated_versions(files: Iterable[tuple[str, str]]) -> tuple[TorchVersions | None, list[str]]:
    """The releases that `files`, each a path and its kind, leave possible, and every path that was looked for."""
    reader = _Reader()
    locked, ranges = [], []
    for path, kind in files:
        if versions := reader.versions(path, kind):
            is_pinned = os.path.basename(path) == "requirements.txt" and versions.oldest == versions.newest
            if kind.endswith("lock") or is_pinned:
                locked.append(versions)
            else:
                ranges.append(versions)
    # A lock settles each range that it lies in. Against any other, nothing says which of the two is in use.
    unsettled = [each for each in ranges if not any(shared([each, lock]) for lock in locked)]
    return spanning(locked + unsettled), sorted(reader.looked_for)


def _combined(demands: Iterable[Demand]) -> TorchVersions | None:
    """The releases that an installation from one file can have."""
    stated = [(versions, always) for versions, always in demands if versions]
    required = [versions for versions, always in stated if always]
    base = shared(required) if required else None
    if base is None:
        return spanning(versions for versions, _ in stated)
    return spanning([base, *(versions for versions, _ in stated if not shared([base, versions]))])


class _Reader:
    def __init__(self) -> None:
        self.looked_for: set[str] = set()
        self._included: set[str] = set()

    def versions(self, path: str, kind: str) -> TorchVersions | None:
        """What one file allows, with the files that it includes. One that cannot be read says nothing."""
        self._included.clear()
        try:
            return _combined(self._demands(path, kind))
        except (*_UNREADABLE, *_MISSHAPEN):
            return None

    def _text(self, path: str) -> str:
        self.looked_for.add(path)
        if not os.path.isfile(path) or os.path.getsize(path) > _MOST_BYTES:
            return ""
        with open(path, "rb") as file:
            data = file.read()
        return data.decode(json.detect_encoding(data), errors="replace")  # PowerShell's `>` writes UTF-16

    def _demands(self, path: str, kind: str) -> Iterable[Demand]:
        text, folder = self._text(path), os.path.dirname(path)
        if kind == "pip":
            return self._pip_lines(text, folder)
        if kind == "conda":
            return self._conda_environment(text, folder)
        return _SELF_CONTAINED[kind](text) if "torch" in text.lower() else ()

    def _pip_lines(self, text: str, folder: str) -> Iterator[Demand]:
        for written in "\n".join(_COMMENT.sub("", line) for line in text.splitlines()).replace("\\\n", "").split("\n"):
            line = written.strip()
            if include := _INCLUDE.fullmatch(line):
                path = os.path.normpath(os.path.join(folder, include["path"].strip("\"'")))
                if path not in self._included:
                    self._included.add(path)
                    yield from self._demands(path, "pip")
            elif not line.startswith("-"):
                yield from _pip_list([re.split(r"\s-", line)[0].strip()])  # without options such as --hash

    def _conda_environment(self, text: str, folder: str) -> Iterator[Demand]:
        import yaml

        try:
            environment = yaml.safe_load(text)
        except yaml.YAMLError:
            return
        for item in environment["dependencies"]:
            if isinstance(item, dict):
                yield from self._pip_lines("\n".join(item.get("pip") or ()), folder)
            else:
                yield Demand(from_conda(str(item)))


def _pip_list(requirements: Iterable[object], always: bool = True) -> Iterator[Demand]:
    for requirement in requirements:
        if isinstance(requirement, str):
            yield Demand(from_pip(requirement), always and ";" not in requirement)


def _constraint_table(table: dict[str, Any], always: bool = True) -> Iterator[Demand]:
    """For `torch = "^2.8"`, `torch = {version = "^2.8"}`, or a list of such tables."""
    for name, value in table.items():
        if name.lower() in ("torch", *CONDA_NAMES):
            for choice in value if isinstance(value, list) else [value]:
                details = choice if isinstance(choice, dict) else {"version": choice}
                wheel = from_file_name(details.get("url") or details.get("path") or details.get("file") or "")
                is_only_choice = choice is value and "markers" not in details
                yield Demand(wheel or from_constraint(details.get("version", "*")), always and is_only_choice)


def _pyproject(text: str) -> Iterator[Demand]:
    document = tomllib.loads(text)
    project, tools = document.get("project", {}), document.get("tool", {})
    uv, poetry = tools.get("uv", {}), tools.get("poetry", {})
    yield from _pip_list([*project.get("dependencies", ()), *uv.get("constraint-dependencies", ())])
    groups = [
        *project.get("optional-dependencies", {}).values(),
        *document.get("dependency-groups", {}).values(),
        *tools.get("pdm", {}).get("dev-dependencies", {}).values(),
        uv.get("dev-dependencies", ()),
        uv.get("override-dependencies", ()),
    ]
    for group in groups:
        yield from _pip_list(group, always=False)
    yield from _constraint_table(poetry.get("dependencies", {}))
    yield from _constraint_table(poetry.get("dev-dependencies", {}), always=False)
    for group in poetry.get("group", {}).values():
        yield from _constraint_table(group.get("dependencies", {}), always=False)
    yield from _pixi(tools.get("pixi", {}))


def _pixi(table: dict[str, Any], always: bool = True) -> Iterator[Demand]:
    for key in ("dependencies", "pypi-dependencies"):
        yield from _constraint_table(table.get(key, {}), always)
    for part in (*table.get("feature", {}).values(), *table.get("target", {}).values()):
        yield from _pixi(part, always=False)


def _pipfile(text: str) -> Iterator[Demand]:
    for section, packages in tomllib.loads(text).items():
        if isinstance(packages, dict):
            yield from _constraint_table(packages, always=section == "packages")


def _setup_cfg(text: str) -> Iterator[Demand]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes="#")
    parser.read_string(text)
    yield from _pip_list(parser.get("options", "install_requires", fallback="").splitlines())
    if parser.has_section("options.extras_require"):
        for extra in parser["options.extras_require"].values():
            yield from _pip_list(extra.splitlines(), always=False)


def _setup_py(text: str) -> Iterator[Demand]:
    """The strings written in `install_requires` and `extras_require`, or in the variables that these name."""
    with warnings.catch_warnings(action="ignore"):
        nodes = list(ast.walk(ast.parse(text)))
    assigned: dict[str, list[ast.expr]] = {}
    for node in nodes:
        match node:
            case (
                ast.Assign(targets=[ast.Name(name)], value=value)
                | ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value)
                | ast.AugAssign(target=ast.Name(name), value=value)
            ):
                assigned.setdefault(name, []).append(value)

    def strings(expression: ast.expr | None) -> list[str]:
        match expression:
            case ast.Constant(str(written)):
                return written.splitlines()
            case ast.List(parts) | ast.Tuple(parts) | ast.Dict(values=parts):
                return [string for part in parts for string in strings(part)]
            case ast.BinOp(left, ast.Add(), right) | ast.IfExp(body=left, orelse=right):
                return strings(left) + strings(right)
            case ast.Starred(inner):
                return strings(inner)
            case ast.Name(variable):  # each is followed once, since it may be assigned from itself
                return [string for value in assigned.pop(variable, []) for string in strings(value)]
        return []

    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg in ("install_requires", "extras_require"):
            # Code can choose between them, so each is only a possibility.
            yield from _pip_list(strings(node.value), always=False)


def _toml_lock(text: str) -> Iterator[Demand]:
    document = tomllib.loads(text)
    for package in (*document.get("package", ()), *document.get("packages", ())):
        if package["name"].lower() == "torch":
            yield Demand(from_constraint(package.get("version", "*")), always=False)


def _pipfile_lock(text: str) -> Iterator[Demand]:
    for packages in json.loads(text).values():
        yield from _constraint_table(packages, always=False)


def _yaml_lock(text: str) -> Iterator[Demand]:
    """These list the file of each package. Only the words are read, since building the document takes seconds."""
    for word in text.split():
        if "torch" in word:
            yield Demand(from_file_name(word.strip("\"'")), always=False)


_SELF_CONTAINED = {
    "pyproject": _pyproject,
    "pixi": lambda text: _pixi(tomllib.loads(text)),
    "pipfile": _pipfile,
    "setup.cfg": _setup_cfg,
    "setup.py": _setup_py,
    "toml lock": _toml_lock,
    "pipfile lock": _pipfile_lock,
    "yaml lock": _yaml_lock,
}
