import json

import pytest

from .support import COUNT, LOG_SIGMOID, MASKED_MEAN, SAFE_MEAN, SIGMOID, needs_linux

BASELINE = "numlint-baseline.json"


@pytest.fixture
def adopted(project):
    project.write(".git/HEAD", "")
    project.write("src/mean.py", MASKED_MEAN)
    project.write("src/preference.py", LOG_SIGMOID)
    assert project.check("--update-baseline").returncode == 0
    return project


def accepted(project):
    return [(row["path"], row["rule"]) for row in json.loads(project.read(BASELINE))["findings"]]


def test_it_is_versioned_sorted_and_one_finding_a_line(adopted):
    lines = adopted.read(BASELINE).splitlines()
    assert lines[1] == '  "version": 1,'
    code = "(values * mask).sum() / mask.sum()"
    row = {"path": "src/mean.py", "function": "masked_mean", "rule": COUNT, "code": code, "count": 1}
    assert lines[3] == f"    {json.dumps(row)},"
    assert accepted(adopted) == [("src/mean.py", COUNT), ("src/preference.py", SIGMOID)]


def test_it_does_not_depend_on_verdicts_or_the_working_directory(adopted):
    before = adopted.read(BASELINE)
    adopted.check("--update-baseline", confirm=True, cwd="src")
    assert adopted.read(BASELINE) == before
    done = adopted.check("mean.py", confirm=True, cwd="src")
    assert (done.returncode, done.stdout) == (0, "No findings in 1 file. 1 in the baseline.\n")
    assert len(adopted.findings("--no-baseline")) == 2


def test_it_survives_moved_lines_and_reformatting(adopted):
    wrapped = "(\n        ((values*mask)).sum( )  # total\n        / mask.sum()\n    )"
    reformatted = MASKED_MEAN.replace("(values * mask).sum() / mask.sum()", wrapped)
    adopted.write("src/mean.py", f"import os\n\n{reformatted}".replace("\n", "\r\n"))
    assert adopted.findings() == []


def test_the_same_hazard_elsewhere_is_new(adopted):
    adopted.write("src/mean.py", MASKED_MEAN + MASKED_MEAN.replace("masked_mean", "other_mean") + MASKED_MEAN)
    adopted.write("src/copy.py", MASKED_MEAN)
    assert adopted.found("path", "line") == [("src/copy.py", 5), ("src/mean.py", 10), ("src/mean.py", 15)]


def test_an_update_changes_only_what_was_checked_or_deleted(adopted):
    adopted.write("src/mean.py", SAFE_MEAN)
    adopted.check("--update-baseline", "--select", SIGMOID)
    assert len(accepted(adopted)) == 2
    adopted.check("--update-baseline", "src/mean.py")
    assert accepted(adopted) == [("src/preference.py", SIGMOID)]
    (adopted.root / "src/preference.py").unlink()
    adopted.check("--update-baseline", "src/mean.py")
    assert accepted(adopted) == []


@pytest.mark.parametrize("content", ["<<<<<<< HEAD\n", '{"version": 99}', '{"version": 1, "findings": [{}]}', "[]"])
def test_a_broken_baseline_stops_the_run_and_is_kept(project, content):
    project.write("clean.py", SAFE_MEAN)
    project.write(BASELINE, content)
    for done in (project.check(), project.check("--update-baseline")):
        assert (done.returncode, BASELINE in done.stderr) == (2, True)
    assert project.read(BASELINE) == content


def test_a_named_baseline_must_exist(project):
    project.configure('baseline = "accepted.json"')
    project.write("loss.py", MASKED_MEAN)
    assert "--update-baseline" in project.check().stderr
    project.check("--update-baseline")
    assert project.check().returncode == 0


@needs_linux
def test_it_applies_by_whichever_link_the_files_are_reached(adopted, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(adopted.root)
    (tmp_path / "sources").symlink_to(adopted.root / "src")
    adopted.configure("")
    before = adopted.read(BASELINE)
    for path, cwd in ((link, link), (tmp_path / "sources", "."), (link / "src/mean.py", tmp_path)):
        assert adopted.findings(path, cwd=cwd) == []
        adopted.check("--update-baseline", path, cwd=cwd)
        assert adopted.read(BASELINE) == before
    assert adopted.findings("--baseline", link / BASELINE) == []
    assert adopted.found("path", arguments=["--no-baseline", "--exclude", "src/pre*", link]) == ["src/mean.py"]


def test_an_accepted_syntax_error_accepts_no_other(project):
    project.write("old.py", "print 'one'\n")
    project.check("--update-baseline")
    project.write("old.py", "import os\n\nprint  'one'\n")
    assert project.findings() == []
    project.write("old.py", "print('one')\nprint 'two'\n")
    assert project.found("rule") == ["syntax-error"]
    project.check("--update-baseline")
    assert accepted(project) == [("old.py", "syntax-error")]
