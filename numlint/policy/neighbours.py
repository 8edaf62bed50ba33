"""Which other rules could report a finding's operation. A release can move a finding from one of them to another."""

from __future__ import annotations

from functools import cache

from numlint.ir.kinds import LayerCall
from numlint.ops.table import OPERATIONS, Op
from numlint.rule.registry import all_rules

# By its exponent, a power is a division, a root or a square. Two rules that share nothing else mean different ones.
_OF_MANY_MEANINGS = {Op.pow}


@cache
def neighbours(rule: str, operation: str) -> tuple[str, ...]:
    own = set(all_rules()[rule].operations) - _OF_MANY_MEANINGS
    return tuple(
        other.name
        for other in all_rules().values()
        if other.name != rule
        and OPERATIONS.get(operation, LayerCall) in other.operations
        and not own.isdisjoint(other.operations)
    )
