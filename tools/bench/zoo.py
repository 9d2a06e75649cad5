"""Compares published files, and what the usual tools write, with ONNX Runtime at two input sizes. Both sides
are timed on two threads."""

import json
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from comparison import Array, Arrays, enginectl, parse_arguments, relative_error, results_of
from inference_speed import peer_library
from rounds import Times, alternate, ratio_cell, ratios, served_round, serving, time_cell
from zoo_models import ZOO, Entry

THREADS = 2
ROUNDS = 5
TOLERANCE = 1e-4


def on_peer(model: Path, inputs: Arrays) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # more would add a forest's votes in parts, and break ties by rounding
    return list(onnxruntime.InferenceSession(model, options).run(None, inputs))


def as_ours(build: Path, model: Path, results: list[Any]) -> list[Array]:
    """Maps become their scores, and texts their indices, by the labels that the engine gives."""
    if all(isinstance(result, np.ndarray) and result.dtype != object for result in results):
        return results
    with tempfile.TemporaryDirectory() as scratch:
        enginectl(build, "convert", model, f"{scratch}/model.onnx")
        saved = onnx.load(f"{scratch}/model.onnx")
    metadata = {entry.key: entry.value for entry in saved.metadata_props}
    arrays = []
    for port, result in zip(saved.graph.output, results, strict=True):
        labels = json.loads(metadata.get(f"labels.{port.name}", "[]"))
        if isinstance(result, list):
            by_text = ({str(key): score for key, score in row.items()} for row in result)
            result = np.array([[row[label] for label in labels] for row in by_text], np.float32)
        arrays.append(np.vectorize(labels.index)(result) if result.dtype == object else result)
    return arrays


def with_outputs(model: Path, names: Sequence[str], path: Path) -> Path:
    changed = onnx.load(model)
    del changed.graph.output[:]
    changed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(changed, path)
    return path


def with_constants(model: Path, values: Arrays, path: Path) -> Path:
    """The model with these values in place of those that it computes."""
    changed = onnx.load(model)
    for node in changed.graph.node:
        node.output[:] = [f"{name}.computed" if name in values else name for name in node.output]
    changed.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in values.items())
    onnx.save(changed, path)
    return path


def check(build: Path, entry: Entry, model: Path, inputs: Arrays) -> tuple[float, bool]:
    """Our difference from the peer, and whether it passes. For a file with an original, we must be nearer to
    the peer than that is, and at most 1.3 times as far from it as the peer is."""
    original = (
        ZOO[entry.original].write(build / "zoo" / f"{entry.original}.onnx") if entry.original else model
    )
    with tempfile.TemporaryDirectory() as scratch:
        if entry.pinned:
            values = on_peer(
                with_outputs(original, entry.pinned, path := Path(scratch, "pinned.onnx")), inputs
            )
            model = with_constants(model, dict(zip(entry.pinned, values, strict=True)), path)
        ours, theirs = results_of(build, "run", model, inputs), as_ours(build, model, on_peer(model, inputs))
    difference = relative_error(ours, theirs)
    if not entry.original:
        return difference, difference <= TOLERANCE
    exact = on_peer(original, inputs)
    drift = relative_error(theirs, exact)
    return difference, difference <= drift < np.inf and relative_error(ours, exact) <= 1.3 * drift


def measure(build: Path, model: Path, inputs: Path) -> Times:
    with serving(
        [build / "tools/side_by_side", peer_library(), model, inputs, str(THREADS), "rounds"]
    ) as ask:
        return alternate(
            {"peer": lambda: served_round(ask, "peer"), "engine": lambda: served_round(ask, "engine")}, ROUNDS
        )


def main() -> None:
    arguments = parse_arguments("zoo", __doc__, list(ZOO))
    onnxruntime.set_default_logger_severity(3)
    folder = arguments.build / "zoo"
    folder.mkdir(exist_ok=True)
    print("| file | difference | small input, ms | ratio | large input, ms | ratio |")
    print("|---" * 6 + "|")
    wrong, slower = [], []
    for name in arguments.names:
        model = ZOO[name].write(folder / f"{name}.onnx")
        graph = onnx.load(model, load_external_data=False).graph
        errors, cells = [], []
        for is_large in (False, True):
            inputs = ZOO[name].inputs(graph, is_large)
            error, is_right = check(arguments.build, ZOO[name], model, inputs)
            errors.append(error)
            wrong += [name] * (not is_right)
            np.savez(saved := folder / f"{name}-{'large' if is_large else 'small'}.npz", **inputs)
            times = measure(arguments.build, model, saved)
            slower += [name] * (statistics.median(ratios(times, "peer")) < 1)
            cells += [time_cell(times, "engine"), ratio_cell(times, "peer")]
        print(f"| {name} | {max(errors):.1e} | {' | '.join(cells)} |", flush=True)
    print(f"\nWrong: {', '.join(wrong) or 'none'}. Slower: {', '.join(slower) or 'none'}.")
    raise SystemExit(1 if wrong else 0)


if __name__ == "__main__":
    main()
