"""Crashes, hangs and interruptions, staged by patching the passes before the workers are forked."""

import json
import os
import signal
import subprocess
from collections import deque
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from numlint.runner import workers

from .support import COUNT, LOG_SIGMOID, MASKED_MEAN, PROGRAMS, ROOT_AT_ZERO, needs_linux

pytestmark = needs_linux

STAGED_FAULTS = """
import {module} as target
real = target.{function}
def staged(*arguments):
    path = {path}
    if path.stem == "crash":
        signal.raise_signal(signal.SIGSEGV)
    if path.stem == "hang":
        time.sleep(600)
    if path.stem == "raise":
        raise KeyError("staged")
    if path.stem == "vain":
        return target.Outcome("not-reproduced")
    return real(*arguments)
target.{function} = staged
"""
IN_ANALYSIS = STAGED_FAULTS.format(module="numlint.engine.file_check", function="analyse", path="arguments[1]")
IN_TORCH = STAGED_FAULTS.format(module="numlint.confirm.session", function="confirm", path="arguments[0].path")


def write_named(project, *names):
    for name in names:
        project.write(f"{name}.py", MASKED_MEAN.replace("values", f"{name}_values"))


def outcomes(done, key):
    return {finding["path"]: finding[key] for finding in json.loads(done.stdout)["findings"]}


def test_a_failed_analysis_names_its_file_and_is_never_clean(project):
    write_named(project, "crash", "raise", "well")
    arguments = ["--no-confirm", "--exit-zero", "--output-format", "json"]
    done = project.run(*project.sabotaged(IN_ANALYSIS, *arguments))
    assert done.returncode == 2
    assert outcomes(done, "rule") == {"crash.py": "internal-error", "raise.py": "internal-error", "well.py": COUNT}
    assert "Segmentation fault" in outcomes(done, "message")["crash.py"]
    assert project.run(*project.sabotaged(IN_ANALYSIS, "--update-baseline")).returncode == 2
    assert project.found("rule") == [COUNT] * 3


def test_a_crash_or_hang_in_torch_costs_one_verdict_and_is_not_cached(project):
    write_named(project, "crash", "hang", "raise", "well")
    impatient = "from numlint.runner import verdicts; verdicts.SECONDS_PER_FINDING = 5"
    done = project.run(*project.sabotaged(IN_TORCH + impatient, "--output-format", "json"))
    assert done.returncode == 1
    assert list(outcomes(done, "verdict").values()) == ["not-run", "not-run", "not-run", "confirmed"]
    assert "no result after 5 seconds" in outcomes(done, "reason")["hang.py"]
    assert project.found("verdict", confirm=True) == ["confirmed"] * 4


def test_a_finding_that_was_not_reproduced_is_counted_and_listed_on_request(project):
    write_named(project, "vain")
    done = project.run(*project.sabotaged(IN_TORCH))
    assert (done.returncode, done.stdout.startswith("No findings in 1 file. 1 tried and not reproduced")) == (0, True)
    assert project.found("verdict", arguments=["--show-all"], confirm=True) == ["not-reproduced"]


def test_the_output_does_not_depend_on_the_number_of_workers(project):
    padding = "# padding, so that the files are worth more than one worker\n" * 1000
    for number, source in enumerate([MASKED_MEAN, LOG_SIGMOID + MASKED_MEAN + ROOT_AT_ZERO, ROOT_AT_ZERO] * 2):
        project.write(f"loss_{number}.py", source + padding)
    alone, shared = (project.check("--no-cache", "--jobs", jobs, confirm=True).stdout for jobs in "13")
    assert "10 confirmed" in alone
    assert alone == shared


def test_spawned_workers_as_on_macos_and_windows_give_the_same_report(project):
    write_named(project, "loss")
    project.write("pickle.py", "raise SystemExit('the checked folder was imported from')")
    spawned = project.run(*project.sabotaged("from numlint.runner import workers; workers.FORKS = False"))
    assert ("1 confirmed" in spawned.stdout, spawned.stderr) == (True, "")


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_run_is_quiet_and_leaves_no_worker(project, stop, status):
    write_named(project, "loss")
    read_end, write_end = os.pipe()
    stuck = (
        f"import numlint.engine.file_check as e; e.analyse = lambda *_: (os.write({write_end}, b'!'), time.sleep(600))"
    )
    command = project.sabotaged(f"signal.signal(signal.SIGINT, signal.default_int_handler); {stuck}")
    run = subprocess.Popen(command, cwd=project.root, env=project.env, stderr=subprocess.PIPE, pass_fds=[write_end])
    os.close(write_end)
    with open(read_end, "rb") as from_worker:
        assert from_worker.read(1) == b"!"
        run.send_signal(stop)
        assert (run.communicate()[1], run.returncode) == (b"", status)
        assert from_worker.read() == b""  # the pipe ends only when the worker has gone too


def test_a_closed_pipe_is_quiet(project):
    write_named(project, "loss")
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [PROGRAMS / "numlint", "check", "--no-confirm"]
    done = subprocess.run(command, cwd=project.root, env=project.env, stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (141, b"")


def test_windows_gets_no_more_workers_than_it_can_wait_for(monkeypatch):
    monkeypatch.setattr(workers, "_Worker", lambda: SimpleNamespace(connection=Mock(), queue=deque()))
    monkeypatch.setattr(workers, "sys", SimpleNamespace(platform="win32"))
    busy = {}
    workers.Pool(128, 1)._hand_out(print, deque(deque([workers.Task(n, ())]) for n in range(200)), busy)
    assert len(busy) == 61
