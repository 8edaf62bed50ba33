import pytest
import torch

from numlint.confirm.session import resolve_device
from numlint.evidence.singular import RAISES
from numlint.report.repro import CALLS_REAL_CODE
from numlint.witness.printing import format_tensor

from ..programs import PROGRAMS
from ..support import confirmed, source
from .marked import confirmed_programs

MASKED_MEAN = source("f = lambda loss, mask: (loss * mask).sum() / mask.sum()")


def outcome(body, **options):
    [finding] = confirmed(source(body), **options)
    return finding.outcome


def test_nearly_every_marked_program_is_confirmed_and_none_is_hidden():
    outcomes = [finding.outcome for _, finding in confirmed_programs(PROGRAMS, "cpu")]
    verdicts = [each.verdict for each in outcomes if each.reason != RAISES]  # an exception is never a proof
    assert "not-reproduced" not in verdicts
    assert verdicts.count("confirmed") >= 0.9 * len(verdicts)


def test_the_witness_uses_the_functions_own_names_and_lists_the_precisions():
    [finding] = confirmed(MASKED_MEAN)
    proof = finding.outcome.proof
    assert proof.inputs == (("mask", "all 0 (shape 3x3)"),)
    assert (proof.device, proof.effect, proof.assumptions) == ("cpu", "NaN in the result", ())
    assert proof.fails_in == ("float32", "float16", "bfloat16")


def test_a_finite_loss_with_a_nan_gradient_is_told_apart():
    proof = outcome("f = lambda x: torch.nan_to_num(x / x.abs().sum())").proof
    assert (proof.phase, proof.effect) == ("gradient", "NaN in the gradient of x")


def test_a_guard_that_the_static_pass_misses_stops_the_search():
    verdict = outcome("""
        def f(loss, mask):
            if torch.logsumexp(mask.flatten() * 50, 0) < 10:
                return loss.sum()
            return loss.sum() / mask.sum()
        """).verdict
    assert verdict == "not-reproduced"


@pytest.mark.parametrize("use", ["probs.log()", "(-probs).log1p()", "(1 - probs).log()"])
def test_setting_an_unknown_result_to_the_bad_value_proves_nothing(use):
    result = outcome(f"""
        def f(model, x):
            probs = model(x)
            return {use}
        """)
    assert result.verdict == "not-run"
    assert "model(x)" in result.reason


def test_making_an_unnamed_unknown_result_huge_proves_nothing():
    result = outcome("""
        def f(model, x):
            mass = model(x).exp()
            return mass / mass.sum()
        """)
    assert result.verdict == "not-run"


def test_an_overflow_does_not_prove_a_negative_base():
    result = outcome("""
        def f(x: torch.Tensor, weights: torch.Tensor):
            return F.lp_pool1d(x.abs() + 1, 1, 1) ** weights
        """)
    assert result.verdict != "confirmed"


def test_an_assumption_is_listed():
    proof = outcome("f = lambda model, x: model(x).sigmoid().log()").proof
    assert proof.assumptions == ("`model(x)` can return any value",)


def test_gradients_lead_to_a_singular_point_that_is_not_at_zero():
    assert outcome("f = lambda x: torch.div(1, x.sum() - 4.25)", strict=True).verdict == "confirmed"


AUTOCAST = """
    def f(x, w):
        with torch.autocast("cuda", dtype=torch.float16):
            return torch.log(torch.sigmoid(x @ w))
    """


def test_the_cpu_says_that_it_imitated_cuda_autocast():
    [assumption] = outcome(AUTOCAST).proof.assumptions
    assert "this ran on the CPU" in assumption


@pytest.mark.parametrize(
    "costly",
    [
        "torch.zeros(10**12)",
        "torch.ones(3) * 9**9**9",
        "torch.tensor(list(range(10**9)))",
        "torch.arange(0, 1, 1e-12)",
        "x.repeat(10**6, 10**6)",
        "torch.tensor([1.0] * 10**10)",
        "F.one_hot(torch.tensor([10**11]))",
        "nn.Linear(10**6, 10**6)(x)",
    ],
)
def test_costly_source_is_not_run(costly):
    result = outcome(f"f = lambda x, mask: ({costly}).sum() / mask.sum()")
    assert result.verdict == "not-run" or CALLS_REAL_CODE not in result.proof.script


def test_nothing_outside_the_table_is_called(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch, "load", lambda *_: pytest.fail("torch.load was called"))
    result = outcome("""
        def f(probs):
            torch.save(probs, "written.pt")
            return probs.log() * torch.load("weights.pt")
        """)
    assert result.verdict == "confirmed"
    assert not list(tmp_path.iterdir())


def test_no_tensor_is_made_without_a_device(sample):
    texts = sample([program.text for program in PROGRAMS if program.expected], 7)
    expected = [confirmed(text) for text in texts]
    with torch.device("meta"):
        assert [confirmed(text) for text in texts] == expected


def test_small_values_cannot_be_mistaken_for_zero():
    assert (
        format_tensor(torch.tensor([2e-5, 1e-42, 0.0, 1 - 2**-24])) == "[2.0e-05, 1.0e-42 (subnormal), 0, 0.99999994]"
    )


def test_asking_for_a_gpu_that_is_not_there_is_an_error():
    with pytest.raises(ValueError, match="GPU"):
        resolve_device("cuda:99")


def test_auto_leaves_a_full_gpu_alone(monkeypatch):
    def refuse(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", refuse)
    assert resolve_device("auto") == ("cpu", "the GPU is busy or full, so confirmation ran on the CPU")


# "cpu:0" takes the path for a second device, with no GPU needed.
@pytest.mark.parametrize(("second", "stride"), [("cpu:0", 5), pytest.param("cuda:0", 1, marks=pytest.mark.gpu)])
def test_a_second_device_gives_the_cpus_verdicts_and_is_named(second, stride, sample):
    on_cpu, on_second = (
        [finding.outcome for _, finding in confirmed_programs(sample(PROGRAMS, stride), device)]
        for device in ("cpu", second)
    )
    assert [result.verdict for result in on_second] == [result.verdict for result in on_cpu]
    devices = [result.proof.device for result in on_second if result.proof]
    assert devices.count(second) >= 0.95 * len(devices)


@pytest.mark.gpu
def test_cuda_autocast_is_confirmed_on_a_gpu():
    proof = outcome(AUTOCAST, device="cuda:0").proof
    assert (proof.device, proof.dtype) == ("cuda:0", "float16")


@pytest.mark.gpu
def test_the_search_takes_little_gpu_memory():
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert confirmed(MASKED_MEAN, device=resolve_device("auto")[0])[0].outcome.proof.device == "cuda:0"
    assert torch.cuda.max_memory_allocated() - before < 2**20
