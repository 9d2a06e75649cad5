#include "engine/autodiff/grad.hpp"

#include <algorithm>

#include "autodiff/pullback.hpp"
#include "core/fail.hpp"
#include "engine/autodiff/vmap.hpp"
#include "engine/ops/creation.hpp"
#include "engine/ops/elementwise.hpp"
#include "engine/ops/movement.hpp"
#include "ops/batching.hpp"
#include "ops/gradients.hpp"
#include "trace/function_access.hpp"

namespace engine {

using namespace detail;

namespace {

void check_positions(const Ints& positions, bool has_weights) {
  if (positions.empty() && !has_weights)
    fail("there is nothing to differentiate for: give positions or weights");
  if (std::ranges::any_of(positions, [](std::int64_t position) { return position < 0; }))
    fail("positions cannot be negative, got {}", positions);
  if (std::set(positions.begin(), positions.end()).size() != positions.size())
    fail("the positions {} name an argument twice", positions);
}

Ints every_position(const Values& arguments) {
  Ints positions;
  while (positions.size() < arguments.size())
    positions.push_back(static_cast<std::int64_t>(positions.size()));
  return positions;
}

/// One call of a function, watched at some of its arguments.
struct Run {
  Run(const Function& function, const Values& arguments, const Ints& positions, const Parameters& weights,
      bool has_aux)
      : watched(pick(arguments, positions)),
        pullback(tensors_in(watched), weights, [&](const Tensors& stand_ins) {
          Values all = arguments;
          const Value replaced = with_tensors(watched, stand_ins);
          for (std::size_t i = 0; i < positions.size(); ++i) all[positions[i]] = replaced[i];
          output = differentiated = function.invoke(all);
          if (has_aux) split_off_aux();
          return tensors_in(differentiated);
        }) {}

  static Value pick(const Values& arguments, const Ints& positions) {
    Values picked;
    for (const std::int64_t position : positions) {
      if (position >= std::ssize(arguments))
        fail<IndexError>("there is no position {} among {} arguments", position, arguments.size());
      picked.push_back(arguments[position]);
    }
    return picked;
  }

  void split_off_aux() {
    if (output.is_tensor() || output.is_function() || output.items().size() < 2)
      fail("with has_aux the function must return two or more outputs");
    differentiated = output[0];
    others = {output.items().begin() + 1, output.items().end()};
  }

  Value aux() const { return others.size() == 1 ? others[0] : Value(others); }

  Value output;
  Value differentiated;
  Values others;
  Value watched;  // the tuple of those arguments
  Pullback pullback;
};

Tensor id_of(const Parameter& weight) {
  const std::string& name = weight.name();
  return Tensor::from(std::span(reinterpret_cast<const std::uint8_t*>(name.data()), name.size()),
                      {name.size()});
}

Value gradients_of(const Run& run, const GradOptions& options) {
  Tensors ones;
  for (const TensorType& type : run.pullback.output_types()) {
    if (!type.shape.has_rank())
      fail<UnsupportedError>(
          "a compiled gradient needs the rank of each output; make the branches agree in rank");
    ones.push_back(broadcast_to(TensorLike(1).as(type.dtype), type.shape));
  }
  const Pullback::Gradients found = run.pullback(ones);
  Values inputs = with_tensors(run.watched, found.inputs).items();
  Values weights(found.weights.begin(), found.weights.end());
  if (options.return_ids) {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = Value::list(Tensor::scalar(options.positions[i]), inputs[i]);
    for (std::size_t i = 0; i < weights.size(); ++i)
      weights[i] = Value::list(id_of(options.weights[i]), weights[i]);
  }
  if (inputs.empty()) return weights;
  const Value for_inputs = inputs.size() == 1 ? inputs[0] : Value(inputs);
  return weights.empty() ? for_inputs : Value(Value::list(for_inputs, weights));
}

void find_gradients(const Value& within, const Tensor& id, Values& found) {
  if (within.is_tensor() || within.is_function()) return;
  const Values& items = within.items();
  if (items.size() == 2 && items[0].is_tensor() && items[0].tensor().type() == id.type() &&
      items[0].tensor().to_vector<std::int64_t>() == id.to_vector<std::int64_t>()) {
    return found.push_back(items[1]);
  }
  for (const Value& item : items) find_gradients(item, id, found);
}

Value gradient_with_id(const Value& gradients, const Tensor& id, const std::string& what) {
  Values found;
  find_gradients(gradients, id, found);
  if (found.empty())
    fail<RuntimeError>("get_grad: there is no gradient for {}; was it asked for, with return_ids?", what);
  if (found.size() > 1)
    fail<RuntimeError>("get_grad: there are {} gradients for {}; give the weights distinct names",
                       found.size(), what);
  return found[0];
}

/// A pullback is linear in its seeds, so its own pullback, at any seeds, is the forward derivative.
Pullback pushforward(const Run& run) {
  Tensors seeds;
  for (const TensorType& type : run.pullback.output_types()) seeds.push_back(broadcast_zeros(type));
  return {seeds, {}, [&](const Tensors& stand_ins) { return run.pullback(stand_ins).inputs; }};
}

/// `linear` applied to each unit vector of its seed `which`: per result, [seed elements, result...].
Tensors on_unit_vectors(const Pullback& linear, std::size_t which) {
  const TensorType& type = linear.output_types()[which];
  const Tensor positions = arange(type.shape.count());
  const Tensor units = reshape(cast(unsqueeze(positions, {1}) == positions, type.dtype),
                               with_front(type.shape.count(), type.shape));
  const auto apply_to = [&](const Tensor& unit) {
    Tensors seeds(linear.output_types().size());
    seeds[which] = unit;
    return linear(seeds).inputs;
  };
  return vmap(apply_to)(units).as<Tensors>();
}

Function jacobian(const Function& function, const JacobianOptions& options, bool is_forward) {
  check_positions(options.positions, false);
  return Function::variadic([=](const Values& arguments) {
    const Run run(function, arguments, options.positions, {}, options.has_aux);
    const ExactScope exact;
    const Pullback linear = is_forward ? pushforward(run) : run.pullback;
    std::vector<Tensors> blocks;
    for (std::size_t i = 0; i < linear.output_types().size(); ++i)
      blocks.push_back(on_unit_vectors(linear, i));

    const Tensors inputs = tensors_in(run.watched);
    Values rows;
    for (const TensorType& output : run.pullback.output_types()) {
      Values row;
      for (const Tensor& input : inputs) {
        Shape shape = output.shape;
        for (const Dim& size : input.shape()) shape.push_back(size);
        row.emplace_back(reshape(
            is_forward ? move_axis(blocks[row.size()][rows.size()], 0, -1) : blocks[rows.size()][row.size()],
            shape));
      }
      rows.push_back(row.size() == 1 ? row[0] : Value(row));
    }
    const Value all = rows.size() == 1 ? rows[0] : Value(rows);
    return options.has_aux ? Value(Value::list(all, run.aux())) : all;
  });
}

}  // namespace

Function grad(const Function& function, const GradOptions& options) {
  check_positions(options.positions, !options.weights.empty());
  return Function::variadic([=](const Values& arguments) {
    const Run run(function, arguments, options.positions, options.weights, options.has_aux);
    const Value gradients = gradients_of(run, options);
    return options.has_aux ? Value(Value::list(gradients, run.others)) : gradients;
  });
}

Function value_and_grad(const Function& function, const GradOptions& options) {
  check_positions(options.positions, !options.weights.empty());
  return Function::variadic([=](const Values& arguments) {
    const Run run(function, arguments, options.positions, options.weights, options.has_aux);
    return Value::list(run.output, gradients_of(run, options));
  });
}

Value get_grad(const Value& gradients, std::int64_t position) {
  return gradient_with_id(gradients, Tensor::scalar(position), fmt::format("position {}", position));
}

Value get_grad(const Value& gradients, const Parameter& weight) {
  return gradient_with_id(gradients, id_of(weight), fmt::format("the weight '{}'", weight.name()));
}

Linearized vjp(const Function& function, const Values& inputs, const VjpOptions& options) {
  const Run run(function, inputs, every_position(inputs), options.weights, options.has_aux);
  const auto linear = [pullback = run.pullback, like = run.watched](const Values& v) {
    const Pullback::Gradients found = pullback(tensors_in(v));
    const Value for_inputs = with_tensors(like, found.inputs);
    return found.weights.empty() ? for_inputs : Value(Value::list(for_inputs, found.weights));
  };
  return {run.differentiated, Function::variadic(linear), run.aux()};
}

Linearized linearize(const Function& function, const Values& inputs, bool has_aux) {
  const Run run(function, inputs, every_position(inputs), {}, has_aux);
  const auto linear = [forward = pushforward(run), like = run.differentiated](const Values& v) {
    return with_tensors(like, forward(tensors_in(v)).inputs);
  };
  return {run.differentiated, Function::variadic(linear), run.aux()};
}

Jvp jvp(const Function& function, const Values& inputs, const Values& v, bool has_aux) {
  const Linearized at = linearize(function, inputs, has_aux);
  return {at.output, at.linear.invoke(v), at.aux};
}

Function jacfwd(const Function& function, const JacobianOptions& options) {
  return jacobian(function, options, true);
}
Function jacrev(const Function& function, const JacobianOptions& options) {
  return jacobian(function, options, false);
}

}  // namespace engine
