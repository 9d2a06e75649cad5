#pragma once

#include <functional>
#include <string>

#include "engine/core/generator.hpp"
#include "engine/ops/tensor_like.hpp"

namespace engine {
namespace nn {
class Cell;
}

/// Makes a parameter's first value. `engine/nn/init.hpp` has the usual ones.
using Initializer = std::function<Tensor(const Shape& shape, Generator& random)>;

/// A tensor that may change while graphs use it: each run reads it anew, and may `assign` to it.
/// Copies of the handle share the elements, the name and `requires_grad`. Assigning another Parameter to a
/// cell's member replaces it in the cell.
class Parameter : public Tensor {
 public:
  /// A handle to nothing.
  Parameter() = default;
  /// A copy of `value`, on its device.
  explicit Parameter(const Tensor& value, std::string name = {}, bool requires_grad = true);
  /// Filled by `initializer`, whose generator is seeded now from the process's random stream.
  Parameter(const Initializer& initializer, const Shape& shape, DType dtype = DType::float32,
            std::string name = {}, bool requires_grad = true);

  Parameter(const Parameter& other) : Tensor(other) {}
  Parameter(Parameter&& other) noexcept = default;
  Parameter& operator=(const Parameter& other);
  Parameter& operator=(Parameter&& other);
  ~Parameter() = default;

  /// The key of this parameter in checkpoints. In a cell it is the path, such as "encoder.weight".
  const std::string& name() const;
  /// Renames the parameter, for all its handles.
  void set_name(std::string name) const;

  /// Whether the parameter is trained. If not, optimizers leave it alone and its gradient is zero.
  bool requires_grad() const;
  /// Takes the parameter out of training with false, and back in with true, for all its handles.
  void set_requires_grad(bool required) const;
  /// Keeps the value as it is: a weight is not trained, and a running statistic is not updated.
  void set_frozen(bool frozen) const;

  /// Moves the elements to a device, for all handles and graphs. `to` would make a copy instead.
  void move_to(Device device) const;

  /// False until a parameter made under NoInitParameters is first used, and while the ranks of a job have it
  /// in pieces.
  bool has_data() const;
  /// Whether both are handles of one parameter.
  bool is(const Parameter& other) const;

 private:
  friend class nn::Cell;

  /// Set in the handle that `Cell::parameter` returns. It moves with that, and no copy has it.
  std::shared_ptr<const std::function<void(const Parameter&)>> replace_in_cell_;
};

/// A list of parameters, as `Cell::trainable_params` gives and an optimizer takes.
using Parameters = std::vector<Parameter>;

/// While it lives, parameters that this thread makes from an initialiser take no memory. Each is filled when
/// it is first used, with the values that it would have had; one that is assigned first never is.
class NoInitParameters {
 public:
  /// Starts deferring initialisation, as is useful before building a cell whose weights will be loaded.
  NoInitParameters();
  NoInitParameters(const NoInitParameters&) = delete;
  NoInitParameters& operator=(const NoInitParameters&) = delete;
  ~NoInitParameters();

 private:
  bool outer_;
};

/// Overwrites the parameter with `value`, cast and broadcast to its type. In a graph this is an effect. No
/// gradient flows through it.
void assign(const Parameter& parameter, const TensorLike& value);

/// The value of x, through which no gradient flows back; PyTorch's `detach`.
Tensor stop_gradient(const Located<Tensor>& x);
/// Stops gradients at x in place. x must not be a view. A Parameter loses `requires_grad`.
void stop_gradient_(const Tensor& x);

}  // namespace engine
