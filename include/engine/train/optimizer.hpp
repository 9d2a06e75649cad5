#pragma once

#include "engine/nn/cell.hpp"
#include "engine/train/learning_rate.hpp"

namespace engine::optim {

/// Parameters with a learning rate or a weight decay of their own. What is not given is the optimizer's.
struct ParameterGroup {
  Parameters params;
  std::optional<LearningRate> learning_rate{};
  std::optional<double> weight_decay{};
};

/// The parameters to train: one list, or groups.
struct ParameterGroups {
  /// One list of parameters, such as `Cell::trainable_params` gives, with the optimizer's rate and decay.
  ParameterGroups(Parameters parameters) : groups{{std::move(parameters)}} {}
  /// A few parameters in braces, as in `{weight, bias}`.
  ParameterGroups(std::initializer_list<Parameter> parameters) : ParameterGroups(Parameters(parameters)) {}
  /// Groups that may each have their own rate and decay. No parameter is exempt from decay by its name.
  ParameterGroups(std::vector<ParameterGroup> given) : groups(std::move(given)), is_grouped(true) {}
  /// Groups in braces, each a ParameterGroup with its own rate and decay.
  ParameterGroups(std::initializer_list<ParameterGroup> given) : groups(given), is_grouped(true) {}

  std::vector<ParameterGroup> groups;
  bool is_grouped = false;  ///< Whether groups were given, as opposed to one list.
};

/// A cell that updates parameters in place from their gradients. Its own parameters are its state, which is
/// float32 for half floats. For those it also keeps a master weight, `master.<parameter>`, so that updates
/// too small for them add up.
class Optimizer : public nn::CellOf<Optimizer> {
 public:
  /// Updates the parameters from one gradient each, which is multiplied by `factor` if that is given. With
  /// `skip_unused`, a parameter for which `used` has a false scalar is left alone, state and all, and its
  /// gradient is not read.
  void construct(const Tensors& gradients, const Tensors& used = {}, const Tensor& factor = {});

  /// The parameters that are trained, in the order in which `construct` takes their gradients.
  const Parameters& parameters() const { return weights_; }
  /// The number of updates so far, int32[1].
  const Parameter& global_step() const { return global_step_; }
  /// The number by which every gradient is divided.
  double loss_scale() const { return settings_.loss_scale; }
  /// Whether a parameter whose branch did not run in a step keeps its value and its state.
  bool skips_unused() const { return settings_.skip_unused; }

  /// The number of parameter groups, which is 1 for a plain list.
  std::size_t groups() const { return rates_.size(); }
  /// The rate of a group's next update.
  double learning_rate(std::size_t group = 0) const;
  /// Changes a group's rate; throws ValueError if that is a list or a schedule. Compiled steps follow without
  /// being compiled again.
  void set_learning_rate(double rate, std::size_t group = 0) const;

 protected:
  /// What a derived optimizer tells this base.
  struct Settings {
    double weight_decay = 0;
    /// The number by which every gradient is divided.
    double loss_scale = 1;
    /// Leaves a parameter and its state alone in a step in which its branch did not run.
    bool skip_unused = false;
    /// Whether names with "beta" or "gamma" decay too. In groups they always do.
    bool decays_all = false;
    /// Whether `update` applies the decay. If not, `weight_decay * w` is added to the gradient.
    bool decouples_decay = false;
  };

  /// What `update` gets for one parameter. The tensors are float32 or wider.
  struct Update {
    std::size_t index;  ///< The parameter's position in `parameters()`.
    Tensor weight;
    Tensor gradient;
    Tensor rate;
    double weight_decay;
  };

  /// Needs floating parameters with distinct names, and at least one. A nameless one is given a name.
  Optimizer(const ParameterGroups& groups, const LearningRate& rate, const Settings& settings);

  /// Adds state named `<prefix>.<parameter>` for each parameter, with its shape or else this one.
  Parameters add_state(const std::string& prefix, double initial = 0, const std::optional<Shape>& shape = {});

  /// Called once in each step, before the updates.
  virtual void begin_step() {}
  /// Assigns one parameter's state, and returns the parameter's new value.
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

/// The options of SGD.
struct SgdOptions {
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;     ///< Needs a momentum above 0 and no dampening.
  double weight_decay = 0;   ///< `weight_decay * w` is added to each gradient.
  double loss_scale = 1;     ///< Each gradient is divided by it first.
  bool skip_unused = false;  ///< Leaves a parameter and its state alone if its branch did not run.
};

/// Stochastic gradient descent, `w -= rate * g` for the gradient g. With momentum, `a = g` at first and then
/// `a = momentum * a + (1 - dampening) * g`, and w changes as in Momentum. All weights decay.
class SGD : public Optimizer {
 public:
  /// Plain descent by default. With momentum it keeps `a` for each parameter as `accum.<name>`.
  explicit SGD(const ParameterGroups& parameters, const LearningRate& rate = 0.1,
               const SgdOptions& options = {});

 private:
  Tensor update(const Update& at) override;

  SgdOptions options_;
  Parameters accum_;
  Parameters stat_;
};

/// The options of Momentum.
struct MomentumOptions {
  bool use_nesterov = false;
  double weight_decay = 0;   ///< `weight_decay * w` is added to each gradient.
  double loss_scale = 1;     ///< Each gradient is divided by it first.
  bool skip_unused = false;  ///< Leaves a parameter and its state alone if its branch did not run.
};

/// Descent with momentum: `a = momentum * a + g` for the gradient g, and `w -= rate * a`. With Nesterov,
/// `w -= rate * (g + momentum * a)`. Names with "beta" or "gamma" do not decay, except in groups.
class Momentum : public Optimizer {
 public:
  /// Keeps `a` for each parameter as `moments.<name>`. The momentum cannot be negative.
  Momentum(const ParameterGroups& parameters, const LearningRate& rate, double momentum,
           const MomentumOptions& options = {});

  /// The momentum, a float32 scalar that may be assigned to between steps.
  const Parameter& momentum() const { return momentum_; }

 private:
  Tensor update(const Update& at) override;

  bool use_nesterov_;
  Parameter momentum_;
  Parameters moments_;
};

/// The options of Adam.
struct AdamOptions {
  double beta1 = 0.9;    ///< How much of m each step keeps.
  double beta2 = 0.999;  ///< How much of v each step keeps.
  double eps = 1e-8;
  double weight_decay = 0;   ///< `weight_decay * w` is added to each gradient.
  double loss_scale = 1;     ///< Each gradient is divided by it first.
  bool skip_unused = false;  ///< Leaves a parameter and its state alone if its branch did not run.
};

/// MindSpore's Adam: `w -= rate * sqrt(1 - beta2^t) / (1 - beta1^t) * m / (sqrt(v) + eps)` in step t. m and v
/// are the moving averages of the gradient and its square. Names with "beta" or "gamma" do not decay, except
/// in groups.
class Adam : public Optimizer {
 public:
  /// Keeps m and v for each parameter as `moment1.<name>` and `moment2.<name>`.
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

/// The options of AdamWeightDecay.
struct AdamWeightDecayOptions {
  double beta1 = 0.9;    ///< How much of m each step keeps.
  double beta2 = 0.999;  ///< How much of v each step keeps.
  double eps = 1e-6;
  double weight_decay = 0;
  bool skip_unused = false;  ///< Leaves a parameter and its state alone if its branch did not run.
};

/// Adam with decoupled decay and no bias correction: `w -= rate * (m / (sqrt(v) + eps) + weight_decay * w)`.
/// m and v are the moving averages of the gradient and its square. Names with "beta" or "gamma" do not decay,
/// except in groups.
class AdamWeightDecay : public Optimizer {
 public:
  /// Keeps m and v for each parameter as `adam_m.<name>` and `adam_v.<name>`.
  explicit AdamWeightDecay(const ParameterGroups& parameters, const LearningRate& rate = 1e-3,
                           const AdamWeightDecayOptions& options = {});

 private:
  Tensor update(const Update& at) override;

  AdamWeightDecayOptions options_;
  Parameters m_;
  Parameters v_;
};

/// The options of AdamW.
struct AdamWOptions {
  double beta1 = 0.9;    ///< How much of m each step keeps.
  double beta2 = 0.999;  ///< How much of v each step keeps.
  double eps = 1e-8;
  double weight_decay = 0.01;
  bool skip_unused = false;  ///< Leaves a parameter and its state alone if its branch did not run.
};

/// PyTorch's AdamW: `w -= rate * (m / (sqrt(v) + eps) + weight_decay * w)`. m and v are the moving averages
/// of the gradient and its square, corrected for their bias. All weights decay, and with `skip_unused` each
/// counts its own steps.
class AdamW : public Optimizer {
 public:
  /// Keeps the two averages for each parameter as `exp_avg.<name>` and `exp_avg_sq.<name>`.
  explicit AdamW(const ParameterGroups& parameters, const LearningRate& rate = 1e-3,
                 const AdamWOptions& options = {});

 private:
  Tensor update(const Update& at) override;

  AdamWOptions options_;
  Parameters m_;
  Parameters v_;
  Parameters steps_;
};

/// The options of RMSProp.
struct RmsPropOptions {
  double alpha = 0.99;  ///< How much of v each step keeps.
  double eps = 1e-8;
  double momentum = 0;
  bool centered = false;     ///< Takes the square of the gradient's moving average off v.
  double weight_decay = 0;   ///< `weight_decay * w` is added to each gradient.
  bool skip_unused = false;  ///< Leaves a parameter and its state alone if its branch did not run.
};

/// PyTorch's RMSprop: `a = momentum * a + g / (sqrt(v) + eps)` and `w -= rate * a`, where v is the moving
/// average of the square of the gradient g. All weights decay.
class RMSProp : public Optimizer {
 public:
  /// Keeps v for each parameter under the prefix `square_avg`, and as needed `grad_avg` and
  /// `momentum_buffer`.
  explicit RMSProp(const ParameterGroups& parameters, const LearningRate& rate = 1e-2,
                   const RmsPropOptions& options = {});

 private:
  Tensor update(const Update& at) override;

  RmsPropOptions options_;
  Parameters squares_;
  Parameters means_;
  Parameters velocities_;
};

/// The options of Adagrad.
struct AdagradOptions {
  double initial_accumulator_value = 0;  ///< What the sum starts at.
  double eps = 1e-10;
  double weight_decay = 0;   ///< `weight_decay * w` is added to each gradient.
  bool skip_unused = false;  ///< Leaves a parameter and its state alone if its branch did not run.
};

/// PyTorch's Adagrad: `w -= rate * g / (sqrt(s) + eps)`, where s sums the squares of all gradients g so far.
/// All weights decay.
class Adagrad : public Optimizer {
 public:
  /// Keeps s for each parameter as `sum.<name>`.
  explicit Adagrad(const ParameterGroups& parameters, const LearningRate& rate = 1e-2,
                   const AdagradOptions& options = {});

 private:
  Tensor update(const Update& at) override;

  double eps_;
  Parameters sums_;
};

}  // namespace engine::optim
