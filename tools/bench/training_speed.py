"""Times one training step beside PyTorch and JAX."""

import copy
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from jax_steps import STEPS, jax_step
from rounds import Times, alternate, milliseconds, served_round
from training_workloads import TRAINING, engine_process, pytorch_step

PEERS = ("PyTorch", "channels-last", "torch.compile", "JAX")


def measure(build: Path, name: str, threads: int, rounds: int) -> Times:
    logging.disable(logging.WARNING)  # about where torch.compile splits its graph
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    workload = TRAINING[name]
    model, batch = workload.build(), workload.batch()
    peers: dict[str, Callable[[], float]] = {
        "PyTorch": partial(pytorch_step(workload, copy.deepcopy(model)), batch)
    }
    best_model, best_batch = model, batch
    if batch[0].dim() == 4:
        best_model = copy.deepcopy(model).to(memory_format=torch.channels_last)
        best_batch = (batch[0].contiguous(memory_format=torch.channels_last), *batch[1:])
        peers["channels-last"] = partial(pytorch_step(workload, copy.deepcopy(best_model)), best_batch)
    peers["torch.compile"] = partial(
        pytorch_step(workload, torch.compile(copy.deepcopy(best_model))), best_batch
    )
    if name in STEPS:
        peers["JAX"] = jax_step(name, model, batch)

    with engine_process(build, name, model, [batch], threads) as ask:
        for _ in range(2):  # the second loss depends on the gradients and the update
            loss = ask("losses 1")[0]
            for peer, step in peers.items():
                if abs(loss - (expected := float(step()))) > 1e-3 * max(1, expected):
                    raise RuntimeError(f"{name}: the loss is {loss}, but {expected} in {peer}")

        sides: dict[str, Callable[[], float]] = {
            peer: partial(milliseconds, step) for peer, step in peers.items()
        }
        return alternate(sides | {"engine": partial(served_round, ask)}, rounds)
