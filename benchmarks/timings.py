"""Time the command on generated inputs of two sizes, and on one changed file beside the imports it cannot avoid."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

HEADER = "import torch\n\n\n"
GUARDED = "def safe_{n}(x, mask):\n    count = mask.sum().clamp(min=1)\n    return (x * mask).sum() / count\n\n\n"
HAZARD = "def unsafe_{n}(x):\n    p = torch.sigmoid(x * {n})\n    return p.log()\n\n\n"


def repeated(template: str, count: int) -> str:
    return "".join(template.format(n=n, before=n - 1) for n in range(1, count + 1))


def one_function(step: str, count: int) -> str:
    return f"{HEADER}def f(v0, mask, mode):\n{repeated(step, count)}    return v{count} / mask.sum()\n"


def call_chain(count: int) -> str:
    link = "def g{n}(x, mask):\n    return g{before}(x, mask) / (x.abs() + {n})\n\n\n"
    return f"{HEADER}def g0(x, mask):\n    return x / mask.sum()\n\n\n{repeated(link, count)}"


def notebook(count: int) -> str:
    sources = [HEADER, *(GUARDED.format(n=n) for n in range(count))]
    cells = [{"cell_type": "code", "source": text, "metadata": {}, "outputs": []} for text in sources]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


Files = Callable[[int], dict[str, str]]
BRANCH = "    v{n} = v{before}\n    if mode == {n}:\n        v{n} = v{before} / (v{before}.abs() + 1)\n"
STATIC = ["--no-confirm"]


def hazards(count: int) -> dict[str, str]:
    return {f"m{n}.py": HEADER + repeated(HAZARD, 5) for n in range(count // 5)}


JOBS: list[tuple[str, int, Files, list[str]]] = [
    ("files", 200, lambda n: {f"m{i}.py": HEADER + repeated(GUARDED, 5) for i in range(n)}, STATIC),
    (
        "lines in a function",
        500,
        lambda n: {"m.py": one_function("    v{n} = v{before} / (v0.abs() + 1)\n", n)},
        STATIC,
    ),
    ("in-place lines", 500, lambda n: {"m.py": one_function("    v{n} = v{before} * 2\n    v{n} += 1\n", n)}, STATIC),
    ("branches", 200, lambda n: {"m.py": one_function(BRANCH, n)}, STATIC),
    ("call depth", 100, lambda n: {"m.py": call_chain(n)}, STATIC),
    ("notebook cells", 200, lambda n: {"m.ipynb": notebook(n)}, STATIC),
    ("findings, confirmed", 50, hazards, ["--device", "cpu"]),
    ("findings, `--fix`", 50, hazards, ["--device", "cpu", "--fix"]),
    *(
        (f"findings, `{name}`", 200, hazards, [*STATIC, "--output-format", name])
        for name in ("text", "concise", "json", "github", "gitlab", "sarif")
    ),
]


def seconds(command: list[str], files: Callable[[int], dict[str, str]], runs: int) -> float:
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for run in range(runs):
            for name, text in files(run).items():
                Path(folder, name).write_text(text)
            start = time.perf_counter()
            environment = os.environ | {"NUMLINT_CACHE_DIR": f"{folder}/.cache"}
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
            times.append(time.perf_counter() - start)
            if done.returncode not in (0, 1):
                sys.exit(done.stdout[-1000:] + done.stderr[-1000:])
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", default="", help="time just the rows whose name holds this")
    arguments = parser.parse_args()
    check = [str(Path(sys.executable).with_name("numlint")), "check"]
    print("| Input | n | n | 10 n | Ratio |\n|---|---|---|---|---|")
    for name, size, files, options in JOBS:
        if arguments.only in name:
            command = [*check, "--no-cache", *options]
            small, large = (seconds(command, lambda _, f=files, n=n: f(n), arguments.runs) for n in (size, 10 * size))
            print(f"| {name} | {size} | {small:.2f} s | {large:.2f} s | {large / small:.1f} |", flush=True)
    # 500 lines, a fifth of them in functions that divide.
    plain = "def step_{n}(x, layer):\n    return layer(x).view({n}, -1) + x\n\n\n"
    body = HEADER + repeated(GUARDED, 20) + repeated(plain, 99)
    rows = {
        "`import libcst`": ([sys.executable, "-c", "import libcst"], lambda _: {}),
        "`import torch`": ([sys.executable, "-c", "import torch"], lambda _: {}),
        "one changed 500-line file, nothing to confirm": (check, lambda run: {"m.py": f"{body}EDIT = {run}\n"}),
        "the same with a new finding": (
            [*check, "--device", "cpu"],
            lambda run: {"m.py": body + HAZARD.format(n=run + 1)},
        ),
    }
    print("\n| Command | Time |\n|---|---|")
    for name, (command, files) in rows.items():
        print(f"| {name} | {seconds(command, files, 3 * arguments.runs):.2f} s |")


if __name__ == "__main__":
    main()
