import pytest

from numlint.confirm.releases import INSTALLED
from numlint.model.versions import TorchVersions
from numlint.report.repro import render

from ..programs import PROGRAMS
from ..support import confirmed, fixed, source


@pytest.mark.parametrize(
    ("device", "stride"), [("cpu", 2), ("cpu:0", 7), pytest.param("cuda:0", 1, marks=pytest.mark.gpu)]
)
def test_each_script_fails_until_the_code_is_fixed(tmp_path, device, stride, sample, exit_status):
    path, programs, repaired = tmp_path / "checked.py", sample(PROGRAMS, stride), 0
    for program in programs:
        is_single = len(program.expected) == 1
        for finding in confirmed(program.text, path, device, torch=TorchVersions(INSTALLED)) if is_single else ():
            if finding.outcome.proof is None:
                continue
            path.write_text(program.text)
            script = render(finding, path)
            assert "numlint" not in script.partition("import ")[2]
            assert exit_status(script) == exit_status(render(finding, None)) == 1, program.title
            if "calls the real code" in script and finding.fix and finding.fix.tested:
                path.write_text(fixed(program.text, finding))
                assert exit_status(script) == 0, program.title
                repaired += 1
    assert repaired > len(programs) / 15


@pytest.mark.parametrize("trouble", ["import not_installed", "raise SystemExit(1)", "f = None"])
def test_a_script_that_cannot_run_has_a_status_of_its_own(tmp_path, exit_status, trouble):
    path, text = tmp_path / "checked.py", source("def f(probs):\n    return probs.log()")
    [finding] = confirmed(text, path)
    path.write_text(text + trouble)
    assert exit_status(render(finding, path)) == 2


def test_a_script_that_holds_only_the_slice_says_so(tmp_path):
    [finding] = confirmed(source("f = lambda model, x: model(x).sigmoid().log()"))
    assert "only the slice" in render(finding, tmp_path / "checked.py")


def test_source_text_stays_text(tmp_path, exit_status):
    text = source('''f = lambda model, x: model("""\\n1/0 # \'""", x).sigmoid().log()''')
    [finding] = confirmed(text, tmp_path / "a\n1/0\n.py")
    assert exit_status(render(finding, None)) == 1


def test_a_script_shows_a_value_that_only_a_top_level_variable_keeps(tmp_path, exit_status):
    (tmp_path / "shared_state.py").write_text("SEEN = {}\n")
    path = tmp_path / "checked.py"
    text = source("from shared_state import *\ndef f(probs):\n    SEEN['log'] = probs.log()\n    return 0")
    path.write_text(text)
    [finding] = confirmed(text, path)
    assert exit_status(render(finding, path)) == 1
