"""What the runs of one slice share: the names and ordinary values of its inputs, and the ways a run can stop."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

import torch

from numlint.confirm.plan import TensorSpec
from numlint.confirm.slicing import Slice
from numlint.ir.control import Loop
from numlint.ir.kinds import Input, LayerObject
from numlint.ir.node import Node
from numlint.witness.candidates import Domain


class Stuck(Exception):
    """A node could not be evaluated, or with `wanted`, a test on settings and shapes came out the wrong way."""

    def __init__(self, node: Node, reason: str, wanted: bool | None = None) -> None:
        super().__init__(reason)
        self.node, self.reason, self.wanted = node, reason, wanted
        self.guard: Node | None = None  # the condition that was being evaluated
        self.is_refusal = False


class Illegal(Exception):
    """These values do not get past a guard."""


@dataclass(eq=False)
class Pass:
    """The values of one pass through a loop, or with no loop, of the code outside all loops."""

    loop: Loop | None = None
    outer: Pass | None = None
    previous: Pass | None = None
    element: Any = None
    values: dict[object, Any] = field(default_factory=dict)


class Bench:
    """What all runs of one slice share."""

    def __init__(self, part: Slice) -> None:
        self.part = part
        self.leaves: dict[str, Node] = {}
        self._names: dict[int, str] = {}
        self._domains: dict[tuple[TensorSpec, str, str], Domain] = {}
        self.layers: dict[tuple[Node, str], torch.nn.Module] = {}

    def name(self, leaf: Node) -> str:
        """What the report calls a leaf. It does not depend on positions, so a patched file gives the same one."""
        if leaf.identity() not in self._names:
            stem = path_of(leaf) or leaf.label or leaf.site.quote
            names = (stem + "'" * primes for primes in itertools.count())
            name = self._names[leaf.identity()] = next(name for name in names if name not in self.leaves)
            self.leaves[name] = leaf
        return self._names[leaf.identity()]

    def domain(self, name: str, spec: TensorSpec, precision: str) -> Domain:
        if (spec, name, precision) not in self._domains:
            self._domains[spec, name, precision] = spec.domain(sum(name.encode()), precision)
        return self._domains[spec, name, precision]


def path_of(node: Node) -> str:
    """How the checked function's own code would refer to a leaf or a layer; empty if it could not."""
    if node is node.graph.instance:
        return "self"
    if isinstance(node, Input):
        owner = node.owner
        return f"{path_of(owner) or owner.label or owner.site.quote}.{node.name}" if owner else str(node.name)
    attributes = (node.graph.instance.instance.attributes or {}) if node.graph.instance else {}
    for name, held in attributes.items():
        if held is node:
            return f"self.{name}"
        if isinstance(held, LayerObject) and held.layer == "Sequential" and node in held.raw:
            return f"self.{name}[{held.raw.index(node)}]"
    return ""


def seed_weights(layer: torch.nn.Module) -> None:
    generator = torch.Generator().manual_seed(0)
    for weight in layer.parameters():
        weight.data.uniform_(-0.5, 0.5, generator=generator)
