"""Short programs whose result once depended on something that does not change what they do.

Each comes with a control that differs only in that, which shows that the expected result is within reach.
"""

import re

from .projects import Project, alone

MASKED_MEAN = """
import torch

def masked_mean(loss, mask):
    return (loss * mask).sum() / mask.sum()  # hazard
"""

RMSE = """
import torch

def rmse(pred, target):
    return torch.sqrt(((pred - target) ** 2).mean())  # hazard
"""

TRAINING_STEP = """
import torch

def train_step(model, optimizer, x, y):
    loss = ((model(x) - y) ** 2).sum(-1).sqrt().mean()  # hazard
    loss.backward()
    optimizer.step()
"""

DISTANCE_LAYER = """
import torch

class Distance(torch.nn.Module):
    def forward(self, a, b):
        return ((a - b) ** 2).sum(-1).sqrt()  # hazard
"""

SPECTRUM = """
import torch

def spectrum(audio):
    parts = torch.view_as_real(torch.fft.rfft(audio))
    return parts.pow(2).sum(-1).sqrt()
"""

UNIT_LENGTH = """
import torch

def unit(x):
    return x / x.norm()  # hazard
"""

STORED_LOSS = """
import torch.nn as nn

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.ce = nn.CrossEntropyLoss(ignore_index=255)

    def forward(self, logits, labels):
        return self.ce(logits, labels)  # hazard
"""

GUARD_IN_PLACE = """
import torch

def lift(x):
    x += 1e-6

def masked_mean(x, mask):
    count = mask.float().sum()
    lift(count)
    return (x * mask).sum() / count
"""

_STEPS = "    x = x + 1\n" * 24
LONG_HELPER = f"""
import torch

def _average(x, count):
{_STEPS}    return x.sum() / count  # hazard
"""
GUARDED_CALLERS = "".join(
    f"\ndef guarded_{number}(x, mask):\n    return _average(x, mask.sum().clamp(min=1))\n" for number in range(4)
)
UNGUARDED_CALLER = "\ndef unguarded(x, mask):\n    return _average(x, mask.sum())  # hazard\n"

LOOP = """
import torch

def shrink(a):
    x = a.abs()
    total = 0
    for _ in range(2):
        total = total + x.log1p()  # hazard
        x = x - 5
    return total
"""
UNROLLED_LOOP = """
import torch

def shrink(a):
    x = a.abs()
    total = x.log1p()
    x = x - 5
    total = total + x.log1p()  # hazard
    return total
"""

NEGATIVE_LOG = """
import torch

def nll(probs):
    return -probs.log().mean()  # hazard
"""

CLAMPED_ANGLE = """
import torch
import torch.nn.functional as F

def angle_loss(a, b):
    return torch.acos(F.cosine_similarity(a, b).clamp(-1, 1)).mean()  # hazard
"""
CLAMPED_DISTANCE = """
import torch

def distance(pred, target):
    return ((pred - target) ** 2).sum(-1).clamp(min=0).sqrt()  # hazard
"""
CLAMPED_POWER = """
import torch

def gamma(image):
    return image.clamp(0, 1) ** (1 / 2.2)  # hazard
"""

QUOTIENT = """
def quotient(a, b):
    return a / b  # hazard
"""
USES_QUOTIENT = """
import torch

def masked_mean(loss, mask):
    return quotient((loss * mask).sum(), mask.sum())  # hazard
"""

LOGIT = """
import torch

def logit(x):
    return torch.log(x / (1 - x))  # hazard
"""
POINT_CLOUD = """
import torch
import torch.nn as nn

from squashing import logit

class Cloud:
    def __init__(self, points):
        self.opacity = nn.Parameter(logit(0.1 * torch.ones(len(points), 1)))

    def add(self, points):
        opacity = logit(1.0 * torch.ones(len(points), 1))  # hazard
        self.opacity = nn.Parameter(torch.cat([self.opacity.detach(), opacity]))
"""


def _opening_with(line, text):
    """A project in which `line` opens the body of the one function in `text`."""
    return alone(text.replace("):\n", f"):\n    {line}\n"))


def _unmarked(text):
    return text.replace("  # hazard", "")


# A program with no marker must be silent.
PROGRAMS = {
    "masked-mean": alone(MASKED_MEAN),
    "numpy-in-comment": _opening_with("# ported from numpy", MASKED_MEAN),
    "numpy-in-docstring": _opening_with('"""Ported from numpy."""', MASKED_MEAN),
    "rmse": alone(RMSE),
    "hook-in-comment": _opening_with("# needs no register_hook(...)", RMSE),
    "rmse-beside-sklearn": alone("from sklearn.metrics import f1_score" + RMSE),
    "rmse-named-predict": alone(RMSE.replace("rmse", "predict_noise")),
    "rmse-named-post": alone(RMSE.replace("rmse", "post_norm")),
    "rmse-named-generate": alone(RMSE.replace("rmse", "generate_flow")),
    "unit-length": alone(UNIT_LENGTH),
    "ratio-inside-duration": alone(UNIT_LENGTH.replace("x", "duration")),
    "ratio-inside-operation": alone(UNIT_LENGTH.replace("x", "operation")),
    "ratio-inside-iteration": alone(UNIT_LENGTH.replace("x", "iteration_values")),
    "stored-loss": alone(STORED_LOSS),
    "stored-loss-without-spaces": alone(STORED_LOSS.replace(" = ", "=")),
    "guard-in-place": alone(GUARD_IN_PLACE),
    "guard-in-place-without-spaces": alone(GUARD_IN_PLACE.replace(" += ", "+=")),
    "unguarded-caller-first": alone(LONG_HELPER + UNGUARDED_CALLER + GUARDED_CALLERS),
    "unguarded-caller-last": alone(LONG_HELPER + GUARDED_CALLERS + UNGUARDED_CALLER),
    "training-step": alone(TRAINING_STEP),
    "step-beside-sklearn": alone("from sklearn.metrics import r2_score" + TRAINING_STEP),
    "step-named-update": alone(TRAINING_STEP.replace("train_step", "policy_update")),
    "step-beside-test": Project({"train_test.py": TRAINING_STEP + "\ndef test(loader):\n    assert len(loader) > 0\n"}),
    "layer": alone(DISTANCE_LAYER),
    "layer-named-post": alone(DISTANCE_LAYER.replace("Distance", "PostNet")),
    "negative-log": alone(NEGATIVE_LOG),
    "probabilities-with-suffix": alone(NEGATIVE_LOG.replace("probs", "probs_batch")),
    # These projects state no version of torch, so the one that is installed must not hide the hazards.
    "clamped-angle": alone(CLAMPED_ANGLE),
    "clamped-distance": alone(CLAMPED_DISTANCE),
    "clamped-power": alone(CLAMPED_POWER),
    "helper-in-same-file": alone(USES_QUOTIENT + QUOTIENT),
    "helper-imported": Project({"module.py": "from dividing import quotient" + USES_QUOTIENT, "dividing.py": QUOTIENT}),
    "logit-of-one": Project({"scene.py": POINT_CLOUD, "squashing.py": LOGIT}),
    "logit-of-one-repaired": Project(
        {"scene.py": _unmarked(POINT_CLOUD.replace("1.0 *", "0.99 *")), "squashing.py": _unmarked(LOGIT)}
    ),
}

# Each of these must give what its control gives, down to the rule.
TWINS = {
    # Nothing shows whether this audio takes a gradient, so either answer will do.
    "lossless-in-comment": (alone("# reads lossless audio" + SPECTRUM), alone(SPECTRUM)),
    "mask-with-suffix": (alone(re.sub(r"\bmask\b", "mask_tensor", MASKED_MEAN)), alone(MASKED_MEAN)),
}
