"""No two modules or classes share a name, so that a name in a traceback or a review means one thing."""

import ast
from collections import defaultdict
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "numlint"

# Still to be renamed. Add nothing here.
KNOWN = {
    "accounts.py": ["engine/accounts.py", "runner/accounts.py"],
    "calls.py": ["lower/calls.py", "project/calls.py"],
    "check.py": ["cli/check.py", "engine/check.py"],
    "names.py": ["evidence/names.py", "lower/names.py"],
    "paths.py": ["documents/paths.py", "ir/paths.py"],
    "Checked": ["ir/kinds.py", "runner/checker.py"],
}


def test_each_name_of_a_module_or_class_is_used_once():
    homes = defaultdict(list)
    for path in sorted(PACKAGE.rglob("*.py")):
        classes = [node.name for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ClassDef)]
        for name in [path.name, *classes]:
            homes[name].append(path.relative_to(PACKAGE).as_posix())
    del homes["__init__.py"]
    assert {name: paths for name, paths in homes.items() if len(paths) > 1 and paths != KNOWN.get(name)} == {}
