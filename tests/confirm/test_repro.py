import runpy
import sys

import pytest
import torch

from numlint.repro import render

from ..programs import PROGRAMS
from ..support import confirmed, fixed, source


def exit_status(script, tmp_path):
    (tmp_path / "repro.py").write_text(script)
    try:
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(tmp_path / "repro.py"), run_name="__main__")
    finally:
        torch.use_deterministic_algorithms(False)
        torch.set_default_device(None)
    return stop.value.code


@pytest.fixture(autouse=True)
def _undo_what_scripts_change(monkeypatch):

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.mark.parametrize("device", ["cpu", "cpu:0", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_each_script_fails_until_the_code_is_fixed(tmp_path, device):
    path, repaired = tmp_path / "checked.py", 0
    for program in PROGRAMS:
        for finding in confirmed(program.text, path, device) if len(program.expected) == 1 else ():
            if finding.outcome.proof is None:
                continue
            path.write_text(program.text)
            script = render(finding, path)
            assert "numlint" not in script.partition("import ")[2]
            assert exit_status(script, tmp_path) == exit_status(render(finding, None), tmp_path) == 1, program.title
            if "calls the real code" in script and finding.fix and finding.fix.tested:
                path.write_text(fixed(program.text, finding))
                assert exit_status(script, tmp_path) == 0, program.title
                repaired += 1
    assert repaired > 30


def test_a_script_that_holds_only_the_slice_says_so(tmp_path):
    [finding] = confirmed(source("f = lambda model, x: model(x).sigmoid().log()"))
    assert "only the slice" in render(finding, tmp_path / "checked.py")


def test_source_text_stays_text(tmp_path):
    text = source('''f = lambda model, x: model("""\\n1/0 # \'""", x).sigmoid().log()''')
    [finding] = confirmed(text, tmp_path / "a\n1/0\n.py")
    assert exit_status(render(finding, None), tmp_path) == 1
