from dataclasses import replace
from pathlib import Path

import pytest
import torch

from numlint.confirm.session import confirm
from numlint.engine.file_check import FileCheck
from numlint.model.finding import Edit, Fix, Options, Span

from ..programs import PRELUDE, PROGRAMS, sections
from ..support import NOWHERE, confirmed, findings, fixed, source
from .marked import confirmed_programs


def function(*lines):
    return "def f(x: torch.FloatTensor, mask):\n" + "".join(f"    {line}\n" for line in lines)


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
        (
            ["p = (x @ x).sigmoid()", "n = len(x)", "return p.log() / n"],
            ["n = len(x)", "return F.logsigmoid(x @ x) / n"],
        ),
        (["return x.sum() / len(x[x > 0])"], ["return x.sum() / max(len(x[x > 0]), 1)"]),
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
        function("e = x.exp()", "return e / e.sum(-1, keepdim=True)"),
        "def f(x):\n    return x.sigmoid().log()\n",  # `x` may hold integers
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
    assert confirm(FileCheck(text, NOWHERE, Options()), offered, "cpu").fix_trials == (passes,)


TRAPS = dict(sections(Path(__file__).with_name("fix_traps.txt")))


def printed(text, capsys):
    torch.manual_seed(0)
    exec(compile(text, "trap", "exec"), {"__name__": "__main__"})
    return capsys.readouterr().out


@pytest.mark.parametrize("check", [findings, confirmed])
@pytest.mark.parametrize("title", TRAPS)
def test_a_plain_fix_changes_nothing_that_a_program_prints(title, check, capsys):
    text = TRAPS[title]
    found = check(text, strict=True)
    assert found
    for finding in found:
        if finding.fix and finding.fix.equivalent:
            assert printed(fixed(text, finding), capsys) == printed(text, capsys)


def test_an_unsafe_fix_says_what_it_assumes():
    [finding] = confirmed(source("def f(x):\n    return torch.log(torch.sigmoid(x))"))
    assert finding.fix.title == "logsigmoid, assuming that `x` is a floating-point tensor"


def gradient(text, *args):
    namespace = {}
    exec(text, namespace)
    leaves = [torch.tensor(arg, requires_grad=True) for arg in args]
    namespace["f"](*leaves).backward()
    return leaves[-1].grad.item()


@pytest.mark.parametrize(
    "body",
    [
        "return torch.exp(ref_logps - logps) - (ref_logps - logps) - 1",
        "gap = ref_logps - logps\n    return gap.exp() - gap - 1",
    ],
)
def test_a_ceiling_leaves_large_values_alone_and_reverses_no_gradient(body):
    text = f"{PRELUDE}def f(ref_logps, logps):\n    {body}\n"
    [finding] = confirmed(text)
    assert finding.fix.tested
    assert gradient(fixed(text, finding), -1.0, -61.0) == gradient(text, -1.0, -61.0) < 0
    assert gradient(fixed(text, finding), -1.0, -86.0) == gradient(fixed(text, finding), -1.0, -200.0) == 0


def test_a_floor_that_would_reverse_a_gradient_gives_way_to_an_epsilon():
    text = f"{PRELUDE}def f(probs):\n    return (probs - probs.log()).sum()\n"
    [finding] = confirmed(text)
    assert gradient(text, 1e-20) < gradient(fixed(text, finding), 1e-20) < 0


@pytest.mark.parametrize(
    "body",
    [
        "def f(errors, labels):\n    kept = labels > 0\n    return ((errors * kept).sum(1) / kept.sum(1)).nanmean()",
        "def f(x):\n    return torch.log(x.abs().to(torch.complex64)).real",
    ],
)
def test_no_floor_is_offered_for_a_nan_that_is_skipped_or_for_complex_numbers(body):
    [finding] = confirmed(source(body))
    assert finding.fix is None or "clamp" not in finding.fix.title


def test_a_sum_of_probabilities_is_not_clamped_to_one():
    [finding] = confirmed(source("def f(x, mask):\n    p = x.softmax(-1) * mask\n    return p / p.sum(-1, True)"))
    assert finding.fix.title == "clamp(min=1e-12)"


def test_other_hazards_cost_a_finding_nothing():
    found = confirmed(
        source("""
        def f(chosen_logps, rejected_logps, completion_mask, rewards, beta=0.1):
            margin = (chosen_logps - rejected_logps).sum(-1) / completion_mask.sum(-1)
            advantages = (rewards - rewards.mean()) / rewards.std()
            return -(advantages * torch.log(torch.sigmoid(beta * margin))).mean()
        """)
    )
    assert [finding.fix.tested for finding in found] == [True] * 4
    assert "completion_mask" not in dict(found[-1].outcome.proof.inputs)


def test_each_tested_fix_compiles_and_removes_its_finding():
    tested = [(text, each) for text, each in confirmed_programs(PROGRAMS, "cpu") if each.fix and each.fix.tested]
    assert len(tested) > 40
    for text, finding in tested:
        after = fixed(text, finding)
        compile(after, "fixed", "exec")
        assert len(findings(after)) < len(findings(text)), after
