"""A backward pass that runs unobserved, and again if it goes wrong, looks to the script like one ordinary pass."""

import random
import weakref
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from numlint.live.job import shortcut
from numlint.live.job.logbook import Logbook
from numlint.live.job.options import JobOptions
from numlint.live.job.supervisor import Supervisor

from ..analysis import torch_api
from .support import DEVICES, exactly, first_finding, marked


@contextmanager
def recorded_nodes():
    """Under `run --keep-going`, the autograd nodes whose operations are recorded."""
    options, nodes = JobOptions(keep_going=True), set()
    with Supervisor(options, Logbook(options)) as supervisor:
        record = supervisor.monitor.tape.before

        def noted(operator, site, *arguments):
            nodes.update([site.node] if site.node else [])
            return record(operator, site, *arguments)

        supervisor.monitor.tape.before = noted
        yield nodes


@pytest.mark.parametrize("device", DEVICES)
def test_a_healthy_pass_is_not_recorded_and_frees_its_graph(device):
    x = torch.ones(3, device=device, requires_grad=True)
    with recorded_nodes() as nodes:
        saved = x * 2
        loss, storage = saved.sin().sum(), weakref.ref(saved.untyped_storage())
        del saved
        loss.backward()
        assert (nodes, storage()) == (set(), None)
        with pytest.raises(RuntimeError, match="a second time"):
            loss.backward()
    assert torch.equal(x.grad, 2 * torch.cos(2 * x.detach()))


@pytest.mark.parametrize("device", DEVICES)
def test_a_bad_pass_is_run_again_in_sight(device, capsys):
    x, y = torch.zeros(2, 3, device=device).unbind()
    with recorded_nodes() as nodes:
        x.requires_grad_(), y.requires_grad_()
        (x.sqrt() + 3 * y).sum().backward()  # blame
    assert "SqrtBackward0" in nodes
    assert first_finding(capsys.readouterr().err) == "root-at-zero"
    assert y.grad.tolist() == [3, 3, 3]


def test_a_large_pass_is_recorded(monkeypatch):
    monkeypatch.setattr(shortcut, "_MOST_KEPT_BYTES", 1000)
    with recorded_nodes() as nodes:
        torch.ones(1000, requires_grad=True).sin().sum().backward()
    assert "SinBackward0" in nodes


def test_a_graph_from_before_the_last_pass_is_of_unknown_size():
    with recorded_nodes() as nodes:
        fake = torch.ones(2, requires_grad=True).sin()
        (fake.detach() * torch.ones(2, requires_grad=True)).sum().backward()
        fake.sum().backward()
    assert nodes >= {"SinBackward0"} and "MulBackward0" not in nodes


@pytest.mark.parametrize("change", [lambda layer: layer.requires_grad_(False), nn.Module.double])
def test_the_graph_is_freed_whatever_became_of_its_leaves(change):
    layer = nn.Linear(2, 2)
    with recorded_nodes():
        loss = layer(torch.ones(2, requires_grad=True)).sin().sum()
        change(layer)
        loss.backward()
        with pytest.raises(RuntimeError, match="a second time"):
            loss.backward()


def test_a_nan_that_is_made_of_a_gradient_is_traced_to_its_pass(findings, script):
    body = """
        shift = torch.ones(6, 4, requires_grad=True)
        model(0 * shift + data[0]).sum().backward()  # source
        attack = shift.grad / shift.grad.norm(dim=1, keepdim=True)  # blame
        model(data[0] + attack).sum().backward()
    """
    [finding] = findings(script(body), "cpu")
    assert marked(finding)
    assert any(marked(note, "# source") for note in finding["notes"])


class Loud(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        cls.heard.append(operator.name())
        with torch._C._DisableTorchDispatch():
            return operator(*args, **(kwargs or {}))


def with_a_subclass(x, heard):
    Loud.heard = heard
    return x * torch.Tensor._make_subclass(Loud, torch.ones(2))


def with_hooks_on_one_saved_tensor(x, heard):
    result = x.sin()
    result.grad_fn._raw_saved_self.register_hooks(torch.Tensor.detach, lambda saved: heard.append(1) or saved)
    return result


def retained_as_an_input(x, heard):
    result = x * 2
    result.sum().backward(inputs=[result], retain_graph=True)
    heard.append(result)
    return result


class Noisy(torch.autograd.Function):
    @staticmethod
    def forward(context, x, heard, in_place):
        context.heard = heard
        if in_place:
            context.mark_dirty(x)
        return x if in_place else x.clone()

    @staticmethod
    def backward(context, gradient):
        context.heard.append(gradient)
        return gradient, None, None


def hooked(register):
    def listen(x, heard):
        result = x * 2
        register(x, result, lambda *given: heard.append(len(given)))
        return result

    return listen


def with_saved_hooks(x, heard):
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: heard.append(1) or saved):
        return x * x


def in_a_checkpoint(x, heard):
    return checkpoint(lambda x: heard.append(1) or x.sin().sin(), x, use_reentrant=False)


def with_a_module_hook(x, heard):
    module = nn.Tanh()
    module.register_full_backward_hook(lambda _, given, __: heard.append(given))
    return module(x)


def in_place_on_a_view(x, heard):
    whole = x * 2
    Noisy.apply(whole[:], heard, True)
    return whole


def retained(x, heard):
    result = x * 2
    result.retain_grad()
    heard.append(result)
    return result


def accumulated(x, heard):
    x.grad = torch.ones_like(x)
    return x * 2


LISTENERS = {
    "tensor hook": hooked(lambda _, result, hook: result.register_hook(hook)),
    "leaf hook": hooked(lambda x, _, hook: x.register_hook(hook)),
    "hook after accumulation": hooked(lambda x, _, hook: x.register_post_accumulate_grad_hook(hook)),
    "node hook": hooked(lambda _, result, hook: result.grad_fn.register_hook(hook)),
    "node prehook": hooked(lambda _, result, hook: result.grad_fn.register_prehook(hook)),
    "accumulator hook": hooked(lambda _, result, hook: result.grad_fn.next_functions[0][0].register_hook(hook)),
    "function": lambda x, heard: Noisy.apply(x, heard, False),
    **{each.__name__: each for each in (with_saved_hooks, in_a_checkpoint, with_a_module_hook, in_place_on_a_view)},
    **{each.__name__: each for each in (retained, retained_as_an_input, accumulated)},
    **{each.__name__: each for each in (with_a_subclass, with_hooks_on_one_saved_tensor)},
}


@pytest.mark.parametrize("level", [1.0, 0.0], ids=["healthy", "bad"])
@pytest.mark.parametrize("name", LISTENERS)
def test_a_script_that_could_tell_has_its_pass_run_once(name, level):
    def outcome():
        x, other, heard = torch.ones(2, requires_grad=True), torch.tensor(level, requires_grad=True), []
        (LISTENERS[name](x, heard).sum() + other.sqrt()).backward()
        return exactly([x.grad, [each.grad if getattr(each, "retains_grad", False) else each for each in heard]])

    with recorded_nodes() as nodes:
        under_run = outcome()
    assert "SqrtBackward0" in nodes
    assert under_run == outcome()
    assert "retain_grad" not in vars(torch.Tensor)


def test_saved_tensor_hooks_from_before_the_start_count():
    with torch.autograd.graph.save_on_cpu(), recorded_nodes() as nodes:
        torch.ones(2, requires_grad=True).sin().sum().backward()
    assert "SinBackward0" in nodes


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore")
def test_each_of_torchs_operators_gives_its_usual_gradient():
    def gradients(entry):
        """Of one sample, or None if it has none."""
        random.seed(0)
        for sample in torch_api.samples(entry):
            leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
            results = tree_leaves(entry.op(sample.input, *sample.args, **sample.kwargs))
            results = [each for each in results if getattr(each, "requires_grad", False) and not each.is_complex()]
            if results := [each.to_dense().sum() for each in results]:
                sum(results).backward()
                owners = [leaf for leaf in leaves if torch.is_tensor(leaf) and leaf.is_leaf and leaf.grad is not None]
                return exactly([leaf.grad.clone() for leaf in owners])
        return None

    unobserved = 0
    for name, entry in torch_api.database():
        expected = gradients(entry)
        torch.utils.hooks.RemovableHandle.next_id = 0
        with recorded_nodes() as nodes:
            assert gradients(entry) == expected, name
            unobserved += expected is not None and not nodes
    assert unobserved > 400
