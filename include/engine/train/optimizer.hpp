#pragma once

#include "engine/nn/cell.hpp"
#include "engine/train/learning_rate.hpp"

namespace engine::optim {

/// What is not given here is the optimizer's.
struct ParameterGroup {
  Parameters params;
  std::optional<LearningRate> learning_rate{};
  std::optional<double> weight_decay{};
};

/// The parameters to train: one list, or groups.
struct ParameterGroups {
  ParameterGroups(Parameters parameters) : groups{{std::move(parameters)}} {}
  ParameterGroups(std::initializer_list<Parameter> parameters) : ParameterGroups(Parameters(parameters)) {}
  ParameterGroups(std::vector<ParameterGroup> given) : groups(std::move(given)), is_grouped(true) {}
  ParameterGroups(std::initializer_list<ParameterGroup> given) : groups(given), is_grouped(true) {}

  std::vector<ParameterGroup> groups;
  bool is_grouped = false;
};

/// A cell that updates parameters in place from their gradients. Its own parameters are its state, which is
/// float32 for half floats. For those it also keeps a master weight, `master.<parameter>`, so that updates
/// too small for them add up.
class Optimizer : public nn::CellOf<Optimizer> {
 public:
  /// One gradient per parameter, each to be multiplied by `factor` if that is given. With `skip_unused`, a
  /// parameter for which `used` has a false scalar is left alone, state and all, and its gradient is not
  /// read.
  void construct(const Tensors& gradients, const Tensors& used = {}, const Tensor& factor = {});

  const Parameters& parameters() const { return weights_; }
  /// The number of updates so far, int32[1].
  const Parameter& global_step() const { return global_step_; }
  double loss_scale() const { return settings_.loss_scale; }
  bool skips_unused() const { return settings_.skip_unused; }

  /// The rate of a group's next update.
  double learning_rate(std::size_t group = 0) const;
  /// For a group whose rate is a value. Compiled steps follow without being compiled again.
  void set_learning_rate(double rate, std::size_t group = 0) const;

 protected:
  struct Settings {
    double weight_decay = 0;
    /// Gradients are divided by it.
    double loss_scale = 1;
    bool skip_unused = false;
    /// Otherwise, unless there are groups, names that contain "beta" or "gamma" do not decay.
    bool decays_all = false;
    /// Whether `update` applies the decay. Otherwise it is added to the gradient.
    bool decouples_decay = false;
  };

  /// The tensors are float32 or wider.
  struct Update {
    std::size_t index;  // among the parameters
    Tensor weight;
    Tensor gradient;
    Tensor rate;
    double weight_decay;
  };

  Optimizer(const ParameterGroups& groups, const LearningRate& rate, const Settings& settings);

  /// Adds state named `<prefix>.<parameter>` for each parameter, with its shape or else this one.
  Parameters add_state(const std::string& prefix, double initial = 0, const std::optional<Shape>& shape = {});

  /// Called once in each step, before the updates.
  virtual void begin_step() {}
  /// Assigns the parameter's state, and returns its new value.
  virtual Tensor update(const Update& at) = 0;

 private:
  struct Rate {
    Parameter value;
    Schedule schedule;
  };
  struct Member {
    std::size_t group;
    double weight_decay;
    Parameter master{};
  };

  Parameter add_state_for(const Parameter& weight, const std::string& prefix, double initial,
                          const Shape& shape);
  const Rate& rate_of(std::size_t group) const;
  Tensor current_rate(std::size_t group) const;

  Settings settings_;
  Parameters weights_;
  std::vector<Member> members_;  // one per weight
  std::vector<Rate> rates_;      // one per group
  Parameter global_step_;
};

// In the formulas, g is the gradient divided by `loss_scale`, plus `weight_decay * w`.

struct SgdOptions {
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  double weight_decay = 0;
  double loss_scale = 1;
  bool skip_unused = false;
};

/// `a = g` at first and then `momentum * a + (1 - dampening) * g`; w changes as for Momentum. All weights
/// decay.
class SGD : public Optimizer {
 public:
  explicit SGD(const ParameterGroups& parameters, const LearningRate& rate = 0.1,
               const SgdOptions& options = {});

 private:
  Tensor update(const Update& at) override;

  SgdOptions options_;
  Parameters accum_;
  Parameters stat_;
};

struct MomentumOptions {
  bool use_nesterov = false;
  double weight_decay = 0;
  double loss_scale = 1;
  bool skip_unused = false;
};

/// `a = momentum * a + g`, and `w -= rate * a`; with Nesterov, `w -= rate * (g + momentum * a)`.
class Momentum : public Optimizer {
 public:
  Momentum(const ParameterGroups& parameters, const LearningRate& rate, double momentum,
           const MomentumOptions& options = {});

  /// It may be assigned to between steps.
  const Parameter& momentum() const { return momentum_; }

 private:
  Tensor update(const Update& at) override;

  bool use_nesterov_;
  Parameter momentum_;
  Parameters moments_;
};

struct AdamOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  double loss_scale = 1;
  bool skip_unused = false;
};

/// With m and v the moving averages of g and its square,
/// `w -= rate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + eps)`.
class Adam : public Optimizer {
 public:
  explicit Adam(const ParameterGroups& parameters, const LearningRate& rate = 1e-3,
                const AdamOptions& options = {});

 private:
  void begin_step() override;
  Tensor update(const Update& at) override;

  AdamOptions options_;
  Parameters m_;
  Parameters v_;
  Parameter beta1_power_;
  Parameter beta2_power_;
};

struct AdamWeightDecayOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-6;
  double weight_decay = 0;
  bool skip_unused = false;
};

/// m and v follow the plain gradient, without bias correction: `w -= rate * (m / (sqrt(v) + eps) + decay *
/// w)`.
class AdamWeightDecay : public Optimizer {
 public:
  explicit AdamWeightDecay(const ParameterGroups& parameters, const LearningRate& rate = 1e-3,
                           const AdamWeightDecayOptions& options = {});

 private:
  Tensor update(const Update& at) override;

  AdamWeightDecayOptions options_;
  Parameters m_;
  Parameters v_;
};

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
  bool skip_unused = false;
};

/// PyTorch's: the same with m and v corrected for their bias. All weights decay, and with `skip_unused` each
/// counts its own steps.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const ParameterGroups& parameters, const LearningRate& rate = 1e-3,
                 const AdamWOptions& options = {});

 private:
  Tensor update(const Update& at) override;

  AdamWOptions options_;
  Parameters m_;
  Parameters v_;
  Parameters steps_;
};

}  // namespace engine::optim
