"""`numlint.probe`: search for legal inputs that make a real function or module give NaN or Inf."""

from __future__ import annotations

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from numlint.analysis.roles import words_of
from numlint.live.findings import LiveFinding, Report, findings_of
from numlint.live.inputs import DISCRETE, Input, Range, infer_input
from numlint.live.search import candidates
from numlint.live.supported import require_supported_torch
from numlint.live.trace import DEFAULT_IGNORE_INDEX, Trace
from numlint.live.trials import Subject
from numlint.report.plain import counted

# The budget is work, not time, so that the same call always gives the same report.
_WORK = 3_000_000_000
_FEWEST_TRIALS, _MOST_TRIALS = 48, 600
_LOOKS_AT_ONE_FAILURE = 6  # trials that fail in the same way seldom have different causes
_DEVICE_ERRORS = (torch.OutOfMemoryError, getattr(torch, "AcceleratorError", torch.OutOfMemoryError))
_TARGET_WORDS = frozenset(
    ["target", "targets", "label", "labels", "truth", "true", "gt", "observed", "reference", "ref"]
)


class ProbeReport(Report):
    def __init__(self, inputs: Sequence[Input], traced: bool) -> None:
        self.roles = {item.name: (item.domain.role.noun, item.domain.low, item.domain.high) for item in inputs}
        self.traced = traced
        self.trials = 1
        self.refused = 0  # trials in which the callable raised
        self._findings: dict[tuple[str, int], LiveFinding] = {}

    @property
    def findings(self) -> list[LiveFinding]:
        """Those with the mildest witness first, and for one witness the cause first."""
        return list(self._findings.values())

    def add(self, finding: LiveFinding) -> None:
        self._findings.setdefault((finding.path, finding.line), finding)

    def summary(self) -> str:
        refused = f" ({self.refused} raised an error)" if self.refused else ""
        lines = [f"{super().summary()[:-1]} in {counted(self.trials, 'trial')}{refused}."]
        lines += [f"  {name}: {noun}, from {low:g} to {high:g}" for name, (noun, low, high) in self.roles.items()]
        return "\n".join(lines if self.roles else [*lines, "  There were no tensor arguments to vary."])


def probe(
    function: Callable[..., Any],
    /,
    *args: Any,
    ranges: Mapping[str, Range] | None = None,
    trials: int | None = None,
    **kwargs: Any,
) -> ProbeReport:
    """Call `function` on legal but awkward inputs like the examples, and report where NaN or Inf begins.

    `ranges` gives the lowest and highest legal value of tensor arguments, by name. `trials` replaces the number
    of runs, which is otherwise chosen from the cost of one. Parameters, buffers, gradients, train mode and the
    random state are left as they were.
    """
    require_supported_torch()
    if not callable(function):
        raise TypeError(f"probe needs a function or a module, not {type(function).__name__}")
    if trials is not None and trials < 1:
        raise ValueError(f"trials must be at least 1, not {trials}")
    subject = Subject(function, args, kwargs)
    _check_ranges(subject, ranges or {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns about the odd inputs, hundreds of times
        try:
            subject.screen(subject.examples)
        except Exception as error:
            error.add_note("numlint.probe: this was raised on the example inputs, which must work")
            raise
        trace = Trace(subject)
        inputs = _inputs(subject, trace, ranges or {})
        _choose_gradients(subject, inputs)
        report = ProbeReport(inputs, trace.available)
        budget = trials or min(max(_WORK // max(1, subject.sandbox.work), _FEWEST_TRIALS), _MOST_TRIALS)
        _examine(subject, subject.examples, report, "seen with the example inputs")
        if not report.findings:
            _search(subject, inputs, trace, budget - 1, report)
    return report


def assert_finite(
    function: Callable[..., Any],
    /,
    *args: Any,
    ranges: Mapping[str, Range] | None = None,
    trials: int | None = None,
    **kwargs: Any,
) -> None:
    """`probe` for a test: raises AssertionError, with the report, if there is a finding."""
    __tracebackhide__ = True
    report = probe(function, *args, ranges=ranges, trials=trials, **kwargs)
    if report.findings:
        raise AssertionError(f"legal inputs give NaN or Inf\n\n{report}")


def _check_ranges(subject: Subject, ranges: Mapping[str, Range]) -> None:
    for name, stated in ranges.items():
        if name not in subject.names:
            raise ValueError(f"ranges names {name!r}, but the tensor arguments are {subject.names}")
        if not isinstance(stated, Sequence) or len(stated) != 2 or not stated[0] <= stated[1]:
            raise ValueError(f"the range of {name!r} must be (lowest, highest), not {stated!r}")
        example = subject.examples[subject.names.index(name)]
        if ((example < stated[0]) | (example > stated[1])).any():
            raise ValueError(f"the example of {name!r} is outside its stated range {stated!r}")


def _inputs(subject: Subject, trace: Trace, ranges: Mapping[str, Range]) -> list[Input]:
    varied = any(x.is_floating_point() and x.numel() and bool(x.min() < x.max()) for x in subject.examples)
    inputs = []
    for index, (name, example) in enumerate(zip(subject.names, subject.examples, strict=True)):
        marks = trace.marks(index)
        # Every cross-entropy ignores -100. That makes it a legal label only for code that means to use it.
        if not trace.compares(index, DEFAULT_IGNORE_INDEX) and not _mentions_ignoring(subject):
            marks.discard(DEFAULT_IGNORE_INDEX)
        inputs.append(infer_input(name, example, marks, ranges.get(name), varied))
    return inputs


def _mentions_ignoring(subject: Subject) -> bool:
    owner = subject.owner
    try:
        source = inspect.getsource(owner if inspect.isroutine(owner) else type(owner))
    except (OSError, TypeError):
        return False
    return "ignore_index" in source and not getattr(owner, "__module__", "").startswith("torch.")


def _choose_gradients(subject: Subject, inputs: Sequence[Input]) -> None:
    """Where nothing at all needs a gradient, the callable is a loss or a layer whose inputs would in training."""
    if any(subject.differentiable) or subject.sandbox.parameters or not torch.is_grad_enabled():
        return
    subject.differentiable = [
        example.is_floating_point() and item.domain.role not in DISCRETE and not _is_target(item.name)
        for item, example in zip(inputs, subject.examples, strict=True)
    ]
    try:
        subject.screen(subject.examples)
    except RuntimeError:  # it calls `numpy()`, or something else that has no gradient
        subject.differentiable = [False] * len(inputs)


def _is_target(name: str) -> bool:
    return not _TARGET_WORDS.isdisjoint(words_of(name))


def _search(subject: Subject, inputs: Sequence[Input], trace: Trace, budget: int, report: ProbeReport) -> None:
    looks: Counter[object] = Counter()
    for values in candidates(subject, inputs, trace, budget):
        report.trials += 1
        failure: object
        try:
            failure = subject.screen(values)
        except _DEVICE_ERRORS:
            raise
        except Exception as error:  # the callable's own checks say which inputs are legal
            report.refused += 1
            failure = type(error), str(error)[:30]
        # An overflow in float16 can spoil a result and leave it finite, which screening does not see.
        failure = failure or (subject.sandbox.overflowed_half and "half")
        looks[failure] += 1
        if failure and looks[failure] <= _LOOKS_AT_ONE_FAILURE:
            _examine(subject, values, report, "confirmed")


def _examine(subject: Subject, values: Sequence[Tensor], report: ProbeReport, verdict: str) -> None:
    witness = {name: value.detach().clone() for name, value in zip(subject.names, values, strict=True)}
    harms = subject.examine(values)
    for finding in findings_of(harms):
        where = [f"{value.device}" for value in values[:1]]
        report.add(replace(finding, witness=witness, effect=f"{' on '.join([verdict, *where])}: {finding.effect}"))
