"""Small networks that between them use the less common parts of ONNX."""

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional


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


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(100, 24)
        self.lstm = nn.LSTM(24, 32, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(64, 20, batch_first=True)
        self.tags = nn.Linear(20, 9)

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
