"""One forward pass of the real callable, to see how it uses its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from numlint.live.aten import Operator, tensors_in
from numlint.live.mode import Observer
from numlint.live.tensors import has_storage, unobserved
from numlint.live.trials import Subject

# These take a negative index without complaint, and count from the end.
_WRAP_AROUND = frozenset({"index", "index_put", "index_put_impl", "index_fill", "take"})
LAYER_PRODUCTS = frozenset({"mm", "addmm", "mv", "addmv", "linear", "convolution", "mkldnn_rnn_layer", "_cudnn_rnn"})


class Loss(NamedTuple):
    """One call of a loss that ignores a label."""

    targets: Tensor
    ignored: int


class Survey(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.losses: list[Loss] = []
        self.negative_indices: set[int] = set()
        self.multiplies_in_half = False
        self.finished = False  # or else the callable raised

    def run(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        arguments = operator.bind(args, kwargs)
        with unobserved():
            if "ignore_index" in operator.parameters and has_storage(arguments["target"]):
                ignored = arguments.get("ignore_index", _default_of(operator, "ignore_index"))
                self.losses.append(Loss(arguments["target"].flatten().clone(), ignored))
            if operator.name in _WRAP_AROUND:
                for index in filter(has_storage, tensors_in([arguments.get("indices"), arguments.get("index")])):
                    self.negative_indices.update(index[index < 0].tolist())
        result = operator.overload(*args, **kwargs)
        if operator.overload._opname in LAYER_PRODUCTS and tensors_in(result)[0].dtype is torch.float16:
            self.multiplies_in_half = True
        return result


def survey(subject: Subject, values: Sequence[Tensor]) -> Survey:
    seen = Survey()
    inputs = subject.inputs(values)
    with subject.sandbox.trial(), seen:
        try:
            subject.call(inputs)
        except Exception:  # the callable refuses these values
            return seen
    seen.finished = True
    return seen


def _default_of(operator: Operator, name: str) -> Any:
    return operator.overload._schema.arguments[operator.parameters.index(name)].default_value
