"""numlint as others get it: a wheel, a git URL, a pre-commit hook and a GitHub action. These tests use pip's index."""

import json
import shutil
import sys
import zipfile

import pytest
import yaml

from .support import (
    CHECKOUT,
    COUNT,
    LOG_SIGMOID,
    MASKED_MEAN,
    PROGRAMS,
    SAFE_MEAN,
    Project,
    needs_git,
    needs_linux,
    notebook,
)

pytestmark = [needs_git, needs_linux]

PUBLISHED = ("numlint", "rules", "pyproject.toml", "README.md", "LICENSE", ".pre-commit-hooks.yaml")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own, so that builds leave nothing in the checkout."""
    copy = Project(tmp_path_factory.mktemp("repository"))
    for name in PUBLISHED:
        if (CHECKOUT / name).is_dir():
            shutil.copytree(CHECKOUT / name, copy.root / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(CHECKOUT / name, copy.root)
    for command in (["init"], ["add", "."], ["commit", "-m", "numlint"], ["tag", "v1"]):
        assert copy.git(*command).returncode == 0
    return copy.root


def test_a_wheel_built_from_a_git_url_has_every_module_and_works_without_torch(project, repository, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    built = project.run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{repository.as_uri()}")
    assert built.returncode == 0, built.stderr
    [wheel] = tmp_path.glob("*.whl")
    sources = (path.relative_to(repository).as_posix() for path in repository.rglob("*.py"))
    expected = {f"numlint/{source.removeprefix('numlint/')}" for source in sources}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".py")} == expected

    environment = tmp_path / "environment"
    project.run(sys.executable, "-m", "venv", "--without-pip", environment)
    assert project.run(*pip, "--python", environment, "install", "--no-compile", wheel).returncode == 0
    project.write("loss.py", MASKED_MEAN)
    done = project.run(environment / "bin/numlint", "check")
    assert (done.returncode, f"warning[{COUNT}]" in done.stdout) == (1, True)
    [advice] = done.stderr.splitlines()
    assert "torch is not installed" in advice
    assert project.run(environment / "bin/numlint", "check", "--device", "cuda").returncode == 2


@pytest.mark.parametrize(
    ("hook", "verdict"),
    [
        ({"id": "numlint-static"}, "2 not run"),
        # Takes torch from this environment, which the docs offer as the way to avoid a second copy.
        ({"id": "numlint", "language": "system", "additional_dependencies": []}, "2 confirmed"),
    ],
)
def test_pre_commit_refuses_a_hazard_and_passes_its_fix(project, repository, tmp_path, hook, verdict):
    project.env["PRE_COMMIT_HOME"] = str(tmp_path / "pre-commit")
    hooks = {"repos": [{"repo": str(repository), "rev": "v1", "hooks": [hook]}]}
    project.write(".pre-commit-config.yaml", json.dumps(hooks))
    project.configure('extend-exclude = ["vendored"]')
    project.write("vendored/loss.py", MASKED_MEAN)
    project.git("init")
    project.run(PROGRAMS / "pre-commit", "install")

    def commit(source):
        project.write("loss.py", source)
        project.write("loss.ipynb", notebook(source))
        project.git("add", ".")
        return project.git("commit", "-m", "Add a loss")

    refused = commit(MASKED_MEAN)
    assert refused.returncode == 1
    assert f"2 findings in 2 files: {verdict}." in refused.stderr
    assert commit(SAFE_MEAN).returncode == 0


def test_the_action_passes_its_inputs_on_as_text(project, tmp_path):
    script = yaml.safe_load((CHECKOUT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    project.write("my src/loss.py", MASKED_MEAN + LOG_SIGMOID)
    project.write("other.py", MASKED_MEAN)
    inputs = {"PATHS": "my src\n$(touch marker)\n", "ARGS": f"--select\n{COUNT} --exclude *.pyi", "CONFIRM": "false"}
    done = project.run("bash", "-eo", "pipefail", "-c", script, env={"RUNNER_TEMP": str(tmp_path), **inputs})
    annotated = [line.partition(",")[0] for line in done.stdout.splitlines() if line.startswith("::")]
    assert (done.returncode, annotated) == (1, ["::error file=$(touch marker)", "::warning file=my src/loss.py"])
    assert not (project.root / "marker").exists()
