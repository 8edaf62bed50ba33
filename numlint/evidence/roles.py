"""What a name says about the value it holds."""

from __future__ import annotations

import re
from enum import Enum
from functools import cache

LEGAL_MAGNITUDE = 1e4
_ROUNDED_ONE = 1 + 2**-23  # what a computed cosine often is


class Role(Enum):
    """A kind of value, with the range in which it is legal."""

    REAL = ("real", -LEGAL_MAGNITUDE, LEGAL_MAGNITUDE)
    SCORE = ("score", -LEGAL_MAGNITUDE, LEGAL_MAGNITUDE)
    LOG_SCALE = ("log-scale", -LEGAL_MAGNITUDE, LEGAL_MAGNITUDE)
    LOG_PROBABILITY = ("log-probability", -LEGAL_MAGNITUDE, 0.0)
    PROBABILITY = ("probability", 0.0, 1.0)
    PIXELS = ("image", 0.0, 1.0)
    COSINE = ("cosine", -_ROUNDED_ONE, _ROUNDED_ONE)
    ROTATION = ("rotation matrix", -_ROUNDED_ONE, _ROUNDED_ONE)
    MAGNITUDE = ("magnitude", 0.0, LEGAL_MAGNITUDE)
    WEIGHT = ("weight", 0.0, LEGAL_MAGNITUDE)
    MASK = ("mask", 0.0, 1.0)
    COUNT = ("count", 0.0, LEGAL_MAGNITUDE)
    INDEX = ("index", 0.0, LEGAL_MAGNITUDE)
    EPSILON = ("epsilon", 0.0, 1.0)

    def __init__(self, noun: str, low: float, high: float) -> None:
        self.noun, self.low, self.high = noun, low, high


_PHRASES = (
    (Role.EPSILON, r"(.*_)?(eps|epsilon|tiny|smooth|tol)(_.*|\d*)"),
    (Role.LOG_PROBABILITY, r"(.*_)?(log_?(p|ps|probs?|probabilit(y|ies)|likelihoods?|pi)|lprobs|lps?)(_.*|\d*)"),
    (
        Role.LOG_SCALE,
        r"(.*_)?(log_?(vars?|variances?|stds?|sigmas?|scales?|temp|temperature|ratios?)|logit_scale)(_.*|\d*)",
    ),
    (Role.LOG_SCALE, r"d[wh]"),
    (Role.REAL, r"(.*_)?(log|inv|cu|max|min)_.*"),
    (Role.MASK, r"(is|has)_.*"),
    (Role.COUNT, r"(num|n|total)_(pos|positives?|neg|valid|fg|matched|masked|tokens|obs|observations|samples)"),
    (Role.COUNT, r"(true|false)_(positives|negatives)"),
    (Role.ROTATION, r"(.*_)?(rot(ation)?_?mat(rix|rices|s)?|rot)\d*"),
)
_WORDS = {
    Role.MASK: "mask masks keep valid legal visible visibility adj adjacency onehot present dones",
    Role.PROBABILITY: "prob probs proba probas probability probabilities confidence confidences iou ious",
    Role.SCORE: "logit logits advantage advantages",
    Role.COUNT: "lengths lens count counts deg degree degrees durations confmat tp fp tn fn support",
    Role.INDEX: "label labels ids idx index indices indexes inds classes tokens",
    Role.MAGNITUDE: "norm norms mag mags magnitude magnitudes energy dist dists distance distances std stddev var "
    "variance area areas mse",
    Role.WEIGHT: "weights",
    Role.PIXELS: "image images img imgs rgb",
    Role.COSINE: "cos cosine corr correlation",
}
_ROLE_OF_WORD = {word: role for role, words in _WORDS.items() for word in words.split()}
# Words that qualify a name without changing what it holds, as in `probs_pos` and `mask_flat`.
_QUALIFIERS = frozenset("a b x y i j p q t pos neg flat hat pred true gt target src tgt old new ref sq squared".split())


@cache
def words_of(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


@cache
def role_of(name: str) -> Role:
    """The role that a variable's name suggests. Its last telling word decides: `mask_logits` holds scores."""
    for role, phrase in _PHRASES:
        if re.fullmatch(phrase, name.lower().strip("_")):
            return role
    for word in reversed(words_of(name)):
        if word not in _QUALIFIERS:
            return _ROLE_OF_WORD.get(word, Role.REAL)
    return Role.REAL
