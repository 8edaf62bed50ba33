"""What the live checks hand back, and how it prints."""

from __future__ import annotations

import linecache
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

import torch
from torch import Tensor

from numlint.live.aten import tensors_in
from numlint.live.explain import EFFECTS, diagnose, message_for, operation_of
from numlint.live.origins import NanOrigin
from numlint.live.ranks import on_rank
from numlint.live.sites import module_path, source_span
from numlint.live.surroundings import surroundings
from numlint.live.tensors import has_storage, unobserved
from numlint.live.tracker import Harm
from numlint.model.finding import Finding, Note, Outcome, Proof, Span
from numlint.model.listing import Listing
from numlint.policy.file_names import FileNames
from numlint.policy.scan import Flagged
from numlint.policy.selection import catalogue
from numlint.policy.silencer import Silencer
from numlint.report.entries import Entry
from numlint.report.plain import counted, printable
from numlint.report.text import render_entry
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


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LiveFinding(Finding):
    """A `Finding` that also holds the run's own objects. Renderers and filters read only the `Finding`."""

    phase: Literal["forward", "backward"]
    module: str  # its path in the model
    operands: tuple[Operand, ...]
    inputs: Mapping[str, Any]  # the failing operator's arguments
    operator: str  # such as "aten.div.Tensor". In a backward pass, the step of the gradient's formula that failed.
    witness: Mapping[str, Tensor] = field(default_factory=dict)  # from `probe`: the callable's tensor arguments
    silenced_by: str = ""  # "a comment", "the settings" or "the baseline"

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def effect(self) -> str:
        """Such as "in the forward pass; it reaches the loss"."""
        return self.outcome.observed[0]

    def with_witness(self, witness: Mapping[str, Tensor], verdict: str) -> LiveFinding:
        """The finding as `probe` reports it, with `verdict` before its effect."""
        printed = tuple((name, format_tensor(tensor)) for name, tensor in witness.items())
        effect, *details = self.outcome.observed
        observed = (f"{verdict}: {effect}", *(f"with {name} = {value}" for name, value in printed), *details)
        proof = self.outcome.proof and replace(self.outcome.proof, inputs=printed)
        return replace(self, witness=witness, outcome=replace(self.outcome, proof=proof, observed=observed))

    def entry(self, names: FileNames) -> Entry:
        """What every output format takes. It holds no tensor, so it can be kept for as long as a run lasts."""
        plain = Finding(**{each.name: getattr(self, each.name) for each in fields(Finding)})
        listing = Listing([line.rstrip("\r\n") for line in linecache.getlines(self.path)])
        return names.entry(plain, listing, surroundings(self.path, self.span).code)

    def silence_notice(self, names: FileNames) -> str:
        """A sentence that says what was silenced, since it may be the cause of a NaN that is reported later."""
        return printable(f"Silenced by {self.silenced_by}: {self.rule} at {names.shown(self.path)}:{self.line}.")

    def __repr__(self) -> str:
        return render_entry(self.entry(FileNames()))


class LiveReport(ABC):
    notice = ""  # what went unchecked or unread

    @abstractmethod
    def _seen(self) -> Sequence[LiveFinding]:
        """Every finding, silenced or not, the cause first."""

    @property
    def findings(self) -> list[LiveFinding]:
        """The cause first."""
        return [finding for finding in self._seen() if not finding.silenced_by]

    @property
    def silenced(self) -> list[LiveFinding]:
        """Those that a comment, the settings or the baseline keep out of `findings`."""
        return [finding for finding in self._seen() if finding.silenced_by]

    def summary(self) -> str:
        return f"{counted(len(self.findings), 'finding')}." if self.findings else "No findings."

    def __repr__(self) -> str:
        closing = [self.summary(), *(finding.silence_notice(FileNames()) for finding in self.silenced), self.notice]
        return "\n\n".join([*map(repr, self.findings), "\n".join(filter(None, closing))])


def findings_of(harms: Sequence[Harm], silencer: Silencer) -> list[LiveFinding]:
    """One for each line: what follows on the same line is the same mistake. What follows a silenced one is left out."""
    by_line: dict[tuple[str, int], LiveFinding] = {}
    quiet: set[object] = set()  # the keys of the origins that are silenced, and their operations
    with unobserved():
        for harm in harms:
            origin = harm.origin
            path, span = source_span(origin.site.position)
            # The same for its value, its gradient and any NaN that torch writes inside it, but not for its data.
            operation = path, span, origin.kind in ("computed", "written")
            faults = [cause.key for cause in origin.causes if not cause.intended]
            earlier = by_line.get((path, span.line))
            if operation in quiet or (faults and quiet.issuperset(faults)):
                quiet.add(origin.key)
            elif (earlier is None or earlier.silenced_by) and not _marks_gaps(origin, harms):
                by_line[path, span.line] = finding = _finding(harm, path, span, silencer)
                if finding.silenced_by:
                    quiet |= {origin.key, operation}
    return list(by_line.values())


def _marks_gaps(origin: NanOrigin, harms: Sequence[Harm]) -> bool:
    """Whether this is data whose NaNs the code expects, and on the same line computes with before masking them."""
    return origin.kind in ("data", "earlier") and any(
        harm.masked_too_late
        and _line_of(harm.origin) == _line_of(origin)
        and any(cause.key == origin.key for cause in harm.origin.causes)
        for harm in harms
    )


def _line_of(origin: NanOrigin) -> tuple[str, int]:
    path, span = source_span(origin.site.position)
    return path, span.line


def _finding(harm: Harm, path: str, span: Span, silencer: Silencer) -> LiveFinding:
    origin, around = harm.origin, surroundings(path, span)
    backward = origin.site.node is not None or (origin.kind in ("remote", "untraced") and harm.sink == "gradient")
    operands = [Operand.of(name, tensor) for name, tensor in _named_tensors(origin.arguments)]
    operands[_MOST_OPERANDS:] = [operand for operand in operands[_MOST_OPERANDS:] if operand.nans or operand.infinities]
    rule, neighbours = diagnose(harm, around.names)
    finding = LiveFinding(
        rule,
        path,
        span,
        message_for(harm),
        catalogue()[rule].advice,
        around.function,
        around.statement,
        tuple(note for cause in origin.causes[:1] for note in _note_on(cause, path, span)),
        outcome=_outcome(harm, backward, operands),
        operation=operation_of(origin),
        phase="backward" if backward else "forward",
        module=module_path(origin.site.modules),
        operands=tuple(operands),
        inputs=origin.arguments,
        operator=str(origin.operator.overload) if origin.operator else "",
    )
    source = "".join(linecache.getlines(path))
    return replace(finding, silenced_by=silencer.silenced_by(Flagged(finding, around.code, neighbours), source))


def _note_on(cause: NanOrigin, path: str, span: Span) -> Iterator[Note]:
    """The note that points at a finding's cause, unless that is on the finding's own line or has no source."""
    file, at = source_span(cause.site.position)
    source = linecache.getline(file, at.line).rstrip("\r\n")
    if source and (file, at.line) != (path, span.line):
        yield Note(at, "the bad operand starts here", *(() if file == path else (file, source)))


def _outcome(harm: Harm, backward: bool, operands: Sequence[Operand]) -> Outcome:
    """Always confirmed, since it happened. There is a proof where the operands were kept."""
    origin, site = harm.origin, harm.origin.site
    effect = EFFECTS[harm.sink]
    observed = [f"in the {'backward' if backward else 'forward'} pass{on_rank()}; it {effect}"]
    if module := module_path(site.modules):
        observed.append(f"in module {module}")
    if site.library:
        library, inner = source_span(site.library)
        observed.append(f"inside {library}:{inner.line}")
    if site.node and origin.kind == "computed" and origin.operator:
        observed.append(f"in {site.node}, at {origin.operator.overload}")
    observed += [f"operand {operand}" for operand in operands]
    proof = None
    if tensors := tensors_in(list(origin.arguments.values())):
        device, dtype = str(tensors[0].device), dtype_name(origin.dtype)
        harm_done = f"{'NaN' if origin.nan else 'Inf'} {effect}"
        proof = Proof(
            device, dtype, fails_in=(), phase="gradient" if backward else "value", effect=harm_done, inputs=()
        )
    return Outcome("confirmed", proof=proof, observed=tuple(observed))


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
