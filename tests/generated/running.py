"""Run a program for real, and take note of all that its caller could see."""

import contextlib
import sys
import types
import warnings
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch

from .inputs import role_of, value_for
from .program import CALLER, MAIN, SIBLING

DELIBERATE = (ValueError, AssertionError, FloatingPointError, SystemExit)  # what the programs' own checks raise
_DEEPEST = 6


@dataclass
class Run:
    error: BaseException | None = None
    values: dict = field(default_factory=dict)  # every tensor, number and string in reach afterwards, by its path
    gradients: dict = field(default_factory=dict)
    backward_error: BaseException | None = None


@contextlib.contextmanager
def isolated():
    """Start from a known state in which fresh memory holds NaN, and undo what a program or a script changes."""
    path, was_deterministic = list(sys.path), torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            torch.default_generator.manual_seed(0)
            yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic)
        sys.path[:] = path
        for name in (MAIN, SIBLING, CALLER):
            sys.modules.pop(name.removesuffix(".py"), None)


@lru_cache(maxsize=16)
def _compiled(source, filename):
    return compile(source, filename, "exec")


def load(program, source=None, **names):
    """The program as a new module. `source` is a text or an `ast` to run in place of its own. Call it `isolated`."""
    for filename, code in ((SIBLING, program.sibling), (MAIN, source or program.text)):
        module = sys.modules[filename.removesuffix(".py")] = types.ModuleType(filename.removesuffix(".py"))
        vars(module).update(names)
        exec(_compiled(code, filename), vars(module))
    if program.caller:
        caller = sys.modules[CALLER.removesuffix(".py")] = types.ModuleType(CALLER.removesuffix(".py"))
        exec(_compiled(program.caller, CALLER), vars(caller))
        module.outer = caller.outer  # so that every target is found in one place
    return module


class Call:
    """One call of a function or method in a loaded program."""

    def __init__(self, module, target, instance=None):
        owner, _, self._name = target.rpartition(".")
        self.module = module
        self.instance = getattr(module, owner)() if owner and instance is None else instance
        self.args, self.named = [], {}
        self.leaves = {}  # what gradients are taken for, besides the instance's parameters
        self.events = []  # what the program handed to code outside itself, in order
        self.stand_in = None  # what `encoder` returns, if not a multiple of its argument

    def passable(self, name, value):
        """`value`, or if it takes a gradient, a copy that the program may change in place."""
        if not torch.is_tensor(value):
            return value
        leaf = value.detach().clone().requires_grad_(value.requires_grad)
        if leaf.requires_grad:
            self.leaves[name] = leaf
        return leaf.clone()

    def fill(self, program, parameters, values):
        """Set the arguments from `values`, by name. A parameter that is not there keeps its default."""
        for name, _, has_default in parameters:
            if name in ("record", "encoder"):
                self.args.append(getattr(self, f"_{name}"))
            elif name == "batch":
                self.args.append(self.module.Batch(self.passable(name, values.get(name, values[program.packed]))))
            elif not has_default:
                self.args.append(self.passable(name, values[name]))
            elif name in values:
                self.named[name] = values[name]

    def _record(self, value):
        self.events.append(value)

    def _encoder(self, value):
        self.events.append("encoder")
        return value * 1.5 if self.stand_in is None else self.stand_in.clone()

    def result(self):
        if self._name == "__init__":
            return None  # it has been called, and what it did is in the instance
        result = getattr(self.module if self.instance is None else self.instance, self._name)(*self.args, **self.named)
        return list(_to_the_end(result)) if isinstance(result, types.GeneratorType) else result


def _to_the_end(generator):
    """Yields what a generator yields, and then what it returns."""
    yield (yield from generator)


def run(prepare, mode=None, *, looks=True):
    """What comes of the `Call` that `prepare()` returns, forward and backward. `mode` surrounds the forward part.

    Unless it `looks` at the values and the gradients, only an error is noted.
    """
    with isolated():
        try:
            with mode or contextlib.nullcontext():
                call = prepare()
                result = call.result()
        except (Exception, SystemExit) as error:
            return Run(error)
        if not looks:
            return Run()
        reach = {"result": result, "events": call.events, "arguments": call.args, "self": call.instance}
        reach |= {"globals": _data_in(call.module), "sibling": _data_in(sys.modules.get("support"))}
        reach |= {"random state": hash(torch.get_rng_state().numpy().tobytes()), "grad mode": torch.is_grad_enabled()}
        done = Run(values={path: leaf for name, value in reach.items() for path, leaf in _leaves(value, name)})
        torch.set_grad_enabled(True)
        try:
            done.gradients = _gradients(done.values, call.leaves)
        except RuntimeError as error:
            done.backward_error = error
        return done


def names_to_fill(program, parameters):
    """The names under which `Call.fill` looks for the values of parameters that have no default."""
    names = [program.packed if name == "batch" else name for name, _, has_default in parameters if not has_default]
    return [name for name in names if role_of(name).kind != "callable"]


def run_trial(program, target, parameters, trial, *, source=None, mode=None, looks=True, **names):
    """What comes of calling `target` on a trial's inputs. `source` and `names` are as for `load`."""
    wanted = names_to_fill(program, parameters) + (["act"] if trial.unusual else [])
    values = {name: value_for(name, trial) for name in wanted}

    def prepare():
        call = Call(load(program, source, **names), target)
        if isinstance(call.instance, torch.nn.Module) and trial.form in ("float64", "float16", "bfloat16"):
            call.instance.to(getattr(torch, trial.form))
        call.fill(program, parameters, values)
        return call

    return run(prepare, mode, looks=looks)


def _data_in(module):
    items = vars(module).items() if module else ()
    return {name: value for name, value in items if not name.startswith("__") and not callable(value)}


def _leaves(value, path, depth=0):
    """Yields the path and value of every tensor, array, number and string inside `value`."""
    if value is None or isinstance(value, torch.Tensor | np.ndarray | np.generic | int | float | complex | str):
        yield path, value
        return
    if isinstance(value, list | tuple):
        inside = dict(enumerate(value))
    elif isinstance(value, dict):
        inside = value
    elif isinstance(value, torch.nn.Module):
        inside = {name: item for name, item in vars(value).items() if not name.startswith("_")}
        inside |= {**value._parameters, **value._buffers, **value._modules}
    else:
        inside = vars(value) if type(value).__module__ in ("program", "support", "types") else {}
    for key, item in inside.items() if depth < _DEEPEST else ():
        yield from _leaves(item, f"{path}.{key}", depth + 1)


def _gradients(values, leaves):
    """The gradient of a weighted sum of all `values`, for each leaf, parameter and tensor that retains one."""
    tensors = {path: value for path, value in values.items() if torch.is_tensor(value) and value.requires_grad}
    outputs = [tensor.to_dense() for tensor in tensors.values() if not tensor.is_leaf]
    if outputs:
        # The weights differ, since the plain sum of a softmax has no gradient.
        weighted = [(out * torch.linspace(1, 2, out.numel()).view(out.shape)).real.sum() for out in outputs]
        sum(weighted).backward()
    holders = leaves | {path: tensor for path, tensor in tensors.items() if tensor.is_leaf or tensor.retains_grad}
    return {name: holder.grad for name, holder in holders.items()}


def as_tensor(value):
    """A tensor, array or number as a dense tensor without a gradient. None for anything else."""
    if value is None or isinstance(value, str):
        return None
    if isinstance(value, torch.Tensor):
        return value.detach().to_dense()
    return torch.from_numpy(np.array(value))


def severity(*values):
    """0 if all the tensors and numbers among `values` are finite, 1 if the worst is an infinity, and 2 for NaN."""
    worst = 0
    for value in values:
        if isinstance(value, torch.Tensor | np.ndarray | np.inexact | float | complex):
            tensor = as_tensor(value)
            if not tensor.isfinite().all():
                worst = max(worst, 2 if tensor.isnan().any() else 1)
    return worst


def describe(error):
    """An exception on one line."""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:120]}"
