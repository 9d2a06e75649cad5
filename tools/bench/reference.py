"""Checks real models against ONNX Runtime at several input sizes: as `enginectl run` computes them, and as
ONNX Runtime computes the file that `enginectl convert` writes from them."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from architectures import ARCHITECTURES, exported
from comparison import Arrays, Report, enginectl, parse_arguments, relative_error, results_of
from huggingface_hub import hf_hub_download

TOLERANCE = 1e-4
SENTENCES = [
    "Hello.",
    "The ferry leaves at dawn, unless the fog's too thick to see the 12 lights of the harbour wall.",
    "A tensor library has to be right before it is fast, and it has to stay right once it is fast. " * 6,
]


def sentence_encoder() -> tuple[Path, list[Arrays]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    batches = [*([sentence] for sentence in SENTENCES), SENTENCES]
    runs = [
        dict(tokenizer(batch, padding=True, return_tensors="np", return_token_type_ids=True))
        for batch in batches
    ]
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")), runs


def voice() -> tuple[Path, list[Arrays]]:
    """Its scales are those of the sound's noise, the speed, and the durations' noise."""
    random = np.random.default_rng(0)
    runs: list[Arrays] = [
        {
            "input": random.integers(3, 60, (1, n)),
            "input_lengths": np.array([n]),
            "scales": np.array([0, 1, 0], np.float32),
        }
        for n in (3, 20, 57)
    ]
    return Path(
        hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    ), runs


PUBLISHED = {"all-MiniLM-L6-v2": sentence_encoder, "piper": voice}


def files_of(name: str, build: Path) -> Iterator[tuple[str, Path, list[Arrays]]]:
    if name in PUBLISHED:
        yield f"{name}, as published", *PUBLISHED[name]()
        return
    for exporter in ARCHITECTURES[name].exporters:
        model = exported(name, exporter, build)
        torch.manual_seed(1)
        runs = [
            {key: value.numpy() for key, value in ARCHITECTURES[name].inputs(n).items()} for n in (1, 2, 3)
        ]
        yield f"{name}, {exporter}", model, runs


def check_model(report: Report, build: Path, name: str, model: Path, runs: list[Arrays]) -> None:
    original = onnxruntime.InferenceSession(model)
    expected = [original.run(None, inputs) for inputs in runs]
    ours = [results_of(build, "run", model, inputs) for inputs in runs]
    report.add(name, float(np.max(list(map(relative_error, ours, expected)))), TOLERANCE)
    with tempfile.TemporaryDirectory() as scratch:
        enginectl(build, "convert", model, f"{scratch}/again.onnx")
        onnx.checker.check_model(f"{scratch}/again.onnx", full_check=True)
        again = onnxruntime.InferenceSession(f"{scratch}/again.onnx")
        theirs = [again.run(None, inputs) for inputs in runs]
    report.add(f"{name}, exported again", float(np.max(list(map(relative_error, theirs, ours)))), TOLERANCE)


def check_generation(report: Report, build: Path, name: str, model: Path) -> None:
    source = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    prompt = tokenizer(SENTENCES[1], return_tensors="pt")
    tokens = transformers.AutoModelForCausalLM.from_pretrained(source).generate(
        **prompt, max_new_tokens=32, do_sample=False
    )
    command = [
        str(build / "examples/generate_gpt2"),
        str(model),
        hf_hub_download(source, "tokenizer.json"),
        SENTENCES[1],
    ]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    report.add(
        f"{name}, the example's text is PyTorch's",
        text != tokenizer.decode(tokens[0], skip_special_tokens=True) + "\n",
        0,
    )


def main() -> None:
    arguments = parse_arguments("inference", __doc__, [*ARCHITECTURES, *PUBLISHED])
    onnxruntime.set_default_logger_severity(3)
    report = Report()
    for architecture in arguments.names:
        for name, model, runs in files_of(architecture, arguments.build):
            try:
                check_model(report, arguments.build, name, model, runs)
                if architecture == "distilgpt2":
                    check_generation(report, arguments.build, name, model)
            except Exception as error:  # each peer has its own kinds
                report.fail(name, error)
    report.finish()


if __name__ == "__main__":
    main()
