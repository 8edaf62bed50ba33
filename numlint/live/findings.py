"""What the live checks hand back, and how it prints."""

from __future__ import annotations

import linecache
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from numlint.live.aten import tensors_in
from numlint.live.explain import ADVICE, EFFECTS, operation_of, rule_and_message
from numlint.live.sites import module_path, source_span
from numlint.live.tensors import has_storage, unobserved
from numlint.live.tracker import Harm
from numlint.model.finding import Finding, Level, Note, Span
from numlint.report.plain import counted
from numlint.report.text import render_finding
from numlint.witness.printing import dtype_name, format_number, format_tensor

_MOST_OPERANDS = 6


@dataclass(frozen=True)
class Operand:
    """The range and the smallest magnitude are those of the finite elements, and None when there are none."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    low: float | None
    high: float | None
    zeros: int
    smallest: float | None  # magnitude that is not 0
    nans: int
    infinities: int

    @classmethod
    def of(cls, name: str, tensor: Tensor) -> Operand:
        values = tensor.abs() if tensor.is_complex() else _comparable(tensor)
        finite = values[values.isfinite()]
        magnitudes = finite[finite != 0].abs()
        low, high = (end.item() for end in finite.aminmax()) if len(finite) else (None, None)
        smallest = magnitudes.min().item() if len(magnitudes) else None
        zeros, nans, infinities = len(finite) - len(magnitudes), int(values.isnan().sum()), int(values.isinf().sum())
        return cls(name, tensor.dtype, tuple(tensor.shape), low, high, zeros, smallest, nans, infinities)

    def __str__(self) -> str:
        dtype = self.dtype.to_real() if self.dtype.is_complex else self.dtype
        facts = [f"{dtype_name(self.dtype)} {list(self.shape)}"]
        if self.low is not None and self.high is not None:
            facts.append(f"from {format_number(self.low, dtype)} to {format_number(self.high, dtype)}")
            facts.append(counted(self.zeros, "exact zero"))
        if self.smallest is not None:
            facts.append(f"smallest non-zero magnitude {format_number(self.smallest, dtype)}")
        facts += [f"{count} {what}" for count, what in ((self.nans, "NaN"), (self.infinities, "Inf")) if count]
        return f"{self.name}: {', '.join(facts)}"


@dataclass(frozen=True, repr=False, eq=False)
class LiveFinding:
    rule: str
    message: str
    path: str
    span: Span
    phase: Literal["forward", "backward"]
    operation: str
    module: str  # its path in the model
    effect: str
    operands: tuple[Operand, ...]
    inputs: Mapping[str, Any]  # the failing operator's arguments
    operator: str  # such as "aten.div.Tensor". In a backward pass, the step of the gradient's formula that failed.
    context: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()
    witness: Mapping[str, Tensor] = field(default_factory=dict)  # from `probe`: the callable's tensor arguments

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def advice(self) -> str:
        from numlint.rule.registry import all_rules

        return ADVICE.get(self.rule) or all_rules()[self.rule].advice

    def render(self, *, colour: bool = False, level: Level = "error") -> str:
        evidence = [self.effect, *(f"with {name} = {format_tensor(t)}" for name, t in self.witness.items())]
        evidence += [*self.context, *(f"operand {operand}" for operand in self.operands)]
        finding = Finding(self.rule, _shortened(self.path), self.span, self.message, self.advice, notes=self.notes)
        return render_finding(finding, linecache.getlines(self.path), colour=colour, evidence=evidence, level=level)

    def __repr__(self) -> str:
        return self.render()


class LiveReport(ABC):
    @property
    @abstractmethod
    def findings(self) -> list[LiveFinding]:
        """The cause first."""

    def summary(self) -> str:
        return f"{counted(len(self.findings), 'finding')}." if self.findings else "No findings."

    def __repr__(self) -> str:
        return "\n\n".join([*map(repr, self.findings), self.summary()])


def findings_of(harms: Iterable[Harm]) -> list[LiveFinding]:
    """One for each line: what follows on the same line is the same mistake."""
    by_line: dict[tuple[str, int], LiveFinding] = {}
    with unobserved():
        for harm in harms:
            path, span = source_span(harm.origin.site.position)
            if (path, span.line) not in by_line:
                by_line[path, span.line] = _finding(harm, path, span)
    return list(by_line.values())


def _finding(harm: Harm, path: str, span: Span) -> LiveFinding:
    origin, site = harm.origin, harm.origin.site
    backward = site.node is not None or (origin.kind in ("remote", "untraced") and harm.sink == "gradient")
    phase: Literal["forward", "backward"] = "backward" if backward else "forward"
    operator = str(origin.operator.overload) if origin.operator else ""
    module = module_path(site.modules)
    context = [f"in module {module}"] if module else []
    if site.library:
        library, inner = source_span(site.library)
        context.append(f"inside {library}:{inner.line}")
    if site.node and origin.kind == "computed":
        context.append(f"in {site.node}, at {operator}")
    causes = [source_span(cause.site.position) for cause in origin.causes[:1]]
    notes = [Note(at, "the bad operand starts here") for file, at in causes if file == path and at.line != span.line]
    operands = [Operand.of(name, tensor) for name, tensor in _named_tensors(origin.arguments)]
    operands[_MOST_OPERANDS:] = [operand for operand in operands[_MOST_OPERANDS:] if operand.nans or operand.infinities]
    return LiveFinding(
        *rule_and_message(harm),
        path,
        span,
        phase,
        operation_of(origin),
        module,
        f"in the {phase} pass{_on_rank()}; it {EFFECTS[harm.sink]}",
        tuple(operands),
        origin.arguments,
        operator,
        tuple(context),
        tuple(notes),
    )


def _comparable(tensor: Tensor) -> Tensor:
    """Torch has few kernels for bool and the 8-bit floats."""
    if tensor.itemsize > 1:
        return tensor
    return tensor.float() if tensor.is_floating_point() else tensor.int()


def _named_tensors(arguments: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for name, value in arguments.items():
        label = "input" if name == "self" else name
        for index, tensor in enumerate(filter(has_storage, tensors_in(value))):
            yield label if isinstance(value, Tensor) else f"{label}[{index}]", tensor


def rank() -> int | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    return int(os.environ["RANK"]) if os.environ.get("RANK", "").isdigit() else None


def _on_rank() -> str:
    return "" if rank() is None else f" on rank {rank()}"


def _shortened(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)
