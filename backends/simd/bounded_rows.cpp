#include "simd/bounded_rows.hpp"

#include <cstring>

#include "core/strides.hpp"
#include "ops/gathering.hpp"
#include "ops/layout.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

std::optional<BoundedRows> BoundedRows::of_all(const KernelRequest& request, std::size_t first_input) {
  const std::optional<BoundedRows> rows = along(request.outputs[0], 0);
  const auto follows = [&](const Operand& each) {
    const bool lacks_axis = each.sizes.size() < request.outputs[0].sizes.size();
    return each.bounded.empty() ? lacks_axis || each.sizes[0] == 1 : !lacks_axis && along(each, 0) == rows;
  };
  const bool fits = std::ranges::all_of(std::span(request.inputs).subspan(first_input), follows) &&
                    std::ranges::all_of(request.outputs, follows);
  return fits ? rows : std::nullopt;
}

std::optional<Kernel> prepare_routing(KernelRequest& request) {
  const bool collects = request.op().id == op::collect_rows;
  const Operand& whole = collects ? request.outputs[0] : request.inputs[1];
  if (!whole.bounded.empty() || !request.inputs[0].bounded.empty()) return std::nullopt;
  std::vector<std::pair<BoundedRows, Index>> parts;
  for (const Operand& part : collects ? std::span(request.inputs).subspan(1) : std::span(request.outputs)) {
    const std::optional<BoundedRows> rows =
        part.bounded.empty() ? BoundedRows() : BoundedRows::along(part, 0);
    if (!rows) return std::nullopt;
    parts.emplace_back(*rows, part.sizes[0]);
  }
  for (Operand& input : request.inputs) input.require_contiguous();
  const Index rows = whole.sizes[0];
  const Index bytes = whole.count() / rows * size_of(whole.dtype);
  const SliceMover add = collects ? slice_adder(whole.dtype) : nullptr;
  return Kernel{[=, length = request.inputs[0].sizes[1]](const KernelArgs& args) {
    if (collects) std::memset(args.outputs[0], 0, rows * bytes);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      auto* part = static_cast<std::byte*>(collects ? args.inputs[1 + i] : args.outputs[i]);
      for (const Index entry :
           std::span(args.input<Index>(0) + i * length, parts[i].first(args, parts[i].second))) {
        const Index row = checked_index(entry, rows);
        if (collects) {
          add(args.output<std::byte>(), {&row, 1}, bytes, part, bytes);
        } else {
          std::memcpy(part, args.input<std::byte>(1) + row * bytes, bytes);
        }
        part += bytes;
      }
    }
  }};
}

/// Over all rows, as for a bias's gradient, or within each.
std::optional<Kernel> prepare_bounded_sum(KernelRequest& request) {
  Operand& input = request.inputs[0];
  const std::optional<BoundedRows> rows = BoundedRows::along(input, 0);
  const Ints axes = sorted_axes(input.sizes, request.attribute(attr::axes));
  const Index results = request.outputs[0].count();
  const Index length = input.count() / results;
  const bool is_over_rows = axes.back() + 1 == std::ssize(axes);
  if (!rows || (!is_over_rows && axes[0] + axes.size() != input.sizes.size())) return std::nullopt;
  input.require_contiguous();
  return Kernel{[=, kernels = &microkernels()](const KernelArgs& args) {
    const float* in = args.input<float>(0);
    float* out = args.output<float>();
    if (!is_over_rows)
      return kernels->reduce_rows(Combine::sum, in, (*rows)(args, results), length, length, 1, out);
    const Index terms = (*rows)(args, length);
    terms > 0 ? kernels->reduce(Combine::sum, in, terms, results, results, 1, out)
              : void(std::fill_n(out, results, 0.0F));
  }};
}

}  // namespace engine::simd
