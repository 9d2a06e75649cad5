"""Models of one operator each, from the domains com.microsoft and ai.onnx.ml."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from comparison import Array
from onnx import numpy_helper
from operator_cases import (
    IMAGE,
    TOKENS,
    Case,
    Fixed,
    Input,
    below,
    ints,
    level_weight,
    levels,
    random,
    sample,
    scalar,
    weight,
)

MICROSOFT, ML = "com.microsoft.", "ai.onnx.ml."


def int32(*values: int) -> Array:
    return np.array(values, np.int32)


def fused_layers() -> Iterator[Case]:
    x, row = sample(TOKENS), weight(384)
    for op, inputs in (("Gelu", [x]), ("QuickGelu", [x]), ("BiasGelu", [x, row]), ("FastGelu", [x, row])):
        yield Case(MICROSOFT + op, inputs)
    yield Case("SimplifiedLayerNormalization", [x, row], {"epsilon": 1e-6})
    with_sum = [True, False, False, True]
    yield Case(MICROSOFT + "SkipLayerNormalization", [x, sample(TOKENS), row, row, row], {}, with_sum)
    yield Case(MICROSOFT + "SkipLayerNormalization", [x, sample(TOKENS[1:]), row])
    yield Case(MICROSOFT + "SkipSimplifiedLayerNormalization", [x, sample(TOKENS), row], {}, with_sum)
    words = [below(5000, 2, 197, dtype="int32"), below(2, 2, 197, dtype="int32")]
    mask = np.tri(2, 197, 150, dtype=np.int32)
    tables = [weight(5000, 384), weight(512, 384), weight(2, 384), row, row]
    yield Case(MICROSOFT + "EmbedLayerNormalization", [*words, *tables, mask], {}, [True] * 3)
    levels = [weight(*table.value.shape, dtype="uint8") for table in tables]
    steps = [scalar(0.01)] * 5 + [scalar(50, "uint8")] * 5
    yield Case(MICROSOFT + "QEmbedLayerNormalization", [*words, *levels, mask, *steps], {}, [True] * 2)
    convolution = [sample(IMAGE), weight(48, 48, 1, 1), weight(48)]
    yield Case(MICROSOFT + "FusedConv", [*convolution, sample(IMAGE)], {"activation": "Relu"})
    for name, values in (("Clip", [0.0, 0.5]), ("HardSigmoid", [0.3, 0.4]), ("LeakyRelu", [0.2])):
        yield Case(MICROSOFT + "FusedConv", convolution, {"activation": name, "activation_params": values})
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.1, "transB": 1}
    yield Case(MICROSOFT + "FusedGemm", [sample((197, 384)), weight(384, 384), row], leaky)
    for op in ("FusedMatMul", "TransposeMatMul"):
        yield Case(MICROSOFT + op, [sample((12, 197, 64))] * 2, {"alpha": 0.125, "transB": 1})
    yield Case(
        MICROSOFT + "FusedMatMul",
        [sample((197, 12, 64))] * 2,
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    )
    yield Case(MICROSOFT + "CDist", [sample((300, 32)), weight(1000, 32)], {"metric": "euclidean"})
    for tokens, name in ((1, "silu"), (128, "relu"), (128, "gelu"), (128, "swiglu")):
        width = 1024 if name == "swiglu" else 512
        experts = [weight(8, width, 256), weight(8, width), weight(8, 256, 512), weight(8, 256)]
        routing = {"k": 2, "activation_type": name, "normalize_routing_weights": int(name != "relu")}
        gating = {"swiglu_fusion": 1, "activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 2.0}
        attributes = routing | (gating if name == "swiglu" else {})
        yield Case(MICROSOFT + "MoE", [sample((tokens, 256)), sample((tokens, 8)), *experts], attributes)


def attention() -> Iterator[Case]:
    x = sample(TOKENS, low=-1, high=1)
    projection = [x, weight(384, 1152), weight(1152)]
    heads: dict[str, Any] = {"num_heads": 6}
    causal = heads | {"unidirectional": 1}
    masks = [int32(197, 150), np.tri(2, 197, 150, dtype=np.int32), below(2, 2, 197, 197, dtype="int32")]
    bias = sample((1, 6, 197, 197))
    for mask in (*masks, int32(197, 150, 3, 0)):
        yield Case(MICROSOFT + "Attention", [*projection, mask], heads)
    yield Case(
        MICROSOFT + "Attention",
        [*projection, None, None, bias],
        heads | {"qkv_hidden_sizes": [288, 288, 576]},
    )
    yield Case(MICROSOFT + "Attention", [*projection, None, sample((2, 2, 6, 50, 64))], causal, [True] * 2)
    for mask in masks:
        yield Case(MICROSOFT + "MultiHeadAttention", [x, x, x, weight(1152), mask, bias], heads)
    yield Case(MICROSOFT + "MultiHeadAttention", [x, x, x], causal | {"scale": 0.3})
    past = sample((2, 6, 500, 64))
    yield Case(MICROSOFT + "MultiHeadAttention", [x[:, :1], past, past, weight(1152)], heads)
    for new in (x[:, :1], x[:, :20]):
        yield Case(
            MICROSOFT + "MultiHeadAttention",
            [new, new, new, None, None, None, past, past],
            causal,
            [True] * 3,
        )

    angles = sample((1024, 32))
    tables = [Fixed(np.cos(angles)), Fixed(np.sin(angles))]
    yield Case(MICROSOFT + "RotaryEmbedding", [x, below(1024, 2, 197), *tables])
    yield Case(
        MICROSOFT + "RotaryEmbedding", [sample((2, 6, 197, 64)), np.array([9]), *tables], {"interleaved": 1}
    )
    partly = {"num_heads": 3, "rotary_embedding_dim": 64}
    yield Case(MICROSOFT + "RotaryEmbedding", [x, below(1024, 2, 197), *tables], partly)

    def grouped(new: int, old: int, ends: list[int], **attributes: float) -> Case:
        batch = len(ends)
        fresh: list[Input] = [sample((batch, new, count * 64), low=-1, high=1) for count in (6, 2, 2)]
        caches = [sample((batch, 2, old, 64)) for _ in range(2)]
        for cache in caches:  # what lies beyond a sequence's end is left open
            for row, end in enumerate(ends):
                cache[row, :, max(end - new, 0) :] = 0
        lengths = [np.subtract(ends, 1, dtype=np.int32), scalar(max(ends), "int32")]
        attributes |= {"num_heads": 6, "kv_num_heads": 2}
        inputs = [*fresh, *caches, *lengths, *tables * ("do_rotary" in attributes)]
        return Case(MICROSOFT + "GroupQueryAttention", inputs, attributes, [True] * 3)

    yield grouped(197, 0, [197, 197], do_rotary=1)
    yield grouped(1, 500, [501, 320], do_rotary=1, rotary_interleaved=1)
    yield grouped(20, 300, [320], local_window_size=64)
    yield grouped(1, 512, [300], softcap=1.5)
    yield grouped(30, 100, [130], smooth_softmax=1)


def quantized() -> Iterator[Case]:
    step: list[Input] = [scalar(0.05), scalar(100, "uint8")]
    signed: list[Input] = [scalar(0.01), scalar(0, "int8")]
    image, rows = [levels(IMAGE), *step], [levels((197, 384)), *step]
    matrix = [level_weight(384, 384), *signed]
    one_level = 4e-3  # ties may round either way
    for op, inputs, attributes in (
        ("QuantizeLinear", [sample(TOKENS), *step], {}),
        ("DequantizeLinear", image, {}),
        ("QLinearAdd", [*image, *image, scalar(0.07), step[1]], {}),
        ("QLinearMul", [*image, *image, scalar(0.2), step[1]], {}),
        ("QLinearSigmoid", [*image, *step], {}),
        ("QLinearLeakyRelu", [*image, *step], {}),
        ("QLinearConcat", [scalar(0.07), step[1], *image, *image], {"axis": 1}),
        ("QLinearWhere", [sample(IMAGE, "bool"), *image, *image, scalar(0.07), step[1]], {}),
        ("QLinearGlobalAveragePool", [*image, *step], {}),
        ("QLinearAveragePool", [*image, *step], {"kernel_shape": [3, 3]}),
        ("QLinearConv", [*image, level_weight(48, 48, 1, 1), *signed, scalar(9), step[1]], {}),
        ("QGemm", [*rows, *matrix], {}),
        ("DynamicQuantizeMatMul", [sample(TOKENS), *matrix], {}),
        ("MatMulIntegerToFloat", [rows[0], matrix[0], step[0], signed[0], step[1], signed[1]], {}),
    ):
        yield Case(MICROSOFT + op, inputs, attributes, tolerance=one_level)
    unit = [scalar(1 / 256), scalar(0, "uint8")]
    yield Case(MICROSOFT + "QLinearSoftmax", [*rows, *unit], {"opset": 13}, tolerance=0.05)
    blocks = {"K": 1024, "N": 1024, "block_size": 32}
    for count in (1, 64):
        x = sample((count, 1024))
        yield Case(
            MICROSOFT + "MatMulNBits", [x, weight(1024, 32, 16, dtype="uint8"), weight(1024, 32)], blocks
        )
        codes = [Fixed(below(256, 512 * 1024, dtype="uint8")), weight(32 * 1024)]
        yield Case(MICROSOFT + "MatMulBnb4", [x, *codes], blocks | {"quant_type": int(count == 1)})
    table = [weight(5000, 64, dtype="uint8"), below(5000, 512), weight(5000, 4)]
    yield Case(MICROSOFT + "GatherBlockQuantized", table, {"block_size": 32})
    projection = [
        levels(TOKENS),
        level_weight(384, 1152),
        weight(1152),
        scalar(0.01),
        scalar(2e-4),
    ]
    yield Case(
        MICROSOFT + "QAttention", [*projection, int32(197, 150), step[1]], {"num_heads": 6}, tolerance=1e-3
    )
    weights = [level_weight(1, size, 512) for size in (96, 128)]
    scales = [Fixed(np.full(1, 2e-4, np.float32)), Fixed(np.zeros(1, np.int8))] * 2
    layer = [sample((50, 4, 96)), *weights, *[None] * 5, *scales]
    yield Case(MICROSOFT + "DynamicQuantizeLSTM", layer, {"hidden_size": 128}, tolerance=0.03)


def reals(*shape: int) -> list[float]:
    return [float(value) for value in sample(shape, low=-1, high=1).flat]


def forest(trees: int, depth: int, modes: list[str], votes: str, targets: int) -> dict[str, Any]:
    """Complete trees, whose thresholds are often met exactly."""
    size, branches = 2 ** (depth + 1) - 1, 2**depth - 1
    ids = np.tile(np.arange(size), trees)
    owners, is_leaf = np.repeat(np.arange(trees), size), ids >= branches
    columns = {
        "nodes_treeids": owners,
        "nodes_nodeids": ids,
        "nodes_featureids": below(30, ids.size),
        "nodes_values": np.round(sample(ids.shape)),
        "nodes_modes": np.where(is_leaf, "LEAF", np.char.add("BRANCH_", random.choice(modes, ids.size))),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * ids + 2),
        "nodes_missing_value_tracks_true": below(min(len(modes), 2), ids.size),
        f"{votes}_treeids": owners[is_leaf],
        f"{votes}_nodeids": ids[is_leaf],
        f"{votes}_ids": below(targets, trees * (size - branches)),
        f"{votes}_weights": sample((trees * (size - branches),)),
    }
    return {name: column.tolist() for name, column in columns.items()}


def linked_forest() -> dict[str, Any]:
    """Stumps that test for membership, or compare."""
    count = 100
    return {
        "n_targets": 2,
        "aggregate_function": 0,
        "tree_roots": list(range(count)),
        "nodes_featureids": below(30, count).tolist(),
        "nodes_modes": numpy_helper.from_array(np.tile(np.array([6, 1], np.uint8), count // 2)),
        "nodes_splits": numpy_helper.from_array(sample((count,))),
        "membership_values": numpy_helper.from_array(
            np.tile(np.array([-1, 2, np.nan], np.float32), count // 2)
        ),
        "nodes_truenodeids": list(range(count)),
        "nodes_falsenodeids": list(range(count, 2 * count)),
        "nodes_trueleafs": [1] * count,
        "nodes_falseleafs": [1] * count,
        "leaf_targetids": below(2, 2 * count).tolist(),
        "leaf_weights": numpy_helper.from_array(sample((2 * count,))),
    }


def classical(rows: int) -> Iterator[Case]:
    x = sample((rows, 30))
    holes = np.where(random.random(x.shape) < 0.1, np.nan, np.round(x)).astype(np.float32)
    both = [True] * 2
    every_mode = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]
    yield Case(ML + "TreeEnsembleRegressor", [x], forest(100, 6, ["LEQ"], "target", 1) | {"n_targets": 1})
    for name in ("AVERAGE", "MIN", "MAX"):
        options = {"n_targets": 3, "aggregate_function": name, "base_values": reals(3)}
        yield Case(ML + "TreeEnsembleRegressor", [holes], forest(60, 5, every_mode, "target", 3) | options)
    for classes, transform in ((2, "LOGISTIC"), (5, "SOFTMAX")):
        options = {"classlabels_int64s": list(range(3, 3 + classes)), "post_transform": transform}
        trees = forest(100, 8, ["LT", "LEQ"], "class", classes if classes > 2 else 1)
        yield Case(ML + "TreeEnsembleClassifier", [holes], trees | options, both)
    yield Case(ML + "TreeEnsemble", [np.round(x)], linked_forest())

    labels = {"classlabels_ints": [4, 2, 7, 1]}
    model = {"coefficients": reals(4, 30), "intercepts": reals(4)}
    for transform in ("SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"):
        yield Case(ML + "LinearClassifier", [x], model | labels | {"post_transform": transform}, both)
    yield Case(ML + "LinearRegressor", [x], model | {"targets": 4})
    for kind in ("RBF", "POLY", "SIGMOID", "LINEAR"):
        kernel = {"kernel_type": kind, "kernel_params": [0.02, 0.5, 3.0], "support_vectors": reals(200, 30)}
        pairs = (
            kernel
            | labels
            | {"vectors_per_class": [50, 40, 60, 50], "coefficients": reals(3, 200), "rho": reals(6)}
        )
        yield Case(ML + "SVMClassifier", [x], pairs, both)
        yield Case(
            ML + "SVMRegressor", [x], kernel | {"n_supports": 200, "coefficients": reals(200), "rho": [0.5]}
        )
        if kind == "RBF":
            yield Case(ML + "SVMClassifier", [x], {"prob_a": reals(6), "prob_b": reals(6)} | pairs, both)

    yield Case(ML + "Scaler", [x], {"offset": reals(30), "scale": reals(30)})
    yield Case(ML + "Binarizer", [x], {"threshold": 0.5})
    yield Case(ML + "Imputer", [holes], {"imputed_value_floats": reals(30), "replaced_value_float": np.nan})
    for norm in ("MAX", "L1", "L2"):
        yield Case(ML + "Normalizer", [x], {"norm": norm})
    yield Case(ML + "ArrayFeatureExtractor", [x, ints(3, 1, 20)])
    yield Case(ML + "FeatureVectorizer", [x, x], {"inputdimensions": [32, 20]})
    yield Case(ML + "OneHotEncoder", [below(25, rows, 1)], {"cats_int64s": list(range(20))})
    for step in (1, 1000):
        mapping = {"keys_int64s": list(range(0, 200 * step, step)), "values_floats": reals(200)}
        yield Case(
            ML + "LabelEncoder",
            [np.multiply(below(250, rows), step)],
            mapping | {"default_float": float(step)},
        )
    yield Case(ML + "LabelEncoder", [holes], {"keys_floats": [1.0, -2.0, np.nan], "values_int64s": [5, 6, 7]})
    yield Case(ML + "CategoryMapper", [below(4, rows)], {"cats_int64s": [1, 2], "cats_strings": ["a", "b"]})
    yield Case(ML + "ZipMap", [x], {"classlabels_int64s": list(range(30))})


def extension_cases() -> Iterator[Case]:
    for family in (fused_layers(), attention(), quantized(), classical(1), classical(10000)):
        yield from family
