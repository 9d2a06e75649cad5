"""Architectures of many kinds, with dynamic axes. As a program, it exports the ones that are named."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import networks
import skimage
import torch
import torchvision
import transformers
from comparison import parse_arguments
from torch import Tensor, nn
from workloads import MiniLm, RoutedBlock, calibrated

EXPORTERS = ("dynamo", "torchscript")


@dataclass(frozen=True)
class Architecture:
    build: Callable[[], nn.Module]
    inputs: Callable[[int], dict[str, Tensor]]  # at a size from 1 on; every dynamic axis grows with it
    axes: list[dict[int, str]]  # per input
    scripted: bool = False  # tracing would lose its control flow
    exporters: tuple[str, ...] = EXPORTERS


class Outputs(nn.Module):
    """A Hugging Face image model that gives a tuple."""

    def __init__(self, model: nn.Module, *fields: str) -> None:
        super().__init__()
        self.model, self.fields = model, fields

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        result = self.model(image)
        return tuple(result[field] for field in self.fields)


class EncoderDecoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        mask = torch.ones_like(
            target
        )  # without one, the model needs an operator that TorchScript cannot export
        return self.model(
            source, decoder_input_ids=target, decoder_attention_mask=mask, use_cache=False
        ).logits


def pretrained(kind: str, name: str) -> nn.Module:
    return getattr(transformers, f"AutoModelFor{kind}").from_pretrained(name)


def classifier(name: str) -> nn.Module:
    return Outputs(pretrained("ImageClassification", name), "logits")


def detr() -> nn.Module:
    return Outputs(pretrained("ObjectDetection", "facebook/detr-resnet-50"), "logits", "pred_boxes")


def whisper() -> nn.Module:
    return EncoderDecoder(pretrained("SpeechSeq2Seq", "openai/whisper-tiny"))


def llama() -> nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=96,
        intermediate_size=200,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
    )
    return networks.CachedDecoder(transformers.LlamaForCausalLM(config))


def photographs(batch: int, height: int = 224, width: int = 224) -> dict[str, Tensor]:
    pixels = [
        skimage.transform.resize(getattr(skimage.data, name)(), (height, width))
        for name in ("chelsea", "coffee", "astronaut")[:batch]
    ]
    images = (
        torch.stack([torch.from_numpy(image) for image in pixels]).permute(0, 3, 1, 2).float().contiguous()
    )
    return {
        "image": torchvision.transforms.functional.normalize(
            images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
        )
    }


def pictures(n: int) -> dict[str, Tensor]:
    return photographs(n, 150 + 37 * n, 260 - 21 * n)


def noise(n: int) -> dict[str, Tensor]:
    return {"image": torch.randn(n, 3, 24 + 12 * n, 31 + 5 * n)}


def words(batch: int, length: int, vocabulary: int = 1000) -> Tensor:
    return torch.randint(vocabulary, (batch, length))


def with_cache(layers: int, heads: int, width: int) -> Callable[[int], dict[str, Tensor]]:
    return lambda n: {
        "input_ids": words(n, 7 - 2 * n),
        "past": torch.randn(layers, 2, n, heads, 5 * (n - 1), width),
    }


BATCH = {0: "batch"}
IMAGE = {0: "batch", 2: "height", 3: "width"}
TEXT = {0: "batch", 1: "tokens"}
CACHED = [TEXT, {2: "batch", 4: "earlier"}]

ARCHITECTURES = {
    "distilgpt2": Architecture(
        lambda: networks.CachedDecoder(pretrained("CausalLM", "distilbert/distilgpt2")),
        with_cache(6, 12, 64),
        CACHED,
    ),
    "whisper-tiny": Architecture(
        whisper,
        lambda n: {"features": torch.randn(n, 80, 3000) / 2, "tokens": words(n, 4 * n - 3)},
        [BATCH, TEXT],
    ),
    "vit-base": Architecture(lambda: classifier("google/vit-base-patch16-224"), photographs, [BATCH]),
    "detr-resnet-50": Architecture(detr, pictures, [IMAGE]),
    "resnet-50": Architecture(lambda: classifier("microsoft/resnet-50"), pictures, [IMAGE]),
    "llama": Architecture(llama, with_cache(2, 2, 16), CACHED),
    "bert": Architecture(
        MiniLm,
        lambda n: {"input_ids": words(n, 11 * n) + 1, "mask": words(n, 11 * n, 5).clamp(max=1)},
        [TEXT, TEXT],
    ),
    "mobilenet_v3": Architecture(
        lambda: calibrated(torchvision.models.mobilenet_v3_small()), pictures, [IMAGE]
    ),
    "unet": Architecture(networks.UNet, noise, [IMAGE]),
    # The current exporter fixes the length of a bidirectional layer's input.
    "tagger": Architecture(networks.Tagger, lambda n: {"words": words(n, 9, 100)}, [BATCH]),
    "tagger_any_length": Architecture(
        networks.Tagger, lambda n: {"words": words(n, 6 * n - 5, 100)}, [TEXT], exporters=("torchscript",)
    ),
    "spatial_transformer": Architecture(networks.SpatialTransformer, noise, [IMAGE]),
    "detector": Architecture(networks.Detector, noise, [IMAGE]),
    "graph_network": Architecture(
        networks.GraphNetwork,
        lambda n: {"nodes": torch.randn(7 * n, 16), "edges": words(2, 20 * n, 7 * n)},
        [{0: "nodes"}, {1: "edges"}],
    ),
    "keyword_spotter": Architecture(
        networks.KeywordSpotter, lambda n: {"audio": torch.randn(n, 900 * n)}, [{0: "batch", 1: "samples"}]
    ),
    "router": Architecture(
        lambda: nn.Sequential(*(RoutedBlock() for _ in range(4))),
        lambda _: {"x": torch.randn(1, 64)},
        [{}],
        scripted=True,
    ),
    "refiner": Architecture(
        networks.Refiner,
        lambda n: {"x": torch.randn(n, 8), "steps": torch.tensor(3 * (n - 1))},
        [BATCH, {}],
        scripted=True,
        exporters=("torchscript",),
    ),
}


def built(name: str) -> nn.Module:
    torch.manual_seed(0)
    model = ARCHITECTURES[name].build().eval()
    for weight in model.parameters():
        # Exporters merge equal weights, and ones and zeros would hide a mix-up.
        if weight.min() == weight.max():
            weight.data += torch.randn_like(weight) / 10
    return model


def exported(name: str, exporter: str, build: Path) -> Path:
    """Exports once, and keeps the file in the build folder."""
    path = build / "reference" / f"{name}_{exporter}.onnx"
    if path.exists():
        return path
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    architecture, model, dynamo = ARCHITECTURES[name], built(name), exporter == "dynamo"
    example = architecture.inputs(2)  # an axis of size 1 would be exported as fixed
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        torch.jit.script(model) if architecture.scripted and not dynamo else model,
        tuple(example.values()),
        path,
        input_names=list(example),
        dynamo=dynamo,
        dynamic_shapes=architecture.axes if dynamo else None,
        dynamic_axes=None if dynamo else dict(zip(example, architecture.axes, strict=True)),
        verbose=False,
    )
    return path


if __name__ == "__main__":
    arguments = parse_arguments("inference", __doc__, list(ARCHITECTURES))
    for chosen in arguments.names:
        exported(chosen, ARCHITECTURES[chosen].exporters[0], arguments.build)
