"""Runs ONNX Runtime's quantised operators, and the output of `enginectl quantize`, on both sides."""

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from comparison import Array, Arrays, Report, build_folder, enginectl, relative_error, results_of
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from transformers import AutoTokenizer

random = np.random.default_rng(0)
Case = tuple[str, list[Array | None], Mapping[str, object], float]  # the first input is the model's

SENTENCES = [
    "The parcel was due on Monday and has still not arrived.",
    "Could you tell me how to reset my password?",
    "Heavy rain is expected over the hills tomorrow, with winds from the west.",
    "She repaired the bicycle with a spoon and a piece of tape.",
    "Interest rates rose for the third quarter in a row.",
    "A short one.",
    "Mitochondria turn the energy in food into a form that cells can use.",
    "The match went to extra time after a late equaliser.",
]


def levels(*shape: int, dtype: type = np.uint8, limit: int = 255) -> Array:
    least = -(limit // 2) if dtype is np.int8 else 0
    return random.integers(least, least + limit, shape).astype(dtype)


def scales(*shape: int, size: float = 0.02) -> Array:
    return np.asarray(random.uniform(size / 2, size, shape), np.float32)


def normal(*shape: int) -> Array:
    return random.standard_normal(shape).astype(np.float32)


def cases() -> Iterator[Case]:
    def operand(*shape: int) -> list[Array | None]:
        return [levels(*shape), scales(), levels()]

    def weight(*shape: int) -> Array:
        return levels(*shape, dtype=np.int8, limit=127)  # larger ones make ONNX Runtime saturate on AVX2

    result: list[Array | None] = [scales(size=0.04), np.array(120, np.uint8)]
    one_level = 2e-3  # ties may round either way
    image = operand(2, 5, 6, 7)
    yield "QLinearAdd", image + operand(5, 1, 7) + result, {}, one_level
    yield "QLinearMul", image + operand(7) + result, {}, one_level
    yield "QLinearSigmoid", image + result, {}, one_level
    yield "QLinearLeakyRelu", image + result, {"alpha": 0.2}, one_level
    yield "QLinearConcat", [*result, *image, *operand(2, 3, 6, 7)], {"axis": 1}, one_level
    yield "QLinearWhere", [levels(6, 7) > 99, *image, *operand(7), *result], {}, one_level
    for last in (0, 1):
        yield "QLinearGlobalAveragePool", image + result, {"channels_last": last}, one_level
        window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "channels_last": last}
        yield "QLinearAveragePool", image + result, window, one_level
    for opset in (11, 13):
        unit: list[Array | None] = [np.array(1 / 256, np.float32), np.array(0, np.uint8)]
        yield "QLinearSoftmax", image + unit, {"opset": opset, "axis": 2}, 0.02

    per_column: list[Array | None] = [scales(9), np.zeros(9, np.int8)]
    bias = random.integers(-999, 999, 9).astype(np.int32)
    yield (
        "QGemm",
        [*operand(40, 5), weight(9, 40), *per_column, bias],
        {"transA": 1, "transB": 1, "alpha": 0.5},
        1e-5,
    )
    yield (
        "QGemm",
        [*operand(5, 40), weight(40, 9), *per_column, bias, scales(size=0.4), result[1]],
        {},
        one_level,
    )
    yield "DynamicQuantizeMatMul", [normal(2, 5, 40), weight(40, 9), *per_column, normal(9)], {}, 1e-5
    yield (
        "MatMulIntegerToFloat",
        [levels(5, 40), levels(40, 9), scales(), scales(9), levels(), levels(9), normal(9)],
        {},
        1e-5,
    )

    for bits in (2, 4, 8):
        for depth, block in ((96, 32), (50, 16), (256, 128)):
            blocks = -(-depth // block)
            packed = [normal(3, depth), levels(11, blocks, block * bits // 8), scales(11, blocks)]
            shape = {"K": depth, "N": 11, "bits": bits, "block_size": block}
            yield "MatMulNBits", [*packed], shape, 1e-5
            zero_points = levels(11, -(-blocks * bits // 8))
            yield "MatMulNBits", [*packed, zero_points, None, normal(11)], shape, 1e-5
            yield "MatMulNBits", [*packed, zero_points], shape | {"accuracy_level": 4}, 0.02
        table = [
            levels(20, 64 * bits // 8),
            np.array([[3, -1], [0, 19]]),
            scales(20, 4),
            levels(20, 4 * bits // 8),
        ]
        for count in (3, 4):
            yield "GatherBlockQuantized", [*table[:count]], {"bits": bits, "block_size": 16}, 1e-6

    projection = [levels(2, 5, 16), weight(16, 48), normal(48), scales(), scales(48, size=0.005)]
    masks = [
        np.array([5, 3]),
        np.array([5, 4, 0, 1]),
        np.array([[1, 1, 0, 1, 0], [1] * 5]),
        np.tril(np.ones((2, 5, 5))),
    ]
    for mask in masks:
        yield "QAttention", [*projection, mask.astype(np.int32), levels()], {"num_heads": 4}, 1e-4
    past = [None, levels(), None, normal(2, 2, 4, 3, 4)]
    yield "QAttention", [*projection, *past], {"num_heads": 4, "unidirectional": 1}, 1e-4

    # ONNX Runtime also rounds the activations.
    recurrent = [normal(6, 3, 10), weight(2, 10, 32), weight(2, 8, 32), normal(2, 64), None, None, None, None]
    steps = [scales(2, 32, size=0.01), np.zeros((2, 32), np.int8)] * 2
    yield "DynamicQuantizeLSTM", [*recurrent, *steps], {"hidden_size": 8, "direction": "bidirectional"}, 0.02


def on_peer(model: Path, inputs: Arrays) -> list[Array]:
    options = onnxruntime.SessionOptions()
    # By default it rounds the other operand of a dequantised weight to int8.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    return list(onnxruntime.InferenceSession(model, options).run(None, inputs))


def check_operators(build: Path, report: Report, path: Path) -> None:
    for op, arrays, attributes, tolerance in cases():
        names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
        fed, *constants = [
            (name, np.asarray(array)) for name, array in zip(names, arrays, strict=True) if name
        ]
        outputs = ["y", "present"] if op == "QAttention" and len(arrays) > 8 else ["y"]
        graph = helper.make_graph(
            [helper.make_node(op, names, outputs, domain="com.microsoft", **attributes)],
            op,
            [
                helper.make_tensor_value_info(
                    fed[0], helper.np_dtype_to_tensor_dtype(fed[1].dtype), fed[1].shape
                )
            ],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in constants],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        inputs = {fed[0]: fed[1]}
        expected = on_peer(path, inputs)
        report.add(
            f"{op} {attributes}", relative_error(results_of(build, "run", path, inputs), expected), tolerance
        )
        exported = path.with_suffix(".exported.onnx")
        enginectl(build, "convert", path, exported)
        onnx.checker.check_model(exported, full_check=True)
        report.add("  exported", relative_error(on_peer(exported, inputs), expected), tolerance)


def check_minilm(build: Path, report: Report, folder: Path) -> None:
    repository = "Xenova/all-MiniLM-L6-v2"
    original, published = (
        Path(hf_hub_download(repository, f"onnx/{name}.onnx")) for name in ("model", "model_quantized")
    )
    tokenize = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    calibration, inputs = (
        dict(tokenize(SENTENCES[half::2], padding=True, return_tensors="np")) for half in (0, 1)
    )
    np.savez(folder / "data.npz", **calibration)
    expected = on_peer(original, inputs)
    is_token = inputs["attention_mask"] == 1  # nobody reads the padding's results

    def error(results: list[Array]) -> float:
        return relative_error([results[0][is_token]], [expected[0][is_token]])

    limit = error(on_peer(published, inputs))
    print(f"the published int8 MiniLM is {limit:.3f} from float32")
    report.add("the published one, here", error(results_of(build, "run", published, inputs)), 1.3 * limit)
    for options, tolerance in (
        (["int8"], limit),
        (["int8", "--data", str(folder / "data.npz")], limit),
        (["int4"], 0.5),
        (["float16"], 2e-3),
        (["bfloat16"], 2e-2),
    ):
        model = folder / "quantized.onnx"
        enginectl(build, "quantize", original, model, "--to", *options)
        onnx.checker.check_model(model, full_check=True)
        name = f"--to {' '.join(options[:2])}, {model.stat().st_size / 1e6:.1f} MB"
        report.add(name, error(results_of(build, "run", model, inputs)), tolerance)
        report.add("  in ONNX Runtime", error(on_peer(model, inputs)), 1.3 * tolerance)


def main() -> None:
    build = build_folder("quantized", __doc__)
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        check_operators(build, report, Path(scratch, "operator.onnx"))
        check_minilm(build, report, Path(scratch))
    report.finish()


if __name__ == "__main__":
    main()
