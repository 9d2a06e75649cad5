"""The low-precision workloads: float32 ones, converted by ONNX Runtime's own tools."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16
from workloads import OTHERS, WORKLOADS, Workload

Converter = Callable[[Workload, Path, Path], None]


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, workload: Workload) -> None:
        torch.manual_seed(2)
        self.batches = iter(
            [{key: value.numpy() for key, value in workload.inputs(1).items()} for _ in range(8)]
        )

    def get_next(self) -> object:
        return next(self.batches, None)


def static(form: str, activations: str = "QUInt8") -> Converter:
    return lambda workload, source, target: quantization.quantize_static(
        source,
        target,
        Calibration(workload),
        quant_format=quantization.QuantFormat[form],
        per_channel=True,
        activation_type=quantization.QuantType[activations],
    )


def dynamic(_: Workload, source: Path, target: Path) -> None:
    quantization.quantize_dynamic(source, target)


def four_bits(accuracy_level: int) -> Converter:
    def convert(_: Workload, source: Path, target: Path) -> None:
        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, accuracy_level=accuracy_level)
        quantizer.process()
        onnx.save(quantizer.model.model, target)

    return convert


def half(_: Workload, source: Path, target: Path) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


@dataclass(frozen=True)
class Quantized:
    source: str  # the float32 workload
    convert: Converter

    def write(self, source: Path, target: Path) -> None:
        logging.disable(logging.WARNING)
        model = onnx.load(source)
        del model.graph.value_info[
            :
        ]  # the quantisers reshape some weights, and then trip over their old shapes
        with tempfile.TemporaryDirectory() as scratch:
            onnx.save(model, Path(scratch, source.name))
            self.convert((WORKLOADS | OTHERS)[self.source], Path(scratch, source.name), target)


QUANTIZED = {
    "resnet50_qdq": Quantized("resnet50", static("QDQ")),
    "mobilenet_v2_qdq": Quantized("mobilenet_v2", static("QDQ")),
    "minilm_s128_dynamic": Quantized("minilm_s128", dynamic),
    "minilm_s16_dynamic": Quantized("minilm_s16", dynamic),
    "llama_prompt_int4": Quantized("llama_prompt", four_bits(4)),
    "llama_token_int4": Quantized("llama_token", four_bits(4)),
}

# Other families and other forms. They have no targets of their own, and show any cliff.
OTHER_QUANTIZED = {
    "resnet50_qoperator": Quantized("resnet50", static("QOperator")),
    "googlenet_qoperator": Quantized("googlenet", static("QOperator")),
    "efficientnet_b0_qdq": Quantized("efficientnet_b0", static("QDQ")),
    "regnet_y_400mf_qdq": Quantized("regnet_y_400mf", static("QDQ", "QInt8")),
    "densenet121_qdq": Quantized("densenet121", static("QDQ", "QInt8")),
    "minilm_s128_qdq": Quantized("minilm_s128", static("QDQ")),
    "vit_b16_dynamic": Quantized("vit_b16", dynamic),
    "whisper_encoder_dynamic": Quantized("whisper_encoder", dynamic),
    "tagger_dynamic": Quantized("tagger", dynamic),
    "llama_token_dynamic": Quantized("llama_token", dynamic),
    "llama_prompt_int4_float": Quantized("llama_prompt", four_bits(0)),
    "llama_token_int4_float": Quantized("llama_token", four_bits(0)),
}

HALF = {
    "resnet50_float16": Quantized("resnet50", half),
    "mobilenet_v2_float16": Quantized("mobilenet_v2", half),
    "minilm_s128_float16": Quantized("minilm_s128", half),
    "llama_token_float16": Quantized("llama_token", half),
}

CONVERTED = QUANTIZED | OTHER_QUANTIZED | HALF
