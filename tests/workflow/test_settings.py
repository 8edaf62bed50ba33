"""[tool.numlint], which files are checked, and suppression comments."""

import pytest

from .support import COUNT, LOG_SIGMOID, MASKED_MEAN, SAFE_MEAN, SIGMOID

BOTH = LOG_SIGMOID + MASKED_MEAN


@pytest.mark.parametrize(
    ("settings", "arguments", "rules"),
    [
        (f'select = ["{COUNT}"]', [], [COUNT]),
        ('ignore = ["division"]', [], [SIGMOID]),
        (f'select = ["{COUNT}"]\nignore = ["division"]', [], [COUNT]),
        (f'ignore = ["{COUNT}"]', ["--select", "division"], [COUNT]),
        (f'ignore = ["{COUNT}"]', ["--extend-select", COUNT], [SIGMOID, COUNT]),
        (f'ignore = ["{COUNT}"]', ["--isolated"], [SIGMOID, COUNT]),
        (f'per-file-ignores = {{ "src/*.py" = ["{COUNT}"] }}', [], [SIGMOID]),
        ('per-file-ignores = { "!src/**" = ["ALL"] }', [], [SIGMOID, COUNT]),
    ],
)
def test_selection(project, settings, arguments, rules):
    project.configure(settings)
    project.write("src/loss.py", BOTH)
    assert project.found("rule", arguments=arguments) == rules


def test_each_file_follows_its_nearest_configuration(project):
    project.configure(f'ignore = ["{COUNT}"]')
    project.configure(f'ignore = ["{SIGMOID}"]', "vision")
    project.write("audio/pyproject.toml", '[project]\nname = "audio"\n')
    project.write("audio/loss.py", BOTH)
    project.write("vision/loss.py", BOTH)
    assert project.found("path", "rule") == [("audio/loss.py", SIGMOID), ("vision/loss.py", COUNT)]
    assert project.found("path", "rule", cwd="audio") == [("loss.py", SIGMOID)]


def test_a_named_configuration_file_may_be_bare_and_saved_on_windows(project):
    project.write("lint.toml", f'\ufeff# réglages\r\nignore = ["{COUNT}"]\r\n')
    project.write("loss.py", BOTH)
    assert project.found("rule", arguments=["--config", "lint.toml"]) == [SIGMOID]


def test_dtype_reaches_the_analysis(project):
    project.write("loss.py", MASKED_MEAN.replace("/ mask.sum()", "/ (mask.sum() + 1e-12)"))
    assert project.findings() == []
    project.configure('dtype = "float16"')
    assert COUNT in project.found("rule")
    assert project.findings("--dtype", "float32") == []


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("per_file_ignores = {}", "Did you mean `per-file-ignores`?"),
        ('ignore = ["log-of-sigmod"]', f"Did you mean `{SIGMOID}`?"),
        ('dtype = "float15"', "Did you mean `float16`?"),
        ('select = "ALL"', "`select`: expected a list"),
        ('strict = "yes"', "expected true or false"),
        ("select = [", "pyproject.toml: "),
    ],
)
def test_bad_settings_are_explained(project, settings, complaint):
    project.configure(settings)
    done = project.check()
    assert done.returncode == 2
    assert complaint in done.stderr


def test_excludes_and_gitignore(project):
    project.configure('extend-exclude = ["generated", "./src/old_*.py"]')
    project.write(".git/info/exclude", "mine.py\n")
    project.write(".gitignore", "runs/\n*_tmp.py\nbroken\\\n")
    project.write("src/.gitignore", "!keep_tmp.py\n")
    project.write("py312/pyvenv.cfg", "")
    kept = ["src/keep_tmp.py", "src/new.py"]
    ignored = ["mine.py", "runs/a.py", "src/a_tmp.py"]
    for name in [*kept, *ignored, ".venv/a.py", "py312/a.py", "src/generated/a.py", "src/old_a.py", "notes.txt"]:
        project.write(name, MASKED_MEAN)

    def checked(*arguments):
        return project.found("path", arguments=arguments)

    assert checked() == checked("src", "src/new.py") == kept
    assert checked("--no-respect-gitignore") == sorted(kept + ignored)
    assert checked("runs", "src/old_a.py") == ["runs/a.py", "src/old_a.py"]
    assert checked("--force-exclude", "src/old_a.py", "src/generated/a.py", ".venv/a.py", "mine.py") == ["mine.py"]


def test_an_empty_folder_passes_with_a_warning(project):
    done = project.check()
    assert done.returncode == 0
    assert "no Python files" in done.stderr


WRAPPED = """\
import torch
{top}

def masked_mean(values, mask):
    {above}
    return (  {first}
        (values * mask).sum() / mask.sum()
    )  {last}
"""
SUPPRESSIONS = {
    "first_line": ("first", f"# numlint: ignore[{COUNT}]", True),
    "closing_bracket": ("last", f"# noqa: E501  # numlint: ignore[{SIGMOID}, {COUNT}] never empty", True),
    "line_above": ("above", f"# numlint: ignore[{COUNT}]", True),
    "bare": ("last", "# numlint: ignore", True),
    "file": ("top", f"# numlint: ignore-file[{COUNT}]", True),
    "bare_file": ("top", "# numlint: ignore-file", True),
    "other_rule": ("last", f"# numlint: ignore[{SIGMOID}]", False),
    "other_statement": ("top", f"x = 1  # numlint: ignore[{COUNT}]", False),
    "unclosed": ("last", f"# numlint: ignore[{SIGMOID}", False),
    "in_a_string": ("top", '"""# numlint: ignore-file"""', False),
    "noqa": ("last", "# noqa", False),
}


def test_suppression_comments(project):
    for name, (place, comment, _) in SUPPRESSIONS.items():
        project.write(f"{name}.py", WRAPPED.format(**{"top": "", "above": "", "first": "", "last": "", place: comment}))
    assert project.found("path") == sorted(f"{name}.py" for name, case in SUPPRESSIONS.items() if not case[2])


def test_unused_suppressions_are_reported_when_selected(project):
    project.write("needed.py", f"{MASKED_MEAN.rstrip()}  # numlint: ignore[{COUNT}]\n")
    project.write("stale.py", f"{SAFE_MEAN.rstrip()}  # numlint: ignore[{COUNT}]\n")
    project.write("typo.py", "x = 1  # numlint: ignore[division-by-cuont]\n")
    assert project.findings() == []
    stale, typo = project.findings("--extend-select", "unused-suppression")
    assert (stale["path"], stale["rule"], stale["line"]) == ("stale.py", "unused-suppression", 5)
    assert (typo["column"], f"Did you mean `{COUNT}`?" in typo["message"]) == (8, True)
    assert project.found("path", arguments=["--select", "unused-suppression"]) == ["typo.py"]
