"""`watch` and `numlint run` never break or change a working program."""

import functools
import threading

import pytest
import torch
from torch import nn

import numlint
from numlint.live import sites, step_tape, tracker, training
from numlint.live.job import history, stepping
from numlint.live.job.logbook import Logbook
from numlint.live.job.options import JobOptions
from numlint.live.job.supervisor import Supervisor
from numlint.live.margins import meter

from .healthy import PROGRAMS, height, point
from .support import blamed, exactly, first_finding

pytestmark = pytest.mark.filterwarnings("ignore")  # torch calls many of these features prototypes, or deprecated


def supervised(margins=True):
    options = JobOptions(save_replay="never written", margins=margins)
    return Supervisor(options, Logbook(options))


def outcome(program):
    torch.manual_seed(0)
    return exactly(program())


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_working_program_gives_the_same_bits(name, capsys):
    if name.startswith("jit") and not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")
    with supervised(margins=False):
        under_run = outcome(PROGRAMS[name])
    with numlint.watch() as watched:
        under_watch = outcome(PROGRAMS[name])
    with supervised():
        with_margins = outcome(PROGRAMS[name])
    assert under_watch == under_run == with_margins == outcome(PROGRAMS[name])
    assert watched.findings == []
    assert "numlint" not in capsys.readouterr().err
    assert torch._C._len_torch_dispatch_stack() == 0


@pytest.mark.parametrize("options", [[], ["--every-operation"]])
def test_a_script_with_a_vectorized_jacobian_runs(options, run, script):
    body = """
        import torch
        net = torch.nn.Linear(4, 2)
        print(torch.autograd.functional.jacobian(net, torch.ones(4), vectorize=True).shape)
    """
    assert run(*options, script(body, setup="")) == (0, "torch.Size([2, 4])\n", "")


def test_a_nan_is_still_found_inside_a_transform():
    def root(x):
        return x.sqrt()  # blame

    for jacobian in (
        torch.func.jacrev(root),
        functools.partial(torch.autograd.functional.jacobian, root, vectorize=True),
    ):
        with numlint.watch() as watched:
            slopes = jacobian(torch.zeros(2))
        assert not slopes.isfinite().all()
        assert blamed(watched).rule == "root-at-zero"


PRODUCTS = {
    "root-at-zero": """
        x = torch.tensor([0.0, 2.0], requires_grad=True)
        area = (x * 1).prod()
        area.sqrt().backward()  # blame
    """,
    "product-overflow": """
        x = torch.tensor([1e-30, 1e30, 1e30], requires_grad=True)
        volume = (x * 1).prod()  # blame
        volume.backward()
    """,
}


@pytest.mark.parametrize("rule", PRODUCTS)
@pytest.mark.parametrize("options", [[], ["--every-operation"]])
def test_a_bad_gradient_is_followed_through_a_product(options, rule, run, script):
    status, _, err = run(*options, script(PRODUCTS[rule]), "cpu")
    assert (status, first_finding(err)) == (1, rule)


BOOKKEEPING = [
    (sites.Locator, "locate"),
    (tracker.Tracker, "before"),
    (tracker.Tracker, "after"),
    (tracker.Tracker, "blame_survivors"),
    (step_tape.StepTape, "before"),
    (step_tape.StepTape, "after"),
    (training, "nodes_below"),
    (training, "norms"),
    (step_tape.StepTape, "survivors"),
    (history.History, "add"),
    (stepping, "norms"),
    (meter, "derive"),
    (meter, "read_together"),
]


@pytest.mark.parametrize(("owner", "name"), BOOKKEEPING)
def test_a_failure_of_numlint_itself_is_admitted_and_does_not_reach_the_program(owner, name, monkeypatch, capsys):
    def broken(*args, **kwargs):
        raise KeyError("planted")

    monkeypatch.delenv("NUMLINT_DEBUG")
    monkeypatch.setattr(owner, name, broken)
    program = PROGRAMS["optimizers"]
    with numlint.watch() as watched:
        under_watch = outcome(program)
    with supervised():
        under_run = outcome(program)
    assert under_watch == under_run == outcome(program)
    assert "could not be made (KeyError: 'planted')" in f"{watched}{capsys.readouterr().err}"


def test_watches_on_two_threads_may_end_in_any_order():
    def patched():
        import torch._dynamo

        return nn.Module._call_impl, torch.autograd._engine_run_backward, torch._dynamo.eval_frame._stance

    started, may_end = threading.Event(), threading.Event()

    def second():
        with numlint.watch():
            started.set()
            may_end.wait()
            height(point()).backward()

    before = patched()
    thread = threading.Thread(target=second)
    with numlint.watch():
        thread.start()
        started.wait()
    may_end.set()
    thread.join()
    assert patched() == before
