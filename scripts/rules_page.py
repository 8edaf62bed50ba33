"""Print docs/rules.md from the rules themselves: python scripts/rules_page.py > docs/rules.md"""

import sys

from numlint.model.problems import PROBLEMS
from numlint.policy.selection import catalogue

INTRODUCTION = """# Rules

`numlint rule NAME` prints the same text. In each first example, `f(*ARGS)` gives NaN or Inf in its result or its
gradient; the second `f` survives the same input. The tests run both. `check` and the [live tools](live.md) share
these rules, except for the last ones, which have no example and are seen only in a run.

| Rule | Reports |
|---|---|
"""

if __name__ == "__main__":
    rules = {name: rule for name, rule in catalogue().items() if name not in PROBLEMS}
    table = "".join(f"| [{name}](#{name}) | {rule.summary} |\n" for name, rule in rules.items())
    sections = [rule.documentation for rule in rules.values()]
    sys.stdout.buffer.write("\n".join([INTRODUCTION + table, *sections]).encode())
