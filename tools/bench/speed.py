"""Prints the engine's speed as a ratio to ONNX Runtime's. docs/performance.md has the method."""

import argparse
import importlib.util
import json
import statistics
import subprocess
from pathlib import Path

import numpy as np
import torch
from workloads import WORKLOADS, export


def peer_library() -> Path:
    """The C library inside the onnxruntime wheel."""
    package = importlib.util.find_spec("onnxruntime")
    if package is None or package.origin is None:
        raise SystemExit("onnxruntime is not installed")
    return next(Path(package.origin).parent.glob("capi/libonnxruntime.so*"))


def prepare(name: str, folder: Path) -> tuple[Path, Path]:
    model, inputs = folder / f"{name}.onnx", folder / f"{name}.npz"
    if not inputs.exists():
        export(WORKLOADS[name], model, dynamo=True, dynamic=False)
        torch.manual_seed(1)
        np.savez(inputs, **{key: value.numpy() for key, value in WORKLOADS[name].inputs(1).items()})
    return model, inputs


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    files = {name: prepare(name, arguments.build / "workloads") for name in arguments.workloads or WORKLOADS}

    print("| workload | threads | ONNX Runtime ms | engine ms | ratio | spread | relative error |")
    print("|---|---|---|---|---|---|---|")
    for name, paths in files.items():
        for threads in arguments.threads:
            command = [
                arguments.build / "tools/side_by_side",
                peer_library(),
                *paths,
                threads,
                arguments.rounds,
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


if __name__ == "__main__":
    main()
