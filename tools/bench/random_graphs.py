"""Grows ONNX graphs at random. ONNX Runtime runs each new node, and one that it refuses is drawn again."""

import random
from collections.abc import Callable, Sequence

import numpy as np
import onnx
import onnxruntime
from comparison import Array, Arrays
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

OPSET = 22
MAX_ELEMENTS = 4096
MAX_MAGNITUDE = 100


class Unfit(Exception):
    """This node cannot be added to the graph so far."""


def results_of_peer(model: onnx.ModelProto, inputs: Arrays) -> list[Array]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return list(onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs))


def port(name: str, array: Array, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


class Graph:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: Arrays = {}
        self.used: set[str] = set()
        self.inputs = {
            f"x{i}": self.normal([self.random.choice([1, 2, 3, 4, 5, 8, 17]) for _ in range(rank)])
            for i, rank in enumerate([self.between(1, 3), 4])
        }
        self.values = dict(self.inputs)
        self.ports = [
            port(name, x, [f"{name}_{i}" if self.flip() else size for i, size in enumerate(x.shape)])
            for name, x in self.inputs.items()
        ]

    def model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        graph = helper.make_graph(
            self.nodes,
            "random",
            self.ports,
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in self.weights.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def flip(self) -> int:
        return self.between(0, 1)

    def one_of(self, words: str) -> str:
        return self.random.choice(words.split())

    def normal(self, shape: Sequence[int]) -> Array:
        return np.asarray(self.numbers.standard_normal(shape), np.float32)

    def constant(self, value: ArrayLike, dtype: type[np.generic] = np.int64) -> str:
        name = f"c{len(self.weights)}"
        self.weights[name] = np.asarray(value, dtype)
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self.numbers.standard_normal(shape) / 2, np.float32)

    def pick(self, least_rank: int = 0, most_rank: int = 6) -> tuple[str, tuple[int, ...]]:
        """A float value and its shape. Later values are likelier, so that chains grow."""
        names = [
            name
            for name, x in self.values.items()
            if x.dtype == np.float32 and least_rank <= x.ndim <= most_rank
        ]
        name = self.random.choices(names, [1.5**i for i in range(len(names))])[0]
        return name, self.values[name].shape

    def axis(self, shape: Sequence[int]) -> int:
        return self.between(-len(shape), len(shape) - 1)

    def partner(self, shape: Sequence[int]) -> str:
        """A value or a weight that broadcasts to the shape."""
        same = [name for name, x in self.values.items() if x.dtype == np.float32 and x.shape == shape]
        if self.flip():
            return self.random.choice(same)
        return self.weight(*(size if self.flip() else 1 for size in shape[self.between(0, len(shape)) :]))

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        try:
            [value] = results_of_peer(self.model([name]), self.inputs)
        except Exception as error:  # the peer has a kind for each status
            raise Unfit from error
        is_tame = value.dtype != np.float32 or bool(np.all(np.abs(value) < MAX_MAGNITUDE))
        if not (is_tame and 0 < value.size <= MAX_ELEMENTS and value.ndim <= 5):
            raise Unfit
        self.values[name] = value
        self.used.update(inputs)
        return name

    def exact(self) -> tuple[str, tuple[int, ...]]:
        """For an operator that jumps: whole numbers from an input, which no rounding error can move."""
        name = self.random.choice(list(self.inputs))
        return self.add("Round", self.add("Add", name, name)), self.inputs[name].shape

    def grow(self, family: Callable[["Graph"], object]) -> None:
        before = list(self.nodes), dict(self.weights), dict(self.values), set(self.used)
        try:
            family(self)
        except Unfit:
            self.nodes, self.weights, self.values, self.used = before


def activation(g: Graph) -> str:
    names = (
        "Abs Neg Relu Sigmoid Tanh Erf Exp Sin Cos Atan Asinh Softplus Softsign Elu Selu Celu Gelu Mish "
        "HardSigmoid HardSwish LeakyRelu Identity"
    )
    return g.add(g.one_of(names), g.pick()[0])


def arithmetic(g: Graph) -> str:
    x, shape = g.pick()
    op = g.one_of("Add Sub Mul Max Min Mean Sum PRelu Div Pow Clip")
    if op == "Clip":
        return g.add(op, x, *(g.weight() if g.flip() else "" for _ in range(2)))
    if op == "Pow":
        return g.add(op, x, g.constant(g.between(0, 3), np.float32))
    other = g.partner(shape)
    if op == "Div":
        return g.add(op, x, g.add("Add", g.add("Abs", other), g.constant(0.5, np.float32)))
    return g.add(op, *((x, other) if op == "PRelu" or g.flip() else (other, x)))


def selection(g: Graph) -> str:
    x, shape = g.exact()
    op = g.one_of("Less GreaterOrEqual Equal ArgMax ArgMin Hardmax Mod Div Compress")
    if op in ("ArgMax", "ArgMin"):
        found = g.add(op, x, axis=g.axis(shape), keepdims=g.flip(), select_last_index=g.flip())
    elif op == "Hardmax":
        return g.add(op, x, axis=g.axis(shape))
    elif op in ("Mod", "Div"):
        found = g.add(
            op, g.add("Cast", x, to=TensorProto.INT32), g.constant(g.random.choice([-3, 2]), np.int32)
        )
    elif op == "Compress":
        flat = g.add("Reshape", x, g.constant([-1]))
        return g.add(op, flat, g.add("Greater", flat, g.constant(0, np.float32)))
    else:
        return g.add("Where", g.add(op, x, g.constant(0, np.float32)), g.partner(shape), g.partner(shape))
    return g.add("Cast", found, to=TensorProto.FLOAT)


def reduction(g: Graph) -> str:
    x, shape = g.pick(1)
    op = g.one_of("Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp")
    axes = g.random.sample(range(-len(shape), 0), g.between(1, len(shape)))
    return g.add(f"Reduce{op}", x, g.constant(axes), keepdims=g.flip())


def along_axis(g: Graph) -> str:
    x, shape = g.pick(1)
    axis = g.axis(shape)
    op = g.one_of("Softmax LogSoftmax CumSum LayerNormalization")
    if op == "CumSum":
        return g.add(op, x, g.constant(axis), exclusive=g.flip(), reverse=g.flip())
    if op == "LayerNormalization":
        return g.add(op, x, g.weight(*shape[axis:]), g.weight(*shape[axis:]), axis=axis, epsilon=0.1)
    return g.add(op, x, axis=axis)


def reshaping(g: Graph) -> str:
    x, shape = g.pick(1)
    op = g.one_of("Transpose Flatten Unsqueeze Squeeze Reshape Expand Tile")
    if op == "Transpose":
        return g.add(op, x, perm=g.random.sample(range(len(shape)), len(shape)))
    if op == "Flatten":
        return g.add(op, x, axis=g.axis(shape))
    if op in ("Unsqueeze", "Squeeze"):
        return g.add(op, x, g.constant([g.axis(shape)]))
    if op == "Reshape":
        kept = g.add("Shape", x, end=g.between(1, len(shape)))
        return g.add(op, x, g.add("Concat", kept, g.constant([-1]), axis=0))
    if op == "Expand":
        return g.add(op, x, g.add("Shape", g.pick(1)[0]))
    return g.add(op, x, g.constant([g.between(1, 2) for _ in shape]))


def indexing(g: Graph) -> str:
    x, shape = g.pick(1)
    axis = g.axis(shape)
    size = shape[axis]
    op = g.one_of("Slice Gather GatherElements Concat Pad Trilu")
    if op == "Slice":
        start, stop = (g.between(-size - 2, size + 2) for _ in range(2))
        step = g.random.choice([-2, -1, 1, 1, 2, 3])
        return g.add(op, x, *(g.constant([number]) for number in (start, stop, axis, step)))
    if op in ("Gather", "GatherElements"):
        taken = shape if op == "GatherElements" else [g.between(1, 3) for _ in range(g.between(0, 2))]
        return g.add(op, x, g.constant(g.numbers.integers(-size, size, taken)), axis=axis)
    if op == "Concat":
        return g.add(op, x, g.partner(shape), axis=axis)
    if op == "Pad":
        pads = g.constant([g.between(0, min(size - 1, 2)) for _ in range(2)])
        return g.add(op, x, pads, g.weight(), g.constant([axis]), mode=g.one_of("constant edge reflect wrap"))
    return g.add(op, x, g.constant(g.between(-2, 2)), upper=g.flip())


def product(g: Graph) -> str:
    x, shape = g.pick(1)
    width = g.between(1, 20)
    if len(shape) == 2 and g.flip():
        return g.add("Gemm", x, g.weight(width, shape[1]), g.weight(width), transB=1, alpha=0.5, beta=2.0)
    if len(shape) < 2 or g.flip():
        return g.add("MatMul", x, g.weight(shape[-1], width))
    keys = g.add("Transpose", x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
    scores = g.add("Mul", g.add("MatMul", x, keys), g.constant(0.25, np.float32))
    return g.add("MatMul", g.add("Softmax", g.add("Add", scores, g.weight(shape[-2]))), x)


def window(g: Graph) -> str:
    x, shape = g.pick(3, 4)
    channels = shape[1]
    kernel = [g.between(1, 4) for _ in shape[2:]]
    geometry = {
        "strides": [g.between(1, 3) for _ in kernel],
        "pads": [g.between(0, k - 1) for k in kernel * 2],
    }
    op = g.one_of("Conv Conv ConvTranspose MaxPool AveragePool LpPool")
    if op.endswith("Pool"):
        counts = {"count_include_pad": g.flip()} if op == "AveragePool" else {}
        return g.add(op, x, kernel_shape=kernel, ceil_mode=g.flip(), **geometry, **counts)
    groups = g.random.choice([1, channels])
    filters = g.between(1, 9 if groups == 1 else 2)
    sizes = (groups * filters, channels // groups) if op == "Conv" else (channels, filters)
    weights = g.weight(*sizes, *kernel), g.weight(groups * filters)
    return g.add(op, x, *weights, group=groups, dilations=[g.between(1, 2) for _ in kernel], **geometry)


def image(g: Graph) -> str:
    x, shape = g.pick(4, 4)
    scale, bias = g.weight(shape[1]), g.weight(shape[1])
    op = g.one_of("BatchNormalization InstanceNormalization GlobalAveragePool GlobalMaxPool Resize")
    if op == "BatchNormalization":
        return g.add(op, x, scale, bias, g.weight(shape[1]), g.add("Exp", g.weight(shape[1])))
    if op == "InstanceNormalization":
        return g.add(op, x, scale, bias, epsilon=0.1)
    if op == "Resize":
        scales = g.constant([1, 1, g.between(1, 2), 2], np.float32)
        return g.add(op, x, "", scales, mode=g.one_of("nearest linear cubic"))
    return g.add(op, x)


def control_flow(g: Graph) -> str:
    x, _ = g.pick()
    g.used.add(x)
    tag = f"inner{len(g.nodes)}"

    def body(name: str, source: str, inputs: list[onnx.ValueInfoProto]) -> onnx.GraphProto:
        nodes = [
            helper.make_node(g.one_of("Tanh Relu Neg"), [source], [f"{name}_a"]),
            helper.make_node(g.one_of("Add Mul Max"), [f"{name}_a", x], [name]),
        ]
        return helper.make_graph(nodes, name, inputs, [port(name, g.values[x], None)])

    if g.flip():
        is_positive = g.add(
            "Greater", g.add("ReduceSum", g.exact()[0], keepdims=0), g.constant(0, np.float32)
        )
        return g.add(
            "If", is_positive, then_branch=body(f"{tag}_t", x, []), else_branch=body(f"{tag}_e", x, [])
        )
    counter, goes_on = port(f"{tag}_i", np.array(0), []), port(f"{tag}_go", np.array(True), [])
    step = body(tag, f"{tag}_state", [counter, goes_on, port(f"{tag}_state", g.values[x], None)])
    step.node.append(helper.make_node("Identity", [goes_on.name], [f"{tag}_still"]))
    step.output.insert(0, port(f"{tag}_still", np.array(True), []))
    return g.add("Loop", g.constant(g.between(0, 3)), g.constant(True, np.bool_), x, body=step)


FAMILIES = {
    activation: 4,
    arithmetic: 4,
    selection: 1,
    reduction: 1,
    along_axis: 2,
    reshaping: 3,
    indexing: 3,
    product: 2,
    window: 3,
    image: 2,
    control_flow: 1,
}


def random_graph(seed: int, nodes: int) -> Graph:
    graph = Graph(seed)
    while len(graph.nodes) < nodes:
        graph.grow(graph.random.choices(list(FAMILIES), list(FAMILIES.values()))[0])
    return graph
