"""The releases of torch that one requirement allows, as pip, Poetry or conda spell it.

Each function returns None for text that is about another package, or that cannot be understood.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from numlint.model.versions import OLDEST_SUPPORTED, TorchVersions

CONDA_NAMES = ("pytorch", "pytorch-cpu", "pytorch-gpu")
_FAR = 9999  # a version number that no release has
_CLAUSE = re.compile(r"(?P<operator>[<>=!~^]*)\s*(?P<version>\d[\w.*+]*)")
_CONDA_SPEC = re.compile(r"(?:\S+::)?(?P<name>[\w-]+)\s*(?P<constraint>.*)")
_CONDA_BUILD = re.compile(r"(?<=[\d*])(?:=|\s+(?=[\w*])).*")  # as in `2.6.0=cpu_0` and `2.6.0 cpu_0`


def spanning(ranges: Iterable[TorchVersions]) -> TorchVersions | None:
    """The smallest range that holds all of `ranges`; None if there are none."""
    listed = list(ranges)
    if not listed:
        return None
    ends = [each.newest for each in listed]
    return TorchVersions(min(each.oldest for each in listed), None if None in ends else max(filter(None, ends)))


def shared(ranges: Iterable[TorchVersions]) -> TorchVersions | None:
    """The releases that are in all of `ranges`; None if there are none."""
    listed = list(ranges)
    oldest = max(each.oldest for each in listed)
    newest = min((each.newest for each in listed if each.newest), default=None)
    return None if newest and newest < oldest else TorchVersions(oldest, newest)


def from_pip(text: str) -> TorchVersions | None:
    """For `torch>=2.8; python_version < "3.14"`, `torch @ URL`, or the path or URL of a wheel."""
    if "torch" not in text.lower():
        return None
    try:
        requirement = Requirement(text)
    except ValueError:
        return from_file_name(text.partition(";")[0].strip())
    if requirement.name.lower() != "torch":
        return from_file_name(requirement.name)  # a wheel in the same folder looks like a package's name
    if requirement.url:
        return from_file_name(requirement.url) or TorchVersions()
    return _allowed_by(requirement.specifier)


def from_file_name(url: str) -> TorchVersions | None:
    """For the path or URL of a wheel or a conda package."""
    try:
        file = unquote(urlsplit(url).path).rpartition("/")[2]
        if file.endswith((".conda", ".tar.bz2")):
            name, version, _build = file.rsplit("-", 2)
            return from_constraint(version) if name in CONDA_NAMES else None
        name, release, *_ = parse_wheel_filename(file)
    except ValueError:
        return None
    return from_constraint(str(release)) if name == "torch" else None


def from_conda(text: str) -> TorchVersions | None:
    """For `pytorch=2.6`, `conda-forge::pytorch>=2.8` or `pytorch 2.6.0 cpu_0`."""
    spec = _CONDA_SPEC.fullmatch(text.strip())
    if spec is None or spec["name"].lower() not in CONDA_NAMES:
        return None
    return from_constraint(_CONDA_BUILD.sub("", spec["constraint"]))


def from_constraint(text: str) -> TorchVersions | None:
    """For a version, or a constraint of Poetry, conda or Pipenv, such as `^2.8` or `2.6.* | >=2.9,<3`."""
    try:
        options = [",".join(map(_for_pip, _CLAUSE.finditer(option))) for option in re.split(r"\|+", text)]
        return spanning(filter(None, (_allowed_by(SpecifierSet(option)) for option in options)))
    except ValueError:
        return None


def _for_pip(clause: re.Match[str]) -> str:
    """One comparison, as pip would spell it."""
    operator, text = clause["operator"], clause["version"]
    version = Version(text.rstrip(".*"))
    series = ".".join(map(str, version.release[:2])) + ".*"
    if operator == "^":
        return f">={version.public},=={version.major}.*"
    if operator in ("", "=", "~") or (operator == "==" and "*" in text):
        return f"=={series}"
    return operator + (text if operator in ("==", "!=") else version.public)


def _allowed_by(specifiers: SpecifierSet) -> TorchVersions | None:
    """The answer can change only beside a version that is named, so only those are tried."""
    tried = [Version("0"), Version(f"{OLDEST_SUPPORTED[0]}.{_FAR}"), Version(str(_FAR))]
    for specifier in specifiers:
        try:
            named = Version(specifier.version.removesuffix(".*"))
        except ValueError:  # `===` takes any text
            return None
        major, minor = named.major, named.minor
        nearby = [f"{minor}.0", f"{minor}.{named.micro + 1}", f"{max(minor - 1, 0)}.{_FAR}", f"{minor + 1}.0"]
        tried += [named, Version(f"{major}.{_FAR}"), *(Version(f"{major}.{rest}") for rest in nearby)]
    allowed = [(version.major, version.minor) for version in specifiers.filter(tried, prereleases=True)]
    if not allowed:
        return None
    # A project on an older torch is still checked, as if it had the oldest supported one.
    oldest, newest = max(min(allowed), OLDEST_SUPPORTED), max(*allowed, OLDEST_SUPPORTED)
    return TorchVersions(oldest, None if _FAR in newest else newest)
