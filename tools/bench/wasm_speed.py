"""Times the WebAssembly build under Node beside the native one, each with one thread."""

import argparse
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from comparison import relative_error
from rounds import alternate, ratio_cell, time_cell
from speed import prepare

NAMES = [
    "mobilenet_v2",
    "resnet50",
    "minilm_s128",
    "minilm_s16",
    "tiny_mlp",
    "mobilenet_v2_qdq",
    "minilm_s128_dynamic",
]


def output(program: list[str | Path], command: str, model: Path, *options: str) -> str:
    words = [*program, command, model, "-i", model.with_suffix(".npz"), "--threads", "1", *options]
    return subprocess.check_output(words, text=True)


def results(program: list[str | Path], model: Path) -> list[np.ndarray]:
    with tempfile.TemporaryDirectory() as scratch:
        lines = output(program, "run", model, "-o", scratch).splitlines()
        return [np.load(line.rpartition(" -> ")[2]) for line in lines]


def milliseconds(program: list[str | Path], model: Path) -> float:
    return float(json.loads(output(program, "bench", model, "--seconds", "2", "--json"))["median_ms"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev bench wasm", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("names", nargs="*", default=NAMES, help="workloads of `tools/dev bench`")
    given = parser.parse_args()
    programs = {"engine": ["node", given.build / "wasm/enginectl.js"], "native": [given.build / "enginectl"]}
    print("| workload | native, ms | WebAssembly, ms | share of the native speed | results differ by |")
    print("|---" * 5 + "|")
    for name in given.names:
        prepare(name, given.build / "workloads")
        model = given.build / "workloads" / f"{name}.onnx"
        error = relative_error(*(results(program, model) for program in programs.values()))
        times = alternate({side: partial(milliseconds, each, model) for side, each in programs.items()}, 3)
        cells = name, time_cell(times, "native"), time_cell(times, "engine"), ratio_cell(times, "native")
        print("|", " | ".join(cells), f"| {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
