"""Confirm the same findings on the CPU and on CUDA, and compare verdicts, time and GPU memory."""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import torch

from numlint.confirm.session import confirm, resolve_device
from numlint.engine.file_check import FileCheck, analyse
from numlint.model.finding import Options


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent / "scoreboard/cases/hazard")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    gpu, _ = resolve_device(arguments.device)
    sys.setrecursionlimit(10_000)
    options, jobs = Options(), []
    for path in sorted(arguments.folder.rglob("*.py")):
        text = path.read_text(encoding="utf-8")
        jobs += [(text, path, options, finding) for finding in analyse(text, path, options).findings]
    print(f"{len(jobs)} findings; torch {torch.__version__}; {torch.cuda.get_device_name(gpu)}")
    verdicts = {}
    for device in ("cpu", gpu):
        for run in ("first run", "second run"):
            start = time.perf_counter()
            outcomes = [confirm(FileCheck(*job), finding, device) for *job, finding in jobs]
            print(f"{device}, {run}: {time.perf_counter() - start:.2f} s")
        verdicts[device] = [outcome.verdict for outcome in outcomes]
        print("   ", dict(Counter(f"{o.verdict} on {o.proof.device}" if o.proof else o.verdict for o in outcomes)))
    for (_, path, _, finding), on_cpu, on_gpu in zip(jobs, verdicts["cpu"], verdicts[gpu], strict=True):
        if on_cpu != on_gpu:
            print(f"{path}:{finding.span.line}: {on_cpu} on the CPU, {on_gpu} on the GPU")
    print(f"peak GPU memory held by tensors: {torch.cuda.max_memory_allocated(gpu) / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
