"""--torch-version, and what a project's own files say about torch."""

import json

import pytest

from numlint.model.versions import TorchVersions
from numlint.runner.cache import Cache
from numlint.runner.torch_versions import StatedVersions

from .support import MASKED_MEAN, needs_linux

ANY = "2.6-"
WHEEL = "https://example.invalid/whl/torch-2.9.1%2Bcpu-cp311-cp311-linux_x86_64.whl"


def written(versions: TorchVersions):
    oldest, newest = (".".join(map(str, release or ())) for release in versions)
    return oldest if oldest == newest else f"{oldest}-{newest}"


def stated(project, files, folder="."):
    for name, content in files.items():
        project.write(name, content)
    fresh, cached = (StatedVersions(Cache(str(project.cache))).in_folder(str(project.root / folder)) for _ in "12")
    assert fresh == cached
    return written(fresh)


def lock(*versions, key="package"):
    packages = [("torchvision", "0.29.1"), *(("torch", version) for version in versions)]
    return "".join(f'[[{key}]]\nname = "{name}"\nversion = "{version}"\n' for name, version in packages)


def pyproject(*dependencies, rest=""):
    return f"[project]\ndependencies = {json.dumps(dependencies)}\n{rest}"


@pytest.mark.parametrize(
    ("text", "versions"),
    [
        ("torch==2.13.0", "2.13"),
        ("Torch[opt-einsum] == 2.10.0+cu128  # pinned", "2.10"),
        ("torch==2.15.0.dev20260901", "2.15"),
        ("torch==2.14.*", "2.14"),
        ("torch~=2.13.0", "2.13"),
        ("torch~=2.13", "2.13-"),
        ("torch>2.13", "2.13-"),
        ("torch>=2.8,<2.14", "2.8-2.13"),
        ("torch>=2.8,<2.14.1", "2.8-2.14"),
        ("torch<=2.14", "2.6-2.14"),
        ("torch>=2.13,!=2.13.*,<3", "2.14-"),
        ("torch", ANY),
        ("torch>=1.13", ANY),
        ("torch==1.7.1", "2.6"),
        ("torch<2", "2.6"),
        ("torchvision==0.29.1\npytorch-lightning==2.14\n# torch==2.14", ANY),
        ("torch==2.14.1 \\\n    --hash=sha256:00 \\\n    --hash=sha256:11\n    # via -r x.in", "2.14"),
        ("--index-url https://example.invalid\n-e .\nnot a requirement\ntorch==2.9", "2.9"),
        ("torch==2.8; sys_platform == 'darwin'\ntorch==2.14; sys_platform != 'darwin'", "2.8-2.14"),
        ("torch>=2.8\ntorch>=2.14; sys_platform == 'darwin'", "2.8-"),
        (f"torch @ {WHEEL}", "2.9"),
        (WHEEL, "2.9"),
        ("torch @ git+https://example.invalid/pytorch.git", ANY),
        ("numpy\r\ntorch==2.9.0\r\n".encode("utf-16"), "2.9"),
        ("torch==2.9.0".encode("utf-8-sig"), "2.9"),
        ("# café\ntorch==2.9.0".encode("latin-1"), "2.9"),
    ],
)
def test_requirements_txt(project, text, versions):
    assert stated(project, {"requirements.txt": text}) == versions


@pytest.mark.parametrize(
    ("name", "text", "versions"),
    [
        ("uv.lock", lock("2.8.0", "2.14.1+cpu"), "2.8-2.14"),
        ("poetry.lock", lock("2.9.1"), "2.9"),
        ("pdm.lock", lock("2.9.1"), "2.9"),
        ("pylock.gpu.toml", lock("2.9.1", key="packages"), "2.9"),
        ("Pipfile.lock", '{"_meta": {}, "default": {"torch": {"version": "==2.9.1"}}}', "2.9"),
        ("Pipfile", '[[source]]\n[packages]\ntorch = ">=2.9"', "2.9-"),
        ("pixi.lock", "packages:\n- conda: https://example.invalid/pytorch-2.8.0-cpu_1.conda\n", "2.8"),
        ("pixi.lock", f"packages:\n- pypi: {WHEEL}\n  requires_dist:\n  - torch>=2.14", "2.9"),
        ("pixi.toml", '[dependencies]\npytorch-gpu = ">=2.8,<2.10"', "2.8-2.9"),
        ("pyproject.toml", '[tool.pixi.feature.gpu.pypi-dependencies]\ntorch = {version = "==2.9.1"}', "2.9"),
        ("pyproject.toml", pyproject("numpy", "torch>=2.14"), "2.14-"),
        ("pyproject.toml", pyproject(rest='optional-dependencies = {a=["torch==2.8"], b=["torch==2.9"]}'), "2.8-2.9"),
        ("pyproject.toml", pyproject("torch>=2.8", rest='optional-dependencies = {a = ["torch==2.14"]}'), "2.8-"),
        ("pyproject.toml", pyproject("torch>=2.14", rest='[dependency-groups]\ndev = ["torch"]'), "2.14-"),
        ("pyproject.toml", '[dependency-groups]\ndev = [{include-group = "a"}, "torch==2.9"]', "2.9"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "^2.9.1"', "2.9-"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "^1.13"', "2.6"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = {version = "~2.9", source = "cpu"}', "2.9"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "2.8.* || >=2.10 <2.12"', "2.8-2.11"),
        ("pyproject.toml", f'[tool.poetry.dependencies]\ntorch = [{{version="2.8.0"}}, {{url="{WHEEL}"}}]', "2.8-2.9"),
        ("pyproject.toml", '[tool.poetry.group.train.dependencies]\ntorch = "2.9.0"', "2.9"),
        ("setup.cfg", "[options]\ninstall_requires =\n    numpy\n    torch>=2.9  # 100%\n", "2.9-"),
        ("setup.py", "raise SystemExit\nsetup(install_requires=['torch>=2.9', other()])", "2.9-"),
        ("setup.py", "base = ['torch==2.9']\nbase = base + ['x']\nsetup(install_requires=base)", "2.9"),
        ("setup.py", "setup(name='torch==2.14', install_requires=read('torch==2.14'))", ANY),
        ("environment.yml", "dependencies:\n- python=3.11\n- pytorch-cuda=12.4\n- pytorch::pytorch=2.9", "2.9"),
        ("environment.yml", "dependencies:\n- pytorch=2.9.1=py3.11_cuda12.4_0", "2.9"),
        ("environment.yml", "dependencies:\n- pytorch 2.9* cuda120*", "2.9"),
        ("environment.yaml", "dependencies:\n- pytorch >=2.8, <2.10", "2.8-2.9"),
        ("environment.yml", "dependencies:\n- pip:\n  - torch==2.9", "2.9"),
        ("requirements/train.txt", "torch==2.9", "2.9"),
        ("uv.lock", "<<<<<<< torch", ANY),
        ("uv.lock", 'package = "torch"', ANY),
        ("Pipfile.lock", '["torch"]', ANY),
        ("setup.py", "print 'torch'", ANY),
        ("setup.cfg", "torch", ANY),
        ("environment.yml", "{torch: [", ANY),
        ("requirements.txt/inside", "torch==2.9", ANY),
        ("requirements.txt", b"\xff\xfe\0torch\0", ANY),
        ("requirements.txt", "-r a\0b\n-r /dev/zero\ntorch===x", ANY),
    ],
)
def test_each_format(project, name, text, versions):
    assert stated(project, {name: text}) == versions


@pytest.mark.parametrize(
    ("files", "versions"),
    [
        ({"pyproject.toml": pyproject("torch>=2"), "uv.lock": lock("2.14.1")}, "2.14"),
        ({"pyproject.toml": pyproject("torch>=2"), "requirements.txt": "torch==2.14.1"}, "2.14"),
        ({"pyproject.toml": pyproject("torch>=2"), "requirements-docs.txt": "torch==2.14.1"}, ANY),
        ({"requirements.txt": "torch==2.8", "uv.lock": lock("2.14.1")}, "2.8-2.14"),
        ({"pyproject.toml": pyproject("torch<2.10"), "uv.lock": lock("2.14.1")}, "2.6-2.14"),
        ({"requirements.txt": "torch==2.9", "uv.lock": "torch ["}, "2.9"),
        ({"requirements.txt": "-r gone.txt\n-r a/b.txt", "a/b.txt": "torch\n-c c", "a/c": "torch==2.9\n-rc"}, "2.9"),
    ],
)
def test_several_files(project, files, versions):
    assert stated(project, files) == versions


def test_the_nearest_folder_that_names_torch_decides_within_the_project(project):
    files = {"requirements.txt": "torch==2.14", "old/requirements.txt": "torch==2.8", "docs/requirements.txt": "sphinx"}
    assert stated(project, files, "old/deep") == "2.8"
    assert stated(project, {}, "docs") == ANY
    assert stated(project, {".git/HEAD": ""}, "docs") == "2.14"
    assert stated(project, {"docs/.git": ""}, "docs") == ANY


def test_the_cache_follows_included_files(project):
    assert stated(project, {"requirements.txt": "-r base.txt"}) == ANY
    assert stated(project, {"base.txt": "torch==2.8"}) == "2.8"
    assert stated(project, {"base.txt": "torch==2.9"}) == "2.9"


@needs_linux
def test_the_option_outranks_the_setting_and_that_the_files_and_each_reaches_the_passes(project):
    telling = (
        "import numlint.engine.file_check as e; from numlint.model.finding import *\n"
        "e.analyse = lambda text, path, o, _: Analysis((Finding('empty-mean', '', Span(1, 1, 1, 1), str(o.torch)),))"
    )

    def seen(*arguments):
        done = project.run(*project.sabotaged(telling, "--no-confirm", "--output-format", "json", *arguments))
        return [finding["message"] for finding in json.loads(done.stdout)["findings"]]

    project.write("src/loss.py", "")
    assert seen() == [str(TorchVersions())]
    project.write("requirements.txt", "torch>=2.8")
    assert seen() == [str(TorchVersions((2, 8)))]
    project.configure('torch-version = "2.10"')
    assert seen() == [str(TorchVersions((2, 10), (2, 10)))]
    assert seen("--torch-version", "2.14.1+cpu") == [str(TorchVersions((2, 14), (2, 14)))]


@pytest.mark.parametrize(
    ("settings", "arguments", "complaint"),
    [
        ("", ["--torch-version", "2.5"], "supports 2.6 and later"),
        ('torch-version = "1.13"', [], "supports 2.6 and later"),
        ("torch-version = 2.10", [], "in quotes"),
        ("", ["--torch-version", "latest"], "such as 2.10"),
    ],
)
def test_a_bad_version_is_refused_in_one_sentence(project, settings, arguments, complaint):
    project.configure(settings)
    done = project.check(*arguments)
    [sentence] = done.stderr.splitlines()
    assert (done.returncode, complaint in sentence) == (2, True)


@pytest.mark.parametrize("forks", [pytest.param(True, marks=needs_linux), False])
def test_an_old_installed_torch_is_refused_for_confirmation_only(project, forks):
    project.write("../site/torch/__init__.py", "__version__ = '2.4.1+cpu'")
    project.write("loss.py", MASKED_MEAN)
    project.env["PYTHONPATH"] = str(project.root.parent / "site")
    done = project.run(*project.sabotaged(f"from numlint.runner import workers; workers.FORKS = {forks}"))
    [sentence] = done.stderr.splitlines()
    assert (done.returncode, "torch 2.4.1+cpu is too old" in sentence) == (2, True)
    assert project.check().returncode == 1
