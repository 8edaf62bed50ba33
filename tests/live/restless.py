"""Callables that change something on every call. Each maker returns one, and a function that reads that state."""

import array
import collections
import contextvars
import dataclasses
import functools
import io
import itertools
import os
import queue
import random
import sys
import threading
import types
import weakref
from unittest import mock

import numpy as np
import torch
from torch import nn

KINDS = {}
ITERATORS = {}


def kind(maker):
    KINDS[maker.__name__] = maker
    return maker


def iterator(maker):
    ITERATORS[maker.__name__] = maker
    return maker


def example():
    return torch.linspace(-1, 2, 12).view(4, 3)


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


# Python objects


class Running:
    def __init__(self):
        self.mean, self.count = torch.zeros(3), 0

    def update(self, x):
        self.count += 1
        self.mean = self.mean + (x.detach().mean(0) - self.mean) / self.count
        return x


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.ema = nn.Linear(3, 3), Running(), torch.zeros(3)

    def forward(self, x):
        self.norm.update(x)
        self.ema.data = 0.9 * self.ema.data + 0.1 * x.mean(0).data
        return self.layer(x - self.norm.mean - self.ema)


@kind
def helper_object():
    policy = Policy()
    return policy, lambda: (vars(policy.norm), policy.ema)


@kind
def bound_method():
    norm = Running()
    return norm.update, lambda: vars(norm)


@kind
def partial_and_default_argument():
    log, default = [], []

    def step(x, log, more=default):
        log.append(1)
        more.append(1)
        return x

    return functools.partial(step, log=log), lambda: (log, default)


@kind
def nested_containers():
    state = {
        "rows": ([{"seen": {0}}],),
        "recent": collections.deque([1, 2], maxlen=2),
        "order": collections.OrderedDict(a=1, b=2),
        "groups": collections.defaultdict(list),
        "counts": collections.Counter(),
        "bytes": bytearray(2),
        "numbers": array.array("d", [1]),
    }

    def step(x):
        state["rows"][0][0]["seen"].add(len(state["rows"][0][0]["seen"]))
        state["recent"].append(3)
        state["order"].move_to_end("a")
        state["groups"]["new"].append(1)
        state["counts"]["calls"] += 1
        state["bytes"][0] += 1
        state["numbers"].append(2)
        state["bytes"] = state.pop("bytes")
        return x

    return step, lambda: repr(state)


@kind
def slots_and_frozen_fields():
    class Slotted:
        __slots__ = ("calls", "last")

    @dataclasses.dataclass(frozen=True, slots=True)
    class Frozen:
        log: list

    slotted, frozen = Slotted(), Frozen([])
    slotted.calls = 0

    def step(x):
        slotted.calls, slotted.last = slotted.calls + 1, x
        frozen.log.append(1)
        return x

    return step, lambda: (slotted.calls, hasattr(slotted, "last"), frozen.log)


@kind
def closure_cell_and_function_attribute():
    calls = 0

    def step(x):
        nonlocal calls
        calls += 1
        step.last = calls
        return x

    return step, lambda: (calls, vars(step))


@kind
def class_attributes():
    class Base(nn.Module):
        calls, log = 0, []

        @property
        def counted(self):
            Base.calls += 1
            type(self).log.append(1)
            type(self).fresh = True
            return 1

    class Layer(Base):
        def forward(self, x):
            return x * self.counted

    return Layer(), lambda: (Base.calls, Base.log, hasattr(Layer, "fresh"))


CELL = """
calls, log = 0, []

def note():
    global calls, fresh
    calls += 1
    fresh = True
    log.append(1)

def step(x):
    note()
    other.total += 1
    other.log.append(1)
    return x
"""


@kind
def globals_of_a_notebook_and_of_a_module():
    other = types.ModuleType("other")
    other.total, other.log = 0, []
    cell = {"__name__": "__main__", "other": other}
    exec(compile(CELL, "<ipython-input-1>", "exec"), cell)
    return cell["step"], lambda: (cell["calls"], cell["log"], "fresh" in cell, other.total, other.log)


@kind
def weak_references():
    first, second = Running(), Running()
    reference, proxy = weakref.ref(first), weakref.proxy(second)
    return lambda x: proxy.update(reference().update(x)), lambda: (first.count, second.count)


@kind
def queues_caches_and_files_in_memory():
    waiting, simple, text = queue.Queue(), queue.SimpleQueue(), io.StringIO("a")

    @functools.cache
    def scale(rows):
        return torch.ones(rows, 1)

    def step(x):
        waiting.put(1)
        simple.put(1)
        text.write("step")
        return x * scale(len(x))

    return step, lambda: (waiting.qsize(), simple.qsize(), text.getvalue(), scale.cache_info())


@kind
def thread_and_context_variables():
    local, variable = threading.local(), contextvars.ContextVar("calls", default=0)

    def step(x):
        local.calls = getattr(local, "calls", 0) + 1
        variable.set(variable.get() + 1)
        return x

    return step, lambda: (vars(local), variable.get())


@kind
def mock_logger():
    logger = mock.MagicMock()
    return lambda x: (logger.log("step"), x)[1], lambda: list(logger.mock_calls)


@kind
def numpy_arrays():
    whole, objects = np.zeros((2, 3)), np.array([[], None], dtype=object)
    row = whole[1]

    def step(x):
        row[:] += x.detach().numpy()[0]
        objects[0].append(1)
        objects[1] = 1
        return x

    return step, lambda: (whole.tolist(), objects.tolist())


@kind
def random_generators():
    python, old, new, own = random.Random(1), np.random.RandomState(1), np.random.default_rng(1), torch.Generator()

    def draws():
        private = [python.gauss(), old.randn(), new.random(), torch.rand((), generator=own).item()]
        return [*private, random.random(), np.random.randn(), torch.rand(()).item()]

    def step(x):
        noise = sum(draws())
        own.manual_seed(5)
        torch.manual_seed(5)
        return x + noise

    return step, draws


# Tensors and modules


@kind
def writes_that_torch_does_not_see():
    total = torch.zeros(3)

    def step(x):
        total.numpy()[:] += 1
        return x

    return step, lambda: total


@kind
def shapes_and_storage_changed_in_place():
    tensors = [torch.arange(4.0) for _ in range(4)]

    def step(x):
        tensors[0].unsqueeze_(0)
        tensors[1].resize_(8).fill_(1)
        tensors[2].set_(torch.ones(2))
        tensors[3].note = "seen"
        with torch.inference_mode():
            tensors[3].contiguous().to(torch.float32).add_(1)
        return x

    return step, lambda: (tensors, vars(tensors[3]))


@kind
def sum_that_joins_the_graph():
    layer, total, row = nn.Linear(3, 1), torch.zeros(()), torch.zeros(2, 2)[0]

    def step(x):
        total.add_(layer(x).sum())
        row.add_(total)
        return x

    return step, lambda: (total, total.is_leaf, row)


@kind
def sparse_gradient():
    table = nn.Embedding(4, 3, sparse=True)
    table(torch.tensor([1])).sum().backward()

    def step(x):
        table(torch.tensor([2])).sum().backward()
        return x

    return step, lambda: table.weight.grad


@kind
def closures_model():
    model = nn.Sequential(nn.Linear(3, 3), nn.Dropout())
    model(example()).sum().backward()

    def validate(x):
        model.eval()
        model.zero_grad()
        model.requires_grad_(False)
        return model(x)

    return validate, lambda: (model.training, model[1].training, gradients(model), list(model.parameters()))


@kind
def optimizer_scheduler_and_scaler():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    optimizers = [torch.optim.Adam(model[0].parameters()), torch.optim.AdamW(model[1].parameters(), fused=True)]
    schedule, scaler = torch.optim.lr_scheduler.StepLR(optimizers[0], 1), torch.amp.GradScaler("cpu", growth_interval=1)
    model(example()).square().sum().backward()
    optimizers[1].step()

    def step(x):
        loss = model(x).square().mean()
        scaler.scale(loss).backward()
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        schedule.step()
        return loss.detach()

    return step, lambda: [gradients(model), [one.state_dict() for one in (model, *optimizers, schedule, scaler)]]


@kind
def dtype_and_structure():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    model(example()).sum().backward()

    def step(x):
        model.double().append(nn.ReLU()).register_buffer("last", x)
        nn.utils.parametrizations.weight_norm(model[0])
        return model(x.double())

    return step, lambda: (repr(model), model.state_dict(), gradients(model), type(model[0]).__name__)


@kind
def lazy_modules():
    model = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d())
    return model, lambda: (repr(model), model(torch.ones(2, 5 if nn.parameter.is_lazy(model[0].weight) else 3)))


@kind
def hooks():
    layer, calls = nn.Linear(3, 1), []
    layer.register_forward_hook(lambda *_: calls.append("forward"))
    layer.bias.register_hook(lambda _: calls.append("gradient"))

    def step(x):
        layer.register_forward_pre_hook(lambda *_: calls.append("new"))
        layer.weight.register_hook(lambda gradient: gradient * 2)
        layer.bias.register_hook(lambda gradient: gradient * 2)
        layer.weight.register_post_accumulate_grad_hook(lambda _: calls.append("accumulated"))
        return layer(x)

    def read():
        layer(example()).sum().backward()
        return calls, gradients(layer)

    return step, read


@kind
def backward_pass_still_to_come():
    layer = nn.Linear(3, 3)
    features = layer(example().requires_grad_()).exp()

    def step(x):
        with torch.no_grad():
            layer.weight.add_(1)
            layer.weight.sub_(1)
        return x

    def read():
        try:
            features.sum().backward()
        except RuntimeError:
            return "spoilt"
        return gradients(layer)

    return step, read


@kind
def graph_from_before():
    weight = torch.ones(3, requires_grad=True)
    features = weight.exp()

    def step(x):
        (x * features).sum().backward(retain_graph=True)
        return x * features

    return step, lambda: features.sum().backward() or weight.grad


@kind
def script_module():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    model = torch.jit.script(model) if hasattr(torch.jit, "script") else model

    def step(x):
        y = model(x)
        model.eval()
        return y

    return step, lambda: (model.training, model.state_dict())


# Iterators


def numbers():
    yield from range(1, 1000)


class Feeder(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.source = source

    def forward(self, x):
        return x * next(self.source)


def _feeding(source):
    feeder = Feeder(source)
    return feeder, lambda: [next(feeder.source) for _ in range(3)]


@iterator
def generator():
    return _feeding(numbers())


@iterator
def counter():
    return _feeding(itertools.count(1))


@iterator
def list_iterator():
    return _feeding(iter([1, 2, 3, 4]))


@iterator
def iterators_around_iterators():
    return _feeding(map(sum, enumerate(itertools.cycle([1, 2]))))


@iterator
def generator_over_a_file():
    def lengths():
        with open(__file__, "rb", buffering=0) as file:
            while True:
                yield sum(file.read(8))

    source = lengths()
    next(source)
    return _feeding(source)


@iterator
def data_loader():
    batches = iter(torch.utils.data.DataLoader(torch.arange(1.0, 9)))
    return lambda x: x * next(batches).mul_(2), lambda: list(batches)


@iterator
def generator_in_a_partial():
    step = functools.partial(lambda source, x: x * next(source), numbers())
    return step, lambda: step(1)


# The whole process


def change_the_settings(x):
    torch.set_default_dtype(torch.float64)
    torch.set_default_device("cpu")
    torch.use_deterministic_algorithms(True)
    torch.set_autocast_enabled("cpu", True)
    torch.backends.cudnn.benchmark = True
    nn.modules.module.register_module_forward_hook(lambda *_: None)
    os.environ["NUMLINT_TEST_SETTING"] = "1"
    os.chdir(os.path.dirname(sys.executable))
    torch.set_grad_enabled(False)
    return x


def settings():
    return (
        torch.get_default_dtype(),
        torch._C._len_torch_function_stack(),
        torch.are_deterministic_algorithms_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.backends.cudnn.benchmark,
        len(nn.modules.module._global_forward_hooks),
        dict(os.environ),
        os.getcwd(),
        torch.is_grad_enabled(),
    )
