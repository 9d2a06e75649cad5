"""Checks that training follows PyTorch's losses, step by step, from the same weights on the same batches."""

from pathlib import Path

import torch
from comparison import Report, build_folder
from training_workloads import TRAINING, engine_process, pytorch_step

STEPS = 20
TOLERANCE = 1e-3


def largest_difference(build: Path, name: str) -> float:
    torch.manual_seed(0)
    workload = TRAINING[name]
    model = workload.build()
    batches = [workload.batch() for _ in range(4)] * (STEPS // 4)  # they repeat, so the loss falls
    with engine_process(build, name, model, [tuple(map(torch.clone, batch)) for batch in batches], 2) as ask:
        ours = ask(f"losses {STEPS}")
    step = pytorch_step(workload, model)
    theirs = [float(step(batch)) for batch in batches]
    print(f"     {name}: PyTorch goes from {theirs[0]:.5f} to {theirs[-1]:.5f}, the engine to {ours[-1]:.5f}")
    return float((torch.tensor(ours) - torch.tensor(theirs)).abs().max())


def main() -> None:
    build = build_folder("training", __doc__)
    report = Report()
    for name in ("switch_net", "mlp", "cnn", "encoder"):
        report.add(f"{STEPS} losses of {name}", largest_difference(build, name), TOLERANCE)
    report.finish()


if __name__ == "__main__":
    main()
