"""Find the rules: every module of `numlint.rules` defines one, as `RULE`."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from numlint.rule import Incident, Rule

_PACKAGE = "numlint.rules"


@cache
def all_rules() -> dict[str, Rule]:
    modules = pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__)
    rules: list[Rule] = [importlib.import_module(f"{_PACKAGE}.{module.name}").RULE for module in modules]
    return {rule.name: rule for rule in sorted(rules, key=lambda rule: rule.name)}


def claimants(incident: Incident) -> list[Rule]:
    """The rules that take a failure in a real run for their own, the best fit first."""
    claims = [(rule.live.fit, rule) for rule in all_rules().values() if rule.live and rule.live.test(incident)]
    return [rule for _, rule in sorted(claims, key=lambda claim: -claim[0])]
