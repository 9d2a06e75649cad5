"""The two smallest training steps in JAX, from a PyTorch model's weights."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import torch

Weights: TypeAlias = list[jax.Array]
State: TypeAlias = tuple[Weights, Weights, Weights, jax.Array]  # with two moments and the count of steps


def switch_net(weights: Weights, x: jax.Array, which: jax.Array) -> jax.Array:
    features = x.reshape(len(x), -1) @ weights[0].reshape(12, -1).T  # its window covers the image
    return jax.lax.switch(which, [jax.nn.relu, jax.nn.relu6], features) @ weights[1].T + weights[2]


def mlp(weights: Weights, x: jax.Array) -> jax.Array:
    for layer in (0, 2):
        x = jax.nn.relu(x @ weights[layer].T + weights[layer + 1])
    return x @ weights[4].T + weights[5]


def momentum(state: State, gradients: Weights) -> State:
    weights, first, second, count = state
    first = [0.9 * m + g for m, g in zip(first, gradients, strict=True)]
    return [w - 1e-3 * m for w, m in zip(weights, first, strict=True)], first, second, count


def adamw(state: State, gradients: Weights) -> State:
    weights, first, second, count = state
    first = [0.9 * m + 0.1 * g for m, g in zip(first, gradients, strict=True)]
    second = [0.999 * v + 0.001 * g * g for v, g in zip(second, gradients, strict=True)]
    weights = [
        w * (1 - 1e-5) - 1e-3 / (1 - 0.9**count) * m / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)
        for w, m, v in zip(weights, first, second, strict=True)
    ]
    return weights, first, second, count + 1


STEPS: dict[str, tuple[Callable[..., jax.Array], Callable[[State, Weights], State]]] = {
    "switch_net": (switch_net, momentum),
    "mlp": (mlp, adamw),
}


def jax_step(name: str, model: torch.nn.Module, batch: tuple[torch.Tensor, ...]) -> Callable[[], float]:
    network, update = STEPS[name]
    *inputs, labels = [jnp.array(column.numpy()) for column in batch]

    def loss_of(weights: Weights, inputs: list[jax.Array], labels: jax.Array) -> jax.Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(network(weights, *inputs)), labels[:, None], 1).mean()

    def step(state: State, inputs: list[jax.Array], labels: jax.Array) -> tuple[State, jax.Array]:
        loss, gradients = jax.value_and_grad(loss_of)(state[0], inputs, labels)
        return update(state, gradients), loss

    compiled = partial(jax.jit, donate_argnums=0)(step)
    weights = [jnp.array(weight.detach().numpy()) for weight in model.parameters()]
    state = (
        weights,
        [jnp.zeros_like(w) for w in weights],
        [jnp.zeros_like(w) for w in weights],
        jnp.float32(1),
    )

    def run() -> float:
        nonlocal state
        state, loss = compiled(state, inputs, labels)
        return float(loss)

    return run
