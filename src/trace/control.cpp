#include "engine/graph/control.hpp"

#include "core/fail.hpp"
#include "ir/control_ops.hpp"
#include "trace/tracer.hpp"

namespace engine {

using namespace detail;

Function switch_(const Located<Tensor>& condition, const Function& if_true, const Function& if_false) {
  check_condition_type(condition.type());
  if (Tracer* tracer = Tracer::current())
    return tracer->choose(builtin(op::switch_), condition, {if_true, if_false});
  return condition.item<bool>() ? if_true : if_false;
}

Function partial_with(const Function& function, const Values& arguments) {
  if (Tracer* tracer = Tracer::current()) return tracer->partial(function, arguments);
  return Function::variadic([function, arguments](const Values& rest) {
    Values all = arguments;
    all.insert(all.end(), rest.begin(), rest.end());
    return call_with(function, all);
  });
}

Value call_with(const Function& function, const Values& arguments) {
  if (Tracer* tracer = Tracer::current()) return tracer->call(function, arguments);
  return in_scope_precision(host_code(function)(arguments));
}

Value Function::invoke(const Values& arguments) const {
  return impl_->body ? impl_->body(arguments) : call_with(*this, arguments);
}

Tensors while_loop(const Located<Function>& condition, const Function& body, Tensors state) {
  if (Tracer* tracer = Tracer::current()) return tracer->while_loop(condition, body, state);
  const auto values = [](const Tensors& tensors) { return Values(tensors.begin(), tensors.end()); };
  return loop([&](const Tensors& now) { return call_with(condition, values(now)).tensor(); },
              [&](const Tensors& now) { return next_state(call_with(body, values(now)), now.size()); },
              std::move(state));
}

}  // namespace engine
