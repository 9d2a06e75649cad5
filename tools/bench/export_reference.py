"""Gives the graphs that the tests export to ONNX's checker and to ONNX Runtime."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from comparison import Report, build_folder, relative_error
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as MissingKernel

TOLERANCE = 1e-4


def error_of(case: Path) -> float:
    onnx.checker.check_model(case / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(case / "model.onnx")
    inputs = {port.name: np.load(case / f"input_{i}.npy") for i, port in enumerate(session.get_inputs())}
    model = onnx.load(case / "model.onnx")
    # Without VNNI, ONNX Runtime's sums of bytes saturate.
    needs_exact_sums = any(node.op_type == "MatMulInteger" for node in model.graph.node)
    results = (ReferenceEvaluator(model) if needs_exact_sums else session).run(None, inputs)
    return relative_error(results, [np.load(case / f"output_{i}.npy") for i in range(len(results))])


def main() -> None:
    tests = build_folder("export", __doc__) / "tests/engine_tests"
    onnxruntime.set_default_logger_severity(4)
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(
            [tests, "--test-case=*ONNX*,random graphs*"],
            env=os.environ | {"ENGINE_EXPORTED_CASES": scratch},
            check=True,
        )
        for case in sorted(Path(scratch).iterdir()):
            try:
                report.add(case.name, error_of(case), TOLERANCE)
            except MissingKernel as error:
                report.skip(case.name, error)
            except Exception as error:  # each peer has its own kinds
                report.fail(case.name, error)
    report.finish()


if __name__ == "__main__":
    main()
