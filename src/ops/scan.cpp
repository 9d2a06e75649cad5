#include "ops/scan.hpp"

#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/gradients.hpp"
#include "trace/recorder.hpp"

namespace engine::detail {

Scanned scan(Tensors state, const Tensors& sequences, const TensorType& output, bool reverse,
             const std::function<Scanned(const Tensors& state, const Tensors& rows)>& step) {
  const Dim steps = sequences[0].dim(0);
  const Tensor nothing = broadcast_zeros({output.dtype, with_front(steps, output.shape)});
  if (steps == 0) return {state, nothing};
  const auto take_step = [&](const Tensors& now, const auto& row_of) {
    Tensors rows;
    for (const Tensor& sequence : sequences) rows.push_back(row_of(sequence));
    return step(now, rows);
  };

  // Eagerly, each addition to the outputs would copy them all.
  if (Recorder::current() == nullptr) {
    Tensors outputs(steps.value());
    for (std::int64_t i = 0; i < steps.value(); ++i) {
      const std::int64_t time = reverse ? steps.value() - 1 - i : i;
      Scanned taken = take_step(state, [&](const Tensor& sequence) { return select(sequence, 0, time); });
      state = std::move(taken.state);
      outputs[time] = std::move(taken.output);
    }
    return {state, stack(outputs)};
  }

  // The loop's state is the scan's, the outputs and the time.
  const Tensor count = reshape(sizes_as_tensor({steps}), {});
  state.insert(state.end(), {nothing, reverse ? count - 1 : Tensor::scalar(std::int64_t{0})});
  const auto goes_on = [&](const Tensors& now) { return reverse ? now.back() >= 0 : now.back() < count; };
  const auto body = [&](const Tensors& now) {
    const Tensor& time = now.back();
    Scanned taken = take_step({now.begin(), now.end() - 2},
                              [&](const Tensor& sequence) { return gather(sequence, time); });
    taken.state.push_back(scatter_along(now[now.size() - 2], time, taken.output, 0, Scatter::add));
    taken.state.push_back(time + (reverse ? -1 : 1));
    return taken.state;
  };
  const Tensors last = loop(goes_on, body, state);
  return {{last.begin(), last.end() - 2}, last[last.size() - 2]};
}

}  // namespace engine::detail
