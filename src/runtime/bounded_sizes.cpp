#include "runtime/bounded_sizes.hpp"

#include "core/fail.hpp"
#include "core/integers.hpp"
#include "core/symbols.hpp"
#include "core/tensor_detail.hpp"
#include "trace/eager.hpp"

namespace engine::detail {
namespace {

using SizeOperation = DimOperation::Kind;

bool never_shrinks(const Dim& size) {
  if (size.is_static() || !size.symbol().empty()) return true;
  const auto [kind, operands] = take_apart(size);
  return kind != SizeOperation::broadcast && std::ranges::all_of(operands, never_shrinks) &&
         (kind != SizeOperation::product || std::ranges::all_of(operands, &Dim::is_nonnegative)) &&
         (kind != SizeOperation::quotient || (operands[1].is_static() && operands[1].value() > 0));
}

std::int64_t combined(SizeOperation kind, std::int64_t a, std::int64_t b) {
  switch (kind) {
    case SizeOperation::sum: return checked_add(a, b);
    case SizeOperation::product: return checked_multiply(a, b);
    case SizeOperation::quotient: return (Dim(a) / b).value();
    case SizeOperation::min: return std::min(a, b);
    case SizeOperation::max: return std::max(a, b);
    default: return broadcast(Dim(a), b).value();
  }
}

}  // namespace

SizeFormula formula_for(const Dim& size, const Strings& symbols) {
  if (const auto found = std::ranges::find(symbols, size.symbol()); found != symbols.end())
    return [i = found - symbols.begin()](const std::int64_t* values) { return values[i]; };
  if (size.is_static() || !size.symbol().empty())
    return [number = size.value()](const std::int64_t*) { return number; };
  const DimOperation operation = take_apart(size);
  std::vector<SizeFormula> parts;
  for (const Dim& operand : operation.operands) parts.push_back(formula_for(operand, symbols));
  return [parts, kind = operation.kind](const std::int64_t* values) {
    std::int64_t result = parts[0](values);
    for (const SizeFormula& part : std::span(parts).subspan(1)) result = combined(kind, result, part(values));
    return result;
  };
}

BoundedSizes::BoundedSizes(Strings symbols, Bindings fixed)
    : symbols_(std::move(symbols)), fixed_(std::move(fixed)) {
  for (const std::string& symbol : symbols_) fixed_.erase(symbol);
  for (const std::string& symbol : symbols_) index_of(make_symbol(symbol));
}

bool BoundedSizes::is_bounded(const Dim& size) const {
  std::set<std::string> mentioned;
  size.collect_symbols(mentioned);
  return std::ranges::find_first_of(mentioned, symbols_) != mentioned.end();
}

bool BoundedSizes::concerns(const Ir& ir, const Node& node) const {
  if (empty()) return false;
  std::set<std::string> mentioned = symbols_in_attributes({&node, 1});
  const auto note = [&](ValueId value) {
    for (const Dim& size : ir.type(value).shape) size.collect_symbols(mentioned);
  };
  for_each_use(node, note);
  std::ranges::for_each(node.outputs, note);
  return std::ranges::find_first_of(mentioned, symbols_) != mentioned.end();
}

bool BoundedSizes::keeps_view(const Ir& ir, const Node& view) const {
  const Shape from = ir.type(view.inputs[0]).shape.substitute(fixed_);
  const Shape to = ir.type(view.outputs[0]).shape.substitute(fixed_);
  // Each bounded size, and how many positions the axes before it have.
  const auto landmarks = [&](const Shape& shape) {
    Shape all;
    for (const Dim* size = shape.begin(); size != shape.end(); ++size) {
      if (!is_bounded(*size)) continue;
      all.push_back(*size);
      all.push_back(Shape(shape.begin(), size).count());
    }
    return all;
  };
  switch (view.op->id) {
    case op::transpose:
    case op::prefix:
    case op::barrier: return true;
    case op::reshape: return landmarks(from) == landmarks(to);
    case op::broadcast_to:
      return std::equal(from.begin(), from.end(), to.end() - from.size(),
                        [](const Dim& a, const Dim& b) { return a == b || a == 1; });
    case op::slice:
      return !is_bounded(from[from.axis(view.attributes.get(attr::axis))]) &&
             !is_bounded(view.attributes.get(attr::start)) && !is_bounded(view.attributes.get(attr::stop));
    default: return false;
  }
}

std::size_t BoundedSizes::index_of(const Dim& given) {
  const Dim size = given.substitute(fixed_);
  if (const auto found = std::ranges::find(sizes_, size); found != sizes_.end())
    return found - sizes_.begin();
  if (!never_shrinks(size)) fail("the size '{}' has no bound", size);
  formulas_.push_back(formula_for(size, symbols_));
  sizes_.push_back(size);
  return sizes_.size() - 1;
}

std::vector<BoundedAxis> BoundedSizes::axes_of(const Shape& shape) {
  std::vector<BoundedAxis> axes;
  for (std::size_t axis = 0; !empty() && axis < shape.size(); ++axis) {
    if (is_bounded(shape[axis])) axes.push_back({axis, index_of(shape[axis])});
  }
  return axes;
}

void BoundedSizes::evaluate(std::span<const std::int64_t> values, std::vector<std::int64_t>& sizes) const {
  sizes.resize(formulas_.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = formulas_[i](values.data());
}

Kernel BoundedSizes::kernel_for(const Node& node, std::vector<Operand> inputs, std::vector<Operand> outputs,
                                const ExecutionOptions& options) {
  if (node.is(op::sizes_as_tensor)) {
    std::vector<std::size_t> indices;
    for (const Dim& size : node.attributes.get(attr::sizes)) indices.push_back(index_of(size));
    return {[indices](const KernelArgs& args) {
      std::ranges::transform(indices, args.output<std::int64_t>(),
                             [&](std::size_t i) { return args.sizes[i]; });
    }};
  }
  return {[=, op = node.op, attributes = node.attributes.substitute(fixed_),
           symbols = symbols_](const KernelArgs& args) {
    const auto view = [&](Operand operand, void* data) {
      for (const auto& [axis, size_index] : operand.bounded) operand.sizes[axis] = args.sizes[size_index];
      return Tensor::wrap(data, operand.dtype, operand.sizes, operand.strides);
    };
    Tensors arguments;
    for (const Operand& input : inputs) arguments.push_back(view(input, args.inputs[arguments.size()]));
    Bindings values;
    for (const std::string& symbol : symbols) values.emplace(symbol, args.sizes[values.size()]);
    const EagerScope scope(options);
    const Tensors results = detail::evaluate(*op, arguments, attributes.substitute(values));
    for (std::size_t i = 0; i < results.size(); ++i) view(outputs[i], args.outputs[i]).copy_from(results[i]);
  }};
}

}  // namespace engine::detail
