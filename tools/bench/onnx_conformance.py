"""Runs ONNX's node cases through `enginectl check`: those of 1.21 and of the installed version."""

import json
import subprocess
import sys
import warnings
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import onnx
from comparison import build_folder
from onnx.backend.test.case.node import collect_testcases

LEAST_PASSED = 1545
# Cases of the installed version that fail, and why that is left so. Those of 1.21 get no such pardon.
DISPUTED = {
    "test_averagepool_3d_dilations_large_*_is_1_*_True": "it contradicts 1.21's and ONNX Runtime",
}


def stored_cases(folder: Path) -> Path:
    if not folder.exists():
        subprocess.run(
            [
                sys.executable,
                "-m",
                "pip",
                "install",
                "--quiet",
                "--no-deps",
                "--target",
                folder,
                "onnx==1.21.0",
            ],
            check=True,
        )
    return folder / "onnx/backend/test/data/node"


def generated_cases(folder: Path) -> Path:
    """Newer packages hold the cases' programs and not their data. Only cases of plain tensors are written."""
    if folder.exists():
        return folder
    warnings.filterwarnings("ignore")
    for case in collect_testcases(None):
        inputs, outputs = case.data_sets[0]
        if not all(
            isinstance(value, np.ndarray | np.generic | onnx.TensorProto) for value in (*inputs, *outputs)
        ):
            continue
        data = folder / case.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, data.parent / "model.onnx")
        for role, values in (("input", inputs), ("output", outputs)):
            for position, value in enumerate(values):
                tensor = (
                    value
                    if isinstance(value, onnx.TensorProto)
                    else onnx.numpy_helper.from_array(np.asarray(value))
                )
                onnx.save_tensor(tensor, data / f"{role}_{position}.pb")
    return folder


def main() -> None:
    build = build_folder("conformance", __doc__)
    folder = build / "reference"
    is_green = True
    for version, cases in (
        ("1.21.0", stored_cases(folder / "onnx-1.21.0")),
        (onnx.__version__, generated_cases(folder / f"cases-{onnx.__version__}")),
    ):
        outcomes = json.loads(
            subprocess.run([build / "enginectl", "check", "--json", cases], stdout=subprocess.PIPE).stdout
        )
        print(
            f"onnx {version}:",
            ", ".join(f"{len(names)} {outcome}" for outcome, names in outcomes.items()),
            flush=True,
        )
        is_green &= len(outcomes["passed"]) >= LEAST_PASSED
        for name in outcomes["failed"]:
            reasons = [
                reason
                for pattern, reason in DISPUTED.items()
                if fnmatch(name, pattern) and version != "1.21.0"
            ]
            print(f"  {name}: {reasons[0] if reasons else 'a wrong result'}", flush=True)
            is_green &= bool(reasons)
    raise SystemExit(0 if is_green else 1)


if __name__ == "__main__":
    main()
