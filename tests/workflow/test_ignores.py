"""A search of a folder skips what git ignores, and nothing else."""

import os
import random
import shutil

import pytest

from numlint.policy.settings import Projects
from numlint.runner.cache import Cache
from numlint.runner.discovery import discover
from numlint.runner.torch_versions import StatedVersions

from .support import MASKED_MEAN, PROGRAMS, needs_git, needs_linux

pytestmark = needs_git

FILES = ("a.py", "keep.py", "run1.py", "d/b.py", "data/a.py", "data/keep.py", "data/d/keep.py", "d/data/.b c.py")
SEGMENTS = (
    *("*", "*", "**", "**", "*.py", "d", "data", "keep.py", "a.py", "d*", "?.py", "*a*", ".*", "**.py", "DATA"),
    *("[a-c].py", "[!a].py", "[^k]*", "[z-a].py", "run[[:digit:]].py", "\\a.py", "*\\ c.py", "{a,b}.py", "d\\"),
)


@pytest.fixture
def searched(project, monkeypatch):
    """Gives the files that a search finds, in this process, which is quicker than the command."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    project.git("init")

    def search(folder="."):
        projects = Projects({}, None, True, StatedVersions(Cache(None)).in_folder)
        documents = discover([str(project.root / folder)], projects, warn=pytest.fail)
        return sorted(os.path.relpath(document.path, project.root).replace(os.sep, "/") for document in documents)

    return search


def kept_by_git(project):
    listed = project.git("ls-files", "-z", "--cached", "--others", "--exclude-standard").stdout.split("\0")
    return sorted(name for name in listed if name.endswith(".py"))


def assert_agreement(project, searched, note):
    """With the repository, and then without it, as in an unpacked archive."""
    expected = kept_by_git(project)
    assert searched() == expected, note
    (project.root / ".git").rename(project.root.parent / "away")
    assert searched() == expected, note
    (project.root.parent / "away").rename(project.root / ".git")


def write_all(project, names=FILES):
    for name in names:
        project.write(name, "")


def random_ignore_file(chance):
    def pattern():
        body = "/".join(chance.choices(SEGMENTS, k=chance.choice([1, 1, 2, 2, 3])))
        return chance.choice(["", "", "", "!", "!", "/", "!/", "#"]) + body + chance.choice(["", "", "", "/", " "])

    return chance.choice(["\n", "\r\n"]).join(pattern() for _ in range(chance.randint(0, 5)))


@pytest.mark.parametrize(
    "patterns",
    [
        "*\n!*/\n!*.py",
        "data/**\n!data/keep.py",
        "data/**\n!data/**/\n!data/**/keep.py",
        "data/**/",
        "data\n!data/keep.py",
        "[z-a].py\n[\nd\\/",
        "run[[:digit:]].py",
        "\ufeffa.py\r\nd/\r\n",
    ],
)
def test_patterns_that_are_easily_misread(project, searched, patterns):
    write_all(project)
    project.write(".gitignore", patterns)
    assert_agreement(project, searched, patterns)


def test_random_ignore_files_agree_with_git(project, searched):
    write_all(project)
    chance = random.Random(0)
    for _ in range(100):
        texts = {name: random_ignore_file(chance) for name in (".gitignore", "data/.gitignore", "d/.gitignore")}
        for name, text in texts.items():
            project.write(name, text)
        assert_agreement(project, searched, texts)

        project.git("add", "--force", *chance.sample(FILES, 2))
        expected = kept_by_git(project)
        assert searched() == expected, texts
        if inside := [name for name in expected if name.startswith("data/")]:
            assert searched("data") == inside, texts
        (project.root / ".git/index").unlink()


def test_the_configuration_of_git_is_obeyed(project, searched):
    write_all(project, ["kept.py", "Runs/a.py", "mine.py", "local.py"])
    project.write(".gitignore", "runs/")
    project.write(".git/info/exclude", "local.py")
    project.git("config", "core.excludesFile", str(project.write("../everywhere", "mine.py")))
    project.git("config", "core.ignoreCase", "true")
    assert searched() == kept_by_git(project) == ["kept.py"]


def test_clones_submodules_and_worktrees_follow_their_own_rules(project, searched, monkeypatch):
    project.write(".gitignore", "outer.py\nhidden/")
    project.git("commit", "--allow-empty", "-m", "Start")
    project.git("worktree", "add", "tree")
    project.write(".git/info/exclude", "shared.py")
    for name in ("clone", "hidden", "module"):
        project.git("init", name)
    for name in ("clone", "hidden", "module", "tree"):
        write_all(project, [f"{name}/{file}.py" for file in ("outer", "inner", "tracked", "shared")])
        project.write(f"{name}/.gitignore", "inner.py\ntracked.py")
        project.git("add", "--force", "tracked.py", cwd=name)
    project.git("commit", "-m", "Start", cwd="module")
    project.git("submodule", "add", "./module")
    project.git("submodule", "absorbgitdirs")
    assert (project.root / "module/.git").is_file()
    monkeypatch.setenv("GIT_INDEX_FILE", str(project.root / ".git/index"))  # as in a hook
    kept = [f"{name}/{file}.py" for name in ("clone", "module", "tree") for file in ("outer", "shared", "tracked")]
    assert searched() == [name for name in kept if name != "tree/shared.py"]


def test_an_ignored_folder_is_searched_when_it_is_named(project, searched):
    write_all(project, ["runs/old/a.py", "runs/old/b.py", "scratch/a_tmp.py"])
    project.write(".gitignore", "runs/\n*_tmp.py")
    project.write("runs/old/.gitignore", "b.py")
    assert searched("runs") == searched("runs/old") == ["runs/old/a.py"]
    assert searched("scratch") == []


@needs_linux
def test_the_repository_cannot_make_git_run_a_program(project):
    marker = project.root.parent / "marker"
    program = project.write("git", f"#!/bin/sh\n: > '{marker}'\n")
    program.chmod(0o755)
    project.write("loss.py", MASKED_MEAN)
    project.write(".gitignore", "ignored.py")
    project.write(".gitattributes", "* filter=mine")
    project.git("init")
    project.git("add", ".")
    # An ignore file that is neither checked out nor stored would be fetched, here from a local folder.
    project.write("sparse/new.py", "")
    project.git("update-index", "--add", "--cacheinfo", f"100644,{'1' * 40},sparse/.gitignore")
    project.git("update-index", "--skip-worktree", "sparse/.gitignore")
    project.git("config", "remote.origin.url", str(project.root.parent))
    project.git("config", "remote.origin.promisor", "true")
    for key in ("remote.origin.uploadpack", "filter.mine.clean", "pager.ls-files", "core.fsmonitor"):
        project.git("config", key, str(program))
    shutil.copy(program, project.write(".git/hooks/post-index-change", ""))

    assert project.found("path", env={"PATH": f".{os.pathsep}{project.env['PATH']}"}) == ["loss.py"]
    assert not marker.exists()
    kept_by_git(project)
    assert marker.exists()


def test_without_git_the_files_are_read_and_the_difference_is_said(project):
    project.git("init")
    project.write(".gitignore", "ignored.py")
    project.write("loss.py", MASKED_MEAN)
    assert project.check(env={"PATH": str(PROGRAMS)}).stderr == ""
    project.write("ignored.py", MASKED_MEAN)
    done = project.check(env={"PATH": str(PROGRAMS)})
    assert ("in 1 file" in done.stdout, "git is not installed" in done.stderr) == (True, True)


def test_settings_read_patterns_as_git_does(project):
    project.configure('extend-exclude = ["[z-a].py", "data/**", "!data/keep.py"]\nper-file-ignores = {old = ["ALL"]}')
    for name in ("data/a.py", "data/keep.py", "src/old/deep/a.py"):
        project.write(name, MASKED_MEAN)
    assert project.found("path") == ["data/keep.py"]
