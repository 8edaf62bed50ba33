"""A witness holds random draws at ordinary values. The real run draws others."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from numlint.confirm.judge import judge, run
from numlint.confirm.proof import stand_ins
from numlint.confirm.replay import Replay
from numlint.ops.table import RANDOM


def about_chance(witness: Replay) -> Iterator[str]:
    """A draw that the proof does not list as an assumption must give the same failure at either end of its range."""
    leaves, assumed = witness.bench.leaves, stand_ins(witness)
    draws = [name for name in witness.inputs if leaves[name].op in RANDOM and name not in assumed]
    phase = judge(witness).phase if draws else None
    for name in draws:
        spec = witness.plan.specs[name]
        for end in (spec.low + 0.01, spec.high):
            given = witness.given | {name: torch.full(spec.shape, end, device="cpu")}
            other = run(witness.bench, witness.plan, given, device=witness.device)
            if other is not None and judge(other).phase != phase:
                yield f"it fails only for some draws of `{leaves[name].site.quote}`"
