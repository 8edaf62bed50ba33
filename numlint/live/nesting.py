"""Reach the tensors inside arguments and results. Unlike torch's pytrees, this needs no type to be registered."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any

from torch.distributions import Distribution


def _fields(value: Any) -> list[str]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    return list(vars(value)) if isinstance(value, SimpleNamespace | Distribution) else []


def named_leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """With names such as `batch['mask']` and `batch.mask`, in the order in which `rebuild` meets them."""
    if isinstance(value, Mapping):
        children = [(f"[{key!r}]", item) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        steps = [f".{field}" for field in getattr(value, "_fields", ())] or [f"[{i}]" for i in range(len(value))]
        children = list(zip(steps, value, strict=True))
    elif not (children := [(f".{field}", getattr(value, field)) for field in _fields(value)]):
        yield name, value
    for step, child in children:
        yield from named_leaves(child, name + step)


def rebuild(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with each leaf changed."""
    if isinstance(value, list | tuple):
        items = [rebuild(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, MutableMapping):
        changed = copy.copy(value)
        for key, item in value.items():
            changed[key] = rebuild(item, change)
    elif isinstance(value, Mapping):
        changed = _read_only_mapping(type(value), {key: rebuild(item, change) for key, item in value.items()})
    elif fields := _fields(value):
        changed = copy.copy(value)
        for field in fields:
            object.__setattr__(changed, field, rebuild(getattr(value, field), change))  # it may be frozen
    else:
        changed = change(value)
    return changed


def _read_only_mapping(kind: Callable[..., Any], items: dict[Any, Any]) -> Any:
    """One of the same type if that can be made from the items, or else the dictionary."""
    try:
        made = kind(items)
    except TypeError:
        return items
    return made if list(made) == list(items) else items
