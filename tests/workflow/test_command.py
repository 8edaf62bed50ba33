"""The command line, exit statuses, and what never happens to the checked code."""

import contextlib
import os
import re
import subprocess
import sys

import pytest

from .support import COUNT, LOG_SIGMOID, MASKED_MEAN, PROGRAMS, SAFE_MEAN, SIGMOID, needs_linux


def test_a_confirmed_finding_shows_its_source_and_witness(project):
    project.write("src/loss.py", MASKED_MEAN)
    done = project.check(confirm=True)
    assert done.returncode == 1
    assert done.stdout.startswith(f"error[{COUNT}]: ")
    assert "--> src/loss.py:5:12\n" in done.stdout
    assert " 5 |     return (values * mask).sum() / mask.sum()\n" in done.stdout
    assert f"   |            {'^' * 34}\n" in done.stdout
    assert "confirmed on cpu, float32" in done.stdout
    assert "with mask = " in done.stdout
    assert "1 finding in 1 file: 1 confirmed." in done.stdout
    assert "\x1b" not in done.stdout
    assert done.stderr == ""


def test_exit_statuses(project):
    project.write("good.py", SAFE_MEAN)
    project.write("bad.py", MASKED_MEAN)
    assert project.check("good.py").returncode == 0
    assert project.check("good.py", "--no-cache", "bad.py").returncode == 1
    assert project.check("--exit-zero").returncode == 0
    assert project.check("--exit-zero", "--select", "nonsense").returncode == 2


def test_fail_on_confirmed_lets_only_unconfirmed_hazards_pass(project):
    project.configure('fail-on = "confirmed"')
    project.write("loss.py", MASKED_MEAN)
    unconfirmed = project.check()
    assert (unconfirmed.returncode, f"warning[{COUNT}]" in unconfirmed.stdout) == (0, True)
    assert project.check(confirm=True).returncode == 1
    assert project.check("missing.py").returncode == 1


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--device", "gpu"], "auto, cpu, cuda or cuda:N"),
        (["--jobs", "0"], "above 0"),
        (["--select", "divison-by-count"], f"Did you mean `{COUNT}`?"),
        (["--fix", "--update-baseline"], "cannot be used with"),
        (["--config", "nowhere.toml"], "nowhere.toml"),
        (["-", "loss.py"], "stdin"),
        (["--frobnicate"], "unrecognized"),
    ],
)
def test_a_bad_option_is_explained(project, arguments, complaint):
    done = project.check(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_an_absent_gpu_is_an_error_even_with_nothing_to_confirm(project):
    project.write("good.py", SAFE_MEAN)
    done = project.check("--device", "cuda", confirm=True)
    assert done.returncode == 2
    assert "cuda" in done.stderr.lower()


def test_help_version_and_rules(project):
    assert all(f"\n    {name} " in project.numlint("--help").stdout for name in ("check", "rule", "run", "clean"))
    assert project.numlint().returncode == 2
    assert re.fullmatch(r"numlint \d+\.\d+\.\d+\n", project.run(sys.executable, "-m", "numlint", "--version").stdout)
    assert re.search(rf"^{COUNT} +\S", project.numlint("rule").stdout, re.MULTILINE)
    assert "logsigmoid" in project.numlint("rule", SIGMOID).stdout
    assert f"Did you mean `{SIGMOID}`?" in project.numlint("rule", "log-sigmoid").stderr


def test_stdin_takes_its_name_and_settings_from_stdin_filename(project):
    project.configure(f'per-file-ignores = {{ "legacy/*" = ["{COUNT}"] }}')
    assert project.found("path", "line", arguments=["-"], stdin=MASKED_MEAN) == [("-", 5)]
    assert project.found("path", arguments=["--stdin-filename", "a/b.py"], stdin=MASKED_MEAN) == ["a/b.py"]
    assert project.findings("--stdin-filename", "legacy/b.py", "-", stdin=MASKED_MEAN) == []


@pytest.mark.parametrize("command", [[PROGRAMS / "numlint"], [sys.executable, "-m", "numlint"]])
def test_the_checked_code_is_never_imported(project, command):
    marking = f"open({str(project.root / 'marker')!r}, 'w').close()\n"
    for name in ("torch/__init__", "libcst", "json", "argparse", "dataclasses", "tomllib", "numpy", "helper"):
        project.write(f"{name}.py", marking)
    project.write("loss.py", f"import helper\n{marking}{MASKED_MEAN}")
    done = project.run(*command, "check")
    assert "1 confirmed" in done.stdout
    assert not (project.root / "marker").exists()


def test_repro_scripts_get_names_of_their_own_and_fail_until_the_code_is_fixed(project):
    project.write("a/my loss.py", MASKED_MEAN)
    project.write("b/my loss.py", MASKED_MEAN)
    first, second = project.found("repro", arguments=["--repro-dir", "out"], confirm=True)
    assert (first, second) == tuple(f"out/repro_my_loss_5_division_by_count{copy}.py" for copy in ("", "_2"))
    project.write("b/my loss.py", SAFE_MEAN)
    assert [project.run(sys.executable, script).returncode for script in (first, second)] == [1, 0]


def test_colour_follows_the_usual_variables(project):
    project.write("loss.py", MASKED_MEAN)
    assert "\x1b[" in project.check(env={"FORCE_COLOR": "1"}).stdout
    assert "\x1b[" not in project.check(env={"FORCE_COLOR": "1", "NO_COLOR": "1"}).stdout


@needs_linux
def test_only_a_terminal_gets_colour_and_a_progress_bar(project):
    import termios

    project.write("a.py", MASKED_MEAN)
    project.write("b.py", LOG_SIGMOID)
    at_once = "from numlint.runner import progress; progress._DELAY_SECONDS = 0"
    command = project.sabotaged(at_once, "--no-confirm", "--no-cache")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    shown = b""
    with subprocess.Popen(command, cwd=project.root, env=project.env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert b"Checking" in shown
    assert b"\x1b[" in shown
    assert project.run(*command).stderr == ""
