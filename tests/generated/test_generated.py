"""numlint survives a seeded slice of generated programs, and each check notices a claim that is wrong."""

import inspect
import math
import sys

import pytest

from numlint.model.finding import Options
from numlint.rule.registry import all_rules

from .. import support
from . import report
from .campaign import OPTIONS, campaign, examine
from .catalogue import parts
from .check_cache import check_cache
from .check_fixes import check_fix
from .check_proofs import check_proof
from .check_ranges import RESULT, check_ranges, claimed_ranges
from .choices import DIMENSIONS, TABLES, choose, options, simplest
from .compose import generate
from .inputs import Trial
from .program import CALLER, MAIN, SIBLING, Program, write_files
from .running import run_trial
from .sweep import STAGES, forced_options

SEED, COUNT = 0, 40
SIMPLEST = {dimension: simplest(dimension) for dimension in DIMENSIONS}


def program(body, targets=("f",)):
    header = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
    return Program(header + inspect.cleandoc(body) + "\n", targets=targets)


def test_a_seeded_slice_shows_no_violation():
    results = list(campaign(SEED, range(COUNT)))
    assert report.share(results) >= 0.2, report.counts(results)
    if failures := [report.problems_of(result) for result in results if result.violations]:
        pytest.fail("\n".join(failures), pytrace=False)
    assert sum(len(result.unchecked) for result in results) <= COUNT // 20, report.causes(results)


@pytest.mark.parametrize("stage", STAGES)
def test_a_sample_of_the_sweep_shows_no_violation(stage):
    results = list(campaign(SEED, range(8), stage=stage))
    assert [report.problems_of(result) for result in results if result.violations] == []
    for result, forced in zip(results, forced_options(SEED, stage), strict=False):
        assert all(option in (None, result.program.choices[name]) for name, option in forced.items())


@pytest.mark.parametrize(
    "choices",
    [
        {"hazard": "memory that misses a tie", "consumer": "yielded", "shape": "module"},
        {"hazard": "list of positions", "consumer": "passed on"},
    ],
)
def test_a_rare_combination_is_confirmed_without_a_violation(choices):
    result = examine(generate(SEED, 0, **SIMPLEST | choices))
    assert (result.confirmed, result.problems) == (1, [])


def test_the_sweep_forces_every_exotic_part():
    forced = {choice for stage in STAGES for each in forced_options(SEED, stage) for choice in each.items()}
    assert forced >= {(dimension, option) for dimension in TABLES for option in options(dimension)[1]}


def test_a_program_depends_only_on_its_seed_and_index():
    forward = [generate(1, index) for index in range(20)]
    assert forward == [generate(1, index) for index in reversed(range(20))][::-1]
    assert forward != [generate(2, index) for index in range(20)]


@pytest.mark.parametrize("dimension", DIMENSIONS)
def test_every_option_gives_a_program_that_runs(dimension):
    base = SIMPLEST | {"guard": "checking helper", "split": "every step"}
    for option in dict.fromkeys(sum(options(dimension), ())):
        choices = base | {dimension: option}
        if suitable := parts("sources")[choices["source"]].get("hazards"):
            choices |= {"hazard": suitable.split("\n")[0], "guard": "none"}
        if dimension == "hazard" or option == "scaled softmax":  # some of these are bad on any input
            choices["guard"] = "none"
        made = generate(SEED, 0, **choices)
        for target in made.targets:
            assert run_trial(made, target, made.parameters(target), Trial()).error is None, made.text


@pytest.mark.parametrize(
    ("apart", "file", "sign"),
    [("caller", CALLER, "def outer("), ("base class", SIBLING, "class Parent"), ("constants", SIBLING, "CONSTANT_")],
)
def test_code_that_is_set_apart_lies_in_another_file_and_runs_alike(apart, file, sign):
    indices = [index for index in range(400) if choose(SEED, index)["apart"] == apart]
    assert any(sign in generate(SEED, index).files.get(file, "") for index in indices)
    for index in indices:
        split, whole = generate(SEED, index), generate(SEED, index, apart="nothing")
        for target in whole.targets:
            one, other = (run_trial(made, target, made.parameters(target), Trial()) for made in (split, whole))
            assert type(one.error) is type(other.error), split.files
            assert repr(one.values.get("result")) == repr(other.values.get("result")), split.files


def test_the_hazards_cover_every_rule():
    texts = [generate(SEED, 0, **SIMPLEST | {"hazard": name}).text for name in parts("hazards")]
    assert {finding.rule for text in texts for finding in support.findings(text, strict=True)} == {
        name for name, rule in all_rules().items() if not rule.calls
    }  # a training loop is no formula


MASKED_MEAN = """
    def f(x, mask):
        count = mask.sum()
        mean = (x * mask).sum() / count
        return mean
"""
LEARNED_LOG = """
    class Loss(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 3)

        def forward(self, raw):
            logits = self.fc(raw)
            return torch.log(torch.sigmoid(logits))
"""
DISTANCE = """
    def f(prediction, target):
        distance = ((prediction - target) ** 2).sum(-1).sqrt()
        return distance
"""


@pytest.mark.parametrize(
    ("body", "old", "new", "kind"),
    [
        (MASKED_MEAN, "", "", None),
        (MASKED_MEAN, "mask.sum()", "mask.sum().clamp(min=1)", "proof: the real call stays finite"),
        (MASKED_MEAN, "mask.sum()", "mask.sum(); assert count > 0", "proof: the real call raises"),
        (MASKED_MEAN, "mask.sum()", "1; x = x * mask / mask.sum()", "proof: born on another line"),
        (MASKED_MEAN, "return mean", "return mean.nan_to_num()", "proof: the effect is not the one claimed"),
        (MASKED_MEAN, "return mean", "return mean.detach().nan_to_num()", "proof: the bad value never gets out"),
        (DISTANCE, "", "", None),
        (DISTANCE, "return distance", "return distance.detach()", "proof: the real call stays finite"),
        (LEARNED_LOG, "", "", None),
        (LEARNED_LOG, "self.fc(raw)", "self.fc(raw).tanh()", "proof: the real call stays finite"),
    ],
)
def test_a_proof_that_is_about_other_code_is_noticed(tmp_path, body, old, new, kind):
    proved, real = program(body), program(body.replace(old, new))
    [finding] = support.confirmed(proved.text, tmp_path / MAIN, **OPTIONS)
    write_files(tmp_path, real.files)
    problem = check_proof(real, tmp_path / MAIN, finding)
    assert (problem and problem.kind) == kind


LOG_COMPLEMENT = """
    def f(logits: torch.FloatTensor, record):
        record("first")
        record(torch.rand(1))
        out = torch.log(1 - torch.sigmoid(logits))
        return out
"""
LOGARITHM = "torch.log(1 - torch.sigmoid(logits))"


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (LOGARITHM, "F.logsigmoid(-logits)", None),
        (LOGARITHM, "torch.log((1 - torch.sigmoid(logits)).clamp(min=1e-4))", "fix: a value changes"),
        (LOGARITHM, "-G.softplus(logits)", "fix: the new code raises"),
        ("return out", "return out.double()", "fix: a dtype or shape changes"),
        ("return out", "return 2 * out - out.detach()", "fix: a gradient changes"),
        ('record("first")', 'record("second")', "fix: a side effect changes"),
        ("return out", "torch.rand(1); return out", "fix: a side effect changes"),
        ("return out", "logits.data.zero_(); return out", "fix: a side effect changes"),
    ],
)
def test_a_fix_that_changes_more_than_rounding_is_noticed(old, new, kind):
    before = program(LOG_COMPLEMENT)
    problem = check_fix(before, before.text.replace(old, new))
    assert (problem and problem.kind) == kind


@pytest.mark.parametrize(
    "change",
    [
        "with contextlib.ExitStack() as stack: stack.callback(shift, step)",
        "torch.as_tensor(step).float().add_(1)",
        "twin = itself(step); twin += 1",
        "twin = itself(step); step += 1; step = twin",
        "for each in [itself(step)]: each += 1",
        "SHARED['k'] = step; SHARED['k'] += 1",
        "box = Box(); box.held = step; step = box.held",
        "box = Box(); box['k'] = step; step = box['k']",
        "step.__isub__(2)",
        "lower = step.sub_; lower(2)",
        "step.numpy()[:] -= 2",
        "torch.broadcast_tensors(x, step)[1].sub_(2)",
        "step = step.view(torch.int32)",
        "row = [step]; twin = row; twin.append(step - 2); step = row[-1]",
        "row = [step, step - 2]; del row[0]; step = row[0]",
        "table = {'t': step}; table['t'] = step - 2; step = dict(**table)['t']",
        "table = {'t': step}; table['t'] = step - 2; step = table['T'.lower()]",
        "while (step := -step.abs() - 1).sum() > 0: step = step.abs()",
        "with contextlib.suppress(ValueError): step = step - 2; int('one'); step = step.abs()",
        "for _ in range(3): step, started = step + 1 if started else step, True",
    ],
)
def test_a_range_holds_after_a_change_that_is_easy_to_miss(change):
    made = program(f"""
        import contextlib
        def shift(t):
            t += 1
        def itself(t):
            return t
        SHARED = dict()
        class Box(dict):
            @property
            def held(self):
                return self["k"]
            @held.setter
            def held(self, t):
                self["k"] = t
            def __setitem__(self, key, t):
                super().__setitem__(key, t + 1)
        def f(x):
            step, started = x.detach().sigmoid(), False
            {change}
            return step * 2
    """)
    assert check_ranges(made, "f", claimed_ranges(made, support.NOWHERE, Options(), "f")) is None


def test_a_range_that_is_too_narrow_is_noticed():
    made = program("""
        def f(x):
            step = x.sigmoid()
            return step * 2
    """)
    ranges = claimed_ranges(made, support.NOWHERE, Options(), "f")
    assert check_ranges(made, "f", ranges) is None
    bounded = [key for key, (_, high) in ranges.items() if high < math.inf]
    assert RESULT in bounded and len(bounded) == 4  # both operations, and the name between them
    for key in bounded:
        assert check_ranges(made, "f", ranges | {key: (0.0, 0.9)}) is not None


# The command, with a cache whose entries outlive the text that they were made for.
FORGETFUL = """
from numlint.cli import main
from numlint.runner.cache import Cache

get, put = Cache.get, Cache.put
Cache.get = lambda self, slot, key=(): get(self, slot)
Cache.put = lambda self, slot, value, key=(): put(self, slot, value)
main()
"""


def test_a_stale_cache_entry_is_noticed(tmp_path):
    hazard, safe = program(MASKED_MEAN), program(MASKED_MEAN.replace("mask.sum()", "mask.sum().clamp(min=1)"))
    edits = {"edited": (hazard.files, safe.files), "unchanged": (hazard.files, hazard.files)}
    stale = check_cache(edits, tmp_path, confirm=False, command=(sys.executable, "-c", FORGETFUL))
    assert list(stale) == ["edited"]
