"""Time a training step plain, under `numlint run` and under `detect_anomaly`, and time `probe`.

    python benchmarks/live_overhead.py [--device cuda] [--rounds 5]

Each variant is a real run of this file in its own process. The variants take turns, and each reports its
fastest batch of steps, which is the one least disturbed by other work. Exits 1 if `numlint run` adds more
than half of what `detect_anomaly` adds.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import subprocess
import sys
import time
import timeit
import warnings

import torch
from torch import Tensor, nn

import numlint

# Width, batch, sequence length and steps to a timing. The tiny model is a bare MLP under SGD, whose short call
# stacks make it the best case for detect_anomaly. The others are transformers under AdamW.
SIZES = {
    "cpu": {"tiny": (32, 8, 1, 100), "small": (32, 4, 8, 20), "large": (256, 16, 128, 1)},
    "cuda": {"tiny": (32, 8, 1, 100), "small": (32, 4, 8, 20), "large": (1024, 32, 512, 3)},
}
CLASSES = 10


class Classifier(nn.Module):
    def __init__(self, width: int, tiny: bool) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for _ in range(2):
            if tiny:
                self.blocks.extend([nn.Linear(width, width), nn.ReLU()])
            else:
                self.blocks.append(nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True))
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.head(self.blocks(tokens).mean(dim=1)), labels)


def workload(size: str, device: torch.device) -> tuple[Classifier, Tensor, Tensor]:
    width, batch, length, _ = SIZES[device.type][size]
    torch.manual_seed(0)
    tokens, labels = torch.randn(batch, length, width), torch.randint(CLASSES, (batch,))
    return Classifier(width, size == "tiny").to(device), tokens.to(device), labels.to(device)


def seconds_a_step(size: str, device: torch.device) -> float:
    model, tokens, labels = workload(size, device)
    optimizer = (torch.optim.SGD if size == "tiny" else torch.optim.AdamW)(model.parameters(), lr=1e-4)
    steps = SIZES[device.type][size][-1]

    def train() -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            model(tokens, labels).backward()
            optimizer.step()
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    train()
    return min(timeit.repeat(train, number=1, repeat=6)) / steps


def compare(device: torch.device, threads: int, rounds: int) -> bool:
    worker = [__file__, "--device", str(device), "--threads", str(threads), "--worker"]
    commands = {
        "plain": [sys.executable, *worker, "plain"],
        "numlint run": [sys.executable, "-m", "numlint", "run", *worker, "plain"],
        "detect_anomaly": [sys.executable, *worker, "anomaly"],
    }
    timings: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            timings[name].append(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    met = True
    for size in SIZES[device.type]:
        plain, watched, anomaly = (1000 * min(run[size] for run in timings[name]) for name in commands)
        print(
            f"{size} tensors: plain {plain:.2f} ms a step, numlint run {watched - plain:+.2f} ms, "
            f"detect_anomaly {anomaly - plain:+.2f} ms, ratio {(watched - plain) / (anomaly - plain):.2f}"
        )
        met &= watched - plain <= (anomaly - plain) / 2
    return met


def time_probe(device: torch.device) -> None:
    numlint.probe(torch.neg, torch.ones(1, device=device))  # the first call also pays for importing torch.fx
    for size in SIZES[device.type]:
        model, tokens, labels = workload(size, device)
        start = time.perf_counter()
        report = numlint.probe(model, tokens, labels)
        seconds = time.perf_counter() - start
        print(f"probe, {size} model: {seconds:.1f} s for {report.trials} trials, {len(report.findings)} findings")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    parser.add_argument("--rounds", type=int, default=5, help="runs of each variant")
    parser.add_argument("--threads", type=int, default=1, help="for torch's CPU kernels")
    parser.add_argument("--no-probe", action="store_true", help="time only the training steps")
    parser.add_argument("--worker", choices=("plain", "anomaly"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    if options.worker:
        warnings.filterwarnings("ignore", "Anomaly Detection")
        with torch.autograd.detect_anomaly() if options.worker == "anomaly" else contextlib.nullcontext():
            print(json.dumps({size: seconds_a_step(size, options.device) for size in SIZES[options.device.type]}))
        return 0
    met = compare(options.device, options.threads, options.rounds)
    if not options.no_probe:
        time_probe(options.device)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
