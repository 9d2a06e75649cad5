"""Checks `enginectl run` against ONNX Runtime: on pretrained models with real input, and on each workload as
both of PyTorch's exporters write it, with dynamic axes."""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import skimage
import torch
import transformers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from workloads import WORKLOADS, Workload, export, images

Arrays = dict[str, NDArray[np.generic]]
Case = tuple[str, Path, Arrays]

TOLERANCE = 1e-4
SENTENCES = [
    "Hello.",
    "The ferry leaves at dawn, unless the fog is too thick to see the harbour wall.",
    "A tensor library has to be right before it is fast, and it has to stay right once it is fast. " * 6,
]


class Logits(torch.nn.Module):
    def __init__(self, classifier: torch.nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.classifier(image).logits


def sentence_cases() -> Iterator[Case]:
    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    for batch in [*([sentence] for sentence in SENTENCES), SENTENCES]:
        encoded = tokenizer(batch, padding=True, return_tensors="np", return_token_type_ids=True)
        yield "pretrained all-MiniLM-L6-v2", model, dict(encoded)


def photograph_cases(folder: Path) -> Iterator[Case]:
    classifier = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    model = folder / "pretrained_resnet50.onnx"
    export(Workload(lambda: Logits(classifier), images), model, dynamo=True, dynamic=True)
    for photograph in ("chelsea", "coffee"):
        pixels = skimage.transform.resize(getattr(skimage.data, photograph)(), (224, 224))
        normalized = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]  # ImageNet's statistics
        image = normalized.transpose(2, 0, 1)[None].astype(np.float32)
        yield f"pretrained resnet-50, {photograph}", model, {"image": image}


def exporter_cases(folder: Path) -> Iterator[Case]:
    for name, workload in WORKLOADS.items():
        for exporter in ("dynamo", "torchscript"):
            model = folder / f"{name}_{exporter}.onnx"
            if not model.exists():
                export(workload, model, dynamo=exporter == "dynamo", dynamic=True)
            for batch in (1, 3):
                inputs = {key: value.numpy() for key, value in workload.inputs(batch).items()}
                yield f"{name}, {exporter}", model, inputs


def relative_error(enginectl: Path, model: Path, inputs: Arrays) -> float:
    session = onnxruntime.InferenceSession(model)
    expected = session.run(None, inputs)[0].astype(np.float64)
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(enginectl), "run", str(model), "-o", scratch]
        for name, array in inputs.items():
            np.save(f"{scratch}/input_{name}.npy", array)
            command += ["-i", f"{name}={scratch}/input_{name}.npy"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        result = np.load(f"{scratch}/{session.get_outputs()[0].name}.npy")
    if result.shape != expected.shape:
        return float("inf")
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev reference", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    build = parser.parse_args().build
    folder = build / "reference"
    outcomes = []
    for cases in (sentence_cases(), photograph_cases(folder), exporter_cases(folder)):
        for name, model, inputs in cases:
            error = relative_error(build / "enginectl", model, inputs)
            outcomes.append(error <= TOLERANCE)
            shape = list(next(iter(inputs.values())).shape)
            print(f"{'ok  ' if outcomes[-1] else 'FAIL'} {error:.1e}  {name} on {shape}", flush=True)
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    raise SystemExit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
