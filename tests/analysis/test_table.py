"""The operation table against torch's whole public API."""

import inspect
import math
from functools import cache
from pathlib import Path

import pytest
import torch

from numlint.ops.dtypes import FLOAT8S, FLOATS, SATURATING, rounded
from numlint.ops.layers import LAYERS
from numlint.ops.namesakes import NAMESAKES, ONLY_FUNCTIONS
from numlint.ops.operation import Family
from numlint.ops.table import OPERATIONS, UNWRITTEN, Op, canonical, keywords_for
from numlint.policy.neighbours import neighbours
from numlint.rule.registry import all_rules

from ..programs import sections
from ..support import findings, source
from . import torch_api

pytestmark = pytest.mark.filterwarnings("ignore")

CLAIMS = {
    name: title.partition(":")[0]
    for title, names in sections(Path(__file__).with_name("outside_the_table.txt"))
    for name in names.split()
}
NOT_IN_TORCH = {"len", "rearrange", "shape", "ndim"}  # a builtin, einops, and attributes
NEWER = {"_foreach_clone", "_foreach_mm"}  # than the oldest release that is supported
SECOND_ORDER = all_rules()["second-derivative-at-kink"]


def operation_of(dotted):
    return None if dotted in NAMESAKES else canonical(dotted.rpartition(".")[2])


@cache
def failures():
    """How each operation of torch's database fails at the edges, by its dotted name."""
    found = {}
    for dotted, entry in torch_api.database():
        name = dotted.rpartition(".")[2].removesuffix("_")
        if CLAIMS.get(name) != "unknown" and dotted not in NAMESAKES and canonical(name) not in UNWRITTEN:
            found.setdefault(dotted, set()).update(torch_api.failures(entry))
    return found


def test_every_public_name_is_in_the_table_or_outside_it_for_a_reason():
    unknown = {name.removesuffix("_") for _, name, _ in torch_api.functions() if canonical(name) is None}
    unknown |= set(torch_api.layers()) - LAYERS.keys()
    assert unknown - CLAIMS.keys() == set()
    assert [name for name in CLAIMS if canonical(name) or name in LAYERS] == []


def test_every_spelling_is_torchs_and_is_a_method_only_if_the_table_says_so():
    known = {name.removesuffix("_") for _, name, _ in torch_api.functions()} | NOT_IN_TORCH
    spellings = {name for op in OPERATIONS.values() for name in op.spellings}
    assert spellings - known - NEWER == set()
    lacking = {name for name in spellings if not any(hasattr(torch.Tensor, name + end) for end in ("", "_"))}
    assert {name for name in lacking if not name.startswith("_")} == ONLY_FUNCTIONS


def test_a_method_that_is_said_to_take_no_argument_takes_none():
    operations = [op for op in OPERATIONS.values() if op.takes_only_its_operand]
    methods = [name for op in operations for name in op.spellings if hasattr(torch.Tensor, name)]
    assert "inverse" in methods
    for name in methods:
        with pytest.raises((TypeError, RuntimeError), match=r"takes no arguments|was deprecated"):
            getattr(torch.eye(2), name)(torch.eye(2))


def agrees(params, theirs):
    """Whether each parameter that both have is in the same place."""
    pairs = [(param, name) for param, name in zip(params, theirs, strict=False) if param != "inplace"]
    return all(name in keywords_for(param) or name == "self" for param, name in pairs)


def test_signatures_are_torchs():
    different = {}
    for namespace, name, function in torch_api.functions():
        op, overloads = operation_of(f"{namespace}.{name}"), torch_api.signatures(function)
        if op is None or not overloads or name.startswith("_") or (namespace, op) == ("torch.Tensor", Op.where):
            continue
        if not any(agrees(op.params, theirs) for theirs in overloads):
            different[f"{namespace}.{name}"] = op.params, overloads[0]
    assert not different, str(different)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_torchs_parameters_and_passes_them_to_its_function(name):
    layer, kind = LAYERS[name], getattr(torch.nn, name)
    is_recurrent = issubclass(kind, torch.nn.RNNBase)  # their own constructors take `*args`
    theirs = list(inspect.signature(torch.nn.RNNBase if is_recurrent else kind).parameters)[is_recurrent:]
    assert list(layer.params) == theirs[: len(layer.params)]
    if layer.operation not in (None, Op.contiguous) and layer.params:
        overloads = torch_api.signatures(getattr(torch.nn.functional, layer.operation.name))
        assert any(set(layer.params) <= set(each) for each in overloads)


@pytest.mark.thorough
def test_aliases_are_torchs():
    different = []
    for dotted, entry in torch_api.database():
        op = operation_of(dotted)
        # Of two tensors, lowering makes the first two `maximum` and `minimum`. `inverse` has an entry of its own.
        if op in (None, Op.max, Op.min, Op.inv):
            continue
        aliases = [f"torch.{alias.name}" for alias in entry.aliases]
        different += [alias for alias in aliases if operation_of(alias) is not op]
    assert different == []


@pytest.mark.parametrize("op", [op for op in OPERATIONS.values() if op.aliases], ids=repr)
def test_an_alias_computes_what_its_operation_does(op):
    def results(name):
        _, _, function = torch_api.functions_named(name)[0]
        x, y = torch.tensor([[0.25, 0.5], [0.75, 1.5]]), torch.tensor([[2.0, 0.5], [0.125, 3.0]])
        special = {
            Op.logical_not: [x > 0.5],
            Op.transpose: [x, 0, 1],
            Op.movedim: [x, 0, 1],
            Op.mvlgamma: [x + 1, 2],
            Op.clamp: [x, 0.3, 0.7],
            Op.outer: [x[0], y[0]],
            Op.householder_product: [x, y[0]],
        }
        by_family = {Family.LOGIC: [x > 0.5, y > 1], Family.JOIN: [[x, y]], Family.BOUND: [x, y]}
        args = special.get(op) or by_family.get(op.family) or ([x, y] if "other" in op.params else [x])
        return torch.as_tensor(function(*args)).double()

    for alias in op.aliases.split():
        torch.testing.assert_close(results(alias), results(op.name), equal_nan=True, rtol=1e-5, atol=1e-6)


@pytest.mark.thorough
def test_what_is_listed_as_harmless_gives_no_nan_or_inf_at_the_edges():
    listed = {dotted: ways for dotted, ways in failures().items() if operation_of(dotted) is None}
    assert len(listed) > 100
    assert {dotted: ways for dotted, ways in listed.items() if ways & {"value", "gradient"}} == {}


@pytest.mark.thorough
def test_a_rule_covers_each_operation_that_fails_at_the_edges():
    covered = {op for rule in all_rules().values() if rule is not SECOND_ORDER for op in rule.operations}
    failing = {operation_of(dotted) for dotted, ways in failures().items() if ways & {"value", "gradient"}}
    assert len(failing) > 60
    assert failing - covered - {None} == set()


@pytest.mark.thorough
def test_the_table_has_each_second_derivative_that_is_the_first_to_fail():
    ways = {dotted: ways for dotted, ways in failures().items() if ways - {"raises"} == {"second derivative"}}
    assert Op.norm in map(operation_of, ways)
    assert [dotted for dotted in ways if operation_of(dotted) not in SECOND_ORDER.operations] == []


@pytest.mark.parametrize("op", [op for op in OPERATIONS.values() if op.singular and op is not Op.hypot], ids=repr)
def test_each_singular_point_fails_in_torch_and_is_reported(op):
    namespace, _, _ = torch_api.functions_named(op.name)[0]
    others = {Op.pow: "0.5", Op.polygamma: "1", Op.mvlgamma: "1"}.get(op, "y")
    count = 1 if op.family is Family.POINTWISE else min(len(op.params), 3)
    arguments = ", ".join("x" if position == op.critical else others for position in range(count))
    text = source(f"def f(x, y):\n    return {namespace}.{op.name}({arguments})")
    program = {}
    exec(text, program)
    for edge in op.singular:
        x = torch.tensor(edge, requires_grad=True)
        result = program["f"](x, torch.tensor(2.0))
        assert not result.isfinite() or not torch.autograd.grad(result, x)[0].isfinite()
    assert [finding.operation for finding in findings(text, strict=True)] == [op.name]


@pytest.mark.parametrize(
    ("op", "call"),
    [
        (Op.multinomial, lambda: torch.multinomial(torch.zeros(2), 1)),
        (Op.batch_norm, lambda: torch.nn.functional.batch_norm(torch.ones(1, 2), None, None, training=True)),
        (Op.instance_norm, lambda: torch.nn.functional.instance_norm(torch.ones(1, 2, 1))),
        (Op.gaussian_nll_loss, lambda: torch.nn.functional.gaussian_nll_loss(*[-torch.ones(1)] * 3)),
        (Op.solve, lambda: torch.linalg.solve(torch.zeros(2, 2), torch.ones(2))),
        *(
            (op, lambda op=op: getattr(torch.linalg, op.name)(torch.zeros(2, 2)))
            for op in (Op.cholesky, Op.inv, Op.lu_factor)
        ),
    ],
)
def test_what_refuses_its_singular_point_raises(op, call):
    assert op.refuses
    with pytest.raises((RuntimeError, ValueError)):
        call()


@pytest.mark.parametrize("name", FLOAT8S)
def test_float8_rounds_and_overflows_as_in_torch(name):
    dtype, limits = getattr(torch, name), FLOATS[name]
    assert (limits.tiny, limits.max) == (torch.finfo(dtype).tiny, torch.finfo(dtype).max)
    values = torch.logspace(-7, math.log10(limits.max), 200)
    assert [rounded(value, name) for value in values.tolist()] == values.to(dtype).tolist()
    beyond = torch.tensor(1e6).to(dtype).item()
    assert math.isinf(beyond) == limits.has_infinity
    assert not math.isfinite(beyond) or (name, beyond) == (SATURATING, limits.max)


def test_a_vanishing_epsilon_is_a_neighbour_of_the_divisions():
    assert "vanishing-epsilon" in neighbours("division-by-norm", "div")
    assert "division-by-norm" in neighbours("vanishing-epsilon", "normalize")
    assert "vanishing-epsilon" not in neighbours("root-at-zero", "pow")
