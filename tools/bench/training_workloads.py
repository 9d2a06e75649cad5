"""The training workloads in PyTorch, and the process that runs their twins in train_steps.cpp."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision
from rounds import serving
from safetensors.torch import save_file
from torch import Tensor, nn

Batch = tuple[Tensor, ...]  # the inputs, then the labels


class SwitchNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 12, 2, bias=False)
        self.activations = nn.ModuleList([nn.ReLU(), nn.ReLU6()])
        self.dense = nn.Linear(12, 12)

    def forward(self, x: Tensor, which: Tensor) -> Tensor:
        return self.dense(self.activations[int(which)](self.conv(x)).flatten(1))


class MeanOverTokens(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))


def cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*block(1, 32), *block(32, 64), *head)


def encoder() -> nn.Module:
    layers = [
        nn.TransformerEncoderLayer(
            256, 4, 1024, dropout=0, activation="gelu", batch_first=True, norm_first=True
        )
        for _ in range(4)
    ]
    return nn.Sequential(nn.Embedding(1000, 256), *layers, MeanOverTokens(), nn.Linear(256, 10))


class ExpertLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(256, 8)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)) for _ in range(8)
        )

    def forward(self, x: Tensor) -> Tensor:
        shares, chosen = self.router(x).softmax(-1).topk(2)
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rows, places = torch.where(chosen == number)
            y = y.index_add(0, rows, expert(x[rows]) * shares[rows, places, None])
        return y


@dataclass(frozen=True)
class Workload:
    build: Callable[[], nn.Module]
    inputs: Callable[[], Batch]
    classes: int = 10
    uses_adam: bool = False
    clips: bool = False
    labels_per_row: tuple[int, ...] = ()

    def batch(self) -> Batch:
        inputs = self.inputs()
        return (*inputs, torch.randint(self.classes, (len(inputs[0]), *self.labels_per_row)))


TRAINING = {
    "switch_net": Workload(
        SwitchNet, lambda: (4 * torch.randn(32, 3, 2, 2), torch.randint(2, (), dtype=torch.int32)), classes=12
    ),
    "mlp": Workload(mlp, lambda: (torch.randn(128, 784),), uses_adam=True),
    "cnn": Workload(cnn, lambda: (torch.randn(64, 1, 28, 28),)),
    "resnet18": Workload(
        lambda: torchvision.models.resnet18(num_classes=10), lambda: (torch.randn(8, 3, 224, 224),)
    ),
    "encoder": Workload(encoder, lambda: (torch.randint(1000, (16, 64)),), uses_adam=True, clips=True),
}


def experts(rows: int) -> Workload:
    return Workload(
        lambda: nn.Sequential(nn.Linear(256, 256), ExpertLayer(), nn.Linear(256, 10)),
        lambda: (torch.randn(rows, 256),),
    )


def pytorch_step(workload: Workload, model: nn.Module) -> Callable[[Batch], Tensor]:
    weights = list(model.parameters())
    optimizer = (
        torch.optim.AdamW(weights, 1e-3, fused=True)
        if workload.uses_adam
        else torch.optim.SGD(weights, 1e-3, momentum=0.9, fused=True)
    )

    def step(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(*batch[:-1]).flatten(0, -2), batch[-1].flatten())
        loss.backward()
        if workload.clips:
            nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        return loss.detach()

    return step


@contextmanager
def engine_process(
    build: Path,
    name: str,
    model: nn.Module,
    batches: list[Batch],
    threads: int,
    launcher: tuple[str, ...] = (),
    on_gpu: bool = False,
    amp_level: int = 0,
    tf32: bool = False,
) -> Iterator[Callable[[str], list[float]]]:
    """Starts from the model's weights, and gives a function that sends train_steps one command."""
    columns = {f"batch{i}.{j}": column for i, batch in enumerate(batches) for j, column in enumerate(batch)}
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/workload.safetensors"
        weights = {
            f"weights.{key}": tensor.contiguous().clone() for key, tensor in model.state_dict().items()
        }
        save_file(weights | columns, file)
        program, device = ("train_steps_cuda", "cuda") if on_gpu else ("train_steps", "cpu")
        settings = [str(threads), device, str(amp_level), *["tf32"] * tf32]
        with serving([*launcher, build / "tools" / program, name, file, *settings]) as ask:
            yield ask
