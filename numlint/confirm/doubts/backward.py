"""Autograd refuses a backward pass if a tensor that it saved was changed in place. A replay changes none."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from numlint.analysis.reach import memory_of
from numlint.confirm.doubts.exposure import Exposure
from numlint.confirm.judge import judge
from numlint.confirm.replay import Replay
from numlint.confirm.tape import tensors_in
from numlint.source.graph import Node


def about_backward(exposure: Exposure, witness: Replay) -> Iterator[str]:
    changes = [
        (write, changed)
        for write in exposure.graph.unfollowed.writes
        if not write.is_container and exposure.is_on_the_way(write.node)
        for changed in sorted(memory_of(write.changed) & witness.done, key=lambda node: node.id)
    ]
    if not changes or judge(witness).phase != "gradient":
        return
    replay = witness.again()
    needed, target = _saved_by(replay), exposure.part.target
    for write, changed in changes:
        tensors = _values_of(replay, changed)
        if changed in target.operands:  # the operation is replayed on copies
            tensors += [operand for operands, _ in replay.observed for operand in operands]
        if not needed.isdisjoint(map(_address, tensors)):
            yield f"`{write.node.site.quote}` changes a tensor that the backward pass needs, so that may raise"


def _saved_by(replay: Replay) -> set[int]:
    """Run the replay. Returns the address of each tensor that the real code would keep for its backward pass."""
    saved: list[tuple[Tensor, int]] = []

    def note(tensor: Tensor) -> Tensor:
        saved.append((tensor, len(replay.tape.calls)))
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        replay.run()
    # An operation in place keeps a copy of the tensor that it overwrites.
    statements = {write.node.site.syntax for write in replay.part.facts.graph.unfollowed.writes}  # such as `a *= b`
    writers = [node for node in replay.done if node.is_in_place or node.site.syntax in statements]
    results = {id(tensor) for node in writers for tensor in _values_of(replay, node)}
    overwritten = {
        (_address(call.args[0]), position)
        for position, call in enumerate(replay.tape.calls)
        if id(call.result) in results and call.args and isinstance(call.args[0], Tensor)
    }
    return {_address(tensor) for tensor, position in saved if (_address(tensor), position) not in overwritten}


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _values_of(replay: Replay, node: Node) -> list[Tensor]:
    found: list[Tensor] = []
    replay.visit(node, lambda scope: found.extend(tensors_in(replay.value(node, scope))))
    return found
