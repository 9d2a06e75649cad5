"""The inference workloads: architectures with seeded random weights, exported to ONNX."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import networks
import torch
import torchvision
import transformers
from torch import Tensor, nn


class MiniLm(nn.Module):
    """The architecture of all-MiniLM-L6-v2."""

    def __init__(self) -> None:
        super().__init__()
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.bert(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class RoutedBlock(nn.Module):
    """A gate picks one of two MLPs, whose result is added to the input."""

    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(64, 1)
        self.first = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64))
        self.second = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64))

    def forward(self, x: Tensor) -> Tensor:
        # Each exporter has its own way to write an If.
        if not torch.jit.is_scripting():
            return x + torch.cond(self.gate(x) > 0, self.first, self.second, (x,))
        return x + (self.first(x) if bool(self.gate(x) > 0) else self.second(x))


def tiny_mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 8), nn.Softmax(dim=-1)
    )


def vision_transformer() -> nn.Module:
    model = torchvision.models.vit_b_16()
    nn.init.normal_(model.heads.head.weight, std=0.02)  # it starts at zero, which would make any result right
    return model


def calibrated(model: nn.Module, images: Tensor | None = None) -> nn.Module:
    """Gives the batch norms real statistics; with their initial ones the activations vanish or explode."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224) if images is None else images)
    return model


def picture(height: int, width: int) -> Callable[[int], dict[str, Tensor]]:
    return lambda batch: {"image": torch.randn(batch, 3, height, width)}


def vision(name: str, height: int, width: int) -> "Workload":
    return Workload(
        lambda: calibrated(torchvision.models.get_model(name, weights=None)), picture(height, width)
    )


def llama() -> nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=8000,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=6,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    return networks.CachedDecoder(transformers.LlamaForCausalLM(config))


def with_cache(new: int, old: int) -> Callable[[int], dict[str, Tensor]]:
    return lambda batch: {
        "input_ids": torch.randint(8000, (batch, new)),
        "past": torch.randn(6, 2, batch, 3, old, 64),
    }


class WhisperEncoder(nn.Module):
    """That of whisper-tiny, whose attention spans 1,500 positions."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.WhisperModel(transformers.WhisperConfig(decoder_layers=1)).encoder

    def forward(self, features: Tensor) -> Tensor:
        return self.encoder(features).last_hidden_state


def images(batch: int) -> dict[str, Tensor]:
    return {"image": torch.randn(batch, 3, 224, 224)}


def tokens(batch: int, length: int) -> dict[str, Tensor]:
    return {
        "input_ids": torch.randint(1000, 30000, (batch, length)),
        "attention_mask": torch.ones(batch, length, dtype=torch.int64),
    }


@dataclass(frozen=True)
class Workload:
    build: Callable[[], nn.Module]
    inputs: Callable[[int], dict[str, Tensor]]  # for a batch size
    dynamic_axes: tuple[str, ...] = ("batch",)
    branches: bool = False


WORKLOADS = {
    "resnet50": Workload(lambda: calibrated(torchvision.models.resnet50()), images),
    "mobilenet_v2": Workload(lambda: calibrated(torchvision.models.mobilenet_v2()), images),
    "minilm_s128": Workload(MiniLm, lambda batch: tokens(batch, 128), ("batch", "tokens")),
    "minilm_s16": Workload(MiniLm, lambda batch: tokens(batch, 16), ("batch", "tokens")),
    "vit_b16": Workload(vision_transformer, images),
    "tiny_mlp": Workload(tiny_mlp, lambda batch: {"x": torch.randn(batch, 32)}),
    "router": Workload(
        lambda: nn.Sequential(*(RoutedBlock() for _ in range(8))),
        lambda _: {"x": torch.randn(1, 64)},
        dynamic_axes=(),
        branches=True,
    ),
}


# Models of other families, at awkward sizes. They have no targets of their own, and show any cliff.
OTHERS = {
    "efficientnet_b0": vision("efficientnet_b0", 227, 199),
    "densenet121": vision("densenet121", 211, 211),
    "googlenet": vision("googlenet", 224, 224),
    "regnet_y_400mf": vision("regnet_y_400mf", 224, 224),
    "shufflenet_v2": vision("shufflenet_v2_x1_0", 235, 221),
    "convnext_tiny": vision("convnext_tiny", 224, 224),
    "swin_t": vision("swin_t", 224, 224),
    "unet": Workload(lambda: networks.Segmenter(22), picture(184, 248)),
    "vocoder": Workload(networks.Vocoder, lambda batch: {"spectrum": torch.randn(batch, 80, 67)}),
    "whisper_encoder": Workload(WhisperEncoder, lambda batch: {"features": torch.randn(batch, 80, 3000)}),
    "llama_prompt": Workload(llama, with_cache(101, 1)),
    "llama_token": Workload(llama, with_cache(1, 150)),
    "tagger": Workload(lambda: networks.Tagger(7), lambda batch: {"words": torch.randint(100, (batch, 73))}),
}


def export(workload: Workload, path: Path, *, dynamo: bool, dynamic: bool) -> None:
    """Exports with PyTorch's current exporter (dynamo) or its TorchScript one."""
    warnings.filterwarnings("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    model = workload.build().eval()
    example = workload.inputs(2 if dynamic else 1)  # an axis of size 1 would be exported as fixed
    axes = dict(enumerate(workload.dynamic_axes)) if dynamic else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        torch.jit.script(model) if workload.branches and not dynamo else model,
        tuple(example.values()),
        path,
        input_names=list(example),
        dynamo=dynamo,
        dynamic_shapes=[axes] * len(example) if axes and dynamo else None,
        dynamic_axes=dict.fromkeys(example, axes) if axes and not dynamo else None,
        verbose=False,
    )
