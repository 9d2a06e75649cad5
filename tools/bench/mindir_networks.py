"""MindSpore networks of many kinds, each with the inputs on which it is compared."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, nn, ops

RANDOM = np.random.default_rng(0)


@dataclass
class Case:
    name: str
    make: Callable[[], nn.Cell]
    runs: Sequence[Sequence[Tensor]]
    # The shapes to export for, with None for any size. Without them, those of the first run.
    shapes: Sequence[Sequence[int | None]] = ()


def normal(*shape: int) -> Tensor:
    return Tensor(RANDOM.standard_normal(shape).astype(np.float32))


def integers(limit: int, *shape: int) -> Tensor:
    return Tensor(RANDOM.integers(0, limit, shape).astype(np.int32))


def index(value: int) -> Tensor:
    return Tensor(value, ms.int32)


def lenet() -> nn.Cell:
    return nn.SequentialCell(
        *(nn.Conv2d(1, 6, 5, pad_mode="valid"), nn.ReLU(), nn.MaxPool2d(2, 2)),
        *(nn.Conv2d(6, 16, 5, pad_mode="valid", has_bias=True), nn.Tanh(), nn.AvgPool2d(2, 2)),
        *(nn.Flatten(), nn.Dense(400, 32, activation="relu"), nn.Dropout(p=0.5), nn.BatchNorm1d(32)),
        *(nn.Dense(32, 10), nn.LogSoftmax()),
    )


class ResNet(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.SequentialCell(
            nn.Conv2d(3, 8, 7, 2, "pad", 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, "same")
        )
        self.body = nn.SequentialCell(
            nn.Conv2d(8, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3, dilation=2)
        )
        self.shortcut = nn.SequentialCell(nn.Conv2d(8, 16, 1, 2), nn.BatchNorm2d(16, eps=1e-3))
        self.head = nn.Dense(16, 5)

    def construct(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        x = ops.relu(self.body(x) + self.shortcut(x))
        return self.head(x.mean((2, 3), True).view(x.shape[0], -1))


class MobileNet(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.block = nn.SequentialCell(
            *(nn.Conv2d(3, 12, 1), nn.BatchNorm2d(12), nn.ReLU6()),
            *(nn.Conv2d(12, 12, 3, 2, group=12), nn.BatchNorm2d(12), nn.HSwish()),
        )
        self.excite = nn.SequentialCell(nn.AdaptiveAvgPool2d(1), nn.Conv2d(12, 12, 1, group=3), nn.HSigmoid())
        self.head = nn.SequentialCell(nn.SiLU(), nn.AvgPool2d(3, 2, "same"), nn.Flatten(), nn.Softmax())

    def construct(self, x: Tensor) -> Tensor:
        x = self.block(x)
        return self.head(x * self.excite(x))


class UNet(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.SequentialCell(nn.Conv2d(2, 4, 3, 2), nn.GroupNorm(2, 4), nn.LeakyReLU(0.1))
        self.up = nn.SequentialCell(nn.Conv2dTranspose(4, 3, 3, 2, has_bias=True), nn.PReLU(3))
        self.other_up = nn.Conv2dTranspose(4, 2, 4, 2, "pad", 1)
        self.head = nn.Conv2d(15, 1, (3, 2), pad_mode="pad", padding=(1, 0, 2, 1))

    def construct(self, x: Tensor) -> Tensor:
        low = self.down(x)
        nearest = ops.interpolate(low, (8, 12), mode="nearest")
        bilinear = ops.interpolate(low, (8, 12), mode="bilinear")
        corners = ops.interpolate(x, (8, 12), mode="bilinear", align_corners=True)
        return ops.sigmoid(
            self.head(ops.cat((self.up(low), self.other_up(low), nearest, bilinear, corners), 1))
        )


def pools() -> nn.Cell:
    return nn.SequentialCell(
        *(nn.Conv2dTranspose(4, 8, 3, 2, "pad", 1, output_padding=1, group=2), nn.LRN(2), nn.PixelShuffle(2)),
        *(nn.MaxPool2d(3, 2, "pad", 1, ceil_mode=True), nn.ReplicationPad2d(1), nn.AvgPool2d(3, 2, "pad", 1)),
        *(nn.AdaptiveAvgPool2d((5, None)), nn.AdaptiveMaxPool2d((3, 2))),
    )


def other_ranks() -> nn.Cell:
    return nn.SequentialCell(
        nn.Conv1d(3, 4, 3, 2, has_bias=True), nn.ELU(), nn.MaxPool1d(2, 2), nn.AvgPool1d(2)
    )


def volume() -> nn.Cell:
    return nn.SequentialCell(
        nn.Conv3d(2, 3, 3, has_bias=True),
        nn.BatchNorm3d(3),
        nn.MaxPool3d(2, 2),
        nn.Conv3dTranspose(3, 2, 3, 2, "pad", 1),
        nn.AvgPool3d(2),
    )


class Recurrent(nn.Cell):
    def __init__(self, kind: type[nn.Cell], **options: object) -> None:
        super().__init__()
        self.embedding = nn.Embedding(20, 6)
        self.layers = kind(6, 5, batch_first=True, **options)

    def construct(self, tokens: Tensor) -> object:
        return self.layers(self.embedding(tokens))


class PaddedRecurrent(Recurrent):
    def construct(self, tokens: Tensor, lengths: Tensor) -> object:  # type: ignore[override]
        return self.layers(self.embedding(tokens), None, lengths)


class Encoder(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(30, 16)
        self.positions = ms.Parameter(normal(12, 16), "positions")
        layer = nn.TransformerEncoderLayer(16, 4, 32, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm((16,)))
        self.head = nn.Dense(16, 3)

    def construct(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) + self.positions[: tokens.shape[1]]
        return self.head(self.encoder(x, src_key_padding_mask=tokens == 0)[:, 0])


class Decoder(nn.Cell):
    """Causal attention with rotary positions and RMS normalisation, written out."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(30, 8, use_one_hot=True)
        self.qkv = nn.Dense(8, 24)

    def construct(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        batch, steps = tokens.shape
        x = self.embedding(tokens)
        x = x * ops.rsqrt(x.pow(2).mean(-1, True) + 1e-6)
        q, k, v = ops.split(self.qkv(x).reshape(batch, steps, 2, 12).transpose(0, 2, 1, 3), 4, -1)
        angles = ops.arange(steps).astype(ms.float32)[:, None]
        q = q * angles.cos() + ops.cat((-q[..., 2:], q[..., :2]), -1) * angles.sin()
        hidden = ops.tril(ops.ones((steps, steps))) == 0
        scores = (q @ k.swapaxes(-1, -2) / 2).masked_fill(hidden, -1e9)
        y = ops.gelu(ops.softmax(scores) @ v).swapaxes(1, 2).reshape(batch, -1, 8)
        return y, y[:, -1].argmax(-1)


class IfElse(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Dense(4, 4), nn.Dense(4, 4)

    def construct(self, x: Tensor, choice: Tensor) -> Tensor:
        if choice > 1:
            x = self.first(x)
        elif choice == 1:
            return self.second(x) * 2
        return ops.tanh(x) + 1


class While(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.step = nn.Dense(4, 4)

    def construct(self, x: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        i = index(0)
        while i < count:
            x = ops.tanh(self.step(x))
            i += 1
        return x * 2, i


class NestedLoops(While):
    def construct(self, x: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        i, total = count * 0, count * 0
        while i < count:
            i += 1
            if i == 2:
                continue
            j = count * 0
            while j < i:
                x = ops.tanh(self.step(x)) if j % 2 == 0 else x + 0.5
                j += 1
                total += 1
            if total > 9:
                break
        while total > 3:
            x, total = x * 0.9, total - 3
        return x, total


class OverRows(While):
    def construct(self, x: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        state = x[:1]
        for row in range(x.shape[0]):
            state = ops.tanh(self.step(state) + x[row])
        return state, count


class SwitchLayer(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 12, 2)
        self.layers = nn.CellList([nn.ReLU(), nn.ReLU6(), nn.Conv2d(12, 12, 1)])

    def construct(self, x: Tensor, which: Tensor) -> Tensor:
        return self.layers[which](self.conv(x) * 9).mean((2, 3))


class SwitchInLoop(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.CellList([nn.Dense(4, 4) for _ in range(3)])

    def construct(self, x: Tensor, i: Tensor) -> Tensor:
        out = x
        while i < 3:
            out = out + self.layers[i](x)
            i += 1
        return out


class CallOfCall(nn.Cell):
    def construct(self, x: Tensor, y: Tensor, which: Tensor) -> Tensor:
        def scaled(a: Tensor) -> Callable[[Tensor], Tensor]:
            return lambda b: a * b

        def shifted(a: Tensor) -> Callable[[Tensor], Tensor]:
            return lambda b: ops.sin(a) + b

        return (scaled, shifted)[which](x)(y)


class Formula(nn.Cell):
    def __init__(self, function: Callable[[Tensor, Tensor], object]) -> None:
        super().__init__()
        self.function = function

    def construct(self, x: Tensor, y: Tensor) -> object:
        return self.function(x, y)


def arithmetic(x: Tensor, y: Tensor) -> object:
    positive, whole = x.abs() + 0.1, (x * 9).astype(ms.int32)
    return (
        *(x - y, x / y, x // y, x % y, whole // 4, whole % 4, whole / 4, whole * 0.5, positive**y, 2 - x),
        *(ops.maximum(x, y), ops.minimum(x, y), ops.clamp(x, -0.5, 0.5), ops.addn([x, y, x]), ops.fmod(x, y)),
        *(x.exp(), x.expm1(), positive.log(), positive.log1p(), positive.sqrt(), x.square(), x.reciprocal()),
        *(x.floor(), x.ceil(), x.round(), x.sign(), x.erf(), x.erfc(), x.tan(), x.sinh(), x.cosh()),
        *(ops.where(x > y, x, y), ops.logical_or(x <= y, x >= 1), ops.logical_and(x != y, ~(x < 0))),
        *(
            ops.isnan(x),
            ops.isfinite(x),
            ops.isinf(x),
            (x > 0) & (y > 0),
            ops.div(x, y, rounding_mode="trunc"),
        ),
    )


def activations(x: Tensor, y: Tensor) -> object:
    return (
        *(ops.selu(x), ops.softplus(x), ops.softsign(x), ops.mish(x), ops.fast_gelu(x), ops.celu(x, 0.7)),
        *(ops.gelu(x, "tanh"), ops.hardtanh(x), ops.logsigmoid(x), ops.softmax(x, 0), ops.log_softmax(x, 1)),
        *(ops.glu(x), ops.L2Normalize(1)(y), ops.stop_gradient(y), ops.hardshrink(x), ops.softshrink(x)),
    )


def reductions(x: Tensor, y: Tensor) -> object:
    return (
        *(x.sum(), x.sum(1), x.mean(), x.prod(0), x.amax((0, 2), True), x.amin(1), x.max(), x.argmin(1)),
        *(ops.max(x, 1), ops.min(x, 2, True), (x > 0).any(1), (y > -2).all(), x.var(1), ops.std(x), x.std(2)),
        *(ops.logsumexp(x, 1), ops.norm(x, dim=1), ops.bmm(x, y.swapaxes(1, 2)), ops.matmul(x, y[0].T)),
    )


def movement(x: Tensor, y: Tensor) -> object:
    picks = (y.abs() * 9).astype(ms.int32) % 2
    return (
        *(x[1], x[:, ::2], x[..., -1], x[None, 1:, ::-1], x[:, 1, 1:-1], x[picks[0, 0]], x.flatten()),
        *(ops.stack((x, y), 1), ops.unstack(x, 1), ops.tile(x, (2, 1, 2, 1)), x.expand_dims(1).squeeze()),
        *(ops.pad(x, (1, 2, 0, 1), value=3), ops.Pad(((0, 0), (1, 0), (0, 2)))(x), ops.flip(x, (0, 2))),
        *(ops.pad(x, (1, 2), "reflect"), ops.MirrorPad("SYMMETRIC")(x, Tensor([[0, 0], [1, 2], [0, 1]]))),
        *(ops.gather(x, picks[0], 2), ops.gather_elements(x, 1, picks), ops.gather_nd(x, picks[..., :2])),
        *(ops.broadcast_to(x[:, :1], (2, 5, -1)), ops.slice(x, (0, 1, 1), (-1, 2, 2)), ops.triu(x, 1)),
        *(ops.zeros_like(x), ops.ones_like(x), ops.one_hot(picks, 3), ops.split(x, [1, 3], 2), x.chunk(2, 2)),
    )


def orderings(x: Tensor, y: Tensor) -> object:
    rows, unit, whole = Tensor([[1, 2], [0, 1]], ms.int32), x.tanh() * 0.9, (x * 9).astype(ms.int32)
    return (
        *(
            ops.cumsum(x, 1),
            ops.CumSum(reverse=True)(x, 2),
            ops.CumProd()(x, 0),
            ops.topk(x, 2),
            ops.sort(x, 1, True),
        ),
        *(
            ops.TensorScatterUpdate()(x, rows, y[0, :2]),
            ops.tensor_scatter_add(x, rows, y[0, :2]),
            whole & 6,
            whole ^ whole[0],
        ),
        *(ops.asin(unit), ops.acos(unit), ops.atan(x), ops.atanh(unit), ops.asinh(x), ops.acosh(unit + 2)),
    )


def mint_functions(x: Tensor, y: Tensor) -> object:
    return (
        *(mint.add(x, y, alpha=2), mint.sub(x, y, alpha=3), mint.mean(x, 1), mint.sum(x, 2, True)),
        *(mint.matmul(x, y[0].T), mint.permute(x, (2, 0, 1)), mint.cat((x, y), 1), mint.argmax(x, 1)),
        *(mint.nn.functional.softmax(x, 1), mint.split(x, 3, 2)),
    )


def cases() -> Iterator[Case]:
    yield Case("lenet", lenet, [[normal(2, 1, 32, 32)]])
    yield Case("resnet", ResNet, [[normal(2, 3, 33, 30)]])
    yield Case("resnet, any batch", ResNet, [[normal(n, 3, 20, 20)] for n in (1, 3)], [[None, 3, 20, 20]])
    yield Case("resnet, any size", ResNet, [[normal(2, 3, n, 21)] for n in (17, 24)], [[None, 3, None, None]])
    yield Case("mobilenet", MobileNet, [[normal(2, 3, 11, 12)]])
    yield Case("unet", UNet, [[normal(2, 2, 8, 12)]])
    yield Case("pools", pools, [[normal(2, 4, 7, 8)]])
    yield Case("1-d convolution", other_ranks, [[normal(2, 3, 21)]])
    yield Case("3-d convolution", volume, [[normal(1, 2, 4, 5, 6)]])

    tokens, lengths = integers(20, 3, 7), Tensor([7, 2, 4], ms.int32)
    for kind in (nn.LSTM, nn.GRU, nn.RNN):
        name = kind.__name__.lower()
        yield Case(name, partial(Recurrent, kind, has_bias=kind is not nn.LSTM), [[tokens]])
        yield Case(f"deep {name}", partial(Recurrent, kind, num_layers=2, bidirectional=True), [[tokens]])
        yield Case(f"padded {name}", partial(PaddedRecurrent, kind, bidirectional=True), [[tokens, lengths]])

    sentences = [[tokens], [integers(20, 2, 11)]]
    yield Case("lstm, any size", partial(Recurrent, nn.LSTM, bidirectional=True), sentences, [[None, None]])

    yield Case("transformer", partial(nn.Transformer, 8, 2, 1, 1, 16), [[normal(5, 2, 8), normal(4, 2, 8)]])
    batches = [[integers(30, 2, 9)], [integers(30, 4, 9)]]
    yield Case("encoder", Encoder, batches[:1])
    yield Case("encoder, any batch", Encoder, batches, [[None, 9]])
    yield Case("decoder", Decoder, batches[:1])
    yield Case("decoder, any size", Decoder, [*batches, [integers(30, 1, 5)]], [[None, None]])

    def steered(*choices: int) -> list[list[Tensor]]:
        return [[normal(2, 4), index(choice)] for choice in choices]

    yield Case("if and else", IfElse, steered(0, 1, 2))
    yield Case("while", While, steered(0, 1, 1000))
    yield Case("nested loops", NestedLoops, steered(0, 1, 3, 9))
    yield Case("for, any size", OverRows, [[normal(n, 4), index(0)] for n in (1, 6)], [[None, 4], []])
    yield Case("switch_layer", SwitchLayer, [[normal(4, 3, 2, 2), index(i)] for i in (0, 1, 2, -2)])
    yield Case("switch_layer in a loop", SwitchInLoop, steered(0, 2, 3))
    yield Case("call of a call", CallOfCall, [[normal(3), normal(3), index(i)] for i in (0, 1)])

    for function in (arithmetic, activations, reductions, movement, orderings, mint_functions):
        yield Case(function.__name__, partial(Formula, function), [[normal(2, 3, 4), normal(2, 3, 4)]])
