#include "engine/ops/parameter.hpp"

#include "core/random.hpp"
#include "core/tensor_detail.hpp"
#include "core/variable.hpp"
#include "engine/core/checked_cast.hpp"
#include "engine/ops/movement.hpp"
#include "ir/control_ops.hpp"
#include "ops/families.hpp"
#include "trace/tape.hpp"
#include "trace/tracer.hpp"
#include "trace/variables.hpp"

namespace engine {
namespace detail {
namespace {

/// A row-major copy in this dtype.
Tensor own_copy(const Tensor& value, DType dtype) {
  return value.dtype() == dtype ? unobserved_clone(value) : on_cpu(checked_cast(value, dtype));
}

}  // namespace

Ops state_ops() {
  Op op = identity_record("stop_gradient", "x, without a gradient");
  op.gradient = per_input({});
  return {op};
}

}  // namespace detail

using namespace detail;

Parameter::Parameter(const Tensor& value, std::string name, bool requires_grad)
    : Tensor(make_variable(value.type(),
                           {std::move(name), requires_grad, [&] { return unobserved_clone(value); }},
                           value.device())) {
  data();
}

Parameter::Parameter(const Initializer& initializer, const Shape& shape, DType dtype, std::string name,
                     bool requires_grad)
    : Tensor(make_variable({dtype, shape}, {std::move(name), requires_grad})) {
  if (!initializer) fail("a parameter needs an initialiser");
  variable_of(*this).initialize = [=, seed = derive_seed(random_state().fetch_add(skip_ahead(0, 1)))] {
    const RecorderScope eager(nullptr);
    Generator random(seed);
    const Tensor value = initializer(shape, random);
    if (value.shape() != shape)
      fail("an initialiser gave {} for a parameter of shape {}", value.type(), shape);
    return own_copy(value, dtype);
  };
  if (!thread_context().defers_initialization) data();
}

Parameter& Parameter::operator=(const Parameter& other) {
  if (this != &other) *this = Parameter(other);
  return *this;
}

Parameter& Parameter::operator=(Parameter&& other) {
  if (other.replace_in_cell_) {
    replace_in_cell_ = std::move(other.replace_in_cell_);
  } else if (replace_in_cell_) {
    (*replace_in_cell_)(other);
  }
  Tensor::operator=(std::move(other));
  return *this;
}

const std::string& Parameter::name() const { return variable_of(*this).name; }
void Parameter::set_name(std::string name) const { variable_of(*this).name = std::move(name); }

bool Parameter::requires_grad() const { return variable_of(*this).requires_grad; }
void Parameter::set_requires_grad(bool required) const { detail::set_requires_grad(*this, required); }
void Parameter::set_frozen(bool frozen) const { detail::set_frozen(*this, frozen); }

void Parameter::move_to(Device target) const {
  if (device() == target) return;
  if (variable_of(*this).assign_elsewhere)
    fail<RuntimeError>("the ranks have '{}' in pieces already; move it before its first run", name());
  move_variable(*this, target);
}

bool Parameter::has_data() const { return !variable_of(*this).initialize; }
bool Parameter::is(const Parameter& other) const { return &variable_of(*this) == &variable_of(other); }

NoInitParameters::NoInitParameters() : outer_(std::exchange(thread_context().defers_initialization, true)) {}
NoInitParameters::~NoInitParameters() { thread_context().defers_initialization = outer_; }

void assign(const Parameter& parameter, const TensorLike& value) {
  const ExactScope exact;
  require_broadcasts_to(value.tensor().shape(), parameter.shape(),
                        fmt::format("assign to '{}': a value", parameter.name()));
  // An optimizer's floats may overflow, as any arithmetic may. Other values would change without a sign.
  const Tensor& given = value.tensor();
  const bool is_checked = !is_floating(parameter.dtype()) && !given.is_traced() && !is_variable(given);
  Tensor fitted = is_checked ? checked_cast(given, parameter.dtype()) : value.as(parameter.dtype());
  if (fitted.shape() != parameter.shape()) fitted = broadcast_to(fitted, parameter.shape());
  if (!parameter.has_data() && Recorder::current() == nullptr) {
    fitted.data();  // it may be the parameter itself
    if (const auto& elsewhere = variable_of(parameter).assign_elsewhere) return elsewhere(fitted);
    if (!parameter.has_data())
      variable_of(parameter).initialize = [type = parameter.type(), device = parameter.device()] {
        return Tensor::empty(type.shape, type.dtype, device);
      };
  }
  overwrite(parameter, fitted);
}

Tensor stop_gradient(const Located<Tensor>& x) { return apply_one(builtin(op::stop_gradient), {x}); }

void stop_gradient_(const Tensor& x) {
  if (is_view(x)) fail<RuntimeError>("stop_gradient_: a view cannot be detached in place; use stop_gradient");
  if (is_variable(x)) set_requires_grad(x, false);
  if (x.is_traced() && Tracer::current() != nullptr) Tracer::current()->rebind(x, stop_gradient(x));
  for (const ActiveTape* active = mode().tapes; active != nullptr; active = active->outer)
    active->tape->forget(x);
}

}  // namespace engine
