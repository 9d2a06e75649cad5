"""Models of one operator each: every imported operator, over dtypes and awkward shapes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from comparison import Array, Arrays
from onnx import TensorProto, helper, numpy_helper

random = np.random.default_rng(0)
FLOATS = ("float32", "float16", "float64")
NUMBERS = (*FLOATS, "int32", "int64", "uint8")
MOVED = ("float32", "float16", "int64", "uint8")  # one of each width
IMAGE = (1, 48, 61, 67)
PHOTO = (1, 3, 251, 301)
TOKENS = (2, 197, 384)


@dataclass
class Fixed:
    """An input that is an initializer."""

    value: Any


Input = Array | Fixed | None


def port(name: str, example: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(example.dtype), example.shape)


@dataclass
class Case:
    """`op` has its domain in front. A `tolerance` of infinity is for results that are random."""

    op: str
    inputs: Sequence[Input]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: Sequence[bool] = (True,)  # which are wanted
    tolerance: float = 1e-4
    opset: int = 23
    before: Sequence[onnx.NodeProto] = ()  # nodes around it, for what cannot be a model's input or output
    after: Sequence[onnx.NodeProto] = ()
    reads: Sequence[str] = ()  # in place of the inputs, which are x0, x1 and so on

    def feeds(self) -> Arrays:
        return {f"x{i}": x for i, x in enumerate(self.inputs) if isinstance(x, np.ndarray)}

    def allowed_error(self) -> float:
        is_half = any(x.dtype == np.float16 for x in self.feeds().values())
        return max(self.tolerance, 3e-3 if is_half else 0)

    def name(self) -> str:
        def short(value: object) -> bool:
            return isinstance(value, int | float | str | list | tuple) and len(str(value)) < 22

        def text(x: Input) -> str:
            array = np.asarray(x.value if isinstance(x, Fixed) else x)
            is_short = isinstance(x, Fixed) and array.size <= 8 and short(array.tolist())
            return str(array.tolist()) if is_short else f"{array.dtype}{list(array.shape)}"

        words = [text(x) for x in self.inputs if x is not None][:4]
        words += [f"{key}={value}" for key, value in self.attributes.items() if short(value)]
        return f"{self.op} {' '.join(word.replace(' ', '') for word in words)}"

    def model(self) -> onnx.ModelProto:
        domain, _, op_type = self.op.rpartition(".")
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        outputs = [f"y{i}" if is_wanted else "" for i, is_wanted in enumerate(self.outputs)]
        node = helper.make_node(op_type, self.reads or names, outputs, domain=domain, **self.attributes)
        graph = helper.make_graph(
            [*self.before, node, *self.after],
            op_type,
            [port(name, x) for name, x in self.feeds().items()],
            [onnx.ValueInfoProto(name=y) for y in (self.after[-1].output if self.after else outputs) if y],
            [
                numpy_helper.from_array(np.asarray(x.value), name)
                for name, x in zip(names, self.inputs, strict=True)
                if isinstance(x, Fixed)
            ],
        )
        versions = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": 5 if op_type == "TreeEnsemble" else 4}
        opsets = [helper.make_opsetid(*each) for each in versions.items()]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=opsets, ir_version=10)
        )


def sample(shape: Sequence[int], dtype: str = "float32", low: float = -3, high: float = 3) -> Array:
    if dtype == "bool":
        return random.random(shape) < 0.5
    if "int" in dtype:
        return np.asarray(random.integers(1, 100, shape), dtype)
    return np.asarray(random.uniform(low, high, shape), dtype)


def below(limit: int, *shape: int, dtype: str = "int64") -> Array:
    return random.integers(0, limit, shape).astype(dtype)


def weight(*shape: int, dtype: str = "float32") -> Fixed:
    return Fixed(sample(shape, dtype, -0.1, 0.1))


def levels(shape: Sequence[int]) -> Array:
    """Around a zero point of 100, as a quantiser leaves activations."""
    return np.clip(random.normal(100, 20, shape), 0, 255).astype(np.uint8)


def level_weight(*shape: int) -> Fixed:
    """In 7 bits, since ONNX Runtime's sums would saturate on AVX2 with more."""
    return Fixed(random.integers(-63, 64, shape).astype(np.int8))


def ints(*values: int) -> Fixed:
    return Fixed(np.array(values, np.int64))


def floats(*values: float) -> Fixed:
    return Fixed(np.array(values, np.float32))


def scalar(value: float, dtype: str = "float32") -> Fixed:
    return Fixed(np.array(value, dtype))


def elementwise() -> Iterator[Case]:
    unary = "Atan Asinh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu"
    unary += " Mish Reciprocal Round Selu Sigmoid Sin Sinh Softplus Softsign Tanh ThresholdedRelu"
    ranges = dict.fromkeys(unary.split(), (-3.0, 3.0))
    ranges |= dict.fromkeys(("Acos", "Asin", "Atanh", "Tan"), (-0.9, 0.9))
    ranges |= dict.fromkeys(("Acosh", "Log", "Sqrt"), (1.1, 9))
    for op, (low, high) in ranges.items():
        for dtype in FLOATS:
            yield Case(op, [sample(TOKENS, dtype, low, high)], opset=20)
    yield Case("Gelu", [sample(TOKENS)], {"approximate": "tanh"})
    yield Case("Swish", [sample(TOKENS)], opset=24)
    for dtype in NUMBERS:
        x, y = sample(TOKENS, dtype), sample(TOKENS, dtype, 1, 3)
        for op in ("Abs", "Neg", "Relu", "Shrink", "Sign"):
            yield Case(op, [x])
        for op in ("Add", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
            yield Case(op, [x, y])
        for op in ("Max", "Mean", "Min", "Mul", "Sub", "Sum"):
            yield Case(op, [x, y])
        yield Case("Mod", [x, y], {"fmod": int("float" in dtype)})
        yield Case("Pow", [y, scalar(1.5 if "float" in dtype else 2, dtype)])
        yield Case("Clip", [x, scalar(1, dtype), scalar(2, dtype)])
        yield Case("Where", [sample(TOKENS, "bool"), x, y])
        yield Case("Mul", [x, scalar(3, dtype)])
        yield Case("Div", [x, scalar(3, dtype)])
        for a, b in (((50000, 3), (3,)), ((50000, 3), (50000, 1)), ((401, 1), (1, 397)), (IMAGE, (48, 1, 1))):
            yield Case("Add", [sample(a, dtype), sample(b, dtype)])
    yield Case("Pow", [sample(TOKENS, low=0.1), sample(TOKENS)])
    yield Case("Pow", [sample(TOKENS, low=0.1), scalar(0.5)])
    yield Case("PRelu", [sample(IMAGE), weight(48, 1, 1)])
    for op in ("And", "Or", "Xor"):
        yield Case(op, [sample(TOKENS, "bool"), sample(TOKENS, "bool")])
    yield Case("Not", [sample(TOKENS, "bool")])
    for dtype in ("uint8", "int32", "uint64"):
        for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
            yield Case(op, [sample(TOKENS, dtype), sample(TOKENS, dtype)])
        yield Case("BitwiseNot", [sample(TOKENS, dtype)])
        yield Case("BitShift", [sample(TOKENS, dtype), scalar(2, dtype)], {"direction": "RIGHT"})
    for source in (*NUMBERS, "bool"):
        for target in (*NUMBERS, "bool"):
            if source != target:
                code = helper.np_dtype_to_tensor_dtype(np.dtype(target))
                yield Case("Cast", [sample(TOKENS, source, 0, 99)], {"to": code})
    yield Case("CastLike", [sample(TOKENS), scalar(0, "float16")])
    yield Case("BitCast", [sample(TOKENS)], {"to": TensorProto.INT32}, opset=26)


def reductions() -> Iterator[Case]:
    layouts = [(TOKENS, [2]), (TOKENS, [1]), ((50000, 3), [1]), ((50000, 3), [0]), (IMAGE, [0, 1, 2, 3])]
    layouts += [((8, 24, 30, 30), [0, 2, 3]), ((3, 50000), [0])]
    for dtype in (*FLOATS, "int32", "int64"):
        for shape, axes in layouts if dtype != "float16" else layouts[:1]:
            x = sample(shape, dtype, 0, 1)
            for op in ("ReduceSum", "ReduceMax", *(["ReduceMean"] * ("float" in dtype))):
                yield Case(op, [x, ints(*axes)], tolerance=1e-3)
            if len(axes) == 1:
                yield Case("ArgMax", [x], {"axis": axes[0]})
                yield Case("CumSum", [x, scalar(axes[0], "int64")])
            for op in ("Softmax", "LogSoftmax") if len(axes) == 1 and "float" in dtype else ():
                yield Case(op, [x], {"axis": axes[0]})
    for shape, axes in layouts[:3]:
        x = sample(shape, low=0.9, high=1.1)
        for op in ("L1", "L2", "LogSum", "LogSumExp", "Min", "Prod", "SumSquare"):
            yield Case(f"Reduce{op}", [x, ints(*axes)])
        for op in ("ArgMin", "Hardmax", "LpNormalization"):
            yield Case(op, [x], {"axis": axes[0]})
        yield Case("CumProd", [x, scalar(axes[0], "int64")], opset=26)
    yield Case("ReduceMax", [sample(TOKENS, "uint8"), ints(2)])
    yield Case("ReduceMax", [sample(TOKENS, "bool"), ints(2)])
    for op in ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"):
        yield Case(op, [sample((256, 1000)), below(1000, 256)], opset=21)


def normalizations() -> Iterator[Case]:
    for dtype in FLOATS:
        for shape in (TOKENS, (20000, 8)):
            x, row = sample(shape, dtype), weight(shape[-1], dtype=dtype)
            yield Case("LayerNormalization", [x, row, row])
            yield Case("RMSNormalization", [x, row])
        for image in (IMAGE, PHOTO, (1, 256, 900)):
            x, each = sample(image, dtype), Fixed(sample(image[1:2], dtype, 0.5, 1))
            yield Case("BatchNormalization", [x, each, each, each, each])
            yield Case("InstanceNormalization", [x, each, each])
    yield Case("GroupNormalization", [sample(IMAGE), weight(48), weight(48)], {"num_groups": 8})
    yield Case("LRN", [sample(IMAGE)], {"size": 5})
    yield Case("MeanVarianceNormalization", [sample(IMAGE)])


def movement() -> Iterator[Case]:
    for dtype in MOVED:
        image, photo = sample(IMAGE, dtype), sample(PHOTO, dtype)
        for x, order in ((image, [0, 2, 3, 1]), (photo, [0, 2, 3, 1]), (image, [0, 2, 1, 3])):
            yield Case("Transpose", [x], {"perm": order})
        yield Case("Transpose", [sample((1, 251, 301, 3), dtype)], {"perm": [0, 3, 1, 2]})
        yield Case("Concat", [image, image], {"axis": 1})
        yield Case("Concat", [sample((50000, 1), dtype)] * 4, {"axis": 1})
        yield Case("Split", [sample((50000, 4), dtype)], {"axis": 1, "num_outputs": 2}, [True] * 2)
        yield Case("Slice", [image, ints(1, 2), ints(-1, -2), ints(2, 3)])
        yield Case("Slice", [image, ints(0, 0), ints(99, 99), ints(2, 3), ints(2, 2)])
        yield Case("Slice", [image, ints(-1), ints(-99), ints(3), ints(-1)])
        for mode in ("constant", "reflect", "edge", "wrap"):
            yield Case("Pad", [image, ints(0, 0, 3, 3, 0, 0, 3, 3)], {"mode": mode})
        yield Case("Tile", [sample((61, 67), dtype), ints(7, 7)])
        yield Case("Expand", [sample((401, 1), dtype), ints(401, 397)])
        yield Case("Expand", [sample((50000, 1), dtype), ints(50000, 3)])
        yield Case("DepthToSpace", [image], {"blocksize": 2, "mode": "CRD"})
        yield Case("SpaceToDepth", [sample((1, 12, 128, 128), dtype)], {"blocksize": 2})
        yield Case("Trilu", [sample((4, 256, 256), dtype)])
    x = sample(TOKENS)
    yield Case("Identity", [x])
    yield Case("Dropout", [x])
    yield Case("Flatten", [x])
    yield Case("Reshape", [x, ints(-1, 64)])
    yield Case("Unsqueeze", [x, ints(0)])
    yield Case("Squeeze", [sample(IMAGE), ints(0)])
    yield Case("Shape", [x])
    yield Case("Size", [x])
    yield Case("CenterCropPad", [sample(PHOTO), ints(224, 320)], {"axes": [2, 3]})
    yield Case("ReverseSequence", [sample((100, 16, 96)), below(100, 16)])


def indexing() -> Iterator[Case]:
    for dtype in MOVED:
        table, x = sample((5000, 96), dtype), sample((400, 500), dtype)
        yield Case("Gather", [table, below(5000, 4, 512)])
        yield Case("Gather", [x, below(500, 300)], {"axis": 1})
        yield Case("Gather", [sample((50000, 4), dtype), below(50000, 30000)])
        yield Case("GatherND", [x, below(400, 50000, 2)])
        yield Case("GatherND", [table, below(5000, 2000, 1)])
        rows = random.permutation(5000)[:2000, None]
        yield Case("ScatterND", [table, rows, sample((2000, 96), dtype)])
        for axis in (0, 1):
            yield Case("GatherElements", [x, below(400, 400, 500)], {"axis": axis})
            order = np.argsort(sample(x.shape), axis)
            yield Case("ScatterElements", [x, order, x], {"axis": axis})
    x = sample((400, 500))
    yield Case("Scatter", [x, np.argsort(x, 0), x], opset=10)
    yield Case("ScatterElements", [x, below(400, 400, 500), x], {"reduction": "add"})
    yield Case("ScatterND", [x, below(400, 50000, 2), sample((50000,))], {"reduction": "add"})
    yield Case("TensorScatter", [sample((2, 8, 512, 64)), sample((2, 8, 4, 64)), below(500, 2)], opset=24)
    yield Case("OneHot", [below(100, 4000), scalar(100, "int64"), floats(0, 1)])


def detections(count: int, classes: int) -> list[Input]:
    corners = sample((1, count, 2), low=0, high=600)
    boxes = np.concatenate([corners, np.add(corners, sample((1, count, 2), low=20, high=150))], 2)
    return [boxes, np.power(sample((1, classes, count), low=0, high=1), 8)]


def selection() -> Iterator[Case]:
    for dtype in ("float32", "float64", "int64"):
        for shape, k, axis in (
            ((8, 50000), 50, 1),
            ((4000, 64), 2, 1),
            ((16, 4000), 4000, 1),
            (TOKENS, 5, 1),
        ):
            yield Case("TopK", [sample(shape, dtype), ints(k)], {"axis": axis}, [True] * 2)
        yield Case("Unique", [np.round(sample((50000,), dtype, 0, 999))], {}, [True] * 4)
    for dtype in ("bool", "float32", "int64"):
        yield Case("NonZero", [sample((400, 500), "bool").astype(dtype)])
    yield Case("NonZero", [random.random(200000) < 0.01])
    yield Case("Compress", [sample((5000, 64)), sample((5000,), "bool")], {"axis": 0})
    yield Case("Compress", [sample((200000,)), sample((200000,), "bool")])
    for count, classes, most, least in ((8400, 80, 100, 0.9), (2000, 1, 2000, 0), (300, 4, 20, 0.1)):
        yield Case("NonMaxSuppression", [*detections(count, classes), ints(most), floats(0.5), floats(least)])
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF"}
    pool = [*range(500), *(item for i in range(500) for item in (i, i * 7 % 500))]
    lists = {"pool_int64s": pool, "ngram_counts": [0, 500], "ngram_indexes": list(range(1000))}
    yield Case("TfIdfVectorizer", [below(500, 16, 200)], grams | lists)


def resampling() -> Iterator[Case]:
    for shape in (IMAGE, PHOTO):
        x = sample(shape)
        for mode in ("nearest", "linear", "cubic"):
            yield Case("Resize", [x, None, floats(1, 1, 2, 2)], {"mode": mode})
            yield Case("Resize", [x, None, None, ints(*shape[:2], 47, 53)], {"mode": mode})
        yield Case("Resize", [x, None, None, ints(*shape[:2], 27, 23)], {"mode": "linear", "antialias": 1})
        for mode, padding in (("linear", "zeros"), ("nearest", "border"), ("cubic", "reflection")):
            grid = sample((1, *shape[2:], 2), low=-1.1, high=1.1)
            yield Case("GridSample", [x, grid], {"mode": mode, "padding_mode": padding}, opset=20)
    for mode in ("nearest", "linear"):
        yield Case(
            "Resize", [sample(PHOTO, "uint8"), None, floats(1, 1, 2, 2)], {"mode": mode}, tolerance=0.02
        )
        yield Case("Resize", [sample((1, 8, 16, 24, 24)), None, floats(1, 1, 2, 2, 2)], {"mode": mode})
    yield Case("Resize", [sample((1, 128, 500)), None, floats(1, 1, 4)])
    yield Case("Upsample", [sample(IMAGE), floats(1, 1, 2, 2)], opset=9)
    yield Case(
        "GridSample", [sample((1, 4, 20, 24, 24)), sample((1, 20, 24, 24, 3), low=-1, high=1)], opset=20
    )
    yield Case("AffineGrid", [sample((2, 2, 3)), ints(2, 3, 200, 200)])
    corners = sample((100, 2), low=0, high=35)
    regions = np.concatenate([corners, np.add(corners, sample((100, 2), low=2, high=25))], 1)
    for ratio, mode in ((2, "avg"), (0, "avg"), (2, "max")):
        bins = {"output_height": 7, "output_width": 7, "sampling_ratio": ratio, "mode": mode}
        yield Case("RoiAlign", [sample(IMAGE), regions, below(1, 100)], bins, opset=16)
    yield Case(
        "MaxRoiPool", [sample(IMAGE), np.pad(regions, ((0, 0), (1, 0)))], {"pooled_shape": [7, 7]}, opset=21
    )
    yield Case("DeformConv", [sample(IMAGE), weight(48, 48, 3, 3), sample((1, 18, 59, 65))])


def windows() -> Iterator[Case]:
    same = {"pads": [1] * 4}
    for dtype in FLOATS:
        yield Case("Conv", [sample(IMAGE, dtype), weight(48, 48, 3, 3, dtype=dtype)], same)
    for shape, filters, attributes in (
        (IMAGE, (64, 48, 1, 1), {}),
        (IMAGE, (48, 1, 3, 3), same | {"group": 48}),
        (IMAGE, (96, 1, 3, 3), same | {"group": 48}),
        (IMAGE, (48, 1, 13, 13), {"group": 48, "pads": [6] * 4}),
        (IMAGE, (48, 12, 3, 3), same | {"group": 4}),
        (IMAGE, (1, 48, 3, 3), same),
        ((1, 128, 24, 24), (64, 128, 3, 3), {"dilations": [24, 24], "pads": [24] * 4}),
        (PHOTO, (32, 3, 3, 3), same | {"strides": [2, 2]}),
        (PHOTO, (3, 1, 5, 5), {"group": 3}),
        (PHOTO, (3, 3, 3, 3), same),
        ((1, 1, 400, 400), (1, 1, 3, 3), same),
        ((1, 1, 16000), (64, 1, 10), {"strides": [5]}),
        ((1, 1, 64000), (1, 1, 31), {}),
        ((1, 128, 500), (128, 128, 7), {"dilations": [3]}),
        ((1, 256, 500), (256, 1, 31), {"group": 256}),
        ((1, 16, 12, 24, 24), (32, 16, 3, 3, 3), {"pads": [1] * 6}),
        ((1, 3, 8, 64, 64), (32, 3, 3, 7, 7), {"strides": [1, 2, 2]}),
        ((1, 32, 12, 24, 24), (32, 1, 3, 3, 3), {"pads": [1] * 6, "group": 32}),
    ):
        yield Case("Conv", [sample(shape), weight(*filters)], attributes)
    for shape, filters, attributes in (
        (IMAGE, (48, 24, 2, 2), {"strides": [2, 2]}),
        (IMAGE, (48, 3, 4, 4), same | {"strides": [2, 2]}),
        (IMAGE, (48, 1, 4, 4), same | {"strides": [2, 2], "group": 48}),
        ((1, 128, 200), (128, 64, 16), {"strides": [8]}),
        ((1, 514, 200), (514, 1, 512), {"strides": [128]}),
        ((1, 16, 8, 16, 16), (16, 8, 2, 2, 2), {"strides": [2, 2, 2]}),
    ):
        yield Case("ConvTranspose", [sample(shape), weight(*filters)], attributes)
    for shape in (IMAGE, PHOTO, (1, 1, 400, 400), (1, 64, 3000), (1, 16, 12, 32, 32)):
        x, axes = sample(shape), len(shape) - 2
        for op in ("MaxPool", "AveragePool"):
            yield Case(op, [x], {"kernel_shape": [2] * axes, "strides": [2] * axes})
            yield Case(op, [x], {"kernel_shape": [3] * axes, "pads": [1] * 2 * axes})
        for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
            yield Case(op, [x], opset=21)
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    for dtype in ("float16", "float64", "uint8"):
        yield Case("MaxPool", [sample(IMAGE, dtype)], halving)
    yield Case("MaxPool", [sample(IMAGE)], halving, [True] * 2)
    yield Case("MaxPool", [sample((1, 128, 20, 20))], {"kernel_shape": [13, 13], "pads": [6] * 4})
    yield Case("LpPool", [sample(IMAGE)], halving)
    positions = random.permutation(16 * 64 * 64)[: 16 * 32 * 32].reshape(1, 16, 32, 32)
    yield Case("MaxUnpool", [sample(positions.shape), positions], halving, opset=21)
    yield Case("Col2Im", [sample((1, 16 * 9, 38 * 38)), ints(40, 40), ints(3, 3)])


def products() -> Iterator[Case]:
    for dtype in (*FLOATS, "int32", "int64"):
        yield Case("MatMul", [sample((197, 384), dtype), weight(384, 384, dtype=dtype)])
    for a, b in (
        ((1, 1024), (1024, 1024)),
        ((1024, 1024), (1024, 1)),
        ((12, 197, 64), (12, 64, 197)),
        ((10000, 3, 3), (10000, 3, 3)),
        ((2000, 1, 32), (2000, 32, 1)),
        ((50000, 3), (3, 3)),
        ((4, 50000), (50000, 4)),
    ):
        yield Case("MatMul", [sample(a), sample(b)])
    yield Case("Gemm", [sample((61, 768)), weight(768, 768), weight(768)], {"transB": 1})
    yield Case("Gemm", [sample((384, 197)), sample((384, 384))], {"transA": 1, "alpha": 0.5})
    for equation, shapes in (
        ("bqhd,bkhd->bhqk", [(2, 97, 6, 64)] * 2),
        ("ij,ij->i", [(2000, 96)] * 2),
        ("i,j->ij", [(400,), (500,)]),
        ("bii->bi", [(64, 64, 64)]),
    ):
        yield Case("Einsum", list(map(sample, shapes)), {"equation": equation})
    yield Case("Det", [sample((2000, 3, 3))])
    yield Case("Det", [sample((4, 48, 48), low=-0.5, high=0.5)], tolerance=1e-3)
    for op, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        for batch in (1, 16):
            weights = [weight(2, gates * 128, 96), weight(2, gates * 128, 128), weight(2, gates * 256)]
            layer = {"hidden_size": 128, "direction": "bidirectional"}
            yield Case(op, [sample((50, batch, 96)), *weights], layer)
    for queries, heads in ((197, 8), (1, 2)):
        keys = sample((1, heads, 197, 64))
        yield Case("Attention", [sample((1, 8, queries, 64)), keys, keys])
    angles = weight(256, 32)
    for is_interleaved in (0, 1):
        inputs = [sample((2, 8, 197, 64)), angles, angles, below(256, 2, 197)]
        yield Case("RotaryEmbedding", inputs, {"interleaved": is_interleaved})


def quantization() -> Iterator[Case]:
    step = [scalar(0.05), scalar(100, "uint8")]
    signed = [scalar(0.01), scalar(0, "int8")]
    matrix, filters = level_weight(384, 384), level_weight(48, 48, 3, 3)
    yield Case("QuantizeLinear", [sample(TOKENS), *step])
    yield Case("DequantizeLinear", [levels(TOKENS), *step])
    yield Case("DynamicQuantizeLinear", [sample(TOKENS)], {}, [True] * 3)
    yield Case("MatMulInteger", [levels(TOKENS), matrix, step[1]])
    yield Case("ConvInteger", [levels(IMAGE), filters, step[1]])
    result = [scalar(9), step[1]]
    yield Case("QLinearMatMul", [levels(TOKENS), *step, matrix, *signed, *result], tolerance=2e-3)
    yield Case("QLinearConv", [levels(IMAGE), *step, filters, *signed, *result], tolerance=2e-3)


def sources() -> Iterator[Case]:
    x = sample((400, 500), low=0, high=1)
    for op in ("Bernoulli", "RandomNormalLike", "RandomUniformLike"):
        yield Case(op, [x], tolerance=np.inf, opset=21)
    for op in ("RandomNormal", "RandomUniform"):
        yield Case(op, [], {"shape": [400, 500]}, tolerance=np.inf, opset=21)
    yield Case("Multinomial", [x], {"sample_size": 4}, tolerance=np.inf, opset=21)
    yield Case("EyeLike", [x])
    yield Case("Constant", [], {"value": numpy_helper.from_array(x)})
    yield Case("ConstantOfShape", [np.array([400, 500])])
    yield Case("Range", [scalar(0, "int64"), np.array(100000), scalar(1, "int64")])
    for op in ("BlackmanWindow", "HammingWindow", "HannWindow"):
        yield Case(op, [scalar(4096, "int64")])
    yield Case("MelWeightMatrix", [*(scalar(n, "int64") for n in (80, 1024, 16000)), scalar(0), scalar(8000)])
    for length in (512, 400):
        yield Case("DFT", [sample((100, length, 2))], tolerance=1e-3)
        yield Case("STFT", [sample((1, 16000, 1)), scalar(160, "int64"), weight(length)], tolerance=1e-3)


def subgraph(nodes: list[onnx.NodeProto], inputs: dict[str, Array], outputs: list[str]) -> onnx.GraphProto:
    """The inputs are given by example."""
    ports = [port(name, x) for name, x in inputs.items()]
    return helper.make_graph(nodes, "body", ports, [onnx.ValueInfoProto(name=name) for name in outputs])


def control() -> Iterator[Case]:
    node, row = helper.make_node, sample((256,))
    x = sample((100, 256))
    arms = {
        f"{arm}_branch": subgraph([node(op, ["x1"], [arm])], {}, [arm])
        for arm, op in (("then", "Relu"), ("else", "Neg"))
    }
    yield Case("If", [np.array(True), x], arms, reads=["x0"])
    step = [node("Identity", ["on"], ["still"]), node("Tanh", ["a"], ["b"])]
    body = subgraph(step, {"i": np.array(0), "on": np.array(True), "a": row}, ["still", "b"])
    yield Case("Loop", [np.array(100), np.array(True), sample((256,))], {"body": body})
    body = subgraph(
        [node("Add", ["a", "b"], ["c"]), node("Neg", ["c"], ["d"])], {"a": row, "b": row}, ["c", "d"]
    )
    yield Case("Scan", [sample((256,)), x], {"body": body, "num_scan_inputs": 1}, [True] * 2)
    pieces = [node("SplitToSequence", ["x0"], ["pieces"])]
    joined = [node("ConcatFromSequence", ["y0"], ["joined"], axis=0)]
    body = subgraph([node("Relu", ["a"], ["b"])], {"a": row[None]}, ["b"])
    yield Case("SequenceMap", [x], {"body": body}, before=pieces, reads=["pieces"], after=joined)
    yield Case("SequenceErase", [x], before=pieces, reads=["pieces"], after=joined)
    yield Case("SequenceLength", [x], before=pieces, reads=["pieces"])
    yield Case("SequenceConstruct", [x, x], after=joined)
    grown = [node("SequenceEmpty", [], ["none"]), node("SequenceInsert", ["none", "x0"], ["one"])]
    yield Case("SequenceAt", [x, np.array(0)], before=grown, reads=["one", "x1"])
    yield Case("Optional", [x], after=[node("OptionalGetElement", ["y0"], ["element"])], opset=18)
    yield Case("OptionalHasElement", [x])


def standard_cases() -> Iterator[Case]:
    for family in (
        elementwise,
        reductions,
        normalizations,
        movement,
        indexing,
        selection,
        resampling,
        windows,
    ):
        yield from family()
    for family in (products, quantization, sources, control):
        yield from family()
