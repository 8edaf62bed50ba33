"""What pointwise operations do to one number, with IEEE results where Python's own functions raise."""

from __future__ import annotations

import math
from collections.abc import Callable
from math import inf, nan


def total(function: Callable[[float], float], edges: dict[float, float] | None = None) -> Callable[[float], float]:
    """`function`, giving `edges` at its poles, NaN outside its domain and Inf on overflow."""

    def evaluate(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return inf
        except (ValueError, ZeroDivisionError):
            return (edges or {}).get(x, nan)

    return evaluate


exp = total(math.exp)


def divide(a: float, b: float) -> float:
    if b:
        return a / b
    return nan if a == 0 or math.isnan(a) else math.copysign(inf, a)


def floor(x: float) -> float:
    return float(math.floor(x)) if math.isfinite(x) else x


def power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return -inf if base < 0 and exponent % 2 == 1 else inf
    except ValueError:
        return inf if base == 0 else nan


def sigmoid(x: float) -> float:
    return 1 / (1 + exp(-x))


logit = total(lambda p: math.log(p / (1 - p)), {0: -inf, 1: inf})


def softplus(x: float, beta: float = 1, threshold: float = 20) -> float:
    return x if x * beta > threshold else math.log1p(exp(x * beta)) / beta


def elu(x: float, alpha: float = 1) -> float:
    return x if x > 0 else alpha * math.expm1(x)


def sign(x: float) -> float:
    return float((x > 0) - (x < 0))
