"""Plans the inference workloads for an emulated GPU, and fails if one leaves a kernel to the CPU."""

import argparse
import subprocess
import sys
from pathlib import Path

from quantized_workloads import CONVERTED, QUANTIZED
from speed import prepare, print_header, print_row
from workloads import OTHERS, WORKLOADS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=[*WORKLOADS, *QUANTIZED],
        help=", ".join([*WORKLOADS, *OTHERS, *CONVERTED]),
    )
    given = parser.parse_args()
    folder = given.build / "workloads"
    print_header("workload", "kernels on the GPU", "values read back", "kernels on the CPU")
    status = 0
    for name in given.workloads:
        prepare(name, folder)
        command = [given.build / "tests/cuda/emulated_enginectl", "inspect", folder / f"{name}.onnx"]
        plan = subprocess.check_output([*command, "--plan", "--device", "cuda"], text=True)
        steps = [line.split() for line in plan.splitlines() if not line.startswith((" ", "arena"))]
        on_cpu = [" ".join(step[1:]) for step in steps if step[0] != "cuda"]
        read_back = sum("download" in step[1] for step in steps)
        print_row(name, len(steps) - len(on_cpu) - read_back, read_back, "; ".join(on_cpu) or "none")
        status |= bool(on_cpu)
    return status


if __name__ == "__main__":
    sys.exit(main())
