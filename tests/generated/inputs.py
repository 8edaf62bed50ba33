"""What each parameter holds, going by its name, and the values to try for it."""

import math
from functools import cache
from typing import NamedTuple

import torch


class Role(NamedTuple):
    kind: str
    shape: tuple[int, ...] | None = None  # None if it is not a tensor
    example: str = ""  # the source of an ordinary value

    @property
    def is_tensor(self):
        return self.shape is not None


_REAL = Role("real", (3, 3), "torch.rand(3, 3)")
_REALS = "x y other raw logits scores prediction target features vectors frames advantages log_var".split()
ROLES = dict.fromkeys(_REALS, _REAL) | {
    "frame_logits": Role("real", (3, 3, 3)),
    "probs": Role("probability", (3, 3), "torch.rand(3, 3)"),
    "mask": Role("mask", (3, 3), "torch.ones(3, 3)"),
    "is_padding": Role("padding", (3, 3)),
    "labels": Role("label", (3, 3), "torch.ones(3, 3).long()"),
    "classes": Role("class", (3,)),
    "tokens": Role("token", (3, 2)),
    "lengths": Role("length", (3,)),
    "input_lengths": Role("length", (3,)),
    "target_lengths": Role("token", (3,)),
    "flag": Role("flag", example="True"),
    "axes": Role("axes", example="-1"),
    "act": Role("activation"),
    "encoder": Role("callable"),
    "record": Role("callable"),
    "batch": Role("batch"),
}

# Patterns of real values, from a draw that is uniform in [0, 1). All are legal inputs.
PATTERNS = {
    "ordinary": lambda u: 0.1 + 0.8 * u,
    "signed": lambda u: 4 * u - 2,
    "zeros": torch.zeros_like,
    "one zero row": lambda u: u.index_fill(0, torch.tensor(0), 0),
    "constant": lambda u: torch.full_like(u, 300.7),
    "ones": torch.ones_like,
    "tiny": lambda u: 1e-6 * u,
    "wide": lambda u: 30 * u - 15,
    "saturating": lambda u: 260 * u - 130,
    "very negative": lambda u: -90 - 40 * u,
    "largest": lambda u: 2e4 * u - 1e4,
}
# Patterns that suit only some programs. They serve to show that a line can fail.
_RARE_PATTERNS = {"one element": lambda u: u[:1, :1], "NaN": lambda u: u.masked_fill(u < 0.3, math.nan)}
_DEGENERATE_ROWS = {"zeros": slice(None), "one zero row": slice(1), "very negative": slice(1)}
FLOATS = ("float32", "float64", "float16", "bfloat16")
ODD_FORMS = ("int64", "bool", "complex64", "sparse", "numpy")


class Trial(NamedTuple):
    """One way to fill every parameter."""

    pattern: str = "ordinary"
    form: str = "float32"  # of real-valued inputs: a dtype, "sparse" or "numpy"
    flag: bool = True
    unusual: bool = False  # soft masks, a tuple of axes, and another function in place of a default one

    def __str__(self):
        return f"{self.pattern} {self.form} inputs, flag={self.flag}" + (", unusual settings" if self.unusual else "")


LEGAL_TRIALS = [Trial(flag=False), *(Trial(pattern, flag=at % 3 != 2) for at, pattern in enumerate(PATTERNS))]
LEGAL_TRIALS += [Trial("zeros"), Trial("saturating")]
ALL_TRIALS = [
    *LEGAL_TRIALS,
    Trial(unusual=True),
    *(Trial(pattern, form) for form in FLOATS[1:] for pattern in ("signed", "wide", "one zero row")),
    *(Trial("wide", form) for form in ODD_FORMS),
]


def role_of(name):
    """A parameter's role. A name that only a helper uses holds real values."""
    return ROLES.get(name, _REAL)


def is_real(name):
    return role_of(name).kind == "real"


def suits(trial, parameters):
    """Whether a trial gives each parameter what its annotation asks for."""
    annotations = [each.annotation for each in parameters]
    if any(annotation.endswith("FloatTensor") for annotation in annotations):
        return trial.form in FLOATS
    return trial.form != "numpy" or not any(annotation.endswith(("Tensor", "Batch")) for annotation in annotations)


def value_for(name, trial, shape=None):
    """The value that a trial gives to a parameter that is a tensor or a setting."""
    role = role_of(name)
    if not role.is_tensor:
        settings = {"flag": trial.flag, "axes": (0, 1) if trial.unusual else -1, "activation": torch.cosh}
        return settings[role.kind]
    tensor = _tensor(name, trial.pattern, tuple(role.shape if shape is None else shape)).clone()
    if role.kind == "mask" and trial.unusual:
        tensor = 0.1 * tensor
    if trial.form == "numpy":
        return tensor.numpy()
    if role.kind not in ("real", "probability"):
        return tensor
    tensor = tensor.to_sparse() if trial.form == "sparse" else tensor.to(getattr(torch, trial.form))
    if tensor.is_complex():
        tensor = tensor * (0.8 + 0.6j)
    return tensor.requires_grad_(tensor.is_floating_point() or tensor.is_complex())


@cache
def _tensor(name, pattern, shape):
    kind = role_of(name).kind
    if kind in ("real", "probability"):
        # One value from each equal part of [0, 1), in random order, so that even nine of them span the range.
        count, draw = math.prod(shape), torch.Generator().manual_seed(sum(name.encode()) + len(pattern))
        uniform = ((torch.randperm(count, generator=draw) + torch.rand(count, generator=draw)) / count).view(shape)
        values = (PATTERNS | _RARE_PATTERNS)[pattern](uniform)
        return values.clamp(0, 1) if kind == "probability" else values
    counting = torch.arange(math.prod(shape)).view(shape)
    ordinary, degenerate = {
        "mask": ((counting % 4 != 1).float(), 0),
        "padding": (counting % 4 == 1, True),
        "label": ((counting + 1) % 3, 0),
        "class": (counting % 3, 255),
        "token": (counting % 2 + 1, 2),
        "length": (torch.full(shape, 3), 0),
    }[kind]
    if pattern in _DEGENERATE_ROWS:
        ordinary[_DEGENERATE_ROWS[pattern]] = degenerate
    return ordinary
