"""Times a data-parallel step on one rank and on two, beside PyTorch's DistributedDataParallel."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from rounds import Times, alternate, serving
from training_workloads import TRAINING, engine_process, pytorch_step

SECONDS = 2
MPIRUN = ("mpirun", "--allow-run-as-root", "--bind-to", "core", "-n")


def engine_milliseconds(build: Path, name: str, ranks: int) -> float:
    workload = TRAINING[name]
    with engine_process(build, name, workload.build(), [workload.batch()], 1, (*MPIRUN, str(ranks))) as ask:
        ask(f"time {SECONDS / 4}")
        return ask(f"time {SECONDS}")[0]


def pytorch_milliseconds(_build: Path, name: str, ranks: int) -> float:
    with (
        tempfile.TemporaryDirectory() as folder,
        serving([*MPIRUN, str(ranks), sys.executable, __file__, name, f"{folder}/meeting"]) as ask,
    ):
        return ask("")[0]


def measure(build: Path, name: str, rounds: int) -> Times:
    """Each rank has the workload's whole batch. A round starts its own jobs, so that no rank idles."""
    sides: dict[str, Callable[[], float]] = {
        f"{side} {ranks}": partial(milliseconds, build, name, ranks)
        for side, milliseconds in (("engine", engine_milliseconds), ("PyTorch", pytorch_milliseconds))
        for ranks in (1, 2)
    }
    return alternate(sides, rounds)


def run_pytorch_rank(name: str, meeting: str) -> None:
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{what}"]) for what in ("RANK", "SIZE"))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=size)
    workload = TRAINING[name]
    model, batch = workload.build(), workload.batch()
    if batch[0].dim() == 4:
        model = model.to(memory_format=torch.channels_last)
        batch = (batch[0].contiguous(memory_format=torch.channels_last), *batch[1:])
    if size > 1:
        model = torch.nn.parallel.DistributedDataParallel(
            model, forward_sync_buffers=False, gradient_as_bucket_view=True, static_graph=True
        )
    step = pytorch_step(workload, model)
    for _ in range(3):
        step(batch)
    times: list[float] = []
    goes_on = torch.ones(1)
    while goes_on:
        start = time.perf_counter()
        step(batch)
        times.append(time.perf_counter() - start)
        goes_on.fill_(len(times) < 3 or sum(times) < SECONDS)
        torch.distributed.broadcast(goes_on, 0)
    if rank == 0:
        print(1000 * sorted(times)[len(times) // 2], flush=True)
    torch.distributed.barrier()
    os._exit(0)  # taking the process group down can deadlock on the interpreter lock


if __name__ == "__main__":
    run_pytorch_rank(*sys.argv[1:])
