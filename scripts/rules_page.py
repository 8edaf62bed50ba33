"""Print docs/rules.md from the rules themselves: python scripts/rules_page.py > docs/rules.md"""

import sys

from numlint.rule.registry import all_rules

INTRODUCTION = """# Rules

`numlint rule NAME` prints the same text. In each first example, `f(*ARGS)` gives NaN or Inf in its result or its
gradient; the second `f` survives the same input. The tests run both.

| Rule | Reports |
|---|---|
"""

if __name__ == "__main__":
    rules = all_rules().values()
    table = "".join(f"| [{rule.name}](#{rule.name}) | {rule.summary} |\n" for rule in rules)
    sys.stdout.buffer.write("\n".join([INTRODUCTION + table, *(rule.documentation for rule in rules)]).encode())
