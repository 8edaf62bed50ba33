"""The installed command and the callbacks, with the real transformers, Lightning and accelerate."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ..live.support import marked

SCRIPTS = Path(__file__).parent / "scripts"
RUN = [Path(sys.executable).with_name("numlint"), "run", "--output-format", "json", "-o", "report.json"]


@pytest.fixture
def launch(tmp_path):
    """Runs a command, and gives its result and the first finding of its report."""

    def launch(*command):
        loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
        variables = {"NUMLINT_DEBUG": "1", "GLOO_SOCKET_IFNAME": loopback}
        options = {"cwd": tmp_path, "env": os.environ | variables, "timeout": 300}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert (tmp_path / "report.json").exists(), done.stderr
        found = json.loads((tmp_path / "report.json").read_text())["findings"]
        assert found and marked(found[0]), done.stderr
        return done, found[0]

    return launch


@pytest.mark.parametrize("mode", ["plain", "checkpointed"])
def test_transformers_names_the_sample_whose_labels_are_all_ignored(mode, launch):
    done, finding = launch(*RUN, "--save-replay", "step.pt", SCRIPTS / "with_transformers.py", mode)
    assert (done.returncode, finding["rule"], finding["samples"]) == (1, "all-targets-ignored", [5])
    assert "transformers" in finding["notes"][0]["path"]
    assert launch(*RUN, "--replay", "step.pt")[1]["rule"] == "all-targets-ignored"


@pytest.mark.parametrize("mode", ["auto", "validation", "ddp_spawn", "ddp"])
def test_lightning_is_followed_into_validation_and_its_strategies(mode, launch):
    done, finding = launch(*RUN, SCRIPTS / "with_lightning.py", mode)
    assert (done.returncode, finding["samples"], finding["rank"] is not None) == (1, [21], "ddp" in mode)


def test_accelerate_launch_is_followed(launch):
    done, finding = launch(*RUN, "-m", "accelerate.commands.launch", "--cpu", SCRIPTS / "with_accelerate.py")
    assert (done.returncode, finding["rule"], finding["samples"]) == (1, "root-at-zero", [21])


@pytest.mark.parametrize(("library", "sample"), [("transformers", 5), ("lightning", 21)])
def test_a_callback_passes_a_healthy_run_stops_a_bad_one_and_lets_go_of_torch(library, sample, launch):
    done, finding = launch(sys.executable, SCRIPTS / f"with_{library}.py", "callback")
    assert (done.returncode, done.stdout.splitlines()[-1], finding["samples"]) == (0, "raised; modes left: 0", [sample])
    assert done.stderr.count(": no findings\n") == done.stderr.count("numlint: headroom in half precision") == 1
