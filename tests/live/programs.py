"""Small hazards, each beside a safe look-alike, with an input that works and one that breaks the hazard."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F


def speaker_mean(frames, voiced_mask, safe):
    count = voiced_mask.sum(1, keepdim=True)
    return (frames * voiced_mask).sum(1, keepdim=True) / (count.clamp(min=1) if safe else count)  # blame


def tangent(curve, safe):
    step = curve.diff(dim=0)
    return step / (step.norm(dim=1, keepdim=True) + 1e-6 * safe)  # blame


def click_loss(logits, safe):
    return -(F.logsigmoid(logits) if safe else logits.sigmoid().log()).mean()  # blame


def router_entropy(scores, safe):
    shares = scores.softmax(-1)
    log_shares = scores.log_softmax(-1) if safe else torch.log(shares)  # blame
    return -(shares * log_shares).sum()


def rmse(estimate, measured, safe):
    error = F.mse_loss(estimate, measured)
    return torch.sqrt(error + 1e-8 * safe)  # blame


def joint_angle(bone, parent, safe):
    cosine = F.cosine_similarity(bone, parent) * (1 - 1e-6 * safe)
    return cosine.acos()  # blame


def poisson_rate(log_rate, safe):
    return (log_rate.clamp(max=30) if safe else log_rate).exp().sum()  # blame


def attend(scores, key_mask, safe):
    hidden = scores.masked_fill(~key_mask, -1e4 if safe else -torch.inf)
    return hidden.softmax(-1)  # blame


def signed_log(x, safe):
    positive = x > 0
    logs = torch.log(torch.where(positive, x.clamp(min=1e-6), 1) if safe else x)  # blame
    return torch.where(positive, logs, 0).sum()


def hard_negative_mean(margins, safe):
    hard = margins[margins < 0]
    return hard.sum() / max(1, len(hard)) if safe else hard.mean()  # blame


def tagging_loss(logits, labels, safe):
    return F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum" if safe else "mean")  # blame


def batch_spread(features, safe):
    return features.std(dim=0, correction=0 if safe else 1).sum()  # blame


def rms_norm(x, safe):
    wide = x.detach().float() if safe else x.detach().half()
    squares = wide * wide  # blame
    return wide * torch.rsqrt(squares.mean(-1, keepdim=True) + 1e-3)


def pole(x, safe):
    """Singular at a point that no pattern lands on."""
    gap = x.sum() - 37.25
    return 1 / (gap.abs() + 1e-3 * safe)  # blame


class Case(NamedTuple):
    function: Any
    rule: str
    phase: str
    ordinary: tuple
    breaking: tuple

    def arguments(self, values, device):
        tensors = [torch.tensor(value, device=device) for value in values]
        return [tensor.requires_grad_(tensor.is_floating_point()) for tensor in tensors]


GRID = [[0.5, -1.25, 2.0], [-0.75, 1.5, 0.25]]
OTHER = [[1.5, 0.25, -0.5], [0.5, 2.0, -1.0]]
HUGE = [[-400.0, 400.0, 0.0], [1.0, 2.0, 3.0]]
AXES = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]
SOME, NONE = [[True, True, False], [True, False, False]], [[True, True, False], [False, False, False]]

CASES = {
    case.function.__name__: case
    for case in (
        Case(speaker_mean, "division-by-count", "forward", (GRID, SOME), (GRID, NONE)),
        Case(tangent, "division-by-norm", "forward", (GRID,), ([GRID[0], GRID[0]],)),
        Case(click_loss, "log-of-sigmoid", "forward", (GRID,), (HUGE,)),
        Case(router_entropy, "log-of-probability", "forward", (GRID,), (HUGE,)),
        Case(rmse, "root-at-zero", "backward", (GRID, OTHER), (GRID, GRID)),
        Case(joint_angle, "inverse-trig-edge", "backward", (GRID, OTHER), (AXES, AXES)),
        Case(poisson_rate, "exp-overflow", "forward", (GRID,), (HUGE,)),
        Case(attend, "fully-masked-softmax", "forward", (GRID, SOME), (GRID, NONE)),
        Case(signed_log, "nan-masked-too-late", "backward", (GRID,), (AXES,)),
        Case(hard_negative_mean, "empty-mean", "forward", (GRID,), (AXES,)),
        Case(tagging_loss, "all-targets-ignored", "forward", (GRID, [2, 0]), (GRID, [-1, -1])),
        Case(batch_spread, "std-of-one", "forward", (GRID,), (GRID[:1],)),
        Case(rms_norm, "half-overflow", "forward", (GRID,), (HUGE,)),
        Case(pole, "division-by-zero", "forward", (GRID,), ([[37.0, 0.25]],)),
    )
}
