"""Prints the speed on a GPU beside PyTorch's, eager and compiled. Both sides work in full float32."""

import argparse
import copy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from rounds import Times, alternate, milliseconds, ratio_cell, served_round, serving, time_cell
from speed import prepare, print_header, print_row
from torch import Tensor, nn
from training_workloads import TRAINING, engine_process, pytorch_step
from workloads import WORKLOADS

DEVICE = "cuda"
PEERS = ("PyTorch", "torch.compile")


def peer_models(model: nn.Module) -> dict[str, nn.Module]:
    eager, compiled = (copy.deepcopy(model).to(DEVICE) for _ in PEERS)
    return {"PyTorch": eager, "torch.compile": torch.compile(compiled, mode="reduce-overhead")}


def race(
    peers: dict[str, Callable[[], Tensor]], ask: Callable[[str], list[float]], figure: float, rounds: int
) -> Times:
    """`figure` is the norm of the engine's first result, which the peers' must share."""

    def finished(run: Callable[[], Tensor]) -> None:
        run()
        torch.cuda.synchronize()

    for peer, run in peers.items():
        if abs(figure - (expected := float(run().norm()))) > 1e-3 * max(1, expected):
            raise RuntimeError(f"the result's norm is {figure}, but {expected} in {peer}")
        for _ in range(3):  # torch.compile records its graphs in these
            finished(run)
    sides: dict[str, Callable[[], float]] = {
        peer: partial(milliseconds, partial(finished, run)) for peer, run in peers.items()
    }
    return alternate(sides | {"engine": partial(served_round, ask)}, rounds)


def inference(programs: Path, name: str, rounds: int) -> Times:
    workload = WORKLOADS[name]
    torch.manual_seed(0)  # the seeds of `prepare`
    model = workload.build().eval()
    torch.manual_seed(1)
    inputs = [value.to(DEVICE) for value in workload.inputs(1).values()]
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        prepare(name, Path(folder))
        with serving([programs / "tools/gpu_speed", f"{folder}/{name}.onnx", f"{folder}/{name}.npz"]) as ask:
            peers: dict[str, Callable[[], Tensor]] = {
                peer: partial(each, *inputs) for peer, each in peer_models(model).items()
            }
            return race(peers, ask, ask("norm")[0], rounds)


def training(programs: Path, name: str, rounds: int) -> Times:
    torch.manual_seed(0)
    workload = TRAINING[name]
    model, batch = workload.build(), workload.batch()
    resident = tuple(column.to(DEVICE) for column in batch)
    peers: dict[str, Callable[[], Tensor]] = {
        peer: partial(pytorch_step(workload, each), resident) for peer, each in peer_models(model).items()
    }
    with engine_process(programs, name, model, [batch], 1, on_gpu=True) as ask:
        return race(peers, ask, ask("losses 1")[0], rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS, *TRAINING])
    given = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    print_header("workload", "engine ms", *(f"against {peer}" for peer in PEERS))
    for name in given.workloads:
        times = (inference if name in WORKLOADS else training)(given.build, name, given.rounds)
        print_row(name, time_cell(times, "engine"), *(ratio_cell(times, peer) for peer in PEERS))
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
