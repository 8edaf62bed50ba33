import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from numlint.confirm.releases import INSTALLED
from numlint.ops.table import OPERATIONS
from numlint.rule.registry import all_rules

from ..support import confirmed, findings, source

RULES = pytest.mark.parametrize("rule", all_rules().values(), ids=all_rules())
ROOT = Path(__file__).parents[2]


def stays_finite(program):
    namespace = {}
    exec(program, namespace)
    args = [arg.requires_grad_(arg.is_floating_point() and not arg.isnan().any().item()) for arg in namespace["ARGS"]]
    torch.use_deterministic_algorithms(True)  # fills fresh memory with NaN
    try:
        result = namespace["f"](*args)
    finally:
        torch.use_deterministic_algorithms(False)
    result.sum().backward()
    return all(tensor.isfinite().all() for tensor in (result, *(arg.grad for arg in args if arg.grad is not None)))


@RULES
def test_the_bad_example_fails_in_torch_and_is_reported(rule):
    is_mended_in_torch = any(
        f".{name}(" in rule.bad and op.mended_in and op.mended_in <= INSTALLED for name, op in OPERATIONS.items()
    )
    assert stays_finite(source(rule.bad)) == is_mended_in_torch
    assert [finding.rule for finding in findings(source(rule.bad))] == [rule.name]


@RULES
def test_the_good_example_survives_the_same_input_and_is_silent(rule):
    assert stays_finite(source(rule.bad) + inspect.cleandoc(rule.good))
    assert findings(source(rule.good)) == ()


@RULES
def test_the_bad_example_is_confirmed(rule):
    [finding] = confirmed(source(rule.bad))
    assert finding.outcome.verdict == "confirmed", finding.outcome.reason


def test_the_rules_page_is_what_the_rules_say():
    page = subprocess.run([sys.executable, ROOT / "scripts/rules_page.py"], capture_output=True, check=True)
    assert (ROOT / "docs/rules.md").read_bytes() == page.stdout
