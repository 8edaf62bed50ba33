import gc
import json
import os
import sys

import pytest
import torch
from hypothesis import settings

from numlint.engine.context import EXCUSES
from numlint.evidence import score
from numlint.evidence.features import phrase
from numlint.evidence.judgement import Objection

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
sys.setrecursionlimit(10_000)  # the command raises it for its workers, and some tests call the passes directly
# On tensors this small, threads only wait for one another, and for long on a busy machine.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run the slow enumerations whole")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all of torch and of the collected tests again


@pytest.fixture(autouse=True, scope="session")
def plain_weights(tmp_path_factory):
    """Here a candidate is shown unless something objects to it, so that a refit breaks no test of the passes.

    The command, which runs in a process of its own, has the fitted weights.
    """
    objections = [phrase("objection", objection) for objection in Objection]
    against = [*objections, *EXCUSES]
    table = tmp_path_factory.mktemp("score") / "weights.json"
    table.write_text(json.dumps({"bias": 0, "high": 1, "medium": -0.5, "weights": dict.fromkeys(against, -2)}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(score, "WEIGHTS_FILE", table)
        score.fitted_weights.cache_clear()
        yield


@pytest.fixture(autouse=True)
def no_safe_path_left_behind():
    """A pool of workers sets this for its whole process, and the scripts of later tests would inherit it."""
    yield
    os.environ.pop("PYTHONSAFEPATH", None)


@pytest.fixture
def sample(pytestconfig):
    """A function that gives every `stride`th of some items, or with --thorough, all of them."""
    return lambda items, stride: items if pytestconfig.getoption("thorough") else items[::stride]


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
        if item.get_closest_marker("thorough") and not config.getoption("thorough"):
            item.add_marker(pytest.mark.skip(reason="needs --thorough"))
