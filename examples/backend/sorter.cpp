// A backend outside the library. It takes one case of one operator, and leaves all else to the others.
#include <algorithm>
#include <engine/graph/backend.hpp>
#include <engine/graph/op.hpp>
#include <numeric>

using namespace engine;

namespace {

std::optional<Kernel> prepare(KernelRequest& request) {
  if (request.op().name != "top_indices" || request.attribute<bool>("largest")) return std::nullopt;
  Operand& keys = request.inputs[0];
  if (keys.dtype != DType::uint8 || keys.sizes.size() != 1 || request.outputs[0].sizes != keys.sizes)
    return std::nullopt;
  keys.require_contiguous();

  // All the positions, in ascending order, as `argsort` asks: a counting sort.
  return Kernel{[count = keys.count()](const KernelArgs& args) {
    const std::span bytes(args.input<std::uint8_t>(0), count);
    std::array<std::int64_t, 256> starts{};
    for (const std::uint8_t byte : bytes) ++starts[byte];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::int64_t{0});
    for (std::int64_t i = 0; i < count; ++i) args.output<std::int64_t>()[starts[bytes[i]]++] = i;
  }};
}

}  // namespace

Backend sorter_backend() {
  return {.name = "sorter", .description = "sorts bytes", .priority = 200, .prepare = prepare};
}
