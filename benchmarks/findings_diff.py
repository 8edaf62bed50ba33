#!/usr/bin/env python3
"""Show the findings that the working tree adds, removes and changes on the scoreboard's `learn` projects."""

from __future__ import annotations

import argparse
import compileall
import hashlib
import importlib.metadata
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "benchmarks" / "scoreboard"))

from corpus import project_tree  # noqa: E402
from score import CACHE, HERE, Row, lint, read_rows  # noqa: E402

SOURCE_FOLDERS = ("numlint", "rules")
KINDS = ("added", "removed", "changed")


class Finding(NamedTuple):
    path: str  # within its project
    line: int
    column: int
    rule: str
    verdict: str


class Change(NamedTuple):
    old: Finding | None
    new: Finding | None

    @property
    def kind(self) -> str:
        return "changed" if self.old and self.new else "added" if self.new else "removed"

    @property
    def latest(self) -> Finding:
        return self.new or self.old


def git(*arguments: str) -> bytes:
    """Return what git prints in this repository, or exit with its error."""
    run = subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True)
    if run.returncode:
        sys.exit(f"git {shlex.join(arguments)}: {run.stderr.decode().strip()}")
    return run.stdout


def install(commit: str | None, folder: Path) -> str:
    """Copy numlint into `folder`, from a commit or else the working tree, and return the command that runs it.

    The working tree is copied too, so that it can be edited during a long run.
    """
    folder.mkdir()
    if commit:
        subprocess.run(["tar", "-x", "-C", folder], input=git("archive", commit, *SOURCE_FOLDERS), check=True)
    else:
        for name in SOURCE_FOLDERS:
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "rules").rename(folder / "numlint" / "rules")  # where an installation puts it
    compileall.compile_dir(folder, quiet=2)  # once, and not once for each project
    return shlex.join(["env", f"PYTHONPATH={folder}", sys.executable, "-m", "numlint"])


def findings_in(tree: Path, command: str, args: argparse.Namespace) -> list[Finding]:
    """Return what the numlint `command` reports in one project."""
    options = argparse.Namespace(numlint=command, flags=args.flags, static=not args.confirm)
    return [
        Finding(file.relative_to(tree).as_posix(), row["line"], row["column"], row["rule"], row["verdict"])
        for file, rows in lint(options, [tree], "--isolated").items()
        for row in rows
    ]


def cached_findings_in(tree: Path, command: str, commit: str, args: argparse.Namespace) -> list[Finding]:
    """Return the same as `findings_in`, from an earlier run of this commit with these options if there was one."""
    torch = importlib.metadata.version("torch") if args.confirm else None  # verdicts depend on it
    options = hashlib.sha256(json.dumps([shlex.split(args.flags), torch]).encode()).hexdigest()[:12]
    entry = CACHE / "findings" / f"{commit}-{options}" / f"{tree.name}.json"
    if not entry.exists():
        text = json.dumps(findings_in(tree, command, args))
        entry.parent.mkdir(parents=True, exist_ok=True)
        # Renamed when it is whole, since a run may be interrupted, or another may be reading.
        with tempfile.NamedTemporaryFile("w", dir=entry.parent, delete=False) as unfinished:
            unfinished.write(text)
        Path(unfinished.name).replace(entry)
    return [Finding(*fields) for fields in json.loads(entry.read_text())]


def compare(before: list[Finding], after: list[Finding]) -> list[Change]:
    """Return the differences, in order. A finding that takes another's place, at the same column, is one change."""
    gone, come = defaultdict(list), defaultdict(list)
    for by_place, extra in ((gone, Counter(before) - Counter(after)), (come, Counter(after) - Counter(before))):
        for finding in sorted(extra.elements()):
            by_place[finding.path, finding.line, finding.column].append(finding)
    return [Change(*pair) for place in sorted({*gone, *come}) for pair in zip_longest(gone[place], come[place])]


def describe(change: Change, tree: Path) -> str:
    """Return a line that names the change, and the source line under it."""
    finding = change.latest
    file = tree / finding.path
    states = " -> ".join(f"{each.rule} ({each.verdict})" for each in change if each)
    source = b"".join(file.read_bytes().splitlines()[finding.line - 1 : finding.line]).decode(errors="replace")
    return f"{change.kind} {file}:{finding.line}:{finding.column} {states}\n    {source.strip()}"


def print_counts(changes: list[Change]) -> None:
    """Print a table of the changes by rule. One that changes its rule counts under the new one."""
    counts = Counter((change.latest.rule, change.kind) for change in changes)
    print(f"\n{'rule':32}" + "".join(f"{kind:>9}" for kind in KINDS))
    for rule in sorted({rule for rule, _ in counts}):
        print(f"{rule:32}" + "".join(f"{counts[rule, kind]:9}" for kind in KINDS))


def chosen_projects(corpus: Path, wanted: list[str]) -> list[Row]:
    """Return the `learn` projects: all, the first N, or the named ones. Nothing may be fitted to the other part."""
    projects = {row["repo"]: row for row in read_rows(corpus / "corpus.jsonl") if row["part"] == "learn"}
    if not wanted:
        return list(projects.values())
    if len(wanted) == 1 and wanted[0].isdecimal():
        return list(projects.values())[: int(wanted[0])]
    names = dict.fromkeys(name.replace("+", "/") for name in wanted)
    if unknown := [name for name in names if name not in projects]:
        sys.exit(f"not in the learn part: {', '.join(unknown)}")
    return [projects[name] for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repos", type=Path, default=CACHE / "clones", help="clones named OWNER+NAME")
    parser.add_argument("--base", default="HEAD", metavar="REF", help="the commit to compare with (default: HEAD)")
    parser.add_argument("--projects", nargs="+", default=[], metavar="N|OWNER/NAME", help="the first N, or these")
    parser.add_argument("--confirm", action="store_true", help="confirm the findings too, which is much slower")
    parser.add_argument("--flags", default="", help="more options for `numlint check`, as in --flags=--strict")
    parser.add_argument("--corpus", type=Path, default=HERE, help="the folder of corpus.jsonl")
    args = parser.parse_args()
    projects = chosen_projects(args.corpus, args.projects)
    commit = git("rev-parse", "--verify", f"{args.base}^{{commit}}").decode().strip()
    CACHE.mkdir(exist_ok=True)
    changes, totals = [], Counter[str]()
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        base, working = install(commit, Path(scratch, "base")), install(None, Path(scratch, "working"))
        for project in projects:
            tree = project_tree(args, project)
            before, after = cached_findings_in(tree, base, commit, args), findings_in(tree, working, args)
            totals.update(before=len(before), after=len(after))
            for change in compare(before, after):
                print(describe(change, tree), flush=True)
                changes.append(change)
                totals[change.kind] += 1
    if changes:
        print_counts(changes)
    print(f"projects={len(projects)}", *(f"{name}={totals[name]}" for name in ("before", "after", *KINDS)))


if __name__ == "__main__":
    main()
