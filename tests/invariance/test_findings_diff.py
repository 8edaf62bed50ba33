"""Run findings_diff.py in a small repository, whose stand-in for numlint reports what its rules list."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"
STAND_IN = """
import json, os, sys
from numlint.rules import FINDINGS

with open(os.environ["RUNS"], "a") as log:
    print(*sys.argv[1:], file=log)
path = os.path.join(sys.argv[-1], "model.py")
rows = [dict(path=path, line=line, column=1, rule=rule, verdict=verdict) for line, rule, verdict in FINDINGS]
print(json.dumps({"findings": rows}))
"""
BEFORE = [(1, "stays", "not-run"), (2, "goes", "not-run"), (3, "is-proved", "not-run")]
AFTER = [(1, "stays", "not-run"), (3, "is-proved", "confirmed"), (4, "comes", "not-run")]


def committed(folder, files):
    """The id of the one commit of a new repository that holds `files`."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Start"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@pytest.fixture
def diff(tmp_path):
    """A function that runs the command, where the working tree has changed BEFORE into AFTER."""
    if os.name == "nt":
        pytest.skip("the scoreboard needs a POSIX system")
    commit = committed(tmp_path / "clones" / "some+model", {"model.py": "one\ntwo\nthree\nfour\n"})
    corpus = [{"repo": "some/model", "part": "learn"}, {"repo": "held/out", "part": "check"}]
    tool = tmp_path / "tool"
    files = {"numlint/__init__.py": "", "numlint/__main__.py": STAND_IN, "rules/__init__.py": f"FINDINGS = {BEFORE}"}
    files["benchmarks/scoreboard/corpus.jsonl"] = "\n".join(json.dumps(row | {"commit": commit}) for row in corpus)
    committed(tool, files)
    for script in ("findings_diff.py", "scoreboard/corpus.py", "scoreboard/score.py"):
        shutil.copy(BENCHMARKS / script, tool / "benchmarks" / script)
    (tool / "rules" / "__init__.py").write_text(f"FINDINGS = {AFTER}")
    command = [sys.executable, tool / "benchmarks" / "findings_diff.py", "--repos", tmp_path / "clones"]
    variables = os.environ | {"TMPDIR": str(tmp_path), "RUNS": str(tmp_path / "runs")}
    return lambda *options: subprocess.run([*command, *options], env=variables, capture_output=True, text=True)


def test_changes_are_listed_with_their_source_and_counted(diff):
    lines = [" ".join(line.split()) for line in diff().stdout.splitlines()]
    assert [(line.split()[0], line.partition("model.py:")[2]) for line in lines[:6:2]] == [
        ("removed", "2:1 goes (not-run)"),
        ("changed", "3:1 is-proved (not-run) -> is-proved (confirmed)"),
        ("added", "4:1 comes (not-run)"),
    ]
    assert lines[1:6:2] == ["two", "three", "four"]
    assert lines[8:-1] == ["comes 1 0 0", "goes 0 1 0", "is-proved 0 0 1"]
    assert lines[-1] == "projects=1 before=3 after=3 added=1 removed=1 changed=1"


def test_base_runs_once_for_each_set_of_flags(diff, tmp_path):
    assert diff().stdout == diff().stdout
    diff("--flags=--strict")
    runs = (tmp_path / "runs").read_text().splitlines()
    assert ["--strict" in run for run in runs] == [False, False, False, True, True]


def test_check_part_is_refused(diff):
    run = diff("--projects", "held/out")
    assert (run.returncode, run.stderr) == (1, "not in the learn part: held/out\n")
