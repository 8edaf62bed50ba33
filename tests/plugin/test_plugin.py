"""`pytest --numlint` on the project in sample.txt, in real pytest processes."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

_, *PARTS = re.split(r"^==> (.*)\n", Path(__file__).with_name("sample.txt").read_text(), flags=re.MULTILINE)
FILES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
CAN_FORK = sys.platform == "linux" and not torch.cuda.is_available()
WITHOUT_A_CHILD = ("tests/test_calls.py", "tests/test_strays.py")
# A process with another thread does not fork.
A_THREAD = "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()\n"


class Run(NamedTuple):
    status: int
    output: str
    report: dict

    @property
    def not_passed(self):
        return re.findall(r"^(FAILED|ERROR) \S*::(\w+)", self.output, re.MULTILINE)

    @property
    def shown(self):
        return [(each["path"], each["line"]) for each in self.report["findings"]]

    @property
    def statuses(self):
        return {(each["path"], each["line"]): each["status"] for each in self.report["candidates"]}


def run_pytest(folder, *arguments, files=FILES):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    environment = os.environ | {
        "NUMLINT_CACHE_DIR": str(folder / ".cache"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "pytest", "-p", "numlint", "-q", "--basetemp", folder / ".temp", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    report = folder / "report.json"
    return Run(done.returncode, done.stdout + done.stderr, json.loads(report.read_text()) if report.exists() else {})


def marked(pattern):
    return {
        (name, number): found[1]
        for name, text in sorted(FILES.items())
        for number, line in enumerate(text.splitlines(), 1)
        if (found := re.search(pattern, line))
    }


STATUSES = marked(r"# (confirmed|cleared|undecided|not-reached)")
SHOWN = list(marked(r"#.* (shown)$"))
SHOWN_WITHOUT_A_CHILD = [place for place in SHOWN if "x * 0" not in FILES[place[0]].splitlines()[place[1] - 1]]


def check_the_sample(run, shown):
    assert run.not_passed == [("FAILED", "test_that_fails")], run.output
    assert run.shown == shown, run.output
    assert {place: run.statuses.get(place) for place in STATUSES} == STATUSES, run.report["candidates"]
    assert run.report["notices"] == []


@pytest.mark.skipif(not CAN_FORK, reason="no fork here")
def test_the_findings_of_two_xdist_workers_come_together(tmp_path):
    run = run_pytest(tmp_path, "-p", "xdist", "-n2", "--dist=loadfile", "--numlint-report=report.json")
    check_the_sample(run, SHOWN)
    reached = sum(each["status"] != "not-reached" for each in run.report["candidates"])
    assert f"The tests reached {reached} of {len(run.report['candidates'])} candidates" in run.output
    assert f"This run fails for {len(SHOWN)} findings. 1 in the baseline." in run.output
    first = run.report["findings"][0]
    assert (first["rule"], first["verdict"], first["function"]) == ("division-by-count", "confirmed", "masked_mean")
    assert first["proof"]["inputs"] == {"x": "[0.5, -1, 2]", "mask": "[0, 0, 0]"}
    assert "searched from the call of `masked_mean` in tests/test_calls.py::test_means[masked_mean]" in run.output


@pytest.mark.thorough
def test_the_findings_are_the_same_without_a_fork(tmp_path):
    arguments = ("--numlint-report=report.json", "-k", "not torch_features", *WITHOUT_A_CHILD)
    check_the_sample(run_pytest(tmp_path, *arguments, files=FILES | {"conftest.py": A_THREAD}), SHOWN_WITHOUT_A_CHILD)


def test_a_finding_fails_a_run_whose_tests_pass_and_one_of_low_confidence_is_only_counted(tmp_path):
    files = {
        "both.py": "import torch\ndef mean(x, mask):\n    return (x * mask).sum() / mask.sum()\n"
        "def ratio(a, b):\n    return torch.div(a, b)\n",
        "test_it.py": "import torch, both\nx = torch.tensor([3.0, -1])\n"
        "def test_it():\n    both.mean(x, x > 0)\n    both.ratio(x, x)\n",
    }
    run = run_pytest(tmp_path, "--numlint-report=report.json", "--numlint-min-confidence=medium", files=files)
    assert run.status == 1 and "1 passed" in run.output and run.shown == [("both.py", 3)], run.output
    assert "1 of lower confidence not shown" in run.output and run.statuses["both.py", 5] == "confirmed", run.output


def test_unless_it_is_asked_for_it_loads_nothing(tmp_path):
    test = """
import sys, pytest
@pytest.mark.no_numlint
def test_it():
    loaded = sorted(name for name in sys.modules if name.startswith(("numlint", "torch", "libcst")))
    assert loaded == ["numlint", "numlint.pytest_plugin"]
"""
    run = run_pytest(tmp_path, "--strict-markers", files={"test_it.py": test})
    assert run.status == 0 and "numlint" not in run.output, run.output


@pytest.mark.parametrize(
    ("files", "option", "message"),
    [
        ({"pyproject.toml": "[tool.numlint]\nselct = []\n"}, "--numlint", "selct"),
        ({}, "--numlint-source=absent", "there is no absent"),
    ],
)
def test_a_mistake_stops_the_run_before_its_first_test(tmp_path, files, option, message):
    run = run_pytest(tmp_path, "--numlint", option, files=files | {"test_it.py": "def test_it():\n    pass\n"})
    assert run.status == 4 and message in run.output and "passed" not in run.output, run.output
