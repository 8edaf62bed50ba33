"""Work out how a callable takes a batch that is a mapping: as one argument, or as keywords."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn


class Arguments(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    """That of `forward` for a module. None for one of torch's own functions, which hide theirs."""
    try:
        return inspect.signature(function.forward if isinstance(function, nn.Module) else function)
    except (ValueError, TypeError):
        return None


def ways_to_call(function: Callable[..., Any], given: Arguments) -> list[Arguments]:
    """The forms that the signature allows, the likeliest first. Only a mapping as the last argument has two."""
    batch = given.args[-1] if given.args else None
    if not isinstance(batch, Mapping) or not batch or not all(isinstance(key, str) for key in batch):
        return [given]
    signature = signature_of(function)
    parameters = signature.parameters.values() if signature else ()
    named = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = signature is None or any(p.kind is p.VAR_KEYWORD for p in parameters)
    # A batch often carries more than the model takes, such as each sample's id.
    keywords = {key: value for key, value in batch.items() if takes_any or key in named}
    spread = Arguments(given.args[:-1], {**keywords, **given.kwargs})
    if not keywords or not _binds(signature, spread):
        return [given]
    if not _binds(signature, given):
        return [spread]
    names_parameters = not named.isdisjoint(batch) and len(keywords) == len(batch)
    return [spread, given] if names_parameters else [given, spread]


def _binds(signature: inspect.Signature | None, arguments: Arguments) -> bool:
    try:
        if signature is not None:
            signature.bind(*arguments.args, **arguments.kwargs)
    except TypeError:
        return False
    return True
