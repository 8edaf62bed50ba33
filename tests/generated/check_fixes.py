"""A plain fix changes nothing that a caller can see, on any input where the old program's results were finite."""

import difflib
import itertools
from functools import partial

import torch

from .inputs import ALL_TRIALS, FLOATS, suits
from .modes import Jitter, Watch
from .program import Violation
from .running import DELIBERATE, as_tensor, describe, run_trial, severity

_JITTERED_RUNS = 8
_SPREADS_ALLOWED = 4  # times the largest change that other roundings made
_EPSILONS_ALLOWED = 16  # relative to a tensor's largest element, or to 1
_FLOAT32_EPSILON = torch.finfo(torch.float32).eps


def check_fix(program, fixed_text):
    """None if `fixed_text` does what the program did on every trial, and otherwise the first `Violation`."""
    for target in program.targets:
        parameters = program.parameters(target)
        for trial in ALL_TRIALS:
            if not suits(trial, parameters):
                continue
            old = partial(run_trial, program, target, parameters, trial)
            if change := _change(old, partial(old, source=fixed_text)):
                kind, detail = change
                form = "" if trial.form in FLOATS else f", on {trial.form} inputs"
                return Violation(f"fix: {kind}{form}", f"{target} on {trial}: {detail}\n{_diff(program, fixed_text)}")
    return None


def _diff(program, fixed_text):
    lines = difflib.unified_diff(program.text.split("\n"), fixed_text.split("\n"), n=0, lineterm="")
    return "\n".join(line for line in lines if not line.startswith(("---", "+++", "@@")))


def _change(run_old, run_new):
    """How two programs differ on one input, as a kind and a detail. None if they agree, or the input does not count."""
    old = run_old()
    if severity(*old.values.values()) or not (old.error is None or isinstance(old.error, DELIBERATE)):
        return None
    new = run_new()
    if old.error is not None:
        # A check that a NaN set off is part of the failure that the fix is meant to remove.
        if type(new.error) is type(old.error) or _births(run_old):
            return None
        return "an exception is lost", f"{describe(old.error)} became {new.error and describe(new.error)}"
    if new.error is not None:
        return "the new code raises", describe(new.error)
    has_gradients = old.backward_error is None and not severity(*old.gradients.values())
    if has_gradients and new.backward_error is not None:
        return "backward raises", describe(new.backward_error)
    before, after = _measures(old, has_gradients), _measures(new, has_gradients)
    if change := _change_of_form(before, after):
        return change
    if not _beyond_rounding(before, after, _FLOAT32_EPSILON, {}):
        return None
    # A sum that overflowed made the old result wrong, though finite.
    if any(birth.operation == "sum" and birth.phase == "value" for birth in _births(run_old)):
        return None
    for epsilon, spreads in _effects_of_rounding([(run_old, before), (run_new, after)], has_gradients):
        if (path := _beyond_rounding(before, after, epsilon, spreads)) is None:
            return None
    return _kind(path), f"{path} was {_shown(before[path])} and is {_shown(after[path])}"


def _births(run):
    watch = Watch()
    run(mode=watch)
    return watch.births


def _measures(done, with_gradients):
    """All that is compared of a run, by path."""
    gradients = {f"gradient of {name}": value for name, value in done.gradients.items()} if with_gradients else {}
    return done.values | gradients


def _kind(path):
    if path.startswith("gradient"):
        return "a gradient changes"
    return "a value changes" if path.startswith("result") else "a side effect changes"


def _form(value):
    """What must be exactly equal: all but the elements of a tensor or the size of a float."""
    if hasattr(value, "dtype"):
        return type(value).__name__, value.dtype, tuple(value.shape), getattr(value, "requires_grad", False)
    return type(value).__name__ if isinstance(value, float | complex) else value


def _change_of_form(before, after):
    for path in {**before, **after}:
        old, new = (_form(side.get(path, "absent")) for side in (before, after))
        if old != new:
            return "a dtype or shape changes" if path.startswith("result") else _kind(path), f"{path}: {old} to {new}"
    return None


def _gaps(old, new):
    """The difference in each element. It is infinite if the two cannot be compared."""
    old, new = as_tensor(old), as_tensor(new)
    if new is None or old.shape != new.shape:
        return torch.full(old.shape, torch.inf)
    return (old.cdouble() - new.cdouble()).abs().nan_to_num(torch.inf, torch.inf)


def _numeric(measures):
    return {path: value for path, value in measures.items() if hasattr(value, "dtype") or isinstance(value, float)}


def _beyond_rounding(before, after, epsilon, spreads):
    """The first path at which the two differ by more than rounding explains, or None."""
    for path, old in _numeric(before).items():
        if (gaps := _gaps(old, after[path])).any():
            size = max(1.0, as_tensor(old).cdouble().abs().max().item())
            allowed = _EPSILONS_ALLOWED * epsilon * size + _SPREADS_ALLOWED * spreads.get(path, 0.0)
            if (gaps > allowed).any() or severity(after[path]):
                return path
    return None


def _effects_of_rounding(programs, with_gradients):
    """Yields, after each run with other roundings, the coarsest dtype's epsilon and how far each element moved."""
    epsilon, spreads = _FLOAT32_EPSILON, {}
    for seed, (run, measures) in itertools.product(range(_JITTERED_RUNS), programs):
        jitter = Jitter(seed)
        moved = _measures(run(mode=jitter), with_gradients)
        epsilon = max(epsilon, jitter.epsilon)
        for path, value in _numeric(measures).items():
            spreads[path] = _gaps(value, moved.get(path)).maximum(spreads.get(path, torch.zeros(())))
        yield epsilon, spreads


def _shown(value):
    return "[" + ", ".join(f"{number:.5g}" for number in as_tensor(value).flatten().tolist()[:9]) + "]"
