#include "dist/agreement.hpp"

#include <ranges>

#include "core/fail.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/gradients.hpp"
#include "trace/mode.hpp"

namespace engine::detail {

namespace {

Strings gather_texts(const std::string& text, const std::string& label) {
  Strings texts;
  for (const Tensor& bytes : gather_uneven(Tensor::from(std::span<const char>(text), {text.size()}), label))
    texts.emplace_back(bytes_of(bytes));
  return texts;
}

/// The line in which a position lies.
std::string line_at(const std::string& text, std::size_t position) {
  const std::size_t start = text.substr(0, position).rfind('\n') + 1;
  return start == text.size() ? "nothing more" : text.substr(start, text.find('\n', start) - start);
}

}  // namespace

Tensors gather_uneven(const Tensor& x, const std::string& label) {
  const RecorderScope eager(nullptr);
  const dist::Group all = dist::Group().labelled(label);
  const Tensor shapes = dist::all_gather(unsqueeze(sizes_as_tensor(x.shape()), {0}), 0, all);
  Tensors tensors;
  for (int rank = 0; rank < all.size(); ++rank) {
    const TensorType type{x.dtype(), Ints(select(shapes, 0, rank).to_vector<std::int64_t>())};
    tensors.push_back(dist::broadcast(rank == dist::rank() ? on_cpu(x) : broadcast_zeros(type), rank, all));
  }
  return tensors;
}

double sum_over_ranks(double value, const std::string& label) {
  const RecorderScope eager(nullptr);
  return dist::all_reduce(Tensor::scalar(value), dist::Reduce::sum, dist::Group().labelled(label))
      .item<double>();
}

void require_agreement(const std::string& subject, const Strings& lines) {
  const RecorderScope eager(nullptr);
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  const std::string label = "comparing " + subject;
  const auto digests =
      dist::all_gather(Tensor::from({std::hash<std::string>()(text)}), 0, dist::Group().labelled(label))
          .to_vector<std::size_t>();
  const auto other = std::ranges::find_if(digests, [&](std::size_t digest) { return digest != digests[0]; }) -
                     digests.begin();
  if (other == std::ssize(digests)) return;
  const Strings texts = gather_texts(dist::rank() == 0 || dist::rank() == other ? text : "", label);
  const std::size_t at = std::ranges::mismatch(texts[0], texts[other]).in1 - texts[0].begin();
  fail<RuntimeError>("the ranks disagree about {}: rank 0 has {}, but rank {} has {}", subject,
                     line_at(texts[0], at), other, line_at(texts[other], at));
}

Strings describe_weights(const Parameters& weights) {
  Strings lines;
  for (const Parameter& weight : weights)
    lines.push_back(fmt::format("the {}weight '{}' of {}", weight.requires_grad() ? "" : "frozen ",
                                weight.name(), weight.type()));
  return lines;
}

void on_first_rank(const std::function<void()>& action, const std::string& label) {
  std::exception_ptr failure;
  std::string message;
  try {
    if (dist::rank() == 0) action();
  } catch (const std::exception& error) {
    failure = std::current_exception();
    message = fmt::format("rank 0 has failed: {}", error.what());
  }
  if (sum_over_ranks(failure ? 1 : 0, label) == 0) return;
  message = gather_texts(message, label)[0];
  if (failure) std::rethrow_exception(failure);
  throw RuntimeError(message);
}

}  // namespace engine::detail
