from dataclasses import replace

import pytest

from numlint.confirm.session import confirm
from numlint.finding import Edit, Fix, Options, Span

from ..programs import PRELUDE, PROGRAMS
from ..support import NOWHERE, confirmed, findings, fixed, source


def function(*lines):
    return "def f(x, mask):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["return torch.log(torch.sigmoid(x))"], ["return F.logsigmoid(x)"]),
        (["return (1 - (x + 1).sigmoid()).log()"], ["return F.logsigmoid(-(x + 1))"]),
        (["p = x.softmax(dim=1)", "return p.log()"], ["return x.log_softmax(dim=1)"]),
        (["x = x.sigmoid()  # why", "return x.log()"], ["# why", "return F.logsigmoid(x)"]),
        (["p = x.sigmoid()", "return p * p.log()"], ["p = x.sigmoid()", "return p * F.logsigmoid(x)"]),
        (["return torch.log(1 + x.exp())"], ["return F.softplus(x)"]),
        (["return x.exp().sum(1, keepdim=True).log()"], ["return x.logsumexp(dim=1, keepdim=True)"]),
        (["e = x.exp()", "return e / e.sum(-1, keepdim=True)"], ["return x.softmax(dim=-1)"]),
        (["return (x**2).sum(-1).sqrt()"], ["return torch.linalg.vector_norm(x, dim=-1)"]),
        (["return x.sum() / (x > 0).sum()"], ["return x.sum() / (x > 0).sum().clamp(min=1)"]),
    ],
)
def test_equivalent_rewrites(before, after):
    [finding] = confirmed(PRELUDE + function(*before))
    assert (finding.fix.equivalent, finding.fix.tested) == (True, True)
    assert fixed(PRELUDE + function(*before), finding) == PRELUDE + function(*after)


@pytest.mark.parametrize(
    "body",
    [
        function("return x.sum() / mask.sum()"),  # a mask may hold soft weights
        function("p = x.sigmoid()", "x = x + 1", "return p.log() + x"),
        function("p = (x @ x).sigmoid()", "return p * p.log()"),
        "def f(x, power=0.5):\n    return (x**2).sum(-1).pow(power)\n",
    ],
)
def test_a_rewrite_that_could_change_the_meaning_is_not_called_equivalent(body):
    [finding] = findings(PRELUDE + body)
    assert finding.fixes
    assert not any(fix.equivalent for fix in finding.fixes)


@pytest.mark.parametrize(
    ("imports", "call"),
    [
        ("import torch as th", "th.nn.functional.logsigmoid"),
        ("import torch.nn.functional as fn", "fn.logsigmoid"),
        ("from torch import Tensor", "torch.nn.functional.logsigmoid"),
    ],
)
def test_the_files_own_names_are_used(imports, call):
    text = f"{imports}\n\n\ndef f(x):\n    return x.sigmoid().log()\n"
    [finding] = confirmed(text)
    added = "import torch\n" * call.startswith("torch")
    assert fixed(text, finding) == f"{added}{imports}\n\n\ndef f(x):\n    return {call}(x)\n"


@pytest.mark.parametrize(
    ("advice", "passes"),
    [
        ("x.pow(2).sum().clamp(min=1e-12).sqrt()", True),
        ("x.pow(2).sum().clamp(min=0).sqrt()", False),
        ("x.pow(2).sum().sqrt().nan_to_num()", False),
        ("(x.pow(2).sum() + 1).sqrt()", False),
    ],
)
def test_the_trial_rejects_advice_that_fails_or_changes_ordinary_results(advice, passes):
    text = source("f = lambda x: x.pow(2).sum().sqrt()")
    [finding] = findings(text)
    offered = replace(finding, fixes=(Fix("advice", (Edit(Span(*finding.span), advice),), equivalent=False),))
    assert confirm(text, NOWHERE, Options(), offered, "cpu").fix_trials == (passes,)


def test_each_tested_fix_compiles_and_removes_its_finding():
    tested = [(p.text, f) for p in PROGRAMS for f in confirmed(p.text) if f.fix is not None and f.fix.tested]
    assert len(tested) > 40
    for text, finding in tested:
        after = fixed(text, finding)
        compile(after, "fixed", "exec")
        assert len(findings(after)) < len(findings(text)), after
