"""Findings that depend on another file. Each project lists its files, with `# expect: rule` where one is reported."""

import re
from pathlib import Path

import pytest

from numlint.engine.file_check import analyse
from numlint.model.finding import Options
from numlint.project.filesystem import Overlay

from ..programs import PRELUDE, sections
from ..support import confirmed

ROOT = Path("/nonexistent/project").absolute()


def files_in(body):
    parts = re.split(r"(?m)^--- (.*)\n", body)[1:]
    return {name: PRELUDE + text for name, text in zip(parts[::2], parts[1::2], strict=True)}


def projects_in(name):
    return {title: files_in(body) for title, body in sections(Path(__file__).with_name(name))}


PROJECTS = projects_in("projects.txt")
RELYING = projects_in("relying_callers.txt")  # each gets at the first file's function in a way that is easy to miss
SAFE_AFTER_ALL = projects_in("safe_projects.txt")


def reported(files, name, **options):
    """The findings of one file, in a project that is only in memory."""
    texts = {str(ROOT / each): text for each, text in (files | {"pyproject.toml": ""}).items()}
    return analyse(files[name], ROOT / name, Options(), Overlay(texts), **options).findings


@pytest.mark.parametrize("title", PROJECTS)
def test_findings_are_the_marked_ones(title):
    files = PROJECTS[title]
    for name, text in files.items():
        marks = [(number, line.partition("# expect: ")[2]) for number, line in enumerate(text.split("\n"), 1)]
        found = reported(files, name)
        assert [(each.span.line, each.rule) for each in found] == [mark for mark in marks if mark[1]], name
        assert reported(files, name, exhaustive=True) == found


def written(files, folder):
    for name, text in (files | {"pyproject.toml": ""}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_finding_at_a_call_has_a_trail_and_a_proof(tmp_path):
    files = PROJECTS["a caller brings the event to an imported helper"]
    written(files, tmp_path)
    [finding] = confirmed(files["loss.py"], tmp_path / "loss.py")
    assert finding.outcome.verdict == "confirmed"
    assert [(note.path, note.source) for note in finding.notes if note.path] == [
        (str(tmp_path / "helpers.py"), "    return a / b")
    ]


@pytest.mark.parametrize(("use", "is_plain"), [("mean()", True), ("nanmean()", False)])
def test_a_caller_in_another_file_that_relies_on_the_nan_prevents_a_plain_fix(use, is_plain):
    files = files_in(
        "--- loss.py\ndef share(x, labels: torch.Tensor):\n    return x.float().sum(1) / (labels > 0).sum(1)\n"
        f"--- train.py\nfrom loss import share\ndef step(x, y):\n    return share(x, y).{use}\n"
        "def other(x, y):\n    return share(x, y).mean()\n"
    )
    [finding] = reported(files, "loss.py")
    assert any(fix.equivalent for fix in finding.fixes) == is_plain


@pytest.mark.parametrize("title", RELYING)
def test_a_use_that_is_not_followed_prevents_a_plain_fix(title):
    files = RELYING[title]
    helper = next(iter(files))
    for project, is_plain in (({helper: files[helper]}, True), (files, False)):
        [finding] = reported(project, helper)
        assert any(fix.equivalent for fix in finding.fixes) == is_plain


@pytest.mark.parametrize("title", SAFE_AFTER_ALL)
def test_what_another_file_makes_safe_is_not_confirmed(title, tmp_path):
    files = SAFE_AFTER_ALL[title]
    written(files, tmp_path)
    assert "confirmed" not in [finding.outcome.verdict for finding in confirmed(files["u.py"], tmp_path / "u.py")]


def test_too_many_callers_excuse_nothing():
    def project(count):
        calls = "".join(f"def use_{n}(x):\n    return share(x, x.abs() + 1)\n" for n in range(count))
        return files_in(
            f"--- a.py\ndef share(x, counts):\n    return x / counts\n--- b.py\nfrom a import share\n{calls}"
        )

    assert [len(reported(project(count), "a.py")) for count in (16, 17)] == [0, 1]
