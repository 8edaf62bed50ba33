"""The project's version of torch decides what fails, whichever version numlint runs with."""

import pytest
import torch

from numlint.confirm.releases import INSTALLED
from numlint.model.versions import ATAN2_CHANGE, CLAMP_CHANGE, TorchVersions
from numlint.report.repro import render

from ..support import confirmed, source

CLAMPED = [
    "f = lambda a, b: torch.acos(F.cosine_similarity(a, b).clamp(-1, 1)).mean()",
    "f = lambda pred, target: torch.sqrt(((pred - target) ** 2).sum(-1).clamp_min(0))",
    "f = lambda image: torch.pow(image.clip(0, 1), 1 / 2.2)",
]
ANGLE = "f = lambda flow: torch.atan2(flow[..., 1], flow[..., 0])"
CASES = pytest.mark.parametrize(
    ("body", "change"), [*((body, CLAMP_CHANGE) for body in CLAMPED), (ANGLE, ATAN2_CHANGE)]
)


def test_the_installed_torch_changed_where_the_table_says():
    x, y = torch.zeros(1, requires_grad=True), torch.zeros(1, requires_grad=True)
    (x.clamp(min=0) + torch.atan2(y, y)).backward()
    assert (x.grad.item() == 0, y.grad.item() == 0) == (INSTALLED >= CLAMP_CHANGE, INSTALLED >= ATAN2_CHANGE)


@CASES
def test_a_range_reports_what_fails_anywhere_in_it_and_names_the_versions(body, change):
    [finding] = confirmed(source(body))
    assert finding.message.endswith(f"with torch 2.6 to 2.{change[1] - 1}")
    assert finding.outcome.verdict == "confirmed"


@CASES
def test_one_version_is_reported_only_before_the_change(body, change):
    last = (change[0], change[1] - 1)
    [finding] = confirmed(source(body), torch=TorchVersions(last, last))
    assert (finding.outcome.verdict, "with torch" in finding.message) == ("confirmed", False)
    assert confirmed(source(body), torch=TorchVersions(change)) == []


def test_a_bound_that_is_a_tensor_passes_a_gradient_in_every_version():
    text = source("f = lambda a, b: ((a - b) ** 2).sum().clamp(min=torch.tensor(0.0)).sqrt()")
    assert [finding.outcome.verdict for finding in confirmed(text, torch=TorchVersions(CLAMP_CHANGE))] == ["confirmed"]


def test_a_script_does_not_call_a_fault_fixed_because_its_torch_is_newer(tmp_path, exit_status):
    path = tmp_path / "checked.py"
    path.write_text(source("def f(flow):\n    return torch.atan2(flow[..., 1], flow[..., 0])"))
    [finding] = confirmed(path.read_text(), path)
    assert exit_status(render(finding, path)) == (1 if INSTALLED < ATAN2_CHANGE else 2)
    assert exit_status(render(finding, None)) == 1
