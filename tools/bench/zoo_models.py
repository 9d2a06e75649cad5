"""The zoo: files that others have published, and what the usual tools make of them."""

import logging
import subprocess
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
import transformers
from architectures import photographs
from comparison import Arrays
from huggingface_hub import hf_hub_download, snapshot_download
from workloads import calibrated

SENTENCE = "The ferry leaves at dawn, unless the fog is too thick to see the lights of the harbour wall. "


@dataclass(frozen=True)
class Entry:
    write: Callable[[Path], Path]  # makes or fetches the file, given a free path in the zoo's folder
    inputs: Callable[[onnx.GraphProto, bool], Arrays]  # the smaller or the larger
    original: str = ""  # for a file whose rounding makes results drift, the entry that it was made from
    pinned: tuple[str, ...] = ()  # values that jump when rounding differs; the check takes them from the peer


def published(repository: str, file: str) -> Callable[[Path], Path]:
    return lambda _: Path(hf_hub_download(repository, file))


def once(write: Callable[[Path], object]) -> Callable[[Path], Path]:
    def written(path: Path) -> Path:
        if not path.exists():
            write(path)
        return path

    return written


# ---- Sentence encoders

minilm = published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def sentences(_: onnx.GraphProto, is_large: bool) -> Arrays:
    tokenize = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    texts = [SENTENCE * count for count in ((5, 3, 4, 1) if is_large else (1,))]
    return dict(tokenize(texts, padding=True, return_tensors="np", return_token_type_ids=True))


def optimised(path: Path, is_half: bool = False) -> None:
    from onnxruntime.transformers import optimizer

    model = optimizer.optimize_model(str(minilm(path)), "bert", num_heads=12, hidden_size=384)
    if is_half:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))


def four_bits(path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.INFO)
    quantizer = MatMulNBitsQuantizer(onnx.load(minilm(path)), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


# ---- Speech


def phonemes(is_large: bool) -> np.typing.NDArray[np.int64]:
    return np.random.default_rng(0).integers(16, 60, (1, 40 if is_large else 9))


def kokoro(_: onnx.GraphProto, is_large: bool) -> Arrays:
    style = np.random.default_rng(1).normal(0, 0.05, (1, 256)).astype(np.float32)
    return {"input_ids": phonemes(is_large), "style": style, "speed": np.ones(1, np.float32)}


def piper(_: onnx.GraphProto, is_large: bool) -> Arrays:
    """Its scales are those of the sound's noise, the speed, and the durations' noise."""
    ids = phonemes(is_large)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.array([0, 1, 0], np.float32)}


# ---- Decoders


def by_optimum(repository: str, task: str) -> Callable[[Path], Path]:
    """The decoder, with one branch for a prompt and one for later tokens. Optimum needs older libraries
    than the other peers, so it has an environment of its own."""

    def write(path: Path) -> Path:
        merged = path.with_suffix("") / "decoder_model_merged.onnx"
        if not merged.exists():
            program = Path(sys.prefix).with_name("optimum") / "bin/optimum-cli"
            command = ["export", "onnx", "--model", repository, "--task", f"{task}-with-past"]
            subprocess.run([program, *command, merged.parent], check=True, capture_output=True)
        return merged

    return write


def by_model_builder(precision: str) -> Callable[[Path], Path]:
    def write(path: Path) -> Path:
        model = path.with_suffix("") / "model.onnx"
        if not model.exists():
            files = ["*.json", "model.safetensors"]
            source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
            # PyTorch must load its C++ library before ONNX Runtime loads an older one.
            builder = "onnxruntime_genai.models.builder"
            start = f"import torch, runpy; runpy.run_module('{builder}', run_name='__main__')"
            folder = model.parent
            options = ["-i", source, "-o", folder, "-c", folder / "cache", "-p", precision, "-e", "cpu"]
            subprocess.run([sys.executable, "-c", start, *options], check=True, capture_output=True)
        return model

    return write


def decoding(graph: onnx.GraphProto, is_prompt: bool, source: int = 0) -> Arrays:
    """A prompt of 24 tokens, or one token after 40. The encoder has given `source` positions."""
    random = np.random.default_rng(0)
    new, old = (24, 0) if is_prompt else (1, 40)
    arrays: Arrays = {}
    for port in graph.input:
        shape = [axis.dim_value or 1 for axis in port.type.tensor_type.shape.dim]
        if port.name.startswith("past"):
            shape[2] = source if ".encoder." in port.name and old else old
            shape[3] = max(shape[3], 64)
        elif port.name == "encoder_hidden_states":
            shape[1] = source
        arrays[port.name] = random.normal(0, 0.5, shape).astype(np.float32)
    known: Arrays = {
        "input_ids": random.integers(100, 9000, (1, new)),
        "attention_mask": np.ones((1, old + new), np.int64),
        "encoder_attention_mask": np.ones((1, source), np.int64),
        "position_ids": np.arange(old, old + new)[None],
        "cache_position": np.arange(old, old + new),
        "use_cache_branch": np.array([not is_prompt]),
    }
    return {name: known.get(name, array) for name, array in arrays.items()}


# ---- Detectors


def detector(name: str, path: Path) -> None:
    """With its own resizing, box decoding and non-maximum suppression."""
    warnings.filterwarnings("ignore")
    torch.manual_seed(0)
    options = (
        {"min_size": 320, "max_size": 640, "box_detections_per_img": 20, "box_score_thresh": 0.0}
        if "rcnn" in name
        else {"detections_per_img": 20}
    )
    model = torchvision.models.get_model(name, weights=None, weights_backbone=None, num_classes=21, **options)
    calibrated(model.backbone, model.eval().transform(list(photographs(4, 400, 400)["image"]))[0].tensors)
    axes = {"image": {1: "height", 2: "width"}}
    example = [photographs(1, 300, 400)["image"][0]]
    torch.onnx.export(model.eval(), (example,), path, input_names=["image"], dynamic_axes=axes, dynamo=False)


def photograph(_: onnx.GraphProto, is_large: bool) -> Arrays:
    return {"image": photographs(1, *((480, 600) if is_large else (330, 330)))["image"][0].numpy()}


# ---- Classical models


def table(rows: int, seed: int, holes: bool = False) -> np.typing.NDArray[np.float32]:
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 24)).astype(np.float32)
    x[:, :2] = random.integers(0, 6, (rows, 2))
    x[:, 2:][random.random((rows, 22)) < 0.03 * holes] = np.nan
    return x


def estimator(name: str) -> Any:  # noqa: ANN401
    import lightgbm
    import xgboost
    from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing, svm

    columns = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), [0, 1]),
        (pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), list(range(2, 24))),
    )
    return {
        "logistic": pipeline.make_pipeline(columns, linear_model.LogisticRegression()),
        "forest": pipeline.make_pipeline(
            impute.SimpleImputer(), ensemble.RandomForestClassifier(random_state=0)
        ),
        "boosting": pipeline.make_pipeline(impute.SimpleImputer(), ensemble.GradientBoostingRegressor()),
        "svm": pipeline.make_pipeline(columns, svm.SVC(probability=True, random_state=0)),
        "xgboost": xgboost.XGBClassifier(),
        "lightgbm": lightgbm.LGBMClassifier(verbose=-1),
    }[name]


def fitted(name: str, path: Path) -> None:
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    x = table(600 if name == "svm" else 4000, 0, holes=True)
    clean = np.nan_to_num(x)
    y = clean[:, 0] % 3 + clean[:, 2] * clean[:, 3] + np.sin(2 * clean[:, 4]) + clean[:, 5:9].sum(1) / 2
    classes = np.digitize(y, [0.5, 1.5] if name != "xgboost" else [1])
    names = np.array(["low", "middle", "high"])
    model = estimator(name).fit(
        x, y if name == "boosting" else names[classes] if name == "forest" else classes
    )
    if name in ("xgboost", "lightgbm"):
        convert = getattr(onnxmltools, f"convert_{name}")
        onnx.save(convert(model, initial_types=[("X", FloatTensorType([None, 24]))]), path)
    else:
        onnx.save(skl2onnx.to_onnx(model, x[:1]), path)


def classical(name: str) -> Entry:
    return Entry(
        once(partial(fitted, name)), lambda _, is_large: {"X": table(10000 if is_large else 1, 1, True)}
    )


KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
# The sine source's angles reach thousands of radians, and the phases of nearly silent bins are noise. So ONNX
# Runtime's waveform changes by 23% with its own optimisations.
ANGLES = "/decoder/decoder/generator/m_source/l_sin_gen/Transpose_3_output_0"
PHASES = "/decoder/decoder/generator/Where_1_output_0"
DURATIONS = "/encoder/Round_output_0"
ZOO = {
    "minilm": Entry(minilm, sentences),
    "minilm-optimised": Entry(once(optimised), sentences),
    "minilm-float16": Entry(once(partial(optimised, is_half=True)), sentences, original="minilm"),
    "minilm-int8": Entry(
        published("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), sentences, original="minilm"
    ),
    "minilm-4bit": Entry(once(four_bits), sentences),
    "kokoro": Entry(published(KOKORO, "onnx/model.onnx"), kokoro, pinned=(ANGLES, PHASES)),
    "kokoro-int8": Entry(
        published(KOKORO, "onnx/model_quantized.onnx"), kokoro, "kokoro", (DURATIONS, ANGLES, PHASES)
    ),
    "piper": Entry(
        published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), piper
    ),
    "whisper-decoder": Entry(
        by_optimum("openai/whisper-tiny", "automatic-speech-recognition"), partial(decoding, source=1500)
    ),
    "t5-decoder": Entry(
        by_optimum("google-t5/t5-small", "text2text-generation"), partial(decoding, source=60)
    ),
    "smollm2": Entry(by_model_builder("fp32"), decoding),
    "smollm2-4bit": Entry(by_model_builder("int4"), decoding, original="smollm2"),
    "ssdlite": Entry(once(partial(detector, "ssdlite320_mobilenet_v3_large")), photograph),
    "faster-rcnn": Entry(once(partial(detector, "fasterrcnn_mobilenet_v3_large_320_fpn")), photograph),
    **{f"sklearn-{name}": classical(name) for name in ("logistic", "forest", "boosting", "svm")},
    **{name: classical(name) for name in ("xgboost", "lightgbm")},
}
