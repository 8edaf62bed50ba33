import json
import re
import sys
import textwrap

import pytest
from torch.utils.hooks import RemovableHandle

from numlint.live.run import main

SETUP = """\
import sys
import torch
from torch import nn
device = sys.argv[1]
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(0.3), nn.Linear(8, 3))
model.to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
data = torch.randn(8, 6, 4, device=device)
"""


@pytest.fixture(autouse=True)
def no_lapse_is_forgiven(monkeypatch):
    """A failure of numlint's own bookkeeping, which a user's program never feels, fails the test."""
    monkeypatch.setenv("NUMLINT_DEBUG", "1")


@pytest.fixture(autouse=True)
def no_hook_so_far(monkeypatch):
    """As in a new process. After any hook, `run` would never take its shortcut again."""
    monkeypatch.setattr(RemovableHandle, "next_id", 0)


@pytest.fixture
def script(tmp_path):
    def write(body, setup=SETUP):
        path = tmp_path / "train.py"
        path.write_text(setup + textwrap.dedent(body))
        return str(path)

    return write


@pytest.fixture
def run(monkeypatch, capsys):
    """`numlint run` in this process, which saves importing torch each time. Its closing line is left out."""
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])

    def run(*arguments):
        status = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        *report, run.closing = err.splitlines(keepends=True)
        assert re.match("numlint: (watched|nothing was watched|replayed)", run.closing), err
        return status, out, "".join(report)

    return run


@pytest.fixture
def findings(run, tmp_path):
    """The findings of a run, as its JSON has them. The rest of what `run` gives is in `findings.run`."""

    def findings(*arguments):
        findings.run = run("--output-format", "json", "-o", tmp_path / "report.json", *arguments)
        return json.loads((tmp_path / "report.json").read_text())["findings"]

    return findings
