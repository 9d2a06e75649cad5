"""Checks the clipping functions, the optimizers and the loss scale's rule against MindSpore on the CPU."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from numpy.typing import NDArray

Arrays = dict[str, NDArray[np.float32]]
Check = tuple[str, Callable[[], ms.Tensor]]

TOLERANCE = 1e-5


def make_inputs() -> Arrays:
    random = np.random.default_rng(0)
    shapes = {"x": (3, 8), "y": (5,), "dy": (3, 8), "weights": (2, 9), "gradients": (6, 2, 9)}
    arrays = {name: random.standard_normal(shape) for name, shape in shapes.items()}
    arrays["x"][0, :2] = [-0.5, 1]  # on the bounds, where the functions' gradients differ
    arrays["low"], arrays["high"] = np.linspace(-1, 0, 8), np.linspace(0.1, 1, 8)
    arrays["rates"] = np.linspace(0.1, 0.01, 6)
    arrays["overflows"] = np.array([0] * 7 + [1, 0, 0, 1] + [0] * 4 + [1] * 9 + [0] * 4)
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def clipping_checks(inputs: Arrays) -> Iterator[Check]:
    x, y, dy, low, high = (ms.Tensor(inputs[name]) for name in ("x", "y", "dy", "low", "high"))

    def with_gradient(name: str, function: Callable[[ms.Tensor], ms.Tensor]) -> Iterator[Check]:
        yield name, lambda: function(x)
        yield f"{name} gradient", lambda: ms.grad(lambda v: function(v) * dy)(x)

    yield from with_gradient("clamp", lambda v: ops.clamp(v, -0.5, 1.0))
    yield from with_gradient("clamp by tensors", lambda v: ops.clamp(v, low, high))
    yield from with_gradient("clip_by_value", lambda v: ops.clip_by_value(v, -0.5, 1.0))
    yield from with_gradient("clip_by_global_norm", lambda v: ops.clip_by_global_norm((v, y), 2.0)[0])
    yield "clip_by_norm", lambda: ops.clip_by_norm([x, y], 2.0)[0]
    yield "clip_by_norm 4", lambda: ops.clip_by_norm([x, y], 2.0, 4.0)[1]
    yield "clip_by_norm inf", lambda: ops.clip_by_norm([x, y], 0.5, float("inf"))[0]


def optimizer_checks(inputs: Arrays) -> Iterator[Check]:
    def check(name: str, make: Callable[[list[ms.Parameter]], nn.Optimizer]) -> Check:
        def weights_after_steps() -> ms.Tensor:
            first, second = inputs["weights"].copy()
            weights = [ms.Parameter(ms.Tensor(first), "weight"), ms.Parameter(ms.Tensor(second), "gamma")]
            optimizer = make(weights)
            for gradients in inputs["gradients"].copy():
                optimizer(tuple(map(ms.Tensor, gradients)))
            return ops.stack(weights)

        return name, weights_after_steps

    def groups(weights: list[ms.Parameter]) -> list[dict[str, object]]:
        return [{"params": weights[:1], "lr": 0.3}, {"params": weights[1:], "weight_decay": 0.2}]

    rates = inputs["rates"].tolist()
    # We follow MindSpore 2.0, whose SGD decays every weight. Later releases do so only in a group.
    yield check("SGD", lambda p: nn.SGD([{"params": p, "weight_decay": 0.05}], 0.1))
    yield check("SGD with dampening", lambda p: nn.SGD(p, 0.1, momentum=0.8, dampening=0.3))
    yield check("SGD with Nesterov", lambda p: nn.SGD(p, 0.1, momentum=0.8, nesterov=True, loss_scale=4.0))
    yield check("Momentum", lambda p: nn.Momentum(p, rates, 0.9, weight_decay=0.05, loss_scale=8.0))
    # MindSpore's CPU kernel ignores Momentum's use_nesterov. Its SGD has the same documented formula.
    yield check("Momentum with Nesterov", lambda p: nn.SGD(p, 0.1, momentum=0.9, nesterov=True))
    yield check("Momentum with groups", lambda p: nn.Momentum(groups(p), 0.1, 0.9, weight_decay=0.05))
    yield check("Adam", lambda p: nn.Adam(p, 0.01, weight_decay=0.05))
    yield check("AdamWeightDecay", lambda p: nn.AdamWeightDecay(p, rates, weight_decay=0.05))


def loss_scale_checks(inputs: Arrays) -> Iterator[Check]:
    def by_manager() -> ms.Tensor:
        manager, scales = ms.amp.DynamicLossScaleManager(16, 2, 3), []
        for overflow in inputs["overflows"]:
            manager.update_loss_scale(bool(overflow))
            scales.append(float(manager.get_loss_scale()))
        return ms.Tensor(scales)

    def by_cell() -> ms.Tensor:
        update, scales = nn.DynamicLossScaleUpdateCell(16, 2, 3), []
        scale = ms.Parameter(ms.Tensor(16, ms.float32), "scale_sense")
        for overflow in inputs["overflows"]:
            update(scale, ms.Tensor(bool(overflow)))
            scales.append(float(scale))
        return ms.Tensor(scales)

    yield "DynamicLossScaleManager", by_manager
    yield "DynamicLossScaleUpdateCell", by_cell


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev reference mindspore", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    build = parser.parse_args().build
    inputs = make_inputs()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/in.npz", **inputs)
        subprocess.run([build / "tools/training_rules", f"{folder}/in.npz", f"{folder}/out.npz"], check=True)
        ours = dict(np.load(f"{folder}/out.npz"))

    outcomes = []
    for name, theirs in (*clipping_checks(inputs), *optimizer_checks(inputs), *loss_scale_checks(inputs)):
        difference = float(np.abs(theirs().asnumpy() - ours[name]).max())
        outcomes.append(difference <= TOLERANCE)
        print(f"{'ok  ' if outcomes[-1] else 'FAIL'} {difference:.1e}  {name}", flush=True)
    print(f"MindSpore {ms.__version__}: {outcomes.count(True)} passed, {outcomes.count(False)} failed")
    raise SystemExit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
