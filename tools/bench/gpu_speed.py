"""Prints the speed on a GPU beside PyTorch's, eager and compiled, with both sides in one precision."""

import argparse
import copy
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from rounds import Ask, Times, alternate, milliseconds, ratio_cell, served_round, serving, time_cell
from safetensors.torch import save_file
from speed import print_header, print_row
from torch import Tensor, nn
from training_workloads import TRAINING, engine_process, pytorch_step
from workloads import OTHERS, WORKLOADS, export

PEERS = ("PyTorch", "torch.compile")
TOLERANCES = {"float32": 1e-3, "tf32": 1e-2, "bfloat16": 5e-2}  # of the two sides' first results
LARGE = [f"{name}:64:{precision}" for name in ("resnet50", "minilm_s128") for precision in TOLERANCES]


@dataclass(frozen=True)
class Row:
    name: str
    batch: int = 1
    precision: str = "float32"

    @staticmethod
    def parse(text: str) -> "Row":
        name, *settings = text.split(":")
        if name not in (*WORKLOADS, *OTHERS, *TRAINING):
            raise argparse.ArgumentTypeError(f"there is no workload named '{name}'")
        row = Row(name)
        for setting in settings:
            if setting in TOLERANCES:
                row = replace(row, precision=setting)
            elif setting.isdecimal() and int(setting) > 0 and name not in TRAINING:
                row = replace(row, batch=int(setting))
            else:
                raise argparse.ArgumentTypeError(
                    f"'{setting}' is no precision, and no batch that {name} takes"
                )
        return row


class Autocast(nn.Module):
    def __init__(self, model: nn.Module, device: str) -> None:
        super().__init__()
        self.model, self.device = model, device

    def forward(self, *inputs: Tensor) -> Tensor:
        with torch.autocast(self.device, torch.bfloat16):
            scores: Tensor = self.model(*inputs)
        return scores.float()


def peer_models(model: nn.Module, device: str) -> dict[str, nn.Module]:
    eager, compiled = (copy.deepcopy(model).to(device) for _ in PEERS)
    return {"PyTorch": eager, "torch.compile": torch.compile(compiled, mode="reduce-overhead")}


def race(row: Row, peers: dict[str, Callable[[], Tensor]], ask: Ask, figure: float, rounds: int) -> Times:
    """`figure` is the norm of the engine's first result, which the peers' must share."""

    def finished(run: Callable[[], Tensor]) -> None:
        if run().is_cuda:
            torch.cuda.synchronize()

    for peer, run in peers.items():
        expected = float(run().float().norm())
        if not abs(figure - expected) <= TOLERANCES[row.precision] * max(1, expected):
            raise RuntimeError(f"the result's norm is {figure}, but {expected} in {peer}")
        for _ in range(3):  # torch.compile records its graphs in these
            finished(run)
    sides: dict[str, Callable[[], float]] = {
        peer: partial(milliseconds, partial(finished, run)) for peer, run in peers.items()
    }
    return alternate(sides | {"engine": partial(served_round, ask)}, rounds)


def inference(row: Row, programs: Path, device: str, rounds: int) -> Times:
    workload = (WORKLOADS | OTHERS)[row.name]
    dtype = torch.bfloat16 if row.precision == "bfloat16" else torch.float32
    torch.manual_seed(0)
    model = workload.build().eval().to(dtype)
    inputs = {
        name: (value.to(dtype) if value.is_floating_point() else value).contiguous()
        for name, value in workload.inputs(row.batch).items()
    }
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        files = Path(folder, "model.onnx"), Path(folder, "inputs.safetensors")
        export(
            replace(workload, build=lambda: model, inputs=lambda _: inputs),
            files[0],
            dynamo=True,
            dynamic=False,
        )
        save_file(inputs, files[1])
        resident = [value.to(device) for value in inputs.values()]
        with serving([programs / "tools/gpu_speed", *files, *["tf32"] * (row.precision == "tf32")]) as ask:
            peers: dict[str, Callable[[], Tensor]] = {
                peer: partial(each, *resident) for peer, each in peer_models(model, device).items()
            }
            return race(row, peers, ask, ask("norm")[0], rounds)


def training(row: Row, programs: Path, device: str, rounds: int) -> Times:
    torch.manual_seed(0)
    workload = TRAINING[row.name]
    model, batch = workload.build(), workload.batch()
    is_mixed = row.precision == "bfloat16"
    resident = tuple(column.to(device) for column in batch)
    peers: dict[str, Callable[[], Tensor]] = {
        peer: partial(pytorch_step(workload, each), resident)
        for peer, each in peer_models(Autocast(model, device) if is_mixed else model, device).items()
    }
    with engine_process(
        programs,
        row.name,
        model,
        [batch],
        1,
        on_gpu=True,
        amp_level=2 * is_mixed,
        tf32=row.precision == "tf32",
    ) as ask:
        return race(row, peers, ask, ask("losses 1")[0], rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peer-device", default="cuda", help="cpu serves a rehearsal on the emulator")
    parser.add_argument(
        "--list", action="store_true", help="name the usual workloads, if PyTorch has the device"
    )
    parser.add_argument("rows", nargs="*", type=Row.parse, metavar="NAME[:BATCH][:PRECISION]")
    given = parser.parse_args()
    torch.zeros(1, device=given.peer_device)
    if given.list:
        print(*WORKLOADS, *TRAINING, *LARGE)
        return
    torch.backends.cudnn.benchmark = True
    print_header("workload", "batch", "precision", "engine ms", *(f"against {peer}" for peer in PEERS))
    for row in given.rows:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = row.precision == "tf32"
        is_training = row.name in TRAINING
        times = (training if is_training else inference)(row, given.build, given.peer_device, given.rounds)
        ratios = (ratio_cell(times, peer) for peer in PEERS)
        print_row(
            row.name,
            "its own" if is_training else row.batch,
            row.precision,
            time_cell(times, "engine"),
            *ratios,
        )
    print(f"\nPyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
