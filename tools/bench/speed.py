"""Prints the speed as a ratio to ONNX Runtime's and PyTorch's. docs/performance.md has the method."""

import argparse
import importlib.util
import json
import statistics
import subprocess
from pathlib import Path

import numpy as np
import torch
import training_speed
from training_workloads import TRAINING
from workloads import OTHERS, WORKLOADS, export

INFERENCE = WORKLOADS | OTHERS


def peer_library() -> Path:
    """The C library inside the onnxruntime wheel."""
    package = importlib.util.find_spec("onnxruntime")
    if package is None or package.origin is None:
        raise SystemExit("onnxruntime is not installed")
    return next(Path(package.origin).parent.glob("capi/libonnxruntime.so*"))


def prepare(name: str, folder: Path) -> tuple[Path, Path]:
    model, inputs = folder / f"{name}.onnx", folder / f"{name}.npz"
    if not inputs.exists():
        export(INFERENCE[name], model, dynamo=True, dynamic=False)
        torch.manual_seed(1)
        np.savez(inputs, **{key: value.numpy() for key, value in INFERENCE[name].inputs(1).items()})
    return model, inputs


def print_table(build: Path, names: list[str], thread_counts: list[int], rounds: int) -> None:
    files = {name: prepare(name, build / "workloads") for name in names}
    print("| workload | threads | ONNX Runtime ms | engine ms | ratio | spread | relative error |")
    print("|---|---|---|---|---|---|---|")
    for name, paths in files.items():
        for threads in thread_counts:
            command = [
                build / "tools/side_by_side",
                peer_library(),
                *paths,
                threads,
                rounds,
            ]
            result = json.loads(subprocess.check_output([str(part) for part in command]))
            ratios = [peer / ours for peer, ours in zip(result["peer_ms"], result["ours_ms"], strict=True)]
            print(
                f"| {name} | {threads} | {statistics.median(result['peer_ms']):.3g} "
                f"| {statistics.median(result['ours_ms']):.3g} | {statistics.median(ratios):.2f}x "
                f"| {min(ratios):.2f}-{max(ratios):.2f} | {result['error']:.0e} |",
                flush=True,
            )
    print(f"\nONNX Runtime {result['peer_version']}; a ratio above 1 means that the engine is faster.")


def main() -> None:
    known = [*WORKLOADS, *TRAINING]
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(known):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    for table, group in ((print_table, WORKLOADS), (training_speed.print_table, TRAINING)):
        if names := [name for name in arguments.workloads or known if name in group]:
            table(arguments.build, names, arguments.threads, arguments.rounds)
            print()


if __name__ == "__main__":
    main()
