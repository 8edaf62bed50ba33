"""Set up .venv with numlint and torch, then check the examples or run the project's own checks."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH = "2.13.0"


class Environment:
    """A virtual environment with one version of torch."""

    def __init__(self, torch: str) -> None:
        self.torch = torch
        self.folder = ROOT / (".venv" if torch == TORCH else f".venv-{torch}")
        self.programs = self.folder / ("Scripts" if os.name == "nt" else "bin")

    def start(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        print("$", program, *arguments, flush=True)
        variables = {**os.environ, "PATH": f"{self.programs}{os.pathsep}{os.environ.get('PATH', '')}"}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process would compile torch again
        return subprocess.Popen([self.programs / program, *arguments], cwd=ROOT, env=variables)

    def run(self, program: str, *arguments: str) -> None:
        if status := self.start(program, *arguments).wait():
            sys.exit(status)

    def install(self, project: str) -> None:
        if not any(self.programs.glob("pip*")):
            venv.create(self.folder, with_pip=True)
        # Compiling takes more than half of pip's time, and most of what it installs is never imported.
        options = ("--quiet", "--disable-pip-version-check", "--no-compile")
        self.run("python", "-m", "pip", "install", *options, f"torch=={self.torch}", "--editable", project)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", default=TORCH, help="another version of torch, which gets an environment of its own")
    parser.add_argument("job", choices=["examples", "test"], help="`test` runs the linters and pytest")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="passed on to numlint or to pytest")
    arguments = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036 - nothing has checked `requires-python` yet
        sys.exit("numlint needs Python 3.11 or later.")
    environment = Environment(arguments.torch)
    if arguments.job == "examples":
        environment.install(".")
        environment.run("numlint", "check", "--exit-zero", "examples/", *arguments.options)
        return
    environment.install(".[dev]")
    checks = {}
    if arguments.torch == TORCH:  # mypy reads torch's own annotations, which differ between versions
        environment.run("ruff", "check", ".")
        environment.run("lint-imports", "--no-cache")
        checks["mypy"] = environment.start("mypy")  # it is slow and uses one core, so the tests do not wait for it
    # `worksteal` keeps neighbouring tests in one process, where they share what they have cached.
    workers = ("--numprocesses", "auto", "--maxprocesses", "4", "--dist", "worksteal")
    checks["pytest"] = environment.start("pytest", *workers, *arguments.options)
    if failed := [name for name, check in checks.items() if check.wait()]:
        sys.exit(f"{' and '.join(failed)} failed")


if __name__ == "__main__":
    main()
