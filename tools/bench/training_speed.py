"""Times one training step beside PyTorch and JAX."""

import copy
import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from jax_steps import STEPS, jax_step
from rounds import Ask, Times, alternate, milliseconds, served_round
from training_workloads import TRAINING, Batch, Workload, engine_process, experts, pytorch_step

PEERS = ("PyTorch", "channels-last", "torch.compile", "JAX")


def measure(build: Path, name: str, threads: int, rounds: int) -> Times:
    logging.disable(logging.WARNING)  # about where torch.compile splits its graph
    workload = TRAINING[name]
    model, batch = started(workload, threads)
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
        return compare(name, peers, {"engine": ask}, rounds)


def compare(name: str, peers: Mapping[str, Callable[[], float]], ours: dict[str, Ask], rounds: int) -> Times:
    # The second loss depends on the gradients and the update. Adam's first step is each gradient's sign,
    # which rounding decides behind many batch norms: PyTorch's float32 and float64 then differ by 2e-3.
    for allowed in (1e-3, 5e-3 if name.endswith("_onnx") else 1e-3):
        losses = {side: float(step()) for side, step in peers.items()}
        losses |= {side: ask("losses 1")[0] for side, ask in ours.items()}
        tolerance = 5e-2 if "bfloat16" in name else allowed
        if not max(losses.values()) - min(losses.values()) <= tolerance * max(1, losses["engine"]):
            raise RuntimeError(f"{name}: the losses are {losses}")
    sides = {side: partial(milliseconds, step) for side, step in peers.items()}
    return alternate({**sides, **{side: partial(served_round, ask) for side, ask in ours.items()}}, rounds)


def started(workload: Workload, threads: int) -> tuple[torch.nn.Module, Batch]:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    return workload.build(), workload.batch()


def measure_imported(build: Path, name: str, threads: int, rounds: int) -> Times:
    from imported_workloads import IMPORTED, export_for_training

    model, batch = started(IMPORTED[name], threads)
    for weight in model.parameters():  # the exporter would make one weight of all that are equal
        weight.data += 0.01 * torch.randn_like(weight)
    if not (path := build / "workloads" / f"{name}.onnx").exists():
        export_for_training(copy.deepcopy(model), batch, path)
    with engine_process(build, str(path), torch.nn.Identity(), [batch], threads) as ask:
        return compare(
            name, {"PyTorch": partial(pytorch_step(IMPORTED[name], model), batch)}, {"engine": ask}, rounds
        )


def measure_experts(build: Path, rows: int, threads: int, rounds: int) -> Times:
    model, batch = started(experts(rows), threads)
    with (
        engine_process(build, "experts", model, [batch], threads) as routed,
        engine_process(build, "all_experts", model, [batch], threads) as dense,
    ):
        peers = {"PyTorch": partial(pytorch_step(experts(rows), model), batch)}
        return compare("experts", peers, {"all eight": dense, "engine": routed}, rounds)


def measure_bfloat16(build: Path, name: str, threads: int, rounds: int) -> Times:
    model, batch = started(TRAINING[name], threads)
    with (
        engine_process(build, name, model, [batch], threads) as plain,
        engine_process(build, name, model, [batch], threads, amp_level=2) as mixed,
    ):
        return compare(f"{name} in bfloat16", {}, {"float32": plain, "engine": mixed}, rounds)
