import os
import re
import runpy
import socket
import subprocess
import sys

import pytest
import torch

from numlint.live import step_tape

from .programs import CASES
from .support import DEVICES, first_finding

on_each_device = pytest.mark.parametrize("device", DEVICES)
in_both_ways = pytest.mark.parametrize("options", [[], ["--every-operation"]], ids=["replay", "every-operation"])


@on_each_device
@pytest.mark.filterwarnings("ignore:std")
@pytest.mark.parametrize("name", [name for name in CASES if name != "rms_norm"])  # that one stays finite
def test_the_replay_names_what_watch_does(name, device, run, script):
    body = f"""
        from {__package__}.programs import CASES
        case = CASES[{name!r}]
        for values in (case.ordinary, case.breaking, case.ordinary):
            case.function(*case.arguments(values, {device!r}), False).sum().backward()
            print("step")
    """
    status, out, err = run(script(body, setup=""))
    assert (status, out, first_finding(err)) == (1, "step\n", CASES[name].rule)


@on_each_device
@in_both_ways
def test_stops_before_the_optimizer_and_saves_the_inputs(options, device, run, script, tmp_path):
    body = """
        for step, batch in enumerate(data):
            try:
                optimizer.zero_grad()
                batch.mul_(3).sub_(1)
                noisy = model(batch) + torch.randn(6, 3, device=device)
                if step == 5:
                    torch.save(noisy.abs().cpu(), sys.argv[2])
                loss = (noisy.abs() / (5 - step)).mean()  # blame
                loss.backward()
                optimizer.step()
                print(step, end="")
            except Exception:
                continue
    """
    saved, expected = tmp_path / "saved.pt", tmp_path / "expected.pt"
    status, out, err = run(*options, "--save-inputs", saved, script(body), device, expected)
    assert (status, out, first_finding(err)) == (1, "01234", "division-by-zero")
    operation = torch.load(saved)
    assert operation["operator"] == "aten.div.Tensor"
    assert torch.equal(operation["inputs"]["self"], torch.load(expected))  # the same dropout and the same noise


@on_each_device
@in_both_ways
@pytest.mark.parametrize("half", ["bfloat16", "float16", "none"])
def test_results_are_bit_identical(half, options, device, run, script, capsys):
    body = f"""
        scaler = torch.amp.GradScaler(device, init_scale=2.0**20, enabled={half == "float16"})
        for batch in data:
            optimizer.zero_grad()
            with torch.autocast(device, getattr(torch, {half!r}, None), enabled={half != "none"}):
                y = model(batch).float()
                loss = y.prod(1).mean() + y.masked_fill(y.argsort() == 0, -torch.inf).logsumexp(1).mean()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            print(loss.item(), nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() < 2.0**20
        print([value.tolist() for value in model.state_dict().values()], torch.rand(2, device=device).tolist())
    """
    path = script(body)
    sys.argv = [path, device]
    runpy.run_path(path)
    plain = capsys.readouterr().out
    assert run(*options, path, device) == (0, plain, "")


@on_each_device
def test_a_grad_scaler_does_not_hide_a_singular_gradient(device, run, script):
    body = """
        scaler = torch.amp.GradScaler(device)
        with torch.autocast(device, torch.float16):
            y = model(data[0])
            loss = (y - y.detach()).float().abs().sqrt().mean()  # blame
        scaler.scale(loss).backward()
    """
    status, _, err = run(script(body), device)
    assert (status, first_finding(err)) == (1, "root-at-zero")


@on_each_device
def test_an_overflow_that_no_loss_scale_cures_stops_the_run(device, run, script):
    body = """
        weight = torch.full((1,), 1e-4, device=device, requires_grad=True)
        optimizer, scaler = torch.optim.SGD([weight], lr=0.1), torch.amp.GradScaler(device, init_scale=4)
        for step in range(9):
            scaler.scale(weight.half().reciprocal().float().sum()).backward()  # blame
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            print(step, end="")
    """
    status, out, err = run(script(body), device)
    assert (status, out, first_finding(err)) == (1, "012", "half-overflow")


@on_each_device
def test_an_overflow_under_autocast_names_the_layer(device, run, script):
    body = """
        with torch.autocast(device, torch.float16):
            y = model(data[0].sign() * 1e3 * 65.5 + 1e3)  # blame
        y.sum().backward()
    """
    status, _, err = run(script(body), device)
    assert (status, first_finding(err)) == (1, "half-overflow")
    assert "in module Sequential.0 (Linear)" in err


SCENES = {
    "nan-in-data": """
        samples = torch.tensor([[1.0] * 4] * 17 + [[float("nan")] * 4])
        for batch in torch.utils.data.DataLoader(samples, batch_size=6):  # blame
            model(batch.to(device)).sum().backward()
    """,
    "nan-in-parameter": """
        weight = nn.Parameter(torch.ones(2, dtype=torch.float16, device=device))
        optimizer = torch.optim.Adam([weight])
        for _ in range(2):
            (weight * 0).sum().backward()
            optimizer.step()  # blame
    """,
    "uninitialised-tensor": """
        torch.use_deterministic_algorithms(True)  # fills fresh memory with NaN
        bias = nn.Parameter(torch.empty(3, device=device))  # blame
        torch.use_deterministic_algorithms(False)
        (model(data[0]) + bias).sum().backward()
    """,
    "root-at-zero": """
        def closure():
            loss = (model(data[0]) * 0).sum().sqrt()  # blame
            loss.backward()
            return loss
        optimizer.step(closure=closure)
    """,
    "inverse-trig-edge": """
        recurrent = nn.LSTM(4, 4, device=device)
        hidden = recurrent(data)[0]
        angles = (hidden - hidden.detach() + 1).acos()  # blame
        angles.sum().backward()
    """,
    "log-of-nonpositive": """
        loss = (-model(data[0]).abs()).log().mean()  # blame
        print(loss.item())
    """,
}


@on_each_device
@pytest.mark.parametrize("rule", SCENES)
def test_names_a_nan_from_outside_the_usual_step(rule, device, run, script):
    status, out, err = run(script(SCENES[rule]), device)
    assert (status, out, first_finding(err)) == (1, "", rule)


@on_each_device
def test_accumulated_gradients_and_a_handwritten_update_replay_faithfully(device, run, script):
    body = """
        weight = torch.full((2,), 3.0, device=device, requires_grad=True)
        for step in range(9):
            for _ in range(2):
                (weight.sqrt() * 0 + weight / 2).sum().backward()  # blame
            with torch.no_grad():
                weight -= weight.grad
                weight.grad.zero_()
            print(step, end="")
    """
    status, out, err = run(script(body), device)
    assert (status, out, first_finding(err)) == (1, "012", "root-at-zero")


def test_a_nan_metric_gets_one_warning_and_the_run_goes_on(run, script):
    body = """
        for batch in data:
            with torch.no_grad():
                recall = (batch > 99).sum() / (batch > 99).sum()  # blame
            print(recall.item(), end=" ")
    """
    status, out, err = run(script(body), "cpu")
    assert (status, out, first_finding(err), err.count("warning[")) == (0, "nan " * 8, "division-by-count", 1)


@in_both_ways
def test_a_crash_keeps_its_traceback_and_gains_the_origin_of_its_nan(options, run, script):
    body = """
        mean = model(data[0]).neg().abs().neg().sqrt()  # blame
        torch.distributions.Normal(mean, 1.0, validate_args=True)
    """
    status, _, err = run(*options, script(body), "cpu")
    assert (status, first_finding(err)) == (1, "root-of-negative")
    assert re.match(r'Traceback.*\n  File ".*train.py"', err)


def test_a_step_that_does_not_replay_is_reported_as_untraced(run, script):
    body = """
        import ctypes
        y = model(data[0])
        ctypes.memset(y.data_ptr(), 0xFF, 4)  # as a custom kernel would, out of torch's sight
        y.sum().backward()  # blame
    """
    status, _, err = run(script(body), "cpu")
    assert (status, first_finding(err)) == (1, "untraced-nan")


def test_a_loop_with_no_backward_pass_does_not_pile_up_its_batches(run, script, monkeypatch):
    monkeypatch.setattr(step_tape, "_MOST_PINNED_BYTES", 50_000)
    body = """
        import weakref
        held = []
        for _ in range(200):
            batch = torch.frombuffer(bytearray(4000), dtype=torch.float32)
            held.append(weakref.ref(batch.untyped_storage()))
            batch.sum()
        print(sum(storage() is not None for storage in held))
    """
    status, out, _ = run(script(body), "cpu")
    assert status == 0
    assert int(out) < 30


@pytest.mark.parametrize(("ending", "status", "err"), [("", 0, ""), ("exit(7)", 7, ""), ("exit('no')", 1, "no\n")])
def test_passes_on_arguments_and_the_exit_status(ending, status, err, run, script, monkeypatch, tmp_path):
    path = script(f"from sys import argv, exit\nprint(__name__, argv[1:])\n{ending}", setup="")
    arguments = ["-m", "x", "--", "--help", "--save-inputs"]
    expected = (status, f"__main__ {arguments}\n", err)
    assert run(path, *arguments) == expected
    monkeypatch.chdir(tmp_path)
    assert run("-m", "train", *arguments) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["-m"], "name a script"),
        (["missing.py"], "cannot open missing.py"),
        (["missing.ipynb"], "a notebook is no script"),
        (["-m", "missing_module"], "no module named missing_module"),
        (["--save-inputs", "missing/x.pt", __file__], "no such folder"),
        (["--save-replay", ".", __file__], "is a folder"),
        (["--pdb", __file__], "--pdb goes with --replay"),
        (["--replay", "step.pt", __file__], "takes no script"),
        (["--replay", "missing.pt"], "cannot open missing.pt"),
        (["--replay", __file__], "is not a file that --save-replay wrote"),
    ],
)
def test_bad_usage_exits_2(arguments, message, run, capsys):
    with pytest.raises(SystemExit) as stop:
        run(*arguments)
    assert stop.value.code == 2
    assert message in capsys.readouterr().err


def test_the_script_sets_up_its_environment_before_torch_is_imported(script, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    body = """
        import os, sys
        assert "torch" not in sys.modules
        os.environ["OMP_NUM_THREADS"] = "1"
        import torch
        print(torch.get_num_threads())
        loader = torch.utils.data.DataLoader(torch.zeros(4, 2), batch_size=2, num_workers=1)
        for batch in loader:
            batch.requires_grad_().sqrt().sum().backward()  # blame
    """
    done = subprocess.run([sys.executable, "-m", "numlint", "run", script(body, "")], capture_output=True, text=True)
    assert (done.returncode, done.stdout, first_finding(done.stderr)) == (1, "1\n", "root-at-zero")


WRAPPERS = {
    "DDP": "nn.parallel.DistributedDataParallel(model)",
    "FSDP": "fully_shard(model, mesh=init_device_mesh('cpu', (2,)))",
}


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_under_torchrun_the_report_names_the_guilty_rank(wrapper, script):
    if "fully_shard" in wrapper and not hasattr(torch.cpu.Stream, "record_event"):
        pytest.skip("this torch has no FSDP for the CPU")
    body = f"""
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard
        torch.distributed.init_process_group("gloo")
        rank = torch.distributed.get_rank()
        parallel = {wrapper}
        optimizer = torch.optim.Adam(model.parameters())
        for step, batch in enumerate(data):
            optimizer.zero_grad()
            error = parallel(batch).square().mean() * ((rank, step) != (1, 3))
            error.sqrt().backward()  # blame
            optimizer.step()
            sys.stdout.write(str(step))
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, *launcher, "-m", "numlint", "run", script(body), "cpu"]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "GLOO_SOCKET_IFNAME": loopback}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=240)
    guilty = done.stderr[done.stderr.index("error[root-at-zero]") :]
    assert (done.returncode, sorted(done.stdout), first_finding(guilty)) == (1, list("001122"), "root-at-zero")
    assert re.search(r"in the backward pass on rank (\d)", guilty)[1] == "1"
    assert done.stderr.count("error[root-at-zero]") == 1
