"""Runs seeded random ONNX graphs through `enginectl run`, and checks every value against ONNX Runtime."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from comparison import Array, Report, results_of
from random_graphs import random_graph, results_of_peer

TOLERANCE = 1e-4
NODES = 12


def error_of(ours: Array, theirs: Array) -> float:
    """Relative to the largest element, or to 1 where terms may have cancelled."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return float("inf")
    a, b = ours.astype(np.float64), theirs.astype(np.float64)
    return float(np.max(np.abs(a - b), initial=0) / np.max(np.abs(b), initial=1))


def check(report: Report, build: Path, seed: int, keep: Path | None) -> None:
    graph = random_graph(seed, NODES)
    names = list(graph.values)[len(graph.inputs) :]
    # With only the last values as outputs the passes rewrite the most; with all of them no error can hide.
    for label, outputs in (("ends", [name for name in names if name not in graph.used]), ("all", names)):
        model = graph.model(outputs)
        case = f"seed {seed}, {label}"
        with tempfile.TemporaryDirectory() as scratch:
            onnx.save(model, f"{scratch}/model.onnx")
            try:
                ours = results_of(build, "run", Path(scratch) / "model.onnx", graph.inputs)
                theirs = results_of_peer(model, graph.inputs)
                errors = [error_of(a, b) for a, b in zip(ours, theirs, strict=True)]
                worst = next(
                    (i for i, error in enumerate(errors) if not error <= TOLERANCE), np.argmax(errors)
                )
                report.add(f"{case}: {outputs[worst]}", errors[worst], TOLERANCE)
            except subprocess.CalledProcessError as error:
                report.fail(case, f"enginectl ended with status {error.returncode}")
        if keep is not None and not report.outcomes[-1]:
            keep.mkdir(parents=True, exist_ok=True)
            onnx.save(model, keep / f"{seed}-{label}.onnx")
            for name, array in graph.inputs.items():
                np.save(keep / f"{seed}-{name}.npy", array)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev reference random", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=500, help="how many graphs")
    parser.add_argument("--keep", type=Path, help="a folder for the models that fail, and their inputs")
    arguments = parser.parse_args()
    report = Report()
    for seed in range(arguments.first, arguments.first + arguments.count):
        check(report, arguments.build, seed, arguments.keep)
    report.finish()


if __name__ == "__main__":
    main()
