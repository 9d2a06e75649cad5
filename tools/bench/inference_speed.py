"""Times inference beside ONNX Runtime and OpenVINO."""

import importlib.util
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from rounds import Ask, Times, alternate, milliseconds, served_round, serving


def peer_library() -> Path:
    package = importlib.util.find_spec("onnxruntime")
    assert package is not None and package.origin is not None
    return next(Path(package.origin).parent.glob("capi/libonnxruntime.so*"))


def command(build: Path, program: str, name: str, threads: int, mode: str) -> list[str]:
    files = [build / "workloads" / f"{name}.{kind}" for kind in ("onnx", "npz")]
    return [str(part) for part in (build / "tools" / program, peer_library(), *files, threads, mode)]


def checked_errors(ask: Ask) -> list[float]:
    """Ours and ONNX Runtime's."""
    ours, theirs = errors = ask("error")
    if not ours <= max(1e-4, 1.3 * theirs):
        raise RuntimeError(f"the relative L2 error is {ours}, and the peer's {theirs}")
    return errors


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
            "ONNX Runtime": lambda: served_round(ask, "peer"),
            "engine": lambda: served_round(ask, "engine"),
            **openvino_side(build, name, threads),
        }
        checked_errors(ask)
        if with_onednn and (build / "tools/side_by_side_onednn").exists():
            ask_onednn = stack.enter_context(
                serving(command(build, "side_by_side_onednn", name, threads, "rounds"))
            )
            checked_errors(ask_onednn)
            sides["onednn"] = lambda: served_round(ask_onednn, "engine")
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
        errors = checked_errors(ask)
        checked_errors(ask_original)
        sides = {
            "ONNX Runtime": lambda: served_round(ask, "peer"),
            "engine": lambda: served_round(ask, "engine"),
            **(openvino_side(build, name, threads) if with_openvino else {}),
            "float32": lambda: served_round(ask_original, "engine"),
        }
        return alternate(sides, rounds), errors


def measure_new_widths(build: Path, name: str, threads: int, rounds: int) -> Times:
    def measure_side(side: str) -> Callable[[], float]:
        return lambda: float(
            subprocess.check_output(command(build, "side_by_side", name, threads, f"{side}-widths"))
        )

    return alternate({side: measure_side(side) for side in ("peer", "engine")}, rounds)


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
