"""What a name can suggest. `evidence/vocabulary.py` is the one place that reads names; the rest ask it in these terms.

A hint makes an event more or less likely. It never proves anything.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import Protocol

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


class Hint(Enum):
    # What a value is for
    TARGET = auto()  # a label, or other ground truth
    PREDICTION = auto()  # what a model gave
    LABELS = auto()  # labels, in which padding may be more than padding
    OWN_INPUT = auto()  # a language model's input, which is its target too
    RAW_INPUT = auto()  # data as it was loaded, which takes no gradient
    RECORDED = auto()  # differentiated only on the way to a loss
    DENSE = auto()  # learned or drawn, so never exactly zero
    SCALE = auto()  # a setting or a transform that is chosen not to be zero
    SIZE = auto()  # the length of an axis
    WIDTH = auto()  # the size of a layer's weights
    SIDE = auto()  # an image's width or height
    AXIS = auto()  # the number of an axis
    REDUCTION_OPTION = auto()  # an axis, or the order of a norm
    SETTING = auto()  # a hyperparameter
    CONFIG = auto()  # an object that holds settings
    DTYPE = auto()  # a dtype
    LOADER = auto()  # a source of batches
    PARSER = auto()  # a parser of the command line
    TRAINING_FLAG = auto()  # true while gradients are taken
    # Masks and counts
    PADDING = auto()  # tells real positions from padding
    PADDING_MASK = auto()  # marks the padding of a model's input
    ATTENTION = auto()  # belongs to attention
    CAUSAL = auto()  # a mask that keeps its diagonal
    SOURCE_TEXT = auto()  # the mask or length of an encoder's input
    SPECIAL_TOKEN = auto()  # a token that a tokeniser adds
    UNSCORED = auto()  # what a metric leaves out, or counts
    SUBSET = auto()  # picks some of the real positions
    TOTAL = auto()  # one count over a whole run
    WEIGHT = auto()  # weighs the terms of a sum
    EXPONENTS = auto()  # the fractions of a weighted geometric mean
    SOFT = auto()  # a mask that can hold fractions
    # Statistics and geometry
    MAXIMUM = auto()  # the largest of something
    MINIMUM = auto()  # the smallest of something
    EXTREME = auto()  # a function that finds a maximum or a minimum
    AVERAGE = auto()  # a mean of many
    SPREAD = auto()  # a variance or a norm
    RUNNING = auto()  # an estimate that is updated as data comes
    DISTRIBUTION = auto()  # sums to 1
    LOGITS = auto()  # as an attribute, a distribution's normalised scores
    PRECISION = auto()  # an F-score's first term
    RECALL = auto()  # an F-score's second term
    PER_SAMPLE = auto()  # one number for each sample
    OVER_TIME = auto()  # has frames along its last axis
    RECENT = auto()  # a log-probability from a few updates ago
    ACTION = auto()  # an agent's action
    COORDINATES = auto()  # points in space
    BOXES = auto()  # the corners of boxes
    MATRIX = auto()  # a matrix
    # What a function does, or a setting switches
    ROTATES = auto()  # works with rotations
    WHITENS = auto()  # standardises a batch
    NETWORK = auto()  # gives raw scores
    SAMPLES = auto()  # gives values in a range of its own
    INITIALISES = auto()  # writes first values into a tensor
    PRETRAINED = auto()  # loads saved weights
    GUARDS = auto()  # makes a value safe
    CHECKS = auto()  # raises on a bad argument
    ABOUT_FORM = auto()  # looks at shapes and types
    SAFE_MODE = auto()  # a setting that turns a guard on
    SAFETY_SWITCH = auto()  # a setting that is left as it is, to stay safe
    LOSS = auto()  # is trained on
    MEASURES = auto()  # is not trained through
    METRICS = auto()  # a package of metrics
    PLOTS = auto()  # leaves NaN blank
    DENSITY = auto()  # is rightly -inf for no chance
    DECIBELS = auto()  # is rightly infinite for no error
    TEST = auto()  # is collected by a test runner
    DEMO = auto()  # a file or a folder that only shows how code is used
    TEST_MODULE = auto()  # is searched by a test runner

    __hash__ = object.__hash__  # Enum's own is written in Python


class NameReader(Protocol):
    def role_of(self, name: str) -> Role: ...

    def suggests(self, name: str, hint: Hint) -> bool: ...
