"""Networks that between them use the less common parts of ONNX."""

import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.nn import functional

# JAX brings this package along, and its plans for an einsum would fix the dynamic sizes.
torch.backends.opt_einsum.enabled = False


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 8), nn.SiLU()
        )
        self.down = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, 2, 1), nn.InstanceNorm2d(16, affine=True), nn.PReLU(16)
        )
        self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.Mish())
        self.last = nn.Sequential(nn.Conv2d(16, 12, 1), nn.PixelShuffle(2))

    def forward(self, image: Tensor) -> Tensor:
        skip = self.first(image)
        coarse = functional.interpolate(self.up(self.down(skip)), size=skip.shape[2:], mode="bilinear")
        return self.last(torch.cat([skip, coarse], 1))


class Segmenter(nn.Module):
    """A U-Net that goes up once by a transposed convolution, once bilinearly and once by repeating."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1),
                nn.GroupNorm(2, outputs),
                nn.SiLU(),
                nn.Conv2d(outputs, outputs, 3, padding=1),
                nn.LeakyReLU(),
            )

        self.down = nn.ModuleList([block(3, width), block(width, 2 * width), block(2 * width, 4 * width)])
        self.bottom = block(4 * width, 4 * width)
        self.grow = nn.ModuleList(
            [
                nn.ConvTranspose2d(4 * width, 4 * width, 2, 2),
                nn.Upsample(scale_factor=2, mode="bilinear"),
                nn.Upsample(scale_factor=2),
            ]
        )
        self.up = nn.ModuleList(
            [block(8 * width, 2 * width), block(4 * width, width), block(2 * width, width)]
        )
        self.classes = nn.Conv2d(width, 5, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        return self.classes(x).softmax(1)


class Vocoder(nn.Module):
    """Makes sound of a spectrum, by transposed and dilated convolutions over time."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv1d(80, 200, 7, padding=3)
        self.grow = nn.ModuleList(
            nn.ConvTranspose1d(2 * n, n, 2 * s, s, s // 2) for n, s in ((100, 8), (50, 8), (25, 4))
        )
        self.refine = nn.ModuleList(
            nn.ModuleList(nn.Conv1d(n, n, k, padding="same", dilation=d) for k, d in ((3, 1), (5, 3), (7, 5)))
            for n in (100, 50, 25)
        )
        self.last = nn.Conv1d(25, 1, 7, padding=3)

    def forward(self, spectrum: Tensor) -> Tensor:
        x = self.first(spectrum)
        for grow, layers in zip(self.grow, self.refine, strict=True):
            x = grow(functional.leaky_relu(x, 0.1))
            for layer in layers:
                x = x + layer(functional.leaky_relu(x, 0.1))
        return self.last(x).tanh()


class CachedDecoder(nn.Module):
    """A language model whose key-value cache is one tensor: [layer, 2, batch, head, token, width]."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        cache = transformers.DynamicCache()
        for layer in range(self.model.config.num_hidden_layers):
            cache.update(past[layer, 0], past[layer, 1], layer)
        old, new = past.shape[4], input_ids.shape[1]
        positions = torch.arange(old, old + new)
        mask = torch.where(torch.arange(old + new) <= positions[:, None], 0.0, -torch.inf)[None, None]
        logits = self.model(
            input_ids, past_key_values=cache, position_ids=positions[None], attention_mask=mask
        ).logits
        return logits, torch.stack([torch.stack([layer.keys, layer.values]) for layer in cache.layers])


class Tagger(nn.Module):
    def __init__(self, scale: int = 1) -> None:
        super().__init__()
        self.embedding = nn.Embedding(100, 24 * scale)
        self.lstm = nn.LSTM(24 * scale, 32 * scale, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(64 * scale, 20 * scale, batch_first=True)
        self.tags = nn.Linear(20 * scale, 9)

    def forward(self, words: Tensor) -> Tensor:
        return self.tags(self.gru(self.lstm(self.embedding(words))[0])[0]).log_softmax(-1)


class SpatialTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.locate = nn.Sequential(
            nn.Conv2d(3, 8, 5), nn.ELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 6)
        )

    def forward(self, image: Tensor) -> Tensor:
        theta = self.locate(image).view(-1, 2, 3) + torch.eye(2, 3)
        grid = functional.affine_grid(theta, [image.shape[0], 3, 20, 20], align_corners=False)
        return functional.grid_sample(image, grid, align_corners=False)


class Detector(nn.Module):
    """Proposes boxes, keeps those that do not overlap, and classifies them: their number depends on data."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Conv2d(3, 8, 4, 4)
        self.proposals = nn.Conv2d(8, 5, 1)
        self.classes = nn.Linear(8 * 3 * 3, 4)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(image[:1]).relu()
        proposals = self.proposals(features).flatten(2)[0].T
        scores, best = proposals[:, 4].topk(40)
        corners = (proposals[best, :4] * 4).sigmoid() * 16
        boxes = torch.cat([corners[:, :2], corners[:, :2] + corners[:, 2:]], 1)
        boxes = boxes[torchvision.ops.nms(boxes, scores, 0.5)]
        crops = torchvision.ops.roi_align(features, functional.pad(boxes, (1, 0)), 3, 0.25, 2, aligned=True)
        return self.classes(crops.flatten(1)), boxes


class GraphNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.message = nn.Linear(16, 16)
        self.mix = nn.Parameter(torch.randn(16, 16, 4) / 16)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        messages = self.message(nodes[edges[0]]).tanh()
        received = torch.zeros_like(nodes).scatter_add(0, edges[1, :, None].expand_as(messages), messages)
        return torch.einsum("ni,nj,ijk->nk", nodes, received, self.mix).cumsum(0)


class KeywordSpotter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.window = nn.Buffer(torch.hann_window(100))
        self.classify = nn.Sequential(nn.Conv1d(51, 16, 3, dilation=2), nn.Hardswish(), nn.AvgPool1d(2))

    def forward(self, audio: Tensor) -> Tensor:
        spectrum = torch.stft(audio, 100, 40, window=self.window, center=False, return_complex=False)
        return self.classify(spectrum.square().sum(-1).log1p()).amax(-1)


class Refiner(nn.Module):
    """Repeats a layer as often as an input says, with a branch in each step."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(8, 8)
        self.second = nn.Linear(8, 8)

    def forward(self, x: Tensor, steps: Tensor) -> Tensor:
        history = [x]
        for _ in range(int(steps)):
            x = (self.first(x) if bool(x.sum() > 0) else self.second(x)).tanh()
            history.append(x)
        return torch.stack(history)
