"""`numlint.probe`: search for legal inputs that make a real function or module give NaN or Inf."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from numlint.evidence.vocabulary import suggests, words_of
from numlint.ir.hints import Hint, Role
from numlint.live.batches import Arguments, ways_to_call
from numlint.live.child import can_fork, in_child
from numlint.live.findings import LiveFinding, LiveReport, findings_of
from numlint.live.half import only_too_large, within_half_range
from numlint.live.inputs import DISCRETE, ProbeInput, Range, infer_input, label_input, named_role
from numlint.live.labels import ignored_labels
from numlint.live.sites import calling_site
from numlint.live.snapshot import RestoreError
from numlint.live.supported import require_supported_torch
from numlint.live.survey import survey
from numlint.live.trace import Trace
from numlint.live.tracker import Harm
from numlint.live.trials import Subject
from numlint.live.variants import candidates
from numlint.policy.silencer import Silencer
from numlint.report.plain import counted

# The budget is work, not time, so that the same call always gives the same report.
_WORK = 3_000_000_000
_FEWEST_TRIALS, _MOST_TRIALS = 48, 600
_LOOKS_AT_ONE_FAILURE = 6  # trials that fail in the same way seldom have different causes
_EXAMPLE_FAILED = "numlint.probe: this was raised on the example inputs, which must work"
# These say nothing about the input, and end the search.
_FATAL = (RestoreError, torch.OutOfMemoryError, getattr(torch, "AcceleratorError", torch.OutOfMemoryError))


class ProbeReport(LiveReport):
    def __init__(self, inputs: Sequence[ProbeInput], traced: bool) -> None:
        self.roles = {item.name: (item.domain.role.noun, item.domain.low, item.domain.high) for item in inputs}
        self.traced = traced
        self.trials = 1
        self.refused = 0  # trials in which the callable raised
        self._findings: dict[tuple[str, int, bool], LiveFinding] = {}  # by line, and whether silenced

    def _seen(self) -> list[LiveFinding]:
        """Those with the mildest witness first, and for one witness the cause first."""
        return list(self._findings.values())

    def add(self, finding: LiveFinding) -> None:
        self._findings.setdefault((finding.path, finding.line, bool(finding.silenced_by)), finding)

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
    of runs, which is otherwise chosen from the cost of one. A batch that is a mapping is passed as one
    argument or as keywords, whichever `function` takes. What `function` can reach is left as it was.
    """
    require_supported_torch()
    if not callable(function):
        raise TypeError(f"probe needs a function or a module, not {type(function).__name__}")
    if trials is not None and trials < 1:
        raise ValueError(f"trials must be at least 1, not {trials}")
    caller = calling_site().position
    refusals = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns about the odd inputs, hundreds of times
        for arguments in ways_to_call(function, Arguments(args, kwargs)):
            subject = Subject(function, arguments, caller)
            work = partial(_probe, subject, ranges or {}, trials)
            try:
                return work() if subject.sandbox.snapshot.exact or not can_fork() else in_child(work)
            except Exception as error:
                if _EXAMPLE_FAILED not in getattr(error, "__notes__", ()):
                    raise
                refusals.append(error)
    raise refusals[0]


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


def _probe(subject: Subject, ranges: Mapping[str, Range], trials: int | None) -> ProbeReport:
    with subject.sandbox.trials():
        try:
            subject.screen(subject.examples)
        except Exception as error:
            error.add_note(_EXAMPLE_FAILED)
            raise
        _check_ranges(subject, ranges)
        has_parameters = bool(subject.parameters)
        trace = Trace(subject)
        inputs = _inputs(subject, trace, ranges)
        if not has_parameters:
            _choose_gradients(subject, inputs)
        report = ProbeReport(inputs, trace.available)
        harms = subject.examine(subject.examples)
        budget = trials or min(max(_WORK // max(1, subject.sandbox.work), _FEWEST_TRIALS), _MOST_TRIALS)
        silencer = Silencer()
        for finding in _findings(subject, subject.examples, harms, silencer, "seen with the example inputs"):
            report.add(finding)
        if not report.findings:
            _search(subject, inputs, trace, budget - 1, ranges, report, silencer)
    report.notice = silencer.notice
    return report


def _check_ranges(subject: Subject, ranges: Mapping[str, Range]) -> None:
    for name, stated in ranges.items():
        if name not in subject.names:
            raise ValueError(f"ranges names {name!r}, but the tensor arguments are {subject.names}")
        if not isinstance(stated, Sequence) or len(stated) != 2 or not stated[0] <= stated[1]:
            raise ValueError(f"the range of {name!r} must be (lowest, highest), not {stated!r}")
        example = subject.examples[subject.names.index(name)]
        if ((example < stated[0]) | (example > stated[1])).any():
            raise ValueError(f"the example of {name!r} is outside its stated range {stated!r}")


def _inputs(subject: Subject, trace: Trace, ranges: Mapping[str, Range]) -> list[ProbeInput]:
    varied = any(x.is_floating_point() and x.numel() and bool(x.min() < x.max()) for x in subject.examples)
    ordinary = survey(subject, subject.examples)
    has_half_layers = ordinary.multiplies_in_half and subject.has_weights
    inputs = []
    for index, (name, example) in enumerate(zip(subject.names, subject.examples, strict=True)):
        marks = trace.marks(index)
        if name in ranges:
            inputs.append(infer_input(name, example, marks, ranges[name], varied))
        elif named_role(name) is not Role.MASK and (ignored := ignored_labels(subject, index, ordinary)):
            inputs.append(label_input(name, example, marks | ignored))
        else:
            item = infer_input(name, example, marks, None, varied)
            inputs.append(within_half_range(item) if has_half_layers else item)
    return inputs


def _choose_gradients(subject: Subject, inputs: Sequence[ProbeInput]) -> None:
    """Where nothing at all needs a gradient, the callable is a loss or a layer whose inputs would in training."""
    if any(subject.differentiable) or not torch.is_grad_enabled():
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
    """Whether an argument's name says that nothing trains it. An observed value is data too."""
    return suggests(name, Hint.TARGET) or "observed" in words_of(name)


def _search(
    subject: Subject,
    inputs: Sequence[ProbeInput],
    trace: Trace,
    budget: int,
    ranges: Mapping[str, Range],
    report: ProbeReport,
    silencer: Silencer,
) -> None:
    looks: Counter[object] = Counter()
    for values in candidates(subject, inputs, trace, budget):
        report.trials += 1
        failure: object
        try:
            failure = subject.screen(values)
        except _FATAL:
            raise
        except Exception as error:  # the callable's own checks say which inputs are legal
            report.refused += 1
            failure = type(error), str(error)[:30]
        # An overflow in float16 can spoil a result and leave it finite, which screening does not see.
        failure = failure or (subject.sandbox.overflowed_half and "half")
        if not failure or looks[failure] >= _LOOKS_AT_ONE_FAILURE:
            continue
        harms = subject.examine(values)
        # A range that the user has stated is no guess of numlint's, so any value in it is as good as the example.
        named = zip(subject.names, values, subject.examples, strict=True)
        vouched = [value if name in ranges else example for name, value, example in named]
        if subject.has_weights and only_too_large(harms, values, vouched):
            continue
        findings = _findings(subject, values, harms, silencer, "confirmed")
        for finding in findings:
            report.add(finding)
        # A silenced failure stays in the code for good, so it must not use up the looks at one that resembles it.
        if not (findings and all(finding.silenced_by for finding in findings)):
            looks[failure] += 1


def _findings(
    subject: Subject, values: Sequence[Tensor], harms: Sequence[Harm], silencer: Silencer, verdict: str
) -> list[LiveFinding]:
    witness = {name: value.detach().clone() for name, value in zip(subject.names, values, strict=True)}
    where = f" on {values[0].device}" if values else ""
    return [finding.with_witness(witness, verdict + where) for finding in findings_of(harms, silencer)]
