"""Render a report in the format that was asked for, and send it where it goes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from numlint.model.errors import UsageError
from numlint.report.plain import without_runner_commands

if TYPE_CHECKING:
    from numlint.report.entries import Report
    from numlint.report.sarif import Described

OUTPUT_FORMATS = ("text", "concise", "json", "github", "gitlab", "sarif")


def version() -> str:
    from importlib import metadata

    return metadata.version("numlint")


def render(report: Report, output_format: str, catalogue: Callable[[], Mapping[str, Described]]) -> str:
    """The report's text. Only SARIF calls `catalogue`, which is slow to load."""
    if output_format == "sarif":
        from numlint.report import sarif

        return sarif.render(report, catalogue(), version())
    module = "json_format" if output_format == "json" else output_format
    text: str = import_module(f"numlint.report.{module}").render(report)
    return text


def deliver(report: Report, text: str, output_format: str, file: str | None, stdout_is_taken: bool = False) -> None:
    """Writes `text`, which renders `report`, to the file or the terminal. GitHub also gets a job summary."""
    if file:
        write_file(file, text)
    else:
        if output_format != "github":
            text = without_runner_commands(text)
        (sys.stderr.write if stdout_is_taken else write_stdout)(text)
    summary_file = os.environ.get("GITHUB_STEP_SUMMARY")
    if output_format == "github" and summary_file:
        from numlint.report.github import SUMMARY_LIMIT, job_summary

        used = os.path.getsize(summary_file) if os.path.exists(summary_file) else 0
        write_file(summary_file, job_summary(report, SUMMARY_LIMIT - used), append=True)


def write_stdout(content: str | bytes) -> None:
    if isinstance(content, str):
        content = content.encode(sys.stdout.encoding, errors="backslashreplace")
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def write_file(path: str, content: str | bytes, *, append: bool = False) -> None:
    """Not by replacing it, since `path` may be a pipe or a device."""
    try:
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
        with open(path, "ab" if append else "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
