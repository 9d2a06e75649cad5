"""Checks `enginectl grad` on imported models against PyTorch, for the inputs and the weights."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from architectures import ARCHITECTURES, built, exported
from comparison import Array, Report, parse_arguments, relative_error, results_of

TOLERANCE = 1e-4
NAMES = [
    "unet",
    "tagger",
    "tagger_any_length",
    "bert",
    "llama",
    "spatial_transformer",
    "graph_network",
    "keyword_spotter",
    "router",
    "refiner",
]


def weighted(model: onnx.ModelProto, weights: torch.Tensor) -> onnx.ModelProto:
    """`grad` takes the sum of the first output, which after a norm would hardly depend on anything."""
    first = model.graph.output[0]
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.numpy(), "output_weights"))
    model.graph.node.append(onnx.helper.make_node("Mul", [first.name, "output_weights"], ["weighted"]))
    first.name = "weighted"
    return model


def sources_of(stored: Array, parameters: list[torch.Tensor]) -> list[torch.Tensor]:
    """Exporters rename, reorder and join weights, so the parameters in one are known by their values."""
    values = stored.ravel()
    small = [parameter for parameter in parameters if parameter.numel() <= values.size]
    found = (
        np.isin([p.detach().ravel()[[0, p.numel() // 2, -1]] for p in small], values).reshape(-1, 3).all(1)
    )
    sources = [parameter for parameter, is_in in zip(small, found, strict=True) if is_in]
    return sources if sum(source.numel() for source in sources) == values.size else []


def by_value(values: Sequence[Array], gradients: Sequence[Array]) -> Array:
    flat = np.concatenate([gradient.ravel() for gradient in gradients])
    return flat[np.lexsort([flat, np.concatenate([value.ravel() for value in values])])]


def check(report: Report, build: Path, name: str, exporter: str) -> None:
    model = onnx.load(exported(name, exporter, build))
    network = torch.jit.script(built(name)) if ARCHITECTURES[name].scripted else built(name)
    inputs = ARCHITECTURES[name].inputs(3)
    arrays = {key: value.numpy() for key, value in inputs.items()}
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | arrays
    sources = {key: [value.requires_grad_()] for key, value in inputs.items() if value.is_floating_point()}
    for key in (tensor.name for tensor in model.graph.initializer):
        if found := sources_of(stored[key], list(network.parameters())):
            sources[key] = found

    output = network(*inputs.values())
    output = output[0] if isinstance(output, tuple) else output
    weights = torch.randn_like(output)
    output.backward(weights)
    expected = [
        by_value(
            [t.detach().numpy() for t in tensors],
            [(torch.zeros_like(t) if t.grad is None else t.grad).numpy() for t in tensors],
        )
        for tensors in sources.values()
    ]
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(weighted(model, weights), f"{scratch}/model.onnx")
        ours = results_of(build, "grad", Path(scratch) / "model.onnx", arrays, "--wrt", *sources)
    ours = [by_value([stored[key]], [gradient]) for key, gradient in zip(sources, ours, strict=True)]

    # Some gradients are zero but for rounding, such as that of a bias before a norm.
    floor = 1e-5 * max(float(np.linalg.norm(gradient)) for gradient in expected)
    pairs = [
        (a, b)
        for a, b in zip(ours, expected, strict=True)
        if max(np.linalg.norm(a), np.linalg.norm(b)) > floor
    ]
    report.add(
        f"{name}, {exporter}: {len(pairs)} gradients", relative_error(*zip(*pairs, strict=True)), TOLERANCE
    )


def main() -> None:
    arguments = parse_arguments("gradients", __doc__, NAMES)
    report = Report()
    for name in arguments.names:
        for exporter in ARCHITECTURES[name].exporters:
            try:
                check(report, arguments.build, name, exporter)
            except Exception as error:  # each peer has its own kinds
                report.fail(f"{name}, {exporter}", error)
    report.finish()


if __name__ == "__main__":
    main()
