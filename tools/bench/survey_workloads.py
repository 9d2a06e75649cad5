"""Many more architectures than the benchmark's own, with seeded random weights, to find what loses."""

from collections.abc import Callable
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from workloads import Workload


class FirstOutput(nn.Module):
    """Passes the inputs by name, and gives the first field of the result."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        result = self.model(**dict(zip(self.names, inputs, strict=True)))
        return result if isinstance(result, Tensor) else next(iter(result.values()))


def settled(model: nn.Module, *example: Tensor) -> nn.Module:
    """Gives constant weights other values, and batch norms real statistics."""
    for weight in model.parameters():
        if weight.min() == weight.max():
            weight.data += torch.rand_like(weight) / 10
    norms = [module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    model.eval()
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        with torch.no_grad():
            model(*example)
    return model


def workload(build: Callable[[], nn.Module], **shapes: tuple[int, ...]) -> Workload:
    """An input whose name ends in `ids` holds tokens."""

    def inputs(batch: int) -> dict[str, Tensor]:
        return {
            name: torch.randint(5, 900, (batch, *shape))
            if name.endswith("ids")
            else torch.randn(batch, *shape)
            for name, shape in shapes.items()
        }

    return Workload(lambda: settled(FirstOutput(build(), list(shapes)), *inputs(4).values()), inputs)


def from_timm(name: str, side: int = 224) -> Workload:
    return workload(lambda: timm.create_model(name), x=(3, side, side))


def from_torchvision(name: str, *shape: int, **options: None) -> Workload:
    return workload(
        lambda: nn.Sequential(torchvision.models.get_model(name, weights=None, **options)), input=shape
    )


def from_transformers(name: str, config: dict[str, object], **shapes: tuple[int, ...]) -> Workload:
    kind = getattr(transformers, name)
    return workload(lambda: kind(kind.config_class(**config)), **shapes)


def denoiser() -> nn.Module:
    import diffusers

    class Denoiser(diffusers.UNet2DConditionModel):
        def forward(self, latents: Tensor, text: Tensor) -> Tensor:
            return super().forward(latents, torch.tensor([500.0]), text).sample

    return Denoiser(block_out_channels=(64, 128, 256, 256), cross_attention_dim=256, layers_per_block=1)


def latent_decoder() -> nn.Module:
    from diffusers.models.autoencoders.vae import Decoder

    return Decoder(4, 3, ("UpDecoderBlock2D",) * 3, (64, 128, 128), layers_per_block=1)


class TextRecognizer(nn.Module):
    """A CRNN: convolutions over a line of text, and then a recurrent layer along it."""

    def __init__(self) -> None:
        super().__init__()
        widths = [3, 32, 64, 128, 192, 256]
        self.features = nn.Sequential()
        for i in range(5):
            stride = (2, 2 if i < 2 else 1)
            self.features.extend([nn.Conv2d(widths[i], widths[i + 1], 3, stride, 1), nn.Hardswish()])
        self.context = nn.LSTM(256, 96, bidirectional=True, batch_first=True)
        self.head = nn.Linear(192, 500)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.context(self.features(x).mean(2).transpose(1, 2))[0]).softmax(-1)


TEXT = {"hidden_size": 384, "num_hidden_layers": 4, "num_attention_heads": 6, "intermediate_size": 1536}
WORDS: dict[str, object] = {**TEXT, "vocab_size": 2000}
TRANSLATOR: dict[str, object] = {"d_model": 384, "vocab_size": 2000, "use_cache": False, "pad_token_id": 1}
LAYERS = {"encoder_layers": 3, "decoder_layers": 3, "encoder_ffn_dim": 1536, "decoder_ffn_dim": 1536}

SURVEY = {
    "mobilenetv4": from_timm("mobilenetv4_conv_medium"),
    "ghostnet": from_timm("ghostnet_100"),
    "resnext50": from_timm("resnext50_32x4d"),
    "res2net50": from_timm("res2net50_26w_4s"),
    "inception_v3": from_timm("inception_v3", 299),
    "hrnet": from_timm("hrnet_w18_small_v2"),
    "cspdarknet": from_timm("cs3darknet_m", 256),
    "mobilevit": from_timm("mobilevit_s", 256),
    "levit": from_timm("levit_192"),
    "poolformer": from_timm("poolformer_s12"),
    "mlp_mixer": from_timm("mixer_s16_224"),
    "eva02": from_timm("eva02_tiny_patch14_224"),
    "deeplabv3": from_torchvision("deeplabv3_mobilenet_v3_large", 3, 320, 320, weights_backbone=None),
    "lraspp": from_torchvision("lraspp_mobilenet_v3_large", 3, 384, 512, weights_backbone=None),
    "r2plus1d": from_torchvision("r2plus1d_18", 3, 4, 64, 64),
    "r3d": from_torchvision("r3d_18", 3, 8, 64, 64),
    "segformer": from_transformers("SegformerForSemanticSegmentation", {}, pixel_values=(3, 320, 320)),
    "yolos": from_transformers(
        "YolosForObjectDetection", {**TEXT, "image_size": [256, 320]}, pixel_values=(3, 256, 320)
    ),
    "rt_detr": from_transformers(
        "RTDetrForObjectDetection", {"decoder_layers": 2, "num_queries": 50}, pixel_values=(3, 256, 256)
    ),
    "videomae": from_transformers(
        "VideoMAEModel", {**TEXT, "image_size": 112, "num_frames": 8}, pixel_values=(8, 3, 112, 112)
    ),
    "wav2vec2": from_transformers("Wav2Vec2Model", {**TEXT, "conv_dim": [256] * 7}, input_values=(24000,)),
    "ast": from_transformers("ASTModel", {**TEXT, "max_length": 300}, input_values=(300, 128)),
    "hifigan": from_transformers(
        "SpeechT5HifiGan", {"upsample_initial_channel": 256, "initializer_range": 0.03}, spectrogram=(40, 80)
    ),
    "deberta": from_transformers(
        "DebertaV2Model",
        {**WORDS, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
        input_ids=(90,),
    ),
    "modernbert": from_transformers("ModernBertModel", {**WORDS, "pad_token_id": 0}, input_ids=(61,)),
    "t5": from_transformers(
        "T5Model",
        {**TRANSLATOR, "num_layers": 3, "d_ff": 1536, "attn_implementation": "eager"},
        input_ids=(70,),
        decoder_input_ids=(50,),
    ),
    "bart": from_transformers("BartModel", TRANSLATOR | LAYERS, input_ids=(120,), decoder_input_ids=(30,)),
    "diffusion_unet": workload(denoiser, latents=(4, 32, 32), text=(77, 256)),
    "latent_decoder": workload(latent_decoder, sample=(4, 32, 32)),
    "crnn": workload(TextRecognizer, x=(3, 48, 320)),
}


def export_any_width(path: Path) -> None:
    example = tuple(SURVEY["crnn"].inputs(1).values())
    axes = {"x": {3: "width"}}
    torch.onnx.export(
        TextRecognizer().eval(), example, path, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
