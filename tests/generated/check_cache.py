"""After an edit, a run of the command with a warm cache reports what a run without a cache does."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import PurePath

from .compose import generate
from .program import CALLER, MAIN, SIBLING, Violation, write_files

COMMAND = (sys.executable, "-m", "numlint")
_OPTIONS = ("--isolated", "--show-all", "--exit-zero", "--output-format", "json", "--device", "cpu", "--jobs", "1")
_PACKAGE = "metrics"  # a name that numlint reads a purpose from


def edit_of(seed, index, **overrides):
    """A program's files before and after the edit that was chosen for it."""
    program = generate(seed, index, **overrides)
    files, edit = program.files, program.choices["edit"]
    if edit.startswith("package"):
        loose = {f"{_PACKAGE}/{name}": text for name, text in files.items()}
        package = loose | {f"{_PACKAGE}/__init__.py": ""}
        return (loose, package) if edit == "package made" else (package, loose)
    if program.caller and edit == "file edited":  # a caller that guards, or does not, takes the other's place
        other = "mends first" if program.choices["caller"] == "passes it on" else "passes it on"
        return files | {CALLER: generate(seed, index, **overrides | {"caller": other}).caller}, files
    if program.caller and edit == "lines inserted":  # all of the caller's file is new
        return {name: text for name, text in files.items() if name != CALLER}, files
    if edit == "lines inserted":
        return files, files | {MAIN: f"# A comment.\n\n{program.text}"}
    if edit == "file edited" or not program.sibling:
        other = {"strength": _opposite(program)} if program.choices["guard"] != "none" else {"consumer": "nan_to_num"}
        return generate(seed, index, **overrides | other).files, files
    if edit == "sibling edited":
        return files | {SIBLING: generate(seed, index, **overrides | {"strength": _opposite(program)}).sibling}, files
    if edit == "helpers moved in":
        return files, generate(seed, index, **overrides | {"helpers": "above"}).files
    alone = {name: text for name, text in files.items() if name != SIBLING}
    return (alone, files) if edit == "sibling created" else (files, alone)


def _opposite(program):
    return "weak" if program.choices["strength"] == "effective" else "effective"


def check_cache(edits, scratch, *, confirm, command=COMMAND):
    """A `Violation` for each key of `edits` whose findings differ. All the programs share three runs of `command`."""
    if not edits:
        return {}
    root, folders = scratch / "project", {f"p{at}": key for at, key in enumerate(edits)}
    check = [*command, "check", *_OPTIONS, *([] if confirm else ["--no-confirm"])]
    caching = ["--cache-dir", str(scratch / "cache")]
    for folder, key in folders.items():
        write_files(root / folder, edits[key][0])
    _findings([*check, *caching], root)
    for folder, key in folders.items():
        before, after = edits[key]
        for name in before.keys() - after.keys():
            (root / folder / name).unlink()
        write_files(root / folder, {name: text for name, text in after.items() if before.get(name) != text})
    cached, fresh = _findings([*check, *caching], root), _findings([*check, "--no-cache"], root)
    return {
        key: Violation(
            f"cache: stale {'verdicts' if confirm else 'findings'}",
            f"cached {_summary(cached[folder], fresh[folder])}, fresh {_summary(fresh[folder], cached[folder])}",
        )
        for folder, key in folders.items()
        if cached[folder] != fresh[folder]
    }


def _findings(command, root):
    """The command's findings, by the top folder that they are in."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMLINT_")}
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, encoding="utf-8")
    if not done.stdout:
        raise RuntimeError(f"numlint ended with status {done.returncode}: {done.stderr}")
    found = defaultdict(list)
    for finding in json.loads(done.stdout)["findings"]:
        found[PurePath(finding["path"]).parts[0]].append(finding)
    return found


def _summary(findings, others):
    """Each finding's rule and line, with the fields in which it differs from its counterpart among `others`."""
    if len(findings) != len(others):
        return [(finding["rule"], finding["line"], finding["verdict"]) for finding in findings]
    return [
        (finding["rule"], finding["line"], {key: value for key, value in finding.items() if value != other[key]})
        for finding, other in zip(findings, others, strict=True)
    ]
