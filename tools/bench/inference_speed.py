"""Times inference beside ONNX Runtime and OpenVINO."""

import importlib.util
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from rounds import Times, alternate, milliseconds, serving


def command(build: Path, program: str, name: str, threads: int, mode: str) -> list[str]:
    package = importlib.util.find_spec("onnxruntime")
    assert package is not None and package.origin is not None
    library = next(Path(package.origin).parent.glob("capi/libonnxruntime.so*"))
    files = [build / "workloads" / f"{name}.{kind}" for kind in ("onnx", "npz")]
    return [str(part) for part in (build / "tools" / program, library, *files, threads, mode)]


def openvino_side(build: Path, name: str, threads: int) -> dict[str, Callable[[], float]]:
    """Empty for a model that it cannot convert."""
    # The whole package reports each import to its makers. Its runtime alone does not.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    try:
        model = openvino.Core().compile_model(build / "workloads" / f"{name}.onnx", "CPU", settings)
    except RuntimeError as error:
        if not any(word in str(error) for word in ("OpConversionFailure", "No conversion rule")):
            raise
        return {}
    request = model.create_infer_request()
    request.infer(dict(np.load(build / "workloads" / f"{name}.npz")))
    return {"OpenVINO": lambda: milliseconds(lambda: request.infer(share_outputs=True))}


def measure(build: Path, name: str, threads: int, rounds: int, with_onednn: bool) -> Times:
    with ExitStack() as stack:
        ask = stack.enter_context(serving(command(build, "side_by_side", name, threads, "rounds")))
        sides = {
            "ONNX Runtime": lambda: ask("peer")[0],
            "engine": lambda: ask("engine")[0],
            **openvino_side(build, name, threads),
        }
        ask("error")
        if with_onednn and (build / "tools/side_by_side_onednn").exists():
            ask_onednn = stack.enter_context(
                serving(command(build, "side_by_side_onednn", name, threads, "rounds"))
            )
            ask_onednn("error")
            sides["onednn"] = lambda: ask_onednn("engine")[0]
        return alternate(sides, rounds)


def measure_converted(
    build: Path, name: str, source: str, threads: int, rounds: int, with_openvino: bool
) -> tuple[Times, list[float]]:
    """A model that was made from the float32 `source`. Also gives both sides' errors against that."""
    converted = [
        *command(build, "side_by_side", name, threads, "rounds"),
        str(build / "workloads" / f"{source}.onnx"),
    ]
    with (
        serving(converted) as ask,
        serving(command(build, "side_by_side", source, threads, "rounds")) as ask_original,
    ):
        errors = ask("error")
        ask_original("error")
        sides = {
            "ONNX Runtime": lambda: ask("peer")[0],
            "engine": lambda: ask("engine")[0],
            **(openvino_side(build, name, threads) if with_openvino else {}),
            "float32": lambda: ask_original("engine")[0],
        }
        return alternate(sides, rounds), errors


def start_up_row(build: Path, name: str, threads: int, rounds: int) -> str:
    runs = [
        [
            subprocess.check_output(command(build, "side_by_side", name, threads, side)).split()
            for side in ("peer", "engine")
        ]
        for _ in range(rounds)
    ]
    peer_ms, ms, peer_mb, mb = (
        statistics.median(float(run[side][figure]) for run in runs) for figure in (0, 1) for side in (0, 1)
    )
    return f"| {name} | {peer_ms:.3g} | {ms:.3g} | {peer_ms / ms:.1f}x | {peer_mb:.0f} | {mb:.0f} |"
