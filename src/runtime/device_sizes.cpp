#include "runtime/device_sizes.hpp"

#include "core/fail.hpp"
#include "kernel/selection.hpp"

namespace engine::detail {

std::vector<std::size_t> pass_sizes_as_inputs(KernelRequest& request) {
  std::vector<std::size_t> sizes;
  if (request.device.is_cpu()) return sizes;
  for (auto* operands : {&request.inputs, &request.outputs}) {
    for (Operand& operand : *operands) {
      for (auto& [axis, index] : operand.bounded) {
        const std::size_t position = std::ranges::find(sizes, index) - sizes.begin();
        if (position == sizes.size()) sizes.push_back(index);
        index = request.inputs.size() + position;
      }
    }
  }
  return sizes;
}

void DeviceSizes::tell_host(const std::set<std::size_t>& symbols, const std::string& origin) {
  for (const std::size_t symbol : symbols) {
    if (measured_.contains(symbol)) builder_.measure(builder_.moved(measured_[symbol], {}), symbol, origin);
  }
}

Placed DeviceSizes::get(std::size_t index) {
  return builder_.shared(fmt::format("size {}", index), [&] {
    const BoundedSizes& bounded = builder_.bounded_sizes();
    PlacedValues symbols;
    for (const std::size_t symbol : bounded.symbols_of(index)) symbols.push_back(value_of(symbol));
    const auto compute = [&](const Tensors& values) { return Tensors{bounded.computed(index, values)}; };
    return builder_.moved(plan_(compute, symbols)[0], builder_.device());
  });
}

Placed DeviceSizes::value_of(std::size_t symbol) {
  if (measured_.contains(symbol)) return measured_[symbol];
  Placed value = builder_.temporary({DType::int64, {}}, {}, {});
  builder_.kernel({[symbol](const KernelArgs& args) { *args.output<std::int64_t>() = args.sizes[symbol]; }},
                  {}, {}, {value}, {0, std::string(reference_backend), "the length of a state", "measure"});
  return value;
}

}  // namespace engine::detail
