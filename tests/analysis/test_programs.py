import pytest

from numlint.engine.file_check import analyse
from numlint.model.finding import Options

from ..programs import PROGRAMS
from ..support import NOWHERE, findings, source

EACH = pytest.mark.parametrize("program", PROGRAMS, ids=[program.title for program in PROGRAMS])


@EACH
def test_findings_are_the_marked_ones(program):
    assert [(finding.span.line, finding.rule) for finding in findings(program.text)] == program.expected


@EACH
def test_parsing_only_some_definitions_changes_nothing(program):
    assert analyse(program.text, NOWHERE, Options(), exhaustive=True).findings == findings(program.text)


def test_the_message_names_the_stable_form_and_the_useless_epsilon():
    [finding] = findings(source("f = lambda x: torch.log(torch.sigmoid(x)) + 1e-8"))
    assert "`logsigmoid`" in finding.message
    assert "the `1e-8` added outside the log guards nothing" in finding.message


def test_dtype_checks_a_project_for_that_precision():
    text = source("f = lambda logits: torch.log(logits.softmax(-1) + 1e-8)")
    assert findings(text) == findings(text, dtype="bfloat16") == ()
    [finding] = findings(text, dtype="float16")
    assert "lost to rounding in float16" in finding.message


def test_strict_reports_what_is_merely_possible():
    text = source("f = lambda a, b: torch.div(a, b)")
    assert findings(text) == ()
    assert [finding.rule for finding in findings(text, strict=True)] == ["division-by-zero"]


def test_syntax_newer_than_this_python_is_read():
    text = "import torch\ntype Id = int\nclass A[T]:\n    def f[U](self, probs):\n        return probs.log()\n"
    assert [finding.span.line for finding in findings(text)] == [5]


@pytest.mark.parametrize("statement", ["from helpers import floor", "from .helpers import floor"])
def test_helpers_are_read_from_the_project(tmp_path, statement):
    text = f"import torch\n{statement}\ndef f(probs):\n    return torch.log(floor(probs))\n"
    (tmp_path / "helpers.py").write_text("def floor(x):\n    return x.clamp(min=1e-6)\n")
    assert findings(text, tmp_path / "loss.py") == ()
    (tmp_path / "helpers.py").write_text("def floor(x):\n    return x.clamp(min=0)\n")
    result = analyse(text, tmp_path / "loss.py", Options())
    assert len(result.findings) == 1
    assert str(tmp_path / "helpers.py") in result.dependencies


def test_an_epsilon_that_survives_is_not_said_to_be_lost():
    [finding] = findings(source("f = lambda x: torch.div(x, x.abs().amax().clamp(min=1e-12) / 3e38)"))
    assert "lost to rounding" not in finding.message


def test_strict_reports_events_that_are_legal_but_not_ordinary():
    text = source("f = lambda loss, attention_mask: torch.mean(loss[attention_mask == 1])")
    assert findings(text) == ()
    assert [finding.rule for finding in findings(text, strict=True)] == ["empty-mean"]


def test_a_module_of_tests_is_checked_only_with_strict(tmp_path):
    helper = "import torch\ndef surprise(probs):\n    return probs.log()\n"
    tests = helper + "def test_surprise():\n    assert surprise(torch.ones(1)) == 0\n"
    assert findings(tests, tmp_path / "test_loss.py") == ()
    assert len(findings(tests, tmp_path / "test_loss.py", strict=True)) == 1
    assert len(findings(tests, tmp_path / "loss.py")) == 1
    assert len(findings(helper, tmp_path / "test_loss.py")) == 1


@pytest.mark.parametrize(("package", "count"), [("metrics", 0), ("geometric", 1)])
def test_no_gradient_is_expected_in_a_package_of_metrics(tmp_path, package, count):
    (tmp_path / package).mkdir()
    (tmp_path / package / "__init__.py").touch()
    text = f"import torch\nimport {package}\ndef length(x):\n    return x.pow(2).sum().sqrt()\n"
    assert len(findings(text, tmp_path / package / "length.py")) == count
