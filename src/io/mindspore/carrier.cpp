#include "io/mindspore/carrier.hpp"

#include <algorithm>

#include "core/tensor_detail.hpp"
#include "engine/graph/control.hpp"
#include "engine/ops/movement.hpp"

namespace engine::detail::mindir {
namespace {

/// The type of a tensor, or of the one that can stand for a number.
std::optional<TensorType> slot_type(const Item& item) {
  if (const auto* tensor = item.get_if<Tensor>()) return tensor->type();
  if (!item.is_number()) return std::nullopt;
  return TensorType{item.is<bool>() ? DType::boolean : item.is<Dim>() ? DType::int64 : DType::float32, {}};
}

template <class T>
bool both_equal(const Item& a, const Item& b) {
  return a.is<T>() && b.is<T>() && *a.get_if<T>() == *b.get_if<T>();
}

bool have_one_form(const Item& a, const Item& b) {
  if (slot_type(a) && slot_type(b)) return slot_type(a)->dtype == slot_type(b)->dtype;
  if (a.index() != b.index()) return false;
  if (const auto* closure = a.get_if<Closure>()) {
    const Closure& other = *b.get_if<Closure>();
    if (closure->function != other.function || closure->is_due != other.is_due) return false;
  }
  if (a.parts() != nullptr) return a.parts()->items().size() == b.parts()->items().size();
  return a.is<None>() || a.is<Token>() || a.is<Opaque>() || both_equal<std::string_view>(a, b) ||
         both_equal<DType>(a, b);
}

template <class Forms>
auto find_form(Forms& forms, const Item& item) {
  return std::ranges::find_if(forms, [&](const auto& form) { return have_one_form(form.example, item); });
}

Tensor placeholder(const TensorType& type) {
  const Tensor zero = cast_on_cpu(Tensor::scalar(0), type.dtype);
  return type.shape.empty() ? zero : broadcast_to(zero, type.shape);
}

}  // namespace

bool Carrier::admit(Forms& forms, const Item& item) {
  if (item.is<Never>()) return false;
  bool has_changed = false;
  if (const auto* choice = item.get_if<Choice>()) {
    for (const Item& option : choice->options.items()) has_changed |= admit(forms, option);
    return has_changed;
  }
  auto form = find_form(forms, item);
  if (form == forms.end()) {
    if (forms.size() == max_layers) fail("a value takes more than {} forms", max_layers);
    form = forms.insert(forms.end(), Form{item});
    has_changed = true;
  }
  if (const Tuple* parts = item.parts()) {
    form->parts.resize(parts->items().size());
    for (std::size_t i = 0; i < form->parts.size(); ++i)
      has_changed |= admit(form->parts[i], parts->items()[i]);
  } else if (!form->slot && !stays_fixed(form->example, item)) {
    form->slot = slot_type(form->example);
    for (Dim& size : form->slot->shape) size = exists_outside(size) ? size : 0;
    has_changed = true;
  }
  return has_changed;
}

/// The recorder numbers the symbols that it invents.
bool Carrier::exists_outside(const Dim& size) const {
  std::set<std::string> symbols;
  size.collect_symbols(symbols);
  return std::ranges::none_of(symbols, [&](const std::string& symbol) {
    return symbol[0] == '_' && std::stoi(symbol.substr(1)) > last_symbol_;
  });
}

bool Carrier::stays_fixed(const Item& example, const Item& item) const {
  if (item.is<Tensor>() && example.is<Tensor>()) {
    const ValueId value = recorder_->id_of(item.tensor());
    return value == recorder_->id_of(example.tensor()) &&
           (!item.tensor().is_traced() || value < first_value_);
  }
  if (both_equal<Dim>(example, item)) return exists_outside(item.dim());
  return both_equal<bool>(example, item) || both_equal<double>(example, item) || !slot_type(item);
}

Tensors Carrier::pack(const Item& item) const {
  Tensors packed;
  pack(root_, item, packed);
  return packed;
}

void Carrier::pack(const Forms& forms, const Item& item, Tensors& packed) const {
  if (const auto* choice = item.get_if<Choice>()) {
    const Tensors chosen = branch(choice->selector, choice->options.items().size(), [&](std::size_t arm) {
      Tensors option;
      pack(forms, choice->options.items()[arm], option);
      return option;
    });
    packed.insert(packed.end(), chosen.begin(), chosen.end());
    return;
  }
  const auto taken = find_form(forms, item);
  if (forms.size() > 1)
    packed.push_back(
        Tensor::scalar(static_cast<std::int32_t>(taken != forms.end() ? taken - forms.begin() : 0)));
  for (auto form = forms.begin(); form != forms.end(); ++form) {
    if (form->slot) packed.push_back(form == taken ? item.tensor() : placeholder(*form->slot));
    for (std::size_t i = 0; i < form->parts.size(); ++i)
      pack(form->parts[i], form == taken ? item.parts()->items()[i] : Never(), packed);
  }
}

Item Carrier::unpack(const Tensors& tensors) const {
  const Tensor* next = tensors.data();
  return unpack(root_, next);
}

Item Carrier::unpack(const Forms& forms, const Tensor*& next) {
  const Tensor tag = forms.size() > 1 ? *next++ : Tensor();
  Items options;
  for (const Form& form : forms) {
    Item& option = options.emplace_back(form.slot ? Item(*next++) : form.example);
    Items parts;
    for (const Forms& part : form.parts) parts.push_back(unpack(part, next));
    if (option.parts() != nullptr) option = option.with_parts(parts);
  }
  if (options.empty()) return Never();
  return options.size() == 1 ? options[0] : Choice{tag, options};
}

}  // namespace engine::detail::mindir
