"""Checks that training follows PyTorch's losses, step by step, from the same weights on the same batches."""

import argparse
from pathlib import Path

import torch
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
    parser = argparse.ArgumentParser(prog="tools/dev reference training", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    build = parser.parse_args().build
    outcomes = []
    for name in ("switch_net", "mlp", "cnn", "encoder"):
        difference = largest_difference(build, name)
        outcomes.append(difference <= TOLERANCE)
        print(f"{'ok  ' if outcomes[-1] else 'FAIL'} {difference:.1e}  {STEPS} losses of {name}", flush=True)
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    raise SystemExit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
