import textwrap
from pathlib import Path

from numlint.confirm.session import confirm
from numlint.confirm.trial import patched
from numlint.engine.file_check import FileCheck, analyse
from numlint.model.finding import Options

from .programs import PRELUDE

NOWHERE = Path("/nonexistent/checked.py")


def source(body):
    return PRELUDE + textwrap.dedent(body).strip() + "\n"


def findings(text, path=NOWHERE, **options):
    return analyse(text, path, Options(**options)).findings


def confirmed(text, path=NOWHERE, device="cpu", **options):
    """The findings, with their outcomes."""
    check = FileCheck(text, path, Options(**options))
    return [finding.with_outcome(confirm(check, finding, device)) for finding in findings(text, path, **options)]


def fixed(text, finding):
    return patched(text.split("\n"), finding.fix.edits, finding.span)[0]
