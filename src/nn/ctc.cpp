// The forward algorithm of CTC, in logarithms. An alignment walks along the target with a blank before,
// between and after its labels: each step stays, moves on, or skips a blank between two different labels.
#include "engine/ops/creation.hpp"
#include "engine/ops/debug.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/reduction.hpp"
#include "nn/labels.hpp"
#include "ops/families.hpp"
#include "ops/scan.hpp"
#include "ops/shaping.hpp"
#include "trace/mode.hpp"

namespace engine::nn {

using namespace detail;

namespace {

/// Stands for the logarithm of zero, whose gradients would be NaN.
constexpr double impossible = -1e30;

Tensor checked_lengths(const Tensor& lengths, const Dim& batch, const Dim& most, std::string_view name) {
  if (!is_integer(lengths.dtype()) || lengths.rank() != 1 || differ(lengths.dim(0), batch))
    fail("CTCLoss: {} must be {} integers, got {}", name, batch, lengths.type());
  Tensor column = unsqueeze(cast(lengths, DType::int64), {1});
  ensure((column >= 0) & (column <= as_scalar(most)),
         fmt::format("CTCLoss: {} must be in [0, {}]", name, most));
  return column;
}

/// Each row moved towards its end.
Tensor delayed(const Tensor& x, std::int64_t places, const TensorLike& value) {
  return pad_or_crop(x, {0, places}, {0, -places}, value);
}

}  // namespace

Tensor CTCLoss::construct(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                          const Tensor& target_lengths) const {
  if (log_probs.rank() != 3 || targets.rank() != 2 || !is_integer(targets.dtype()) ||
      differ(targets.dim(0), log_probs.dim(1)))
    fail("CTCLoss: expected [steps, batch, classes] and integer targets of [batch, length], got {} and {}",
         log_probs.type(), targets.type());
  const std::int64_t blank = options_.blank;
  if (blank < 0 || (blank - log_probs.dim(2)).is_nonnegative())
    fail("CTCLoss: the blank {} is not among {} classes", blank, log_probs.dim(2));
  const ExactScope exact;
  const Dim& steps = log_probs.dim(0);
  const Dim& batch = log_probs.dim(1);
  const Dim& longest = targets.dim(1);
  const Tensor numbers = cast(targets, DType::int64);
  const Tensor lengths = target_lengths.defined()
                             ? checked_lengths(target_lengths, batch, longest, "target_lengths")
                             : sum(numbers >= 0, {1}, true);
  const Tensor is_label = arange(longest) < lengths;
  ensure(~is_label | ((numbers >= 0) & (numbers != blank)),
         "CTCLoss: a target holds the blank or a negative number");
  const Tensor labels = where(is_label, numbers, blank);
  const Tensor path =
      pad(reshape(stack({full(labels.shape(), blank, DType::int64), labels}, 2), {batch, 2 * longest}),
          {0, 0}, {0, 1}, blank);
  const Tensor may_skip = path != delayed(path, 2, blank);

  const Tensor ends = input_lengths.defined() ? checked_lengths(input_lengths, batch, steps, "input_lengths")
                                              : broadcast_to(as_scalar(steps), {batch, 1});
  const Tensor is_running = unsqueeze(arange(steps), {1, 2}) < ends;
  const Tensor emitted =
      gather_elements(widened(log_probs), broadcast_to(path, {steps, batch, path.dim(1)}), 2);
  const DType dtype = emitted.dtype();
  const auto step = [&](const Tensors& state, const Tensors& now) {
    const Tensor& alpha = state[0];
    const Tensor arrivals = stack(
        {alpha, delayed(alpha, 1, impossible), where(may_skip, delayed(alpha, 2, impossible), impossible)});
    return Scanned{{where(now[1], logsumexp(arrivals, {0}) + now[0], alpha)}, zeros({}, dtype)};
  };
  const Tensor start = masked_fill(zeros(path.shape(), dtype), arange(path.dim(1)) > 0, impossible);
  const Tensor alpha = scan({start}, {maximum(where(is_running, emitted, 0), impossible), is_running},
                            {dtype, {}}, false, step)
                           .state[0];

  const Tensor losses = -flatten(logaddexp(gather_elements(alpha, 2 * lengths, 1),
                                           gather_elements(delayed(alpha, 1, impossible), 2 * lengths, 1)));
  const Tensor shown = masked_fill(losses, losses > impossible / -2, options_.zero_infinity ? 0 : HUGE_VAL);
  return reduced(options_.reduction == Reduction::mean ? shown / maximum(flatten(lengths), 1) : shown,
                 options_.reduction);
}

}  // namespace engine::nn
