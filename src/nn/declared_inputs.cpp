#include "core/fail.hpp"
#include "nn/cell_state.hpp"
#include "trace/function_access.hpp"
#include "trace/mode.hpp"

namespace engine {
namespace detail {
namespace {

const char* kind_of(const nn::InputSpec& declared) {
  return declared.tensor() ? "a tensor" : declared.items() ? "a tuple" : "a number";
}

void check_tensor(const TensorType& declared, const TensorType& given) {
  const auto reject = [&](const std::string& why) { fail("expected {}, got {}; {}", declared, given, why); };
  const bool is_cast = mode().precision != nullptr && is_floating(declared.dtype) && is_floating(given.dtype);
  if (declared.dtype != given.dtype && !is_cast) reject("the dtype differs");
  if (given.shape.empty() || !declared.shape.has_rank()) return;
  if (declared.shape.size() != given.shape.size()) reject("the rank differs");
  for (std::size_t axis = 0; axis < given.shape.size(); ++axis) {
    const Dim& size = declared.shape[axis];
    if (size.is_static() && size != -1 && differ(size, given.shape[axis]))
      reject(fmt::format("axis {} must have size {}", axis, size));
  }
}

void check_value(const nn::InputSpec& declared, const Value& given, TensorTypes& types) {
  if (declared.tensor() != nullptr && given.is_tensor()) {
    const TensorType& type = given.tensor().type();
    check_tensor(*declared.tensor(), type);
    return types.push_back(type.shape.empty() ? type : *declared.tensor());
  }
  if (declared.items() == nullptr || given.is_tensor() || given.is_function())
    fail<TypeError>("expected {}, got {}", kind_of(declared),
                    describe_structure(flatten_value(given).structure));
  const std::vector<nn::InputSpec>& items = *declared.items();
  if (items.size() != given.items().size())
    fail("expected {} items, got {}", items.size(), given.items().size());
  for (std::size_t i = 0; i < items.size(); ++i)
    with_context([&] { check_value(items[i], given[i], types); }, [&] { return fmt::format("item {}", i); });
}

void check_setting(const nn::InputSpec& declared, const std::string& given) {
  if (declared.number() == nullptr)
    fail<TypeError>("expected {}, got the value {}", kind_of(declared), given);
  if (*declared.number() != given) fail("expected the value {}, got {}", *declared.number(), given);
}

}  // namespace

TensorTypes check_declared_inputs(const CellState& state, const Invocation& call) {
  const auto given_types = [&] {
    TensorTypes given;
    for (const Tensor& tensor : tensors_in(call.inputs)) {
      if (tensor.defined()) given.push_back(tensor.type());
    }
    return given;
  };
  const std::vector<nn::InputSpec>& declared = state.declared_inputs;
  if (declared.empty()) return given_types();
  TensorTypes types;
  const std::size_t count = call.inputs.size() + call.settings.size();
  if (count != declared.size()) fail("expected the {} declared inputs, got {}", declared.size(), count);
  auto input = call.inputs.begin();
  auto setting = call.settings.begin();
  for (std::size_t i = 0; i < count; ++i) {
    const bool is_setting = setting != call.settings.end() && setting->first == i;
    with_context(
        [&] {
          is_setting ? check_setting(declared[i], setting++->second)
                     : check_value(declared[i], *input++, types);
        },
        [&] {
          return i < state.input_names.size() ? fmt::format("input '{}'", state.input_names[i])
                                              : fmt::format("input {}", i);
        });
  }
  return state.traces_as_given && state.traces_as_given(given_types()) ? given_types() : types;
}

}  // namespace detail

void nn::Cell::set_inputs(std::vector<InputSpec> inputs) {
  detail::CellState& state = detail::state_of(*this);
  state.declared_inputs = std::move(inputs);
  state.edit();
}

const std::vector<nn::InputSpec>& nn::Cell::get_inputs() const {
  return detail::state_of(*this).declared_inputs;
}

}  // namespace engine
