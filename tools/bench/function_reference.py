"""Checks functions, layers, losses and optimizers against PyTorch, and metrics against scikit-learn."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from sklearn import metrics
from torch import Tensor, linalg, nn
from torch.nn import functional as f
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as images


@dataclass
class Case:
    """function_values.cpp has a function of the same name."""

    name: str
    inputs: Sequence[Tensor]
    function: Callable[..., Tensor | Sequence[Tensor]]
    differentiates: bool = True


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.float64)


def assigned(x: Tensor, y: Tensor, where: Tensor | tuple[slice, int], adds: bool = False) -> Tensor:
    copy = x * 1
    copy[where] = copy[where] + y if adds else y
    return copy


def indexing() -> Iterator[Case]:
    x, mask, rows = normal(3, 4, 5), normal(3, 4) > 0, torch.tensor([2, -3])
    yield Case("slices", [x], lambda x: [x[1], x[..., -1], x[1:, None, :-1:2]])
    yield Case(
        "index tensors",
        [x, rows, torch.tensor([[1], [4], [1]])],
        lambda x, i, j: [x[i], x[:, i, j], x[i, :, j]],
    )
    yield Case("mask", [x, mask], lambda x, mask: x[mask])
    yield Case("assign to slice", [x, normal(5), rows], lambda x, y, _: assigned(x, y, (slice(1, 3), 0)))
    yield Case("assign to mask", [x, normal(5), mask], assigned)
    yield Case("add to rows", [x, normal(2, 1, 5), rows], partial(assigned, adds=True))
    yield Case("compound", [x, normal(5), rows], lambda x, y, _: ((x + y) * y - 2) / 3)
    yield Case("masked_fill", [x, normal(4, 1) > 0], lambda x, mask: x.masked_fill(mask, -3))
    yield Case(
        "triangles",
        [x],
        lambda x: [x.tril(), x.triu(1), x.tril(-2), x.diagonal(1, 1, 2), x.diagonal(-1, 1, 2)],
    )
    yield Case("nonzero", [mask], lambda x: x.nonzero(as_tuple=True), False)


def interpolated(x: Tensor) -> list[Tensor]:
    results = []
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        resize = partial(f.interpolate, x, mode=mode)
        results += [resize((4, 13)), resize(scale_factor=1.5)]
        if mode.startswith("bi"):
            results += [resize((4, 13), align_corners=True), resize((3, 4), antialias=True)]
    return results


def arithmetic() -> Iterator[Case]:
    x, planes, numbers = normal(3, 4, 5), normal(2, 4, 7, 9), torch.tensor([3, 0, 4, 3])
    made = [torch.eye(3, 5), torch.linspace(-1, 2, 7), torch.arange(9, 1, -3), f.one_hot(numbers, 5).float()]
    yield Case("creation", [x, numbers], lambda x, _: [x * 0, x * 0 + 1, x * 0 + 7, *made], False)
    yield Case("meshgrid", [normal(2), normal(3)], partial(torch.meshgrid, indexing="ij"))
    yield Case("roots and logarithms", [x.exp()], lambda x: [x.rsqrt(), x.log2(), x.log10()])
    yield Case("of two", [x, normal(5)], lambda a, b: [a.atan2(b), a.hypot(b), a.logaddexp(b), a.copysign(b)])
    yield Case("hard", [x.float() * 3], lambda x: [f.hardsigmoid(x), f.hardswish(x), x.trunc()])
    special = [
        torch.tensor([1, torch.inf, torch.nan, -2, -torch.inf]),
        torch.tensor([1.000001, torch.inf, torch.nan, 2, 0]),
    ]
    yield Case(
        "tests",
        [*special, numbers],
        lambda a, b, i: [a.isclose(b), a.isinf(), (a > 0) & ~(b > 1), (a > 0) ^ (b > 1), ~i | 6],
        False,
    )
    yield Case(
        "statistics",
        [x],
        lambda x: [
            x.var(),
            x.var(1, correction=0, keepdim=True),
            x.std((0, 2)),
            (x * 50).logsumexp(1),
            x.diff(),
            x.sort(1, True)[0],
        ],
    )
    yield Case(
        "searchsorted",
        [numbers.sort()[0], torch.arange(-1, 6)],
        lambda a, x: [torch.searchsorted(a, x, right=right) for right in (False, True)],
        False,
    )
    yield Case("unique", [numbers], partial(torch.unique, return_inverse=True, return_counts=True), False)
    yield Case(
        "movement",
        [x],
        lambda x: [x.movedim(0, 2), x[:, 2], x.tile(2, 1, 1, 3), x.repeat_interleave(2, 1), x.roll(-7, 2)],
    )
    yield Case(
        "borders",
        [x],
        lambda x: [f.pad(x, (1, 3, 2, 0), mode) for mode in ("replicate", "circular", "reflect")],
    )
    yield Case(
        "einsum",
        [x, normal(3, 5, 5)],
        lambda a, b: [a @ b, a @ b, torch.einsum("bii->b", b), torch.einsum("bij,bjk,bik->", a, b, a)],
    )
    yield Case("interpolate", [planes], interpolated)
    yield Case(
        "adaptive pooling",
        [planes],
        lambda x: [f.adaptive_avg_pool2d(x, (3, 4)), f.adaptive_max_pool2d(x, (2, 11))],
    )
    yield Case(
        "group_norm", [planes, normal(4), normal(4)], lambda x, gamma, beta: f.group_norm(x, 2, gamma, beta)
    )


def linear_algebra() -> Iterator[Case]:
    def symmetric(x: Tensor) -> list[Tensor]:
        values, vectors = linalg.eigh(x @ x.mT)
        return [linalg.cholesky(x @ x.mT), values, vectors.abs()]

    def of_svd(a: Tensor) -> list[Tensor]:
        u, s, vh = linalg.svd(a, full_matrices=False)
        return [u.abs(), s, vh.abs(), u @ vh, linalg.pinv(a), linalg.matrix_rank(a)]

    yield Case(
        "solve",
        [normal(2, 4, 4), normal(4, 3)],
        lambda a, b: [linalg.solve(a, b), a.inverse(), a.det(), *a.slogdet(), a.matrix_power(-3)],
    )
    yield Case("symmetric", [normal(2, 4, 6)], symmetric)
    for name, a in (("tall", normal(2, 5, 3)), ("wide", normal(2, 3, 5))):
        yield Case(f"qr, {name}", [a], lambda a: [part.abs() for part in linalg.qr(a)])
        yield Case(f"svd, {name}", [a], of_svd)
    norm = linalg.vector_norm
    yield Case(
        "norms",
        [normal(4, 3), normal(4, 3)],
        lambda a, b: [norm(a), norm(a, 3, 0), norm(a, torch.inf, 1), linalg.cross(a, b)],
    )


def losses() -> Iterator[Case]:
    def of_classes(x: Tensor, labels: Tensor, shares: Tensor) -> list[Tensor]:
        weight = torch.linspace(0.5, 2, 5, dtype=x.dtype)
        return [
            f.cross_entropy(x, labels),
            f.cross_entropy(x, labels, weight, label_smoothing=0.2),
            f.cross_entropy(x, labels, reduction="none"),
            f.cross_entropy(x, shares.softmax(1), weight, label_smoothing=0.1),
            f.nll_loss(x, labels, weight, reduction="sum"),
        ]

    def of_pairs(a: Tensor, b: Tensor) -> list[Tensor]:
        return [
            f.kl_div(a.log_softmax(-1), b.softmax(-1), reduction="batchmean"),
            f.kl_div(a, b, reduction="sum", log_target=True),
            f.huber_loss(a, b, delta=0.7),
        ]

    def ctc(x: Tensor, targets: Tensor, steps: Tensor, lengths: Tensor) -> list[Tensor]:
        loss = partial(f.ctc_loss, x.log_softmax(-1), targets, steps, lengths, zero_infinity=True)
        return [loss(), loss(reduction="none")]

    def experts(x: Tensor, scores: Tensor, weights: Tensor) -> list[Tensor]:
        shares, chosen = scores.softmax(-1).topk(2)
        results = torch.einsum("bti,btkio->btko", x, weights[chosen]).tanh()
        return [(results * shares[..., None]).sum(2), results[:, :, 0]]

    labels = torch.randint(5, (3, 4, 2)).masked_fill(normal(3, 4, 2) > 0.5, -100)
    yield Case("cross entropy", [normal(3, 5, 4, 2), labels, normal(3, 5, 4, 2)], of_classes)
    yield Case("divergence and Huber", [normal(3, 5), normal(3, 5)], of_pairs)
    targets = torch.tensor([[1, 1, 2], [3, 4, 0], [2, 2, 2], [0, 0, 0]])
    yield Case("CTC", [normal(7, 4, 5), targets, torch.tensor([7, 5, 4, 3]), torch.tensor([3, 2, 3, 0])], ctc)
    yield Case(
        "top 2 of 4 experts",
        [normal(2, 5, 3).float(), normal(2, 5, 4).float(), normal(4, 3, 6).float()],
        experts,
    )


class CausalDecoder(nn.TransformerDecoderLayer):
    def __call__(self, x: Tensor, memory: Tensor) -> Tensor:
        return self.forward(x, memory, nn.Transformer.generate_square_subsequent_mask(x.shape[1]))


def layers() -> Iterator[Case]:
    volume = torch.randn(2, 4, 5, 6, 7)
    yield Case("Conv3d", [volume], nn.Conv3d(4, 6, 3, 2, 1))
    yield Case("ConvTranspose1d", [torch.randn(2, 4, 7)], nn.ConvTranspose1d(4, 6, 3, 2, 1, 1))
    yield Case("ConvTranspose3d", [volume], nn.ConvTranspose3d(4, 6, 3, 2, 1, 1))
    yield Case(
        "pools of volumes",
        [volume],
        nn.Sequential(nn.MaxPool3d(2, 1), nn.AvgPool3d(2, 1), nn.AdaptiveAvgPool3d(2)),
    )
    yield Case(
        "InstanceNorm",
        [torch.randn(2, 4, 3, 5)],
        nn.Sequential(nn.Upsample(scale_factor=2), nn.InstanceNorm2d(4, affine=True)),
    )
    yield Case(
        "TransformerDecoderLayer",
        [torch.randn(2, 5, 8), torch.randn(2, 3, 8)],
        CausalDecoder(8, 2, 12, 0, batch_first=True),
    )


def training() -> Iterator[Case]:
    def steps(kind: Callable[..., torch.optim.Optimizer], start: Tensor, gradients: Tensor) -> Tensor:
        weight = start.clone()
        optimizer = kind([weight], lr=0.125)
        for weight.grad in gradients:
            optimizer.step()
        return weight

    def scored(logits: Tensor, labels: Tensor) -> list[Tensor]:
        logits, labels = logits.flatten(0, 1), labels.flatten(0, 1)
        predicted, shares = (
            (logits > 0, logits) if labels.ndim == 2 else (logits.argmax(1), logits.softmax(1))
        )
        figures = []
        for average in ("macro", "weighted", "micro"):
            figures += metrics.precision_recall_fscore_support(labels, predicted, average=average)[:3]
            figures.append(metrics.roc_auc_score(labels, shares, average=average, multi_class="ovr"))
        return list(torch.tensor(figures, dtype=torch.float64))

    def transformed(x: Tensor) -> list[Tensor]:
        return [
            images.resize(x, [10]),
            images.resize(x, [30, 9], InterpolationMode.BICUBIC),
            images.center_crop(x, [12]),
            images.center_crop(x, [24]),
            images.horizontal_flip(x),
            images.normalize(x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]

    for name, kind in {
        "RMSProp": partial(torch.optim.RMSprop),
        "RMSProp, centred": partial(torch.optim.RMSprop, momentum=0.9, centered=True, weight_decay=0.1),
        "Adagrad": partial(torch.optim.Adagrad, initial_accumulator_value=0.5, weight_decay=0.1),
    }.items():
        yield Case(name, [torch.randn(6), torch.randn(8, 6)], partial(steps, kind), False)
    yield Case("metrics", [normal(2, 40, 4), torch.randint(4, (2, 40))], scored, False)
    yield Case(
        "metrics, several labels", [normal(2, 40, 4).round(), torch.randint(2, (2, 40, 4))], scored, False
    )
    yield Case("image transforms", [torch.rand(3, 17, 27)], transformed, False)


def prepare(case: Case, given: dict[str, Tensor]) -> list[Tensor]:
    """Adds what the engine needs to `given`, and returns PyTorch's results and gradients."""
    own = {f"x{i}": x for i, x in enumerate(case.inputs)}
    if isinstance(case.function, nn.Module):
        for weight in case.function.parameters():
            nn.init.uniform_(weight, -0.5, 0.5)
        own |= {f"weights.{name}": weight for name, weight in case.function.state_dict().items()}
    inputs = [x.clone().requires_grad_(case.differentiates and x.is_floating_point()) for x in case.inputs]
    result = case.function(*inputs)
    results = [result] if isinstance(result, Tensor) else list(result)
    if case.differentiates:
        seeds = [torch.randn(y.shape).to(y.dtype) for y in results]
        own |= {f"dy{i}": seed for i, seed in enumerate(seeds)}
        total = torch.stack([(y * seed).sum().double() for y, seed in zip(results, seeds, strict=True)]).sum()
        results += torch.autograd.grad(total, [x for x in inputs if x.requires_grad])
    given |= {f"{case.name}/{name}": tensor.contiguous().clone() for name, tensor in own.items()}
    return [y.detach() for y in results]


def complaint(ours: Tensor | None, theirs: Tensor) -> str:
    if ours is None or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"is not {theirs.dtype} {list(theirs.shape)}"
    error = float((ours.double() - theirs.double()).norm() / theirs.double().norm().clamp(1e-30))
    return "" if error <= (1e-10 if theirs.dtype == torch.float64 else 1e-5) else f"is off by {error:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev reference functions", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    program = parser.parse_args().build / "tools" / "function_values"
    torch.manual_seed(0)
    cases = [
        case
        for family in (indexing, arithmetic, linear_algebra, losses, layers, training)
        for case in family()
    ]
    given: dict[str, Tensor] = {}
    expected = [prepare(case, given) for case in cases]
    with tempfile.TemporaryDirectory() as folder:
        save_file(given, f"{folder}/given.safetensors")
        subprocess.run([program, f"{folder}/given.safetensors", f"{folder}/results.safetensors"], check=True)
        results = load_file(f"{folder}/results.safetensors")

    failures = 0
    for case, all_theirs in zip(cases, expected, strict=True):
        complaints = [
            f"{way} result {i} {text}"
            for way in ("eager", "compiled")[: 1 + case.differentiates]
            for i, theirs in enumerate(all_theirs)
            if (text := complaint(results.get(f"{case.name}/{way}{i}"), theirs))
        ]
        failures += bool(complaints)
        print(f"FAIL {case.name}: {'; '.join(complaints[:6])}" if complaints else f"ok   {case.name}")
    print(
        f"{len(cases) - failures} passed, {failures} failed; {sum(map(len, expected))} results and gradients"
    )
    raise SystemExit(1 if failures else 0)


if __name__ == "__main__":
    main()
