#include "io/mindspore/item.hpp"

#include <array>
#include <map>

#include "engine/ops/creation.hpp"
#include "engine/ops/movement.hpp"
#include "io/mindspore/codes.hpp"

namespace engine::detail::mindir {
namespace {

constexpr std::size_t max_tuple_items = 100'000;
constexpr std::size_t max_tuple_depth = 256;

[[noreturn]] void fail_to_convert(const Item& item, std::string_view expected) {
  constexpr std::array<std::string_view, std::variant_size_v<Item::variant>> kinds{
      "None",
      "a token",
      "a Python object",
      "no value",
      "a bool",
      "an integer",
      "a float",
      "a string",
      "a dtype",
      "a tensor",
      "a tuple",
      "a function",
      "a value whose kind depends on data"};
  const auto* tensor = item.get_if<Tensor>();
  unsupported(
      "{} in place of {}",
      tensor != nullptr && tensor->is_traced() ? "a value that is computed from data" : kinds[item.index()],
      expected);
}

const Tensor* constant_in(const Item& item) {
  const auto* tensor = item.get_if<Tensor>();
  return tensor != nullptr && !tensor->is_traced() ? tensor : nullptr;
}

}  // namespace

Tuple::Tuple(Items items) : items_(std::make_shared<const Items>(std::move(items))) {
  for (const Item& item : *items_) {
    const Tuple* inner = item.parts();
    total_ += inner != nullptr ? inner->total_ : 1;
    if (inner != nullptr) depth_ = std::max(depth_, inner->depth_ + 1);
  }
  if (total_ > max_tuple_items || depth_ > max_tuple_depth)
    fail("a tuple has more than {} items or {} levels", max_tuple_items, max_tuple_depth);
}

Tuple tuple_of(const Tensors& tensors) { return Items(tensors.begin(), tensors.end()); }
Tuple tuple_of(const Shape& dims) { return Items(dims.begin(), dims.end()); }

const Tuple* Item::parts() const {
  if (const auto* closure = get_if<Closure>()) return &closure->bound;
  if (const auto* choice = get_if<Choice>()) return &choice->options;
  return get_if<Tuple>();
}

Item Item::with_parts(const Tuple& parts) const {
  if (const auto* closure = get_if<Closure>()) return Closure{closure->function, parts, closure->is_due};
  if (const auto* choice = get_if<Choice>()) return Choice{choice->selector, parts};
  return parts;
}

Tensor Item::tensor() const {
  if (const auto* tensor = get_if<Tensor>()) return *tensor;
  if (const auto* flag = get_if<bool>()) return Tensor::scalar(*flag);
  if (const auto* number = get_if<double>()) return Tensor::scalar(static_cast<float>(*number));
  if (const auto* size = get_if<Dim>())
    return size->is_static() ? Tensor::scalar(size->value()) : reshape(sizes_as_tensor({*size}), {});
  fail_to_convert(*this, "a tensor");
}

const Items& Item::items() const {
  if (const auto* tuple = get_if<Tuple>()) return tuple->items();
  fail_to_convert(*this, "a tuple");
}

Dim Item::dim() const {
  const Shape all = dims();
  if (all.size() != 1) fail_to_convert(*this, "an integer");
  return all[0];
}

Shape Item::dims() const {
  if (is<None>()) return {};
  if (const auto* size = get_if<Dim>()) return {*size};
  if (const auto* flag = get_if<bool>()) return {Dim(*flag)};
  if (const Tensor* constant = constant_in(*this); constant != nullptr && !is_floating(constant->dtype()))
    return Ints(constant->to_vector<std::int64_t>());
  if (!is<Tuple>()) fail_to_convert(*this, "a size, axis or count");
  Shape all;
  for (const Item& item : items()) {
    for (const Dim& size : item.dims()) all.push_back(size);
  }
  return all;
}

std::int64_t Item::integer() const { return Item(dim()).integers()[0]; }

Ints Item::integers() const {
  const Shape all = dims();
  if (!all.is_static()) unsupported("the symbolic {} in place of a fixed number", all);
  return all.sizes();
}

double Item::real() const {
  if (const auto* number = get_if<double>()) return *number;
  if (const Tensor* constant = constant_in(*this)) return constant->item<double>();
  return static_cast<double>(integer());
}

std::string_view Item::text() const {
  if (const auto* text = get_if<std::string_view>()) return *text;
  fail_to_convert(*this, "a string");
}

DType Item::dtype() const {
  if (const auto* dtype = get_if<DType>()) return *dtype;
  const auto found = std::ranges::find(dtype_codes, integer(), &DTypeCodes::operand);
  if (found == std::end(dtype_codes)) unsupported("the dtype number {}", integer());
  return found->dtype;
}

}  // namespace engine::detail::mindir
