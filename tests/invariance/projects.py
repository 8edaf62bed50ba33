"""Small projects whose hazardous statements end in `# hazard`, and what the numlint command finds in them."""

import ast
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

CASES = Path(__file__).resolve().parents[2] / "benchmarks" / "scoreboard" / "cases"
MARKER = "  # hazard"
_MARKED = re.compile(r"[ \t]*# hazard$", re.MULTILINE)


@dataclass(frozen=True)
class Project:
    """Python files in one folder. Users call the first one. A hazard may be reported at any marked statement."""

    files: dict[str, str]
    renamed: dict[str, str] = field(default_factory=dict)  # the new name of each definition that has one

    def write(self, folder):
        """Write the files without their markers, which must not reach the linter."""
        folder.mkdir()
        (folder / "pyproject.toml").touch()  # so that neighbouring projects are not taken for one
        for name, text in self.files.items():
            (folder / name).write_text(_MARKED.sub("", text), encoding="utf-8")

    def is_marked(self, name, line):
        """Whether a line of the file `name` belongs to a marked statement."""
        text = self.files[name]
        if _MARKED.search(text.split("\n")[line - 1]):
            return True
        return any(each.lineno <= line <= each.end_lineno for each in marked_statements(ast.parse(text), text))


@dataclass(frozen=True)
class Reported:
    rule: str
    verdict: str
    place: str  # as in "model.py:7"
    is_marked: bool


def marked_statements(tree, text):
    """The statements of `tree`, which was parsed from `text`, whose last line has a marker."""
    lines = {number for number, line in enumerate(text.split("\n"), 1) if _MARKED.search(line)}
    simple = [node for node in ast.walk(tree) if isinstance(node, ast.stmt) and not hasattr(node, "body")]
    return [statement for statement in simple if statement.end_lineno in lines]


def cases(label):
    """The text of each executable case with the label "hazard" or "safe", by name."""
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted((CASES / label).glob("*.py"))}


def alone(text):
    """A project of one file, whose name says nothing."""
    return Project({"module.py": text})


def check(projects, *flags):
    """What one run of `numlint check` reports in each of the projects, under the same keys."""
    command = [sys.executable, "-m", "numlint", "check", "--output-format=json", "--no-cache", "--isolated", "--jobs=1"]
    # Folders are numbered, since a case's name would give its hazard away.
    keys = {f"project_{number}": key for number, key in enumerate(projects)}
    with tempfile.TemporaryDirectory() as root:
        for folder, key in keys.items():
            projects[key].write(Path(root, folder))
        run = subprocess.run([*command, *flags], cwd=root, capture_output=True, encoding="utf-8")
    if run.returncode not in (0, 1) or not run.stdout:
        raise RuntimeError(f"numlint exited with {run.returncode}:\n{run.stderr}")
    reported = {key: [] for key in projects}
    for finding in json.loads(run.stdout)["findings"]:
        path, line = Path(finding["path"]), finding["line"]
        key = keys[path.parent.name]
        is_marked = projects[key].is_marked(path.name, line)
        reported[key].append(Reported(finding["rule"], finding["verdict"], f"{path.name}:{line}", is_marked))
    return reported
