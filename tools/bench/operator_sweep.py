"""Checks and times each operator alone beside ONNX Runtime, on one thread."""

import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from extension_cases import extension_cases
from inference_speed import peer_library
from onnxruntime.capi import onnxruntime_pybind11_state as peer
from operator_cases import Case, standard_cases
from rounds import alternate, ratios, serving

LIMIT = 1.5  # of our time over the peer's
ROUND_SECONDS = 0.003


@dataclass
class Row:
    name: str
    milliseconds: float
    cost: float  # our time over the peer's
    is_right: bool


def peer_runs(model: onnx.ModelProto) -> bool:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options)
    except (peer.NotImplemented, peer.InvalidGraph):  # it lacks this dtype
        return False
    return True


def measure_once(build: Path, case: Case, folder: Path, rounds: int) -> Row:
    files = [folder / "model.onnx", folder / "inputs.npz"]
    with serving([build / "tools/side_by_side", peer_library(), *files, "1", "rounds"]) as ask:
        is_right = ask("error")[0] <= case.allowed_error()

        def time(side: str) -> Callable[[], float]:
            return lambda: ask(f"{side} {ROUND_SECONDS}")[0]

        times = alternate({side: time(side) for side in ("peer", "engine")}, rounds)
    return Row(
        case.name(),
        statistics.median(times["engine"]),
        1 / statistics.median(ratios(times, "peer")),
        is_right,
    )


def measure(build: Path, case: Case, folder: Path, rounds: int) -> Row:
    """Where a process's pages happen to lie in the caches can change a time by half. So a row that may be
    over the limit is the median of five further processes."""
    np.savez(folder / "inputs.npz", **case.feeds())
    row = measure_once(build, case, folder, rounds)
    if row.cost < 0.85 * LIMIT or not row.is_right:
        return row
    return sorted((measure_once(build, case, folder, rounds) for _ in range(5)), key=lambda each: each.cost)[
        2
    ]


def sweep(build: Path, rounds: int, pattern: str, covered: set[str]) -> Iterator[Row]:
    """The cases whose name has the pattern. Their operators are added to `covered`."""
    with tempfile.TemporaryDirectory() as scratch:
        for case in chain(standard_cases(), extension_cases()):
            if re.search(pattern, case.name()) and peer_runs(model := case.model()):
                onnx.save(model, Path(scratch, "model.onnx"))
                covered |= {f"{node.domain}.{node.op_type}".lstrip(".") for node in model.graph.node}
                try:
                    yield measure(build, case, Path(scratch), rounds)
                except (RuntimeError, BrokenPipeError):  # the program has said why
                    yield Row(case.name(), 0, 1, False)


def imported_operators(build: Path) -> set[str]:
    table = subprocess.check_output([build / "enginectl", "ops", "--onnx"], text=True)
    return {name for line in table.splitlines()[2:] for name in line.split("|")[2].strip().split(", ")}
