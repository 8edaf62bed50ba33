import linecache

import pytest

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def source_line(finding):
    return linecache.getline(finding.path, finding.line).strip()


def blamed(report):
    """The first finding, which must be on a line that the test's program marks."""
    assert report.findings, report
    assert source_line(report.findings[0]).endswith("# blame"), report
    return report.findings[0]
