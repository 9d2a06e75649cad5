// Attention over a KV cache, or for a few queries. All other attention is two of cuBLAS's products.
#include <cmath>

#include "core/integers.hpp"
#include "cuda/kernels.hpp"

namespace engine::cuda {

using namespace detail;

namespace {

constexpr std::int64_t few_queries = 4;
/// The sums must fit in registers.
constexpr std::int64_t max_value_depth = 512;
/// The keys are split until there are so many warps, as in a reduction.
constexpr std::int64_t busy_warps = 2048;
constexpr std::int64_t max_parts = 32;

/// Whether no axis is bounded but that of the keys' number.
bool bounds_only_keys(const KernelRequest& request) {
  for (std::size_t i = 1; i < request.inputs.size(); ++i) {
    const Operand& input = request.inputs[i];
    if (!input.bounded.empty() && input.bounded[0].axis + (i == 3 ? 1 : 2) != input.sizes.size())
      return false;
  }
  return request.inputs[0].bounded.empty();
}

}  // namespace

Prepared prepare_attention(KernelRequest& request) {
  const std::vector<Operand>& inputs = request.inputs;
  const Operand& y = request.outputs[0];
  const std::size_t rank = y.sizes.size();
  const std::int64_t rows = y.sizes[rank - 2];
  const std::int64_t value_depth = y.sizes.back();
  if (!bounds_only_keys(request) || value_depth > max_value_depth ||
      (rows > few_queries && inputs[1].bounded.empty()))
    return std::nullopt;

  // By the kernel's `Operand`s. Keys and values do not move with the query.
  const bool has_mask = inputs.size() == 4;
  std::vector<Ints> strides(5, Ints(rank, 0));
  Fields matrices;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    strides[i] = broadcast_strides(inputs[i].sizes, inputs[i].strides, rank);
    if (i < 3) matrices.add(Fields(Pointer::input(i), strides[i][rank - 2], strides[i].back()));
  }
  has_mask ? matrices.add(Pointer::input(3)) : matrices.add(std::int64_t{0});
  matrices.add(strides[3].back());
  strides[1][rank - 2] = strides[2][rank - 2] = 0;
  strides[4][rank - 2] = 1;
  strides.push_back(y.strides);
  Ints sizes = y.sizes;
  sizes.back() = 1;
  const Space queries(sizes, strides);

  const Count keys{inputs[1].sizes.end()[-2], BoundedSize::of(inputs[1])};
  const std::int64_t depth = inputs[0].sizes.back();
  const double scale = request.attribute(attr::scale);
  const Fields common(queries, keys, rows, depth, value_depth, scale != 0 ? scale : 1 / std::sqrt(depth),
                      std::int64_t{request.attribute(attr::causal)},
                      std::int64_t{request.attribute(attr::cached)}, request.attribute(attr::window),
                      matrices, Pointer::output(), Pointer::scratch());
  const std::int64_t columns = ceil_div(value_depth, warp_size);
  // The operator has checked that "zeros_for" is one of three names.
  const std::string type =
      fmt::format("Attention<{}, {}, {}, ZerosFor::{}, {}, {}>", y.dtype, inputs[1].dtype,
                  has_mask ? fmt::format("{}", inputs[3].dtype) : "NoMask",
                  request.attribute(attr::zeros_for), columns, queries.type());
  const auto call = [&](std::int64_t parts, std::int64_t partials_to_join) {
    return KernelCall(Gpu::of(request), type, Fields(common, divisor(parts), partials_to_join),
                      blocks_for(queries.count() * parts * warp_size));
  };
  const std::int64_t parts =
      std::min({busy_warps / queries.count(), ceil_div(keys.most, warp_size), max_parts});
  if (parts <= 1) return kernel_of({call(1, 0)});
  const std::int64_t partial_bytes = (2 + columns) * size_of(promote(y.dtype, DType::float32));
  return kernel_of(in_turn({call(parts, 0), call(1, parts)}),
                   queries.count() * parts * warp_size * partial_bytes);
}

}  // namespace engine::cuda
