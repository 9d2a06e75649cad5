#include "engine/ops/normalization.hpp"

#include "engine/ops/convolution.hpp"
#include "io/onnx/converter.hpp"
#include "ops/formulas.hpp"
#include "trace/recorder.hpp"

namespace engine::detail::onnx {
namespace {

/// x in the dtype that the statistics are to have, or in its own if that is wider.
Tensor stashed(Call& call, const Tensor& x) {
  return cast(x, promote(x.dtype(), call.dtype("stash_type", DType::float32)));
}

bool is_weight(const Tensor& x) {
  Recorder& recorder = *Recorder::current();
  return !x.is_traced() && !recorder.ir().values[recorder.id_of(x)].name.empty();
}

Tensors convert_batch_norm(Call& call) {
  call.freeze(3);
  call.freeze(4);
  const double epsilon = call.real("epsilon", 1e-5);
  const double kept = call.real("momentum", 0.9);
  const bool trains = call.opset() >= 14 ? call.flag("training_mode") : call.wants_output(1);
  // Statistics per position are those of more channels.
  const bool is_flattened = call[0].rank() == 1 || (!call.flag("spatial", true) && call[1].rank() > 1);
  call.ignore({"spatial"});
  const Tensor x = is_flattened ? reshape(call[0], {call[0].dim(0), call[1].shape().count()}) : call[0];
  Tensors inputs{x};
  for (std::size_t i = 1; i < 5; ++i)
    inputs.push_back(is_flattened && call[i].rank() != 1 ? flatten(call[i]) : call[i]);

  Tensors outputs;
  if (trains) {
    const Op& op = builtin(op::running_batch_norm);
    const Attributes attributes{attr::epsilon(epsilon), attr::momentum(kept), attr::training(true)};
    // Statistics that are not weights cannot be kept, so there is nothing to predict with.
    outputs = is_weight(inputs[3]) && is_weight(inputs[4]) ? engine::apply(op, inputs, attributes)
                                                           : op.decompose(inputs, attributes);
  } else {
    outputs = {batch_norm(x, inputs[1], inputs[2], inputs[3], inputs[4], epsilon)};
  }
  for (std::size_t i = 0; is_flattened && i < outputs.size(); ++i)
    outputs[i] = reshape(outputs[i], call[i == 0 ? 0 : 3].shape());
  return outputs;
}

Tensors convert_layer_norm(Call& call) {
  const Tensor& x = call[0];
  const std::int64_t axis = call.integer("axis", -1);
  const double epsilon = call.real("epsilon", 1e-5);
  const DType statistics_dtype = call.dtype("stash_type", DType::float32);
  const Ints axes = axes_from(x.shape().axis(axis), x);
  const Tensor beta = call.has_input(2) ? call[2] : zeros(call[1].shape(), call[1].dtype());
  const bool varies_by_row = std::max(call[1].rank(), beta.rank()) > axes.size();
  Tensors outputs{
      varies_by_row ? layer_norm(x, ones({}, x.dtype()), zeros({}, x.dtype()), axis, epsilon) * call[1] + beta
                    : layer_norm(x, call[1], beta, axis, epsilon)};
  if (call.output_count() > 1) {
    const Tensor wide = cast(x, statistics_dtype);
    const Tensor centre = outputs.emplace_back(mean(wide, axes, true));
    outputs.push_back(1 / sqrt(mean(square(wide - centre), axes, true) + epsilon));
  }
  return outputs;
}

Tensor convert_rms_norm(Call& call) {
  const Tensor x = stashed(call, call[0]);
  const Tensor y =
      reshape(rms_norm(flatten(x, call.integer("axis", -1)), {}, call.real("epsilon", 1e-5)), x.shape());
  return cast(y * widened(call[1]), call[1].dtype());
}

Tensor in_groups(Call& call, const Dim& groups) {
  call.ignore({"stash_type"});  // the statistics are always float32 or wider
  require_rank(call[0], 2, max_rank);
  const auto per_channel = [&](const Tensor& given) {
    return given.dim(0) == groups ? repeat_interleave(given, call[0].dim(1) / groups, 0) : given;
  };
  return group_norm(call[0], groups, per_channel(call[1]), per_channel(call[2]), call.real("epsilon", 1e-5));
}

Tensor convert_lp_norm(Call& call) {
  const Tensor x = widened(call[0]);
  const Ints axis{call.integer("axis", -1)};
  const std::int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) unsupported("p = {}", p);
  const Tensor total = sum(p == 1 ? abs(x) : square(x), axis, true);
  const Tensor positive = where(total == 0, 1, total);
  return cast(x / (p == 1 ? positive : sqrt(positive)), call[0].dtype());
}

Tensor convert_local_response_norm(Call& call) {
  const Tensor x = widened(call[0]);
  require_rank(x, 2, max_rank);
  const std::int64_t size = call.required("size").integer;
  if (size < 1) fail("the size must be positive, got {}", size);
  const Tensor planes =
      reshape(square(x), {x.dim(0), 1, x.dim(1), Shape(x.shape().begin() + 2, x.shape().end()).count()});
  const Tensor means =
      avg_pool(planes, {size, 1}, {.strides = {1}, .pads = {(size - 1) / 2, 0, size / 2, 0}}, true);
  return cast(x / pow(reshape(means, x.shape()) * call.real("alpha", 1e-4) + call.real("bias", 1),
                      call.real("beta", 0.75)),
              call[0].dtype());
}

Tensor convert_mean_variance_norm(Call& call) {
  const Ints axes = call.integers("axes", {0, 2, 3});
  const Tensor x = widened(call[0]);
  const Tensor centred = x - mean(x, axes, true);
  return cast(centred / (norm_from_powers(mean(square(centred), axes, true), 2) + call.real("epsilon", 1e-9)),
              call[0].dtype());
}

}  // namespace

Converters normalization_converters() {
  return {
      {"BatchNormalization", convert_batch_norm},
      {"GroupNormalization", [](Call& call) { return in_groups(call, call.required("num_groups").integer); }},
      {"InstanceNormalization", [](Call& call) { return in_groups(call, call[0].dim(1)); }},
      {"LayerNormalization", convert_layer_norm},
      {"LpNormalization", convert_lp_norm},
      {"LRN", convert_local_response_norm},
      {"MeanVarianceNormalization", convert_mean_variance_norm},
      {"RMSNormalization", convert_rms_norm},
      {"SimplifiedLayerNormalization", convert_rms_norm},
  };
}

}  // namespace engine::detail::onnx
