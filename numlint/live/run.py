"""`numlint run`: run a script as Python would, and stop it at the first NaN in a loss or a gradient."""

from __future__ import annotations

import argparse
import importlib.util
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING

from numlint.live.imports import once_imported
from numlint.live.supported import UnsupportedTorchError, require_supported_torch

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
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the script and its arguments")
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(argv)
    as_module = options.module is not None
    command = [*options.module, *options.command] if as_module else options.command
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
    if importlib.util.find_spec("torch") is None:
        parser.error("PyTorch is not installed in numlint's environment")
    save_to = options.save_inputs and options.save_inputs.absolute()  # the script may change folder
    sessions: list[Supervisor] = []

    def start() -> None:
        try:
            require_supported_torch()
        except UnsupportedTorchError as error:
            parser.exit(2, f"error: {error}\n")
        from numlint.live.supervisor import Supervisor

        sessions.append(Supervisor(every_operation=options.every_operation, save_to=save_to))

    try:
        # The script imports torch itself, so that what it sets first, such as OMP_NUM_THREADS, takes effect.
        with once_imported("torch", start):
            _execute(command, as_module)
        status = 0
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        status = 1 if any(session.found_nan for session in sessions) else _exit_status(error)
        for session in sessions:
            if status and not session.found_nan:
                session.explain(error)
    finally:
        for session in sessions:
            session.close()
    return 1 if any(session.found_nan for session in sessions) else status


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
