#!/usr/bin/env python3
"""Score numlint from outside, through its command line. README.md explains each figure."""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CACHE = Path(tempfile.gettempdir(), "numlint-scoreboard")
MARKER = re.compile(r"\s*# hazard\s*$")

Row = dict[str, Any]
Figures = dict[str, float]


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0


def lint(args: argparse.Namespace, paths: Iterable[Path], *flags: str) -> dict[Path, list[Row]]:
    """Return what a run with default settings reports, by file."""
    command = [*shlex.split(args.numlint), "check", "--output-format", "json", "--no-cache", *flags]
    command += ["--no-confirm"] * args.static + [str(path) for path in paths]
    run = subprocess.run(command, cwd=CACHE, capture_output=True, text=True)
    if run.returncode not in (0, 1) or not run.stdout:
        sys.exit(f"{run.stderr[-2000:]}\nnumlint exited {run.returncode}")
    by_file = defaultdict(list)
    for finding in json.loads(run.stdout)["findings"]:
        by_file[(CACHE / finding["path"]).resolve()].append(finding)
    return by_file


def within(findings: list[Row], spans: list[list[int]]) -> list[Row]:
    return [f for f in findings if any(first <= f["line"] <= last for first, last in spans)]


def any_confirmed(findings: list[Row]) -> bool:
    return any(f["verdict"] == "confirmed" for f in findings)


def checkout(repos: Path, repo: str, commit: str, path: str) -> Path:
    """Unpack the Python files of `path`'s top folder at `commit`, and return `path` in them."""
    top = path.split("/")[0]
    tree = CACHE / "bugs" / f"{commit[:12]}{'-before' * commit.endswith('^')}-{top}"
    if not tree.exists():
        clone = repos / repo.replace("/", "+")
        git_dir = next((d for d in (clone / "repo", clone / ".git", clone) if (d / "HEAD").exists()), None)
        if git_dir is None:
            sys.exit(f"no clone of {repo} at {clone}")
        pattern = f"{top}/*.py" if "/" in path else "*.py"
        git = subprocess.run(["git", "--git-dir", git_dir, "archive", commit, "--", pattern], capture_output=True)
        if git.returncode:
            sys.exit(f"{repo}: {git.stderr.decode().strip()}")
        unpacked = Path(tempfile.mkdtemp(dir=CACHE))
        subprocess.run(["tar", "-x", "-C", unpacked], input=git.stdout, check=True)
        tree.parent.mkdir(exist_ok=True)
        unpacked.rename(tree)
    return (tree / path).resolve(strict=True)


def package(pin: str) -> Path:
    """Unpack one pinned release, without its dependencies. Nothing imports it."""
    folder = CACHE / "packages" / pin.replace("==", "-")
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--only-binary", ":all:", "--target", folder, pin], check=True, capture_output=True)
    return folder


def count_lines(folder: Path) -> int:
    return sum(file.read_bytes().count(b"\n") for file in folder.rglob("*.py"))


def score_bugs(args: argparse.Namespace) -> Figures:
    """Real bugs: found before their fix, and no longer reported after it?"""
    bugs, repos = read_rows(args.manifest), args.repos.resolve()
    before = [checkout(repos, bug["repo"], bug["fix"] + "^", bug["path"]) for bug in bugs]
    after = [checkout(repos, bug["repo"], bug["fix"], bug["fixed_path"]) for bug in bugs]
    findings = lint(args, sorted({*before, *after}))
    n: Counter[str] = Counter()
    for bug, buggy, fixed in zip(bugs, before, after, strict=True):
        hits = within(findings[buggy], bug["bug_lines"])
        visible = bug["evidence"] != "outside"
        rules = {hit["rule"] for hit in hits}
        repaired = bool(hits) and bug["fix_complete"]
        left = [f for f in within(findings[fixed], bug["fixed_lines"]) if repaired and f["rule"] in rules]
        n.update(
            found=int(bool(hits)),
            visible=int(visible),
            found_visible=int(bool(hits) and visible),
            confirmed=int(any_confirmed(hits)),
            repaired=int(repaired),
            silent=int(repaired and not left),
            disputed=int(any_confirmed(left)),
        )
        if args.verbose and not hits:
            print(f"missed [{bug['kind']}, {bug['evidence']}] {buggy}:{bug['bug_lines'][0][0]}\n    {bug['note']}")
        if args.verbose and left:
            print(f"still {left[0]['verdict']} after its fix {fixed}:{bug['fixed_lines'][0][0]}")
    return {
        "bugs": len(bugs),
        "found": percent(n["found"], len(bugs)),
        "found_of_visible": percent(n["found_visible"], n["visible"]),
        "confirmed_of_found": percent(n["confirmed"], n["found"]),
        "silent_after_fix": percent(n["silent"], n["repaired"]),
        "confirmed_after_fix": n["disputed"],
    }


def blind_copies(folder: Path, into: Path) -> list[Row]:
    """Copy the cases so that neither their names nor their markers reach the linter."""
    cases = read_rows(folder / "index.jsonl")
    for number, case in enumerate(cases):
        lines = (folder / case["label"] / f"{case['name']}.py").read_text().split("\n")
        case["spans"] = [[i, i] for i, line in enumerate(lines, 1) if MARKER.search(line)]
        case["text"] = "\n".join(MARKER.sub("", line) for line in lines)
        case["file"] = (into / f"module_{number}.py").resolve()
        case["file"].write_text(case["text"])
    return cases


def score_cases(args: argparse.Namespace) -> Figures:
    """Small programs whose labels were proved by running them."""
    with tempfile.TemporaryDirectory(dir=CACHE) as blind:
        cases = blind_copies(args.folder, Path(blind))
        findings = lint(args, [Path(blind)])
    n: Counter[str] = Counter(case["label"] for case in cases)
    for case in cases:
        reported = findings[case["file"]]
        hits = within(reported, case["spans"])
        confirmed = any_confirmed(hits)
        if case["label"] == "hazard":
            n.update(found=int(bool(hits)), confirmed=int(confirmed), stray=int(len(reported) > len(hits)))
            n.update(forum=int(confirmed and case["name"].startswith("forum_")))
            fault = "missed" if not hits else "" if confirmed or args.static else "not confirmed"
        else:
            n.update(alarms=int(bool(reported)), false_proofs=int(any_confirmed(reported)))
            fault = "false alarm" if reported else ""
        if args.verbose and fault:
            print(f"{fault} [{case['kind']}] {case['label']}/{case['name']}.py")
    return {
        "hazards": n["hazard"],
        "found": percent(n["found"], n["hazard"]),
        "confirmed": percent(n["confirmed"], n["hazard"]),
        "also_reported_elsewhere": percent(n["stray"], n["hazard"]),
        "forum_cases_confirmed": n["forum"],
        "safe": n["safe"],
        "false_alarms": percent(n["alarms"], n["safe"]),
        "safe_but_confirmed": n["false_proofs"],
    }


def score_noise(args: argparse.Namespace) -> Figures:
    """Mature libraries: how much does a maintainer have to read?"""
    rates, reported = [], []
    for pin in args.packages.read_text().split():
        folder = package(pin)
        found = [(file, f) for file, findings in lint(args, [folder]).items() for f in findings]
        rates.append(10_000 * len(found) / count_lines(folder))
        reported += found
        print(f"{pin}: {len(found)} findings, {rates[-1]:.1f} per 10,000 lines")
    if args.verbose:
        print(Counter(f["rule"] for _, f in reported).most_common())
    for file, f in random.Random(args.seed).sample(reported, min(args.sample, len(reported))):
        print(f"{file}:{f['line']} {f['rule']} ({f['verdict']}) {f['message']}")
    verdicts = Counter(f["verdict"] for _, f in reported)
    return {
        "findings": len(reported),
        "per_10k_lines": statistics.mean(rates),
        "confirmed": percent(verdicts["confirmed"], len(reported)),
    }


def seconds(command: list[str], cwd: Path, runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        run = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        if run.returncode not in (0, 1) or "Traceback" in run.stderr:
            sys.exit(f"{run.stderr[-2000:]}\n{command[0]} failed")
    return statistics.median(times)


def score_speed(args: argparse.Namespace) -> Figures:
    """Wall time beside TorchFix, on the same files and the same two cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    torchfix = CACHE / "torchfix" / "bin" / "torchfix"
    if not torchfix.exists():  # its own environment: it pins an old libcst
        subprocess.run([sys.executable, "-m", "venv", CACHE / "torchfix"], check=True)
        subprocess.run([torchfix.with_name("pip"), "install", "-q", "torchfix==0.7.0"], check=True, capture_output=True)
    check = [*shlex.split(args.numlint), "check", "--output-format", "concise"]
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        root = Path(scratch)
        shutil.copytree(package(args.package), root / "src")
        peer = seconds([str(torchfix), "--select", "ALL", "src"], root, 1)
        static = seconds([*check, "--no-cache", "--no-confirm", "src"], root, 3)
        full = seconds([*check, "--no-cache", "src"], root, 1)
        seconds([*check, "src"], root, 1)  # fills the cache
        warm = seconds([*check, "src"], root, 3)
        print(f"{count_lines(root)} lines: TorchFix {peer:.2f} s;", end=" ")
    print(f"numlint static {static:.2f} s, confirming {full:.2f} s, unchanged {warm:.2f} s")
    return {"static": peer / static, "confirming": peer / full, "unchanged": peer / warm}


def holds(bound: str, figures: Figures) -> bool:
    name, relation, limit = re.split("(>=|<=)", bound)
    return figures[name] >= float(limit) if relation == ">=" else figures[name] <= float(limit)


def main(*scores: Callable[[argparse.Namespace], Figures]) -> int:
    by_name = {score.__name__.removeprefix("score_"): score for score in scores}
    listing = "\n".join(f"{name}: {score.__doc__}" for name, score in by_name.items())
    parser = argparse.ArgumentParser(description=listing, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=by_name)
    parser.add_argument("--numlint", default="numlint", help="the command to score")
    parser.add_argument("--static", action="store_true", help="pass --no-confirm")
    parser.add_argument("-v", "--verbose", action="store_true", help="list what went wrong")
    parser.add_argument("--need", nargs="+", default=[], metavar="BOUND", help="such as 'found>=60'; exit 1 if unmet")
    parser.add_argument("--folder", type=Path, default=HERE / "cases", help="the executable cases")
    parser.add_argument("--manifest", type=Path, default=HERE / "bugs.jsonl", help="bugs: the list of fixes")
    parser.add_argument("--repos", type=Path, default=CACHE / "clones", help="bugs: clones named OWNER+NAME")
    parser.add_argument("--packages", type=Path, default=HERE / "packages.txt", help="noise: pinned releases")
    parser.add_argument("--sample", type=int, default=0, help="noise: print this many findings, drawn at random")
    parser.add_argument("--seed", type=int, default=0, help="noise: seed of that draw")
    parser.add_argument("--package", default="torchmetrics==1.9.0", help="speed: the release to time")
    args = parser.parse_args()
    CACHE.mkdir(exist_ok=True)
    figures = by_name[args.what](args)
    unmet = [bound for bound in args.need if not holds(bound, figures)]
    print(*(f"{name}={round(value, 1):g}" for name, value in figures.items()), *(f"(needs {b})" for b in unmet))
    return 1 if unmet else 0


if __name__ == "__main__":
    sys.exit(main(score_bugs, score_cases, score_noise, score_speed))
