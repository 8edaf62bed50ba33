"""Check `probe` and `watch` on real models, built from a config with no download.

    pip install transformers timm
    python benchmarks/live_models.py [--device cuda] [gpt2 bert resnet]

For each model: `probe` finishes, healthy training under `watch` reports nothing and gives the same bits, and a
hazard planted in the loss is named at its line by both. Exits 1 if any of that fails.
"""

from __future__ import annotations

import argparse
import contextlib
import inspect
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import numlint

CLASSES, BATCH, LENGTH = 96, 4, 16
Built = tuple[nn.Module, dict[str, Tensor]]


def text_batch() -> dict[str, Tensor]:
    attention_mask = torch.ones(BATCH, LENGTH, dtype=torch.long)
    attention_mask[0, LENGTH // 2 :] = 0
    return {"input_ids": torch.randint(CLASSES, (BATCH, LENGTH)), "attention_mask": attention_mask}


def gpt2() -> Built:
    from transformers import GPT2Config, GPT2LMHeadModel  # type: ignore[import-not-found, unused-ignore]

    config = GPT2Config(vocab_size=CLASSES, n_embd=64, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
    return GPT2LMHeadModel(config), text_batch()


def bert() -> Built:
    from transformers import BertConfig, BertForMaskedLM  # type: ignore[import-not-found, unused-ignore]

    config = BertConfig(
        vocab_size=CLASSES, hidden_size=64, num_hidden_layers=2, num_attention_heads=4, intermediate_size=128
    )
    return BertForMaskedLM(config), text_batch()


def resnet() -> Built:
    import timm  # type: ignore[import-not-found, unused-ignore]

    return timm.create_model("resnet18", num_classes=CLASSES), {"x": torch.randn(BATCH, 3, 64, 64)}


MODELS: dict[str, Callable[[], Built]] = {"gpt2": gpt2, "bert": bert, "resnet": resnet}


class MaskedLoss(nn.Module):
    def __init__(self, model: nn.Module, planted: bool) -> None:
        super().__init__()
        self.model, self.planted = model, planted

    def forward(self, batch: dict[str, Tensor], labels: Tensor, loss_mask: Tensor) -> Tensor:
        output = self.model(**batch)
        logits = getattr(output, "logits", output).flatten(end_dim=-2)
        total = (nn.functional.cross_entropy(logits, labels.flatten(), reduction="none") * loss_mask.flatten()).sum()
        if self.planted:
            return total / loss_mask.sum()  # the planted hazard
        return total / loss_mask.sum().clamp(min=1)


def planted_place() -> tuple[str, int]:
    lines, first = inspect.getsourcelines(MaskedLoss)
    return os.path.abspath(__file__), first + next(i for i, line in enumerate(lines) if "planted hazard" in line)


def build(name: str, device: torch.device, planted: bool) -> tuple[MaskedLoss, list[Any]]:
    torch.manual_seed(0)
    model, batch = MODELS[name]()
    shape = batch["input_ids"].shape if "input_ids" in batch else (BATCH,)
    labels, loss_mask = torch.randint(CLASSES, shape, device=device), torch.ones(shape, device=device)
    batch = {key: value.to(device) for key, value in batch.items()}
    return MaskedLoss(model, planted).to(device), [batch, labels, loss_mask]


def train(model: nn.Module, arguments: list[Any], device: torch.device, half: bool = False) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    losses = []
    for _ in range(3):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16) if half else contextlib.nullcontext():
            loss = model(*arguments)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def check(name: str, device: torch.device) -> bool:
    def names_the_line(findings: list[Any]) -> bool:
        return [(os.path.abspath(finding.path), finding.line) for finding in findings[:1]] == [planted_place()]

    results = {}
    model, arguments = build(name, device, planted=False)
    start = time.perf_counter()
    report = numlint.probe(model, *arguments)
    print(f"{name}: probe took {time.perf_counter() - start:.1f} s, traced: {report.traced}. {report}")
    results["probe finds nothing in the sound model"] = not report.findings

    for half in (False, True):
        label = "training under autocast" if half else "training"
        plain = train(*build(name, device, planted=False), device, half)
        model, arguments = build(name, device, planted=False)
        with numlint.watch() as watched:
            losses = train(model, arguments, device, half)
        results[f"watch finds nothing in healthy {label}"] = not watched.findings
        if device.type == "cpu":  # CUDA's backward kernels differ from run to run by themselves
            results[f"watch leaves the losses of {label} bit-identical"] = losses == plain

    model, arguments = build(name, device, planted=True)
    results["probe names the planted line"] = names_the_line(numlint.probe(model, *arguments).findings)
    with numlint.watch() as watched:
        train(model, [*arguments[:-1], torch.zeros_like(arguments[-1])], device)
    results["watch names the planted line"] = names_the_line(watched.findings)

    for claim, holds in results.items():
        print(f"{name}: {'ok' if holds else 'FAILED'}: {claim}")
    return all(results.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}; all by default")
    parser.add_argument("--device", type=torch.device, default=torch.device("cpu"))
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    outcomes = [check(name, options.device) for name in options.models or MODELS]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
