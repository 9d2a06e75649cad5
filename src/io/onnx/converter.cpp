#include "io/onnx/converter.hpp"

#include "core/scope_exit.hpp"
#include "core/symbols.hpp"
#include "io/onnx/importer.hpp"
#include "ir/control_ops.hpp"

namespace engine::detail::onnx {

std::string converter_name(const NodeProto& node) {
  return is_default_domain(node.domain) ? std::string(node.op_type)
                                        : fmt::format("{}.{}", node.domain, node.op_type);
}

Call::Call(Importer& importer, const NodeProto& node, Items inputs)
    : importer_(importer), node_(node), inputs_(std::move(inputs)) {
  const auto& of_caller = importer.frames_.back().attributes;
  for (const AttributeProto& given : node.attributes) {
    if (given.reference.empty()) {
      attributes_[given.name] = &given;
    } else if (of_caller.contains(given.reference)) {
      attributes_[given.name] = of_caller.at(given.reference);
    }
  }
}

std::int64_t Call::opset() const { return importer_.frames_.back().opset; }

const Item& Call::item(std::size_t i) const {
  if (!has_input(i)) fail<FileError>("its input {} is missing", i);
  return inputs_[i];
}

const Sequence& Call::sequence(std::size_t i) const {
  const std::optional<Sequence>& found = item(i).sequence;
  if (!found) fail<FileError>("its input {} is not a sequence", i);
  return *found;
}

Tensors Call::inputs() const {
  Tensors all;
  while (all.empty() || all.size() < inputs_.size()) all.push_back((*this)[all.size()]);
  return all;
}

Tensor Call::known(std::size_t i) const { return importer_.folder_.value((*this)[i]); }

Tensor Call::constant(std::size_t i) const {
  Tensor value = known(i);
  return value.defined() ? value : importer_.pin(node_.inputs[i], (*this)[i]);
}

Shape Call::elements(std::size_t i) const {
  const Tensor& input = (*this)[i];
  if (!input.shape().is_static()) return integers(i);
  if (const std::optional<Shape> found = importer_.folder_.elements(input)) return *found;
  if (const Tensor value = known(i); value.defined()) return Ints(value.to_vector<std::int64_t>());
  if (input.count() > ShapeFolder::max_elements)
    unsupported("a list of {} sizes that depend on data", input.count());
  return Shape(input.count(), unknown_element());
}

Shape Call::sizes(std::size_t i) const {
  Shape all = elements(i);
  Ints open;
  for (std::int64_t at = 0; at < std::ssize(all); ++at) {
    if (all[at] == unknown_element()) open.push_back(at);
  }
  if (open.empty()) return all;
  const Tensor positions = Tensor::from(std::span<const std::int64_t>(open), {open.size()});
  const Shape found = tensor_as_sizes(gather(flatten(cast((*this)[i], DType::int64)), positions));
  for (std::size_t k = 0; k < open.size(); ++k) all[open[k]] = found[k];
  return all;
}

Dim Call::size(std::size_t i) const {
  const Shape all = sizes(i);
  if (all.size() != 1) fail("its input {} must have one element, got {}", i, (*this)[i].type());
  return all[0];
}

std::optional<Ints> Call::list(std::size_t i, std::string_view name) {
  if (has_input(i)) return integers(i);
  const AttributeProto* found = attribute(name);
  return found ? std::optional<Ints>(found->integers) : std::nullopt;
}

Condition Call::condition(std::size_t i) const {
  const Tensor& input = (*this)[i];
  check_condition_type(input.type());
  const std::optional<Shape> found = importer_.folder_.elements(input);
  return found && (*found)[0] != unknown_element() ? Condition((*found)[0]) : Condition(input);
}

Cases& Call::cases() const { return importer_.cases_; }

bool Call::assume_zero(const Dim& size) const {
  if (!late_symbols(size).empty()) return false;
  if (size != 0) importer_.assumed_zero_.emplace(to_string(size), size);
  return true;
}

std::set<std::string> Call::late_symbols(const Dim& size) const {
  std::set<std::string> symbols;
  size.collect_symbols(symbols);
  std::erase_if(symbols, [&](const std::string& symbol) {
    return !has_symbol_after(make_symbol(symbol), importer_.input_symbols_);
  });
  return symbols;
}

const AttributeProto* Call::attribute(std::string_view name) {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) return nullptr;
  if (consumed_.insert(found->first).second) check_attribute(node_.op_type, name, *found->second);
  return found->second;
}

const AttributeProto& Call::required(std::string_view name) {
  const AttributeProto* found = attribute(name);
  if (found == nullptr) fail<FileError>("its attribute '{}' is missing", name);
  return *found;
}

std::int64_t Call::integer(std::string_view name, std::int64_t otherwise) {
  return attribute(name) ? required(name).integer : otherwise;
}

double Call::real(std::string_view name, double otherwise) {
  return attribute(name) ? required(name).real : otherwise;
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string_view given =
      attribute(name) && !required(name).text.empty() ? required(name).text : *choices.begin();
  if (std::ranges::count(choices, given) == 0) unsupported("the {} '{}'", name, given);
  return given;
}

Ints Call::integers(std::string_view name, const Ints& otherwise) {
  return attribute(name) ? Ints(required(name).integers) : otherwise;
}

Tensor Call::reals(std::string_view name) {
  const AttributeProto* found = attribute(name);
  return found ? as_vector(found->reals) : Tensor();
}

void Call::refuse_inputs(std::size_t first, std::size_t end) const {
  for (std::size_t i = first; i < std::min(end, inputs_.size()); ++i) {
    if (has_input(i)) unsupported("its input {}, '{}',", i, input_name(i));
  }
}

DType Call::dtype(std::string_view name, DType otherwise) {
  const std::int64_t code = integer(name, 0);
  return code == 0 ? otherwise : dtype_from_code(code);
}

Item Call::tensor(std::string_view name) {
  const AttributeProto& found = required(name);
  return found.sparse_tensor.empty() ? importer_.model_.decoded(found.tensor)
                                     : importer_.densified(found.sparse_tensor);
}

const GraphProto& Call::graph(std::string_view name) {
  const std::vector<GraphProto>& graphs = required(name).graphs;
  if (graphs.size() != 1) fail<FileError>("its attribute '{}' is not a graph", name);
  return graphs[0];
}

Items Call::run(const GraphProto& subgraph, const Items& arguments) const {
  return importer_.convert_subgraph(subgraph, arguments);
}

Items Call::convert_as(std::string_view op_type, Items inputs) {
  std::swap(inputs_, inputs);
  const ScopeExit restore([&] { std::swap(inputs_, inputs); });
  return converters().at(op_type)(*this).items;
}

void Call::freeze(std::size_t i) const {
  if (has_input(i)) importer_.freeze((*this)[i]);
}

void Call::note_changed_meaning(std::string_view what) const {
  if (importer_.options_.refuse_changed_meanings)
    fail<UnsupportedError>("releases of ONNX differ on {}", what);
}

void Call::require_all_attributes_consumed() const {
  for (const auto& [name, given] : attributes_) {
    if (!consumed_.contains(name)) unsupported("its attribute '{}'", name);
  }
}

}  // namespace engine::detail::onnx
