"""Networks that the engine trains from ONNX files. None has dropout, so that the losses agree."""

from collections.abc import Callable
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from training_workloads import Batch, Workload


class Logits(nn.Module):
    """A Hugging Face model that returns only its logits. Every eighth token is padding."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Tensor:
        return self.model(input_ids=ids, attention_mask=(ids % 8 != 0).long(), token_type_ids=ids % 2).logits


class Recurrent(nn.Module):
    def __init__(self, layer: nn.RNNBase, vocabulary: int, classes: int, tags: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, layer.input_size)
        self.layer = layer
        self.head = nn.Linear(layer.hidden_size * (1 + layer.bidirectional), classes)
        self.tags = tags

    def forward(self, ids: Tensor) -> Tensor:
        states = self.layer(self.embedding(ids))[0]
        return self.head(states if self.tags else states.mean(1))


class NextToken(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor) -> Tensor:
        return self.model(input_ids=ids, use_cache=False).logits


class Segmenter(nn.Module):
    """A small U-Net, with the classes last."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()
            )

        self.down = nn.ModuleList([block(3, 32), block(32, 64), block(64, 128)])
        self.up = nn.ModuleList([block(192, 64), block(96, 32)])
        self.head = nn.Conv2d(32, 10, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for layer in self.down[1:]:
            skips.append(layer(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for layer in self.up:
            x = layer(torch.cat([nn.functional.interpolate(x, scale_factor=2), skips.pop()], 1))
        return self.head(x).permute(0, 2, 3, 1)


def bert() -> nn.Module:
    config = transformers.BertConfig(
        hidden_size=256, num_hidden_layers=4, num_attention_heads=4, intermediate_size=1024, num_labels=10,
        hidden_dropout_prob=0, attention_probs_dropout_prob=0,
    )  # fmt: skip
    return Logits(transformers.BertForSequenceClassification(config))


def llama() -> nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=8000, hidden_size=256, num_hidden_layers=4, num_attention_heads=4, num_key_value_heads=2,
        intermediate_size=704,
    )  # fmt: skip
    return NextToken(transformers.LlamaForCausalLM(config))


def tokens(vocabulary: int, *shape: int) -> Callable[[], Batch]:
    return lambda: (torch.randint(1, vocabulary, shape),)


def on_images(build: Callable[[], nn.Module], rows: int, size: int, labels: tuple[int, ...] = ()) -> Workload:
    return Workload(build, lambda: (torch.randn(rows, 3, size, size),), uses_adam=True, labels_per_row=labels)


IMPORTED = {
    "bert_onnx": Workload(bert, tokens(30522, 16, 64), uses_adam=True),
    "llama_onnx": Workload(llama, tokens(8000, 8, 128), 8000, uses_adam=True, labels_per_row=(128,)),
    "vit_onnx": on_images(
        lambda: timm.create_model("vit_tiny_patch16_224", num_classes=10, img_size=128, depth=6), 16, 128
    ),
    "lstm_onnx": Workload(
        lambda: Recurrent(nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True), 10000, 10, True),
        tokens(10000, 32, 48),
        uses_adam=True,
        labels_per_row=(48,),
    ),
    "gru_onnx": Workload(
        lambda: Recurrent(nn.GRU(128, 256, batch_first=True), 10000, 10, False),
        tokens(10000, 32, 96),
        uses_adam=True,
    ),
    "mobilenet_onnx": on_images(lambda: torchvision.models.mobilenet_v2(num_classes=10, dropout=0), 16, 128),
    "efficientnet_onnx": on_images(lambda: timm.create_model("efficientnet_b0", num_classes=10), 16, 128),
    "convnext_onnx": on_images(lambda: timm.create_model("convnext_atto", num_classes=10), 16, 128),
    "unet_onnx": on_images(Segmenter, 8, 64, (64, 64)),
}


def export_for_training(model: nn.Module, batch: Batch, path: Path) -> None:
    """TorchScript's exporter keeps batch norms in training mode, but cannot trace Hugging Face's masks."""
    path.parent.mkdir(exist_ok=True)
    if isinstance(model, Logits | NextToken):
        torch.onnx.export(model, batch[:-1], path, dynamo=True, verbose=False)
    else:
        training = torch.onnx.TrainingMode.TRAINING
        torch.onnx.export(model, batch[:-1], path, dynamo=False, training=training, do_constant_folding=False)
