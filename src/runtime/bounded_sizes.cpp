#include "runtime/bounded_sizes.hpp"

#include "core/device_driver.hpp"
#include "core/fail.hpp"
#include "core/integers.hpp"
#include "core/symbols.hpp"
#include "core/tensor_detail.hpp"
#include "engine/ops/elementwise.hpp"
#include "ir/control_ops.hpp"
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

/// Whether the size stays below a bound, however large the `free` symbols get.
bool has_bound(const Dim& size, const BoundedSizes& free) {
  if (!free.is_bounded(size)) return true;
  if (!size.symbol().empty()) return false;
  const auto [kind, operands] = take_apart(size);
  const auto stays = [&](const Dim& operand) { return has_bound(operand, free); };
  return kind == SizeOperation::min ? std::ranges::any_of(operands, stays)
                                    : std::ranges::all_of(operands, stays);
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

/// For a size that never shrinks.
Tensor by_operators(const Dim& size, const std::map<std::string, Tensor, std::less<>>& symbols) {
  if (size.is_static()) return Tensor::scalar(size.value());
  if (!size.symbol().empty()) return symbols.find(size.symbol())->second;
  const auto [kind, operands] = take_apart(size);
  Tensor result = by_operators(operands[0], symbols);
  for (const Dim& operand : std::span(operands).subspan(1)) {
    const Tensor next = by_operators(operand, symbols);
    result = kind == SizeOperation::sum        ? result + next
             : kind == SizeOperation::product  ? result * next
             : kind == SizeOperation::quotient ? floor_div(result, next)
             : kind == SizeOperation::min      ? minimum(result, next)
                                               : maximum(result, next);
  }
  return result;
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

Strings bounded_measures(const Ir& ir) {
  if (!has_operator(ir, op::dispatch_rows)) return {};
  Strings symbols;
  for_each_node(ir.main, [&](const Node& node) {
    if (node.is(op::measure) && node.outputs.size() == 1) symbols.push_back(late_sizes(ir, node)[0].symbol);
  });
  const BoundedSizes measured({}, symbols, {});
  const auto is_plannable = [&](const TensorType& type) {
    return type.shape.has_rank() && std::ranges::all_of(type.shape, [&](const Dim& size) {
             return !measured.is_bounded(size) || (has_bound(size, measured) && never_shrinks(size));
           });
  };
  bool fits = std::ranges::none_of(ir.types(ir.main.results), [&](const TensorType& type) {
    return measured.is_bounded(type.shape.count());
  });
  for_each_node(ir.main, [&](const Node& node) {
    if (!fits || (node.is(op::measure) && node.outputs.size() == 1)) return;
    const bool keeps_bounds = !op::is_control(node.op->id) || node.op->view ||
                              node.is_any({op::branch, op::while_loop, op::fused, op::uninitialized});
    fits = late_sizes(ir, node).empty() && std::ranges::all_of(ir.types(node.outputs), is_plannable) &&
           (keeps_bounds || measured.symbols_of(ir, node).empty());
  });
  return fits ? symbols : Strings();
}

BoundedSizes::BoundedSizes(Strings given, const Strings& measured, Bindings fixed)
    : symbols_(std::move(given)), given_(symbols_.size()), fixed_(std::move(fixed)) {
  symbols_.insert(symbols_.end(), measured.begin(), measured.end());
  for (const std::string& symbol : symbols_) {
    fixed_.erase(symbol);
    indices_.emplace(symbol, indices_.size());
    sizes_.push_back(make_symbol(symbol));
  }
  formulas_.resize(symbols_.size());
  dependents_.resize(symbols_.size());
}

std::set<std::size_t> BoundedSizes::numbers_of(const std::set<std::string>& symbols) const {
  std::set<std::size_t> numbers;
  for (const std::string& symbol : symbols) {
    if (const auto found = indices_.find(symbol); found != indices_.end()) numbers.insert(found->second);
  }
  return numbers;
}

bool BoundedSizes::is_bounded(const Dim& size) const {
  std::set<std::string> mentioned;
  size.collect_symbols(mentioned);
  return !numbers_of(mentioned).empty();
}

bool BoundedSizes::is_in(const Attributes& attributes) const {
  std::set<std::string> mentioned;
  attributes.collect_symbols(mentioned);
  return !numbers_of(mentioned).empty();
}

std::set<std::size_t> BoundedSizes::symbols_of(const Ir& ir, const Node& node) const {
  if (empty()) return {};
  std::set<std::string> mentioned = symbols_in_attributes({&node, 1});
  const auto note = [&](ValueId value) {
    for (const Dim& size : ir.type(value).shape) size.collect_symbols(mentioned);
  };
  for_each_use(node, note);
  std::ranges::for_each(node.outputs, note);
  return numbers_of(mentioned);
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
  const auto has_fixed_rows = [&](const Shape& shape) {
    return !shape.empty() && is_bounded(shape[0]) &&
           !is_bounded(Shape(shape.begin() + 1, shape.end()).count());
  };
  switch (view.op->id) {
    case op::transpose:
    case op::prefix:
    case op::barrier: return true;
    case op::reshape: return landmarks(from) == landmarks(to) || (has_fixed_rows(from) && has_fixed_rows(to));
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
  if (!never_shrinks(size)) fail("the size '{}' has no bound", size);
  const auto [entry, is_new] = indices_.emplace(to_string(size), formulas_.size());
  if (!is_new) return entry->second;
  sizes_.push_back(size);
  formulas_.push_back(formula_for(size, symbols_));
  for (const std::size_t symbol : symbols_of(entry->second)) dependents_[symbol].push_back(entry->second);
  return entry->second;
}

std::set<std::size_t> BoundedSizes::symbols_of(std::size_t index) const {
  std::set<std::string> mentioned;
  sizes_[index].collect_symbols(mentioned);
  return numbers_of(mentioned);
}

Tensor BoundedSizes::computed(std::size_t index, const Tensors& values) const {
  std::map<std::string, Tensor, std::less<>> named;
  for (const std::size_t symbol : symbols_of(index)) named.emplace(symbols_[symbol], values[named.size()]);
  return by_operators(sizes_[index], named);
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
  std::ranges::copy(values, sizes.begin());
  for (std::size_t i = 0; i < given_; ++i) set(i, values[i], sizes);
}

void BoundedSizes::set(std::size_t symbol, std::int64_t value, std::vector<std::int64_t>& sizes) const {
  if (value < 0) fail("a size that is computed from data cannot be negative, got {}", value);
  sizes[symbol] = value;
  for (const std::size_t i : dependents_[symbol]) sizes[i] = formulas_[i](sizes.data());
}

Kernel BoundedSizes::kernel_for(const Ir& ir, const Node& node, std::vector<Operand> inputs,
                                std::vector<Operand> outputs, Device device,
                                const ExecutionOptions& options) {
  if (node.is(op::sizes_as_tensor)) {
    std::vector<SizeFormula> formulas;
    for (const Dim& size : node.attributes.get(attr::sizes))
      formulas.push_back(formula_for(size.substitute(fixed_), symbols_));
    return {[formulas](const KernelArgs& args) {
      std::ranges::transform(formulas, args.output<std::int64_t>(),
                             [&](const SizeFormula& formula) { return formula(args.sizes); });
    }};
  }
  std::map<std::string, std::size_t> symbols;
  for (const std::size_t number : symbols_of(ir, node)) symbols.emplace(symbols_[number], number);
  return {[=, op = node.op, attributes = node.attributes.substitute(fixed_)](const KernelArgs& args) {
    const auto view = [&](Operand operand, void* data) {
      for (const auto& [axis, size_index] : operand.bounded) operand.sizes[axis] = args.sizes[size_index];
      return Tensor::wrap(data, operand.dtype, operand.sizes, operand.strides, nullptr, device);
    };
    Tensors arguments;
    for (const Operand& input : inputs) arguments.push_back(view(input, args.inputs[arguments.size()]));
    Bindings values;
    for (const auto& [symbol, number] : symbols) values.emplace(symbol, args.sizes[number]);
    if (!device.is_cpu()) args.stream->wait();  // an eager call has a stream of its own
    const EagerScope scope(options);
    const Tensors results = detail::evaluate(*op, arguments, attributes.substitute(values));
    for (std::size_t i = 0; i < results.size(); ++i) view(outputs[i], args.outputs[i]).copy_from(results[i]);
  }};
}

}  // namespace engine::detail
