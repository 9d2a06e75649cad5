#include "core/fail.hpp"
#include "trace/function_access.hpp"

namespace engine {
namespace detail {
namespace {

void flatten_into(Flattened& flattened, const Values& values) {
  for (const Value& value : values) {
    if (value.is_tensor() || value.is_function()) {
      flattened.leaves.push_back(value);
      flattened.structure += value.is_tensor() ? 't' : 'f';
    } else {
      flattened.structure += '(';
      flatten_into(flattened, value.items());
      flattened.structure += ')';
    }
  }
}

[[noreturn]] void reject(const Value& value, std::string_view expected) {
  fail<TypeError>("expected {}, got {}", expected, describe_structure(flatten_value(value).structure));
}

}  // namespace

const std::function<Value(const Values&)>& host_code(const Function& function) {
  const FunctionImpl& impl = FunctionAccess::impl(function);
  if (!impl.body) fail<RuntimeError>("a traced function value is used outside the trace that made it");
  return impl.body;
}

void require_arity(std::size_t expected, std::size_t given) {
  if (expected != given) fail<TypeError>("expected {} arguments or items, got {}", expected, given);
}

Flattened flatten(const Values& values) {
  Flattened flattened;
  flatten_into(flattened, values);
  return flattened;
}

Values unflatten(const Flattened& flattened) {
  std::vector<Values> open(1);
  auto leaf = flattened.leaves.begin();
  for (const char token : flattened.structure) {
    if (token == '(') {
      open.emplace_back();
    } else if (token == ')') {
      const Value tuple = open.back();
      open.pop_back();
      open.back().push_back(tuple);
    } else {
      open.back().push_back(*leaf++);
    }
  }
  return open[0];
}

Tensors tensors_in(const Value& value) { return Value(flatten_value(value).leaves).as<Tensors>(); }

Value with_tensors(const Value& like, std::span<const Tensor> tensors) {
  return unflatten({{tensors.begin(), tensors.end()}, flatten_value(like).structure})[0];
}

Value map_tensors(const Value& value, const std::function<Tensor(const Tensor&)>& change) {
  Flattened flattened = flatten_value(value);
  for (Value& leaf : flattened.leaves) {
    if (leaf.is_tensor() && leaf.tensor().defined()) leaf = change(leaf);
  }
  return unflatten(flattened)[0];
}

std::string describe_structure(std::string_view structure) {
  std::string text;
  for (const char token : structure) {
    if (token != ')' && !text.empty() && text.back() != '(') text += ", ";
    text += token == 't' ? "tensor" : token == 'f' ? "function" : token == '(' ? "(" : ")";
  }
  return text;
}

}  // namespace detail

Function Function::variadic(std::function<Value(const Values&)> body, std::string name) {
  return detail::FunctionAccess::make({std::move(body), std::move(name)});
}

const Tensor& Value::tensor() const {
  if (!is_tensor()) detail::reject(*this, "a tensor");
  return std::get<Tensor>(content_);
}

const Function& Value::function() const {
  if (!is_function()) detail::reject(*this, "a function");
  return std::get<Function>(content_);
}

const Values& Value::items() const {
  if (is_tensor() || is_function()) detail::reject(*this, "a tuple");
  return std::get<Values>(content_);
}

const Value& Value::operator[](std::size_t i) const {
  if (i >= items().size()) detail::fail<IndexError>("item {} of a tuple of {}", i, items().size());
  return items()[i];
}

}  // namespace engine
