// A complex tensor has a last axis of two; a real one may have a last axis of one.
#include <numbers>

#include "engine/ops/fourier.hpp"
#include "io/onnx/converter.hpp"

namespace engine::detail::onnx {
namespace {

/// Of [..., length, 1 or 2].
Tensor spectrum(const Tensor& signal, bool is_one_sided) {
  Tensor all = fft(with_length(signal, -1, 2));
  if (signal.dim(-1) == 1) {
    // The first and the middle bin of a real signal are real. Rounding there would flip a phase of pi.
    const Dim& length = signal.dim(-2);
    const Tensor twice = unsqueeze(arange(length), {1}) * 2;
    all = where(logical_and(logical_or(twice == 0, twice == as_scalar(length)), arange(2) == 1), 0, all);
  }
  return is_one_sided ? slice(all, -2, 0, all.dim(-2) / 2 + 1) : all;
}

/// The whole spectrum of a real signal of this length, from its first half.
Tensor mirrored(const Tensor& half, const Dim& length) {
  const Tensor bins = arange(length);
  const Tensor is_mirror = bins > as_scalar(length / 2);
  const Tensor copies =
      gather(with_length(half, -2, length / 2 + 1), where(is_mirror, as_scalar(length) - bins, bins), -2);
  return where(logical_and(unsqueeze(is_mirror, {1}), arange(2) == 1), -copies, copies);
}

Tensor convert_dft(Call& call) {
  const std::int64_t axis = call.opset() < 20   ? call.integer("axis", 1)
                            : call.has_input(2) ? call.constant(2).item<std::int64_t>()
                                                : -2;
  const bool is_inverse = call.flag("inverse");
  const bool is_one_sided = call.flag("onesided");
  const Tensor x = move_axis(call[0], axis, -2);
  const Dim length = call.has_input(1)            ? call.size(1)
                     : is_inverse && is_one_sided ? 2 * (x.dim(-2) - 1)
                                                  : x.dim(-2);
  if (!is_inverse) return move_axis(spectrum(with_length(x, -2, length), is_one_sided), -2, axis);
  const Tensor bins = with_length(widened(x), -1, 2);
  const Tensor signal = fft(is_one_sided ? mirrored(bins, length) : with_length(bins, -2, length), true) /
                        as_scalar(length, bins.dtype());
  return move_axis(cast(is_one_sided ? slice(signal, -1, 0, 1) : signal, x.dtype()), -2, axis);
}

Tensor convert_stft(Call& call) {
  const Tensor signal = call[0].rank() == 2 ? unsqueeze(call[0], {2}) : call[0];
  require_rank(signal, 3, 3);
  const Dim step = call.size(1);
  const Dim length = call.has_input(2) ? call[2].dim(0) : call.has_input(3) ? call.size(3) : signal.dim(1);
  const Tensor starts = unsqueeze(arange((signal.dim(1) - length) / step + 1), {1}) * as_scalar(step);
  const Tensor frames = gather(signal, starts + arange(length), 1);
  call.freeze(2);
  return spectrum(call.has_input(2) ? frames * unsqueeze(call[2], {1}) : frames, call.flag("onesided", true));
}

/// `a - b cos(t) + c cos(2t)`
Tensor cosine_window(Call& call, double a, double b, double c = 0) {
  const Dim size = call.size(0);
  const Tensor t = arange(size, DType::float64) * (2 * std::numbers::pi) /
                   as_scalar(call.flag("periodic", true) ? size : size - 1, DType::float64);
  return cast(a - cos(t) * b + cos(t * 2) * c, call.dtype("output_datatype", DType::float32));
}

Tensor convert_hamming_window(Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46);
  return cosine_window(call, call.real("alpha", 0.54), call.real("beta", 0.46));
}

Tensor convert_mel_weight_matrix(Call& call) {
  const auto real = [&](std::size_t input) { return cast(call[input], DType::float64); };
  const Dim bands = call.size(0);
  const Tensor lowest = log1p(real(3) / 700);
  const Tensor step = (log1p(real(4) / 700) - lowest) / as_scalar(bands + 2, DType::float64);
  const Tensor edges =
      floor(expm1(arange(bands + 2, DType::float64) * step + lowest) * 700 * (real(1) + 1) / real(2));
  const Tensor bin = unsqueeze(arange(call.size(1) / 2 + 1, DType::float64), {1});
  const Tensor centre = slice(edges, 0, 1, -1);
  const Tensor reach = where(bin < centre, centre - slice(edges, 0, 0, -2), slice(edges, 0, 2) - centre);
  return cast(relu(1 - abs(bin - centre) / maximum(reach, 1)), call.dtype("output_datatype", DType::float32));
}

}  // namespace

Converters signal_converters() {
  return {
      {"BlackmanWindow", [](Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); }},
      {"DFT", convert_dft},
      {"HammingWindow", convert_hamming_window},
      {"HannWindow", [](Call& call) { return cosine_window(call, 0.5, 0.5); }},
      {"MelWeightMatrix", convert_mel_weight_matrix},
      {"STFT", convert_stft},
  };
}

}  // namespace engine::detail::onnx
