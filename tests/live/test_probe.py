import copy
import random
import subprocess
import sys
from collections import UserDict, namedtuple
from collections.abc import Mapping
from dataclasses import make_dataclass
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import numlint

from .programs import CASES, GRID, OTHER
from .support import DEVICES, blamed

on_each_device = pytest.mark.parametrize("device", DEVICES)


def test_importing_numlint_imports_nothing_heavy():
    code = "import sys, numlint; print(sorted({'torch', 'importlib.metadata', 'libcst'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
    assert not hasattr(numlint, "prob")


@on_each_device
@pytest.mark.filterwarnings("ignore:std")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_finds_a_witness_that_breaks_the_real_function(case, device):
    finding = blamed(numlint.probe(case.function, *case.arguments(case.ordinary, device), safe=False))
    assert finding.effect.startswith(f"confirmed on {device}")
    witness = {name: value.requires_grad_(value.is_floating_point()) for name, value in finding.witness.items()}
    result = case.function(**witness, safe=False)
    if finding.rule == "half-overflow":
        assert not torch.allclose(result.float(), case.function(**witness, safe=True), atol=0.01)
    elif finding.phase == "forward":
        assert not result.isfinite().all()
    else:
        result.sum().backward()
        assert not next(iter(witness.values())).grad.isfinite().all()


@on_each_device
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_is_silent_on_the_safe_look_alike(case, device):
    numlint.assert_finite(case.function, *case.arguments(case.ordinary, device), safe=True)


def test_assert_finite_fails_with_the_report_and_turns_gradients_on_for_a_plain_loss():
    with pytest.raises(AssertionError, match=r"(?s)root-at-zero.*torch\.sqrt\(error.*with estimate = \[\["):
        numlint.assert_finite(CASES["rmse"].function, torch.tensor(GRID), torch.tensor(OTHER), safe=False)


def test_a_hazard_behind_a_branch_that_the_example_does_not_take_is_found():
    def loss(x):
        if x.abs().sum() > 0:
            return x.square().sum()
        return x.sum() / len(x[x > 0])  # blame

    blamed(numlint.probe(loss, torch.tensor(GRID)))


def test_a_guard_that_a_trace_would_drop_is_respected():
    def loss(x):
        if not (x > 1e-3).all():
            raise ValueError("must be positive")
        return x.log()

    report = numlint.probe(loss, torch.tensor([0.5, 2.0]))
    assert report.findings == []
    assert report.refused > 0


def test_a_callable_that_cannot_be_traced_is_still_searched():
    def loss(x):
        if torch.fx.experimental.proxy_tensor.get_proxy_mode():
            raise NotImplementedError
        return x / x.sum()  # blame

    report = numlint.probe(loss, torch.tensor(GRID))
    assert not report.traced
    blamed(report)


def test_a_nan_that_makes_the_code_raise_is_found():
    def policy(x):
        unit = x / x.norm()  # blame
        return torch.distributions.Categorical(logits=unit, validate_args=True).entropy()

    assert "raises an error" in blamed(numlint.probe(policy, torch.tensor(GRID))).effect


def test_roles_come_from_names_and_examples():
    def model(x, probs, batch, lengths, y, assignment):
        return x.sum()

    batch = {"attention_mask": torch.ones(2, 3, dtype=torch.long)}
    x = torch.tensor(GRID)
    report = numlint.probe(model, x, x[0].sigmoid(), batch, torch.tensor([3, 5]), torch.tensor([4, -100]), x.softmax(1))
    assert report.roles == {
        "x": ("real", -1e4, 1e4),
        "probs": ("probability", 0, 1),
        "batch['attention_mask']": ("mask", 0, 1),
        "lengths": ("count", 0, 5),
        "y": ("index", 0, 4),
        "assignment": ("probability", 0, 1),
    }


def test_distributions_stay_normalised_and_an_additive_mask_stays_a_mask():
    def attend(scores, bias):
        return (scores + bias).softmax(-1)  # blame

    numlint.assert_finite(lambda p: p.amax(-1).log(), torch.tensor(GRID).softmax(-1))
    finding = blamed(numlint.probe(attend, torch.tensor(GRID), torch.tensor([0, 0, -torch.inf])))
    assert finding.witness["bias"].isneginf().all()


def test_a_stated_range_is_kept():
    def decibels(power):
        return power.log10()  # blame

    example = torch.tensor([0.5, 2.0])
    numlint.assert_finite(decibels, example, ranges={"power": (1e-9, torch.inf)})
    assert blamed(numlint.probe(decibels, example, ranges={"power": (0, 5)})).witness["power"].min() == 0


def test_nan_is_tried_only_where_the_code_tests_for_it():
    def late(guess, target):
        errors = (guess - target).square()  # blame
        return errors[~target.isnan()].sum()

    def early(guess, target):
        return ((guess - target.nan_to_num()).square() * ~target.isnan()).sum()

    assert blamed(numlint.probe(late, torch.tensor(GRID), torch.tensor(OTHER))).witness["target"].isnan().any()
    numlint.assert_finite(early, torch.tensor(GRID), torch.tensor(OTHER))


def test_uninitialised_memory_counts_as_nan():
    def shift(x):
        out = torch.empty_like(x)  # blame
        out[1:] = x[:-1]
        return out

    finding = blamed(numlint.probe(shift, torch.tensor(GRID)))
    assert finding.rule == "uninitialised-tensor"
    assert "confirmed" not in finding.effect  # no ordinary input stays finite


@on_each_device
def test_arguments_that_would_kill_a_kernel_are_refused(device):
    table = torch.randn(4, 3, device=device)
    log_probs = torch.randn(9, 1, 4, device=device).log_softmax(-1)

    def lookups(ids, p):
        found = F.embedding(ids, table).sum() + table[ids].sum() + table[:, 0].gather(0, ids).sum()
        return found + F.binary_cross_entropy(p, torch.ones_like(p))

    def transcribe(ids):
        return F.ctc_loss(log_probs, ids[None], [9], [2], zero_infinity=True)

    ids, ranges = torch.tensor([1, 3], device=device), {"ids": (-9, 10**6)}
    p = torch.tensor([0.2, 0.7], device=device)
    for report in (numlint.probe(lookups, ids, p, ranges=ranges), numlint.probe(transcribe, ids, ranges=ranges)):
        assert report.refused > 0
        assert report.findings == []
    assert table[ids].isfinite().all()


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
        self.register_buffer("average", torch.zeros(4))
        self.calls, self.seen = 0, []

    def forward(self, x):
        self.calls += 1
        self.seen.append(random.random())
        y = self.layers(x.mul_(2))
        self.average = 0.9 * self.average + y.detach().mean(0)
        self.layers[0].bias.data.add_(1)
        self.layers[0].bias.sum().backward()
        self.eval()
        return y


@on_each_device
@pytest.mark.parametrize("through_a_closure", [False, True])
def test_everything_is_left_as_it_was(through_a_closure, device):
    model, x = Restless().to(device), torch.tensor(GRID, device=device)
    model.layers[0].bias.grad = torch.full((4,), 7.0, device=device)
    before = copy.deepcopy(model.state_dict())
    random_state = torch.cuda.get_rng_state if device == "cuda" else torch.get_rng_state
    states = random_state(), random.getstate()

    report = numlint.probe((lambda x: model(x)) if through_a_closure else model, x, trials=30)

    assert report.trials > report.refused + 10
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.layers[0].bias.grad.tolist() == [7] * 4 and model.layers[0].weight.grad is None
    assert all(module.training for module in model.modules())
    assert (model.calls, model.seen, x.tolist()) == (0, [], GRID)
    assert torch.equal(random_state(), states[0]) and random.getstate() == states[1]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_code_is_probed(reentrant):
    def block(x):
        return x.square().sum().sqrt()  # blame

    x = torch.tensor(GRID, requires_grad=True)
    assert blamed(numlint.probe(lambda x: checkpoint(block, x, use_reentrant=reentrant), x)).phase == "backward"
    assert x.grad is None


def test_the_same_call_gives_the_same_report():
    def noisy(x):
        return (F.dropout(x) * torch.rand_like(x)).sum(0).reciprocal()

    first = str(numlint.probe(noisy, torch.tensor(GRID)))
    torch.rand(5)
    assert "division-by-zero" in first
    assert str(numlint.probe(noisy, torch.tensor(GRID))) == first


def test_a_large_input_gets_the_same_patterns():
    def unit_rows(x):
        return x / x.norm(dim=-1, keepdim=True)  # blame

    x = torch.randn(64, 33, 40)
    assert blamed(numlint.probe(unit_rows, x, trials=12)).witness["x"].shape == x.shape


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((3,), {}, TypeError, "needs a function or a module"),
        ((torch.exp, torch.ones(2)), {"trials": 0}, ValueError, "at least 1"),
        ((lambda x: x, torch.ones(2)), {"ranges": {"y": (0, 1)}}, ValueError, r"tensor arguments are \['x'\]"),
        ((lambda x: x, torch.ones(2)), {"ranges": {"x": (2, 1)}}, ValueError, r"must be \(lowest, highest\)"),
        ((lambda x: x, torch.ones(2)), {"ranges": {"x": (2, 3)}}, ValueError, "outside its stated range"),
        ((nn.Linear(3, 1), torch.ones(2)), {}, RuntimeError, "raised on the example inputs"),
    ],
)
def test_bad_calls_get_clear_errors(arguments, options, error, message):
    with pytest.raises(error, match=message):
        numlint.probe(*arguments, **options)


@pytest.mark.parametrize("kind", [dict, UserDict, SimpleNamespace, namedtuple("Batch", "x"), make_dataclass("B", "x")])
def test_tensors_inside_a_batch_object_are_varied(kind):
    def loss(batch):
        x = batch["x"] if isinstance(batch, Mapping) else batch.x
        return kind(x=x / x.max())  # blame

    assert list(blamed(numlint.probe(loss, kind(x=torch.tensor(GRID)))).witness) in (["batch['x']"], ["batch.x"])


def test_a_fault_inside_torch_itself_is_placed_at_the_call_of_probe():
    attention, x = nn.MultiheadAttention(4, 2, batch_first=True), torch.randn(2, 3, 4)
    report = numlint.probe(attention, x, x, x, key_padding_mask=torch.zeros(2, 3, dtype=torch.bool))  # blame
    assert blamed(report).rule == "fully-masked-softmax"
    assert "functional.py" in str(report)
