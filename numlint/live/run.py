"""`numlint run`: run a script as Python would, and stop it at the first NaN in a loss or a gradient."""

from __future__ import annotations

import argparse
import importlib.util
import os
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING

from numlint.live.imports import once_imported
from numlint.live.logbook import Logbook
from numlint.live.ranks import for_this_rank
from numlint.live.supported import UnsupportedTorchError, require_supported_torch
from numlint.model.errors import UsageError
from numlint.policy.selection import catalogue
from numlint.policy.silencer import Silencer
from numlint.report.plain import printable
from numlint.report.publishing import OUTPUT_FORMATS, deliver, render

if TYPE_CHECKING:
    from numlint.live.supervisor import Supervisor


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="numlint run",
        usage="%(prog)s [options] (SCRIPT | -m MODULE) [ARG ...]",
        description="Run a training script, stop it at the first NaN or Inf that reaches a loss or a gradient, and "
        "name the operation that made it. Exits 1 then, and otherwise as the script does.",
        allow_abbrev=False,
    )
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    parser.add_argument("--save-inputs", type=Path, metavar="FILE", help="save the failing operation's inputs there")
    parser.add_argument(
        "--every-operation",
        action="store_true",
        help="check each result as it is made, instead of running the bad step again (slower)",
    )
    parser.add_argument("--no-baseline", action="store_true", help="stop at accepted findings too")
    formats = f"at the end, write a report as {', '.join(OUTPUT_FORMATS)} (default: only the text on stderr)"
    parser.add_argument("--output-format", choices=OUTPUT_FORMATS, default="text", metavar="FORMAT", help=formats)
    parser.add_argument("-o", "--output-file", type=Path, metavar="FILE", help="write the report here, not to stdout")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the script and its arguments")
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    as_module = options.module is not None
    command = _command(parser, options)
    # Absolute, since the script may change folder.
    options.save_inputs = options.save_inputs and options.save_inputs.absolute()
    output_file = options.output_file and options.output_file.absolute()
    logbook = Logbook(Silencer(use_baselines=not options.no_baseline))
    stdout = sys.stdout  # many scripts put a logger of their own in its place
    try:
        logbook.silencer.preload(os.getcwd() if as_module else os.path.dirname(command[0]))
        status = _supervised(parser, options, command, logbook)
        if output_file or options.output_format != "text":
            with redirect_stdout(stdout):
                _publish(logbook, options.output_format, output_file)
    except UsageError as error:
        parser.exit(2, f"error: {printable(str(error))}\n")
    return status


def _command(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    """The script or module with its arguments, which `sys.path` can then find. Exits if it cannot be run."""
    as_module = options.module is not None
    command: list[str] = [*options.module, *options.command] if as_module else options.command
    command = command[command[:1] == ["--"] :]
    if not command:
        parser.error("name a script, or a module with -m")
    if not as_module and not os.path.exists(command[0]):
        parser.error(f"cannot open {command[0]}: no such file")
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if as_module else os.path.dirname(os.path.realpath(command[0]))
    if as_module and importlib.util.find_spec(command[0].partition(".")[0]) is None:
        parser.error(f"no module named {command[0]}")
    if options.save_inputs and not options.save_inputs.parent.is_dir():
        parser.error(f"--save-inputs: no such folder: {options.save_inputs.parent}")
    if options.output_file and options.output_file.is_dir():
        parser.error(f"--output-file: {options.output_file} is a folder")
    if importlib.util.find_spec("torch") is None:
        parser.error("PyTorch is not installed in numlint's environment")
    return command


def _supervised(
    parser: argparse.ArgumentParser, options: argparse.Namespace, command: list[str], logbook: Logbook
) -> int:
    """Runs the script, and returns the exit status."""
    supervisors: list[Supervisor] = []  # one, once torch is imported

    def start() -> None:
        try:
            require_supported_torch()
        except UnsupportedTorchError as error:
            parser.exit(2, f"error: {error}\n")
        from numlint.live.supervisor import Supervisor

        supervisors.append(
            Supervisor(every_operation=options.every_operation, save_to=options.save_inputs, logbook=logbook)
        )

    try:
        # The script imports torch itself, so that what it sets first, such as OMP_NUM_THREADS, takes effect.
        with once_imported("torch", start):
            _execute(command, as_module=options.module is not None)
        status = 0
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        status = 1 if any(each.found_nan for each in supervisors) else _exit_status(error)
        for supervisor in supervisors:
            if status and not supervisor.found_nan:
                supervisor.explain(error)
    finally:
        for supervisor in supervisors:
            supervisor.close()
    return 1 if any(each.found_nan for each in supervisors) else status


def _publish(logbook: Logbook, output_format: str, file: Path | None) -> None:
    report = logbook.report()
    sys.stdout.flush()  # the script's own output comes first
    deliver(report, render(report, output_format, catalogue), output_format, str(for_this_rank(file)) if file else None)


def _execute(command: list[str], as_module: bool) -> None:
    sys.argv = list(command)
    if as_module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    elif os.path.isdir(command[0]):
        runpy.run_path(command[0], run_name="__main__")
    else:
        # Unlike runpy, this keeps `__main__` in place for exit handlers, and finds the source after a chdir.
        script = sys.modules["__main__"] = ModuleType("__main__")
        script.__file__ = os.path.abspath(command[0])
        exec(compile(Path(command[0]).read_bytes(), script.__file__, "exec", dont_inherit=True), vars(script))


def _exit_status(error: BaseException) -> int:
    """Print what Python would on this uncaught exception, and return its status."""
    if not isinstance(error, SystemExit):
        own = _without_launcher(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(own), own)
        return 1
    if error.code is None or isinstance(error.code, int):
        return error.code or 0
    print(error.code, file=sys.stderr)
    return 1


def _without_launcher(traceback: TracebackType | None) -> TracebackType | None:
    while traceback and traceback.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        traceback = traceback.tb_next
    return traceback
