"""Times one training step beside PyTorch eager. docs/performance.md has the method."""

import copy
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from training_workloads import TRAINING, Batch, engine_process, pytorch_step

ROUND_SECONDS = 1.0
REST_SECONDS = 0.3  # lets the other side's threads stop spinning


def milliseconds(step: Callable[[Batch], torch.Tensor], batch: Batch) -> float:
    time.sleep(REST_SECONDS)
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        step(batch)
        steps += 1
    return 1000 * elapsed / steps


def measure(build: Path, name: str, threads: int, rounds: int) -> str:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    workload = TRAINING[name]
    model, batch = workload.build(), workload.batch()
    peers = [(pytorch_step(workload, copy.deepcopy(model)), batch)]
    if batch[0].dim() == 4:
        layout = torch.channels_last
        reordered = (batch[0].contiguous(memory_format=layout), *batch[1:])
        peers.append((pytorch_step(workload, copy.deepcopy(model).to(memory_format=layout)), reordered))

    with engine_process(build, name, model, [batch], threads) as ask:
        for _ in range(2):  # the second loss depends on the gradients and the update
            loss, expected = ask("losses 1")[0], [float(step(inputs)) for step, inputs in peers][0]
            if abs(loss - expected) > 1e-3 * max(1, expected):
                raise SystemExit(f"{name}: the loss is {loss}, but PyTorch's is {expected}")
        theirs, ours = [], []
        for _ in range(rounds):
            theirs.append([milliseconds(step, inputs) for step, inputs in peers])
            time.sleep(REST_SECONDS)
            ours += ask(f"time {ROUND_SECONDS}")

    medians = [statistics.median(times) for times in zip(*theirs, strict=True)]
    best = medians.index(min(medians))
    ratios = [times[best] / own for times, own in zip(theirs, ours, strict=True)]
    channels_last = f"{medians[1]:.3g}" if len(medians) > 1 else ""
    return (
        f"| {name} | {threads} | {medians[0]:.3g} | {channels_last} | {statistics.median(ours):.3g} "
        f"| {statistics.median(ratios):.2f}x | {min(ratios):.2f}-{max(ratios):.2f} |"
    )


def print_table(build: Path, names: list[str], threads: list[int], rounds: int) -> None:
    print("| training step | threads | PyTorch ms | channels-last ms | engine ms | ratio | spread |")
    print("|---|---|---|---|---|---|---|")
    for name in names:
        for count in threads:
            print(measure(build, name, count, rounds), flush=True)
    print(f"\nPyTorch {torch.__version__}, eager; the ratio is to the faster of its layouts.")
