"""Set up .venv with numlint and torch, then check the examples or run the project's own checks."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
TORCH = "torch==2.13.0"


def run(program: str, *arguments: str) -> None:
    print("$", program, *arguments, flush=True)
    environment = {**os.environ, "PATH": f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', '')}"}
    if status := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT, env=environment):
        sys.exit(status)


def install(project: str) -> None:
    if not any(PROGRAMS.glob("pip*")):
        venv.create(VENV, with_pip=True)
    run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", TORCH, "--editable", project)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["examples", "test"], help="`test` runs Ruff, mypy and pytest")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="passed on to numlint or to pytest")
    arguments = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036 - nothing has checked `requires-python` yet
        sys.exit("numlint needs Python 3.11 or later.")
    if arguments.job == "examples":
        install(".")
        run("numlint", "check", "--exit-zero", "examples/", *arguments.options)
    else:
        install(".[dev]")
        run("ruff", "check", ".")
        run("mypy")
        run("pytest", *arguments.options)


if __name__ == "__main__":
    main()
