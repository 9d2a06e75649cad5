// Each optimizer against its formula in scalar double arithmetic.
#include <cmath>

#include "support/testing.hpp"

namespace {

using Names = std::vector<std::string>;
using Make = std::function<Held<optim::Optimizer>(const Parameters&)>;

struct Scalar {
  double w = 1.5;
  double a = 0;
  double v = 0;
  int t = 0;
};

void check_rule(const Make& make, const std::function<void(Scalar&, double g)>& rule,
                const std::string& name = "w") {
  for (const bool is_compiled : {false, true}) {
    Scalar expected;
    const Parameter w(full({19}, expected.w), name);
    const Held<optim::Optimizer> optimizer = make({w});
    optimizer->set_compiled(is_compiled);
    for (const double g : {0.5, -2.0, 0.01, 1.0}) {
      (*optimizer)(Tensors{full({19}, g)});
      ++expected.t;
      rule(expected, g);
      CHECK_CLOSE(w, full({19}, expected.w), 2e-6);
    }
    CHECK_SAME(optimizer->global_step(), Tensor::from({4}));
  }
}

void move_averages(Scalar& s, double g) {
  s.a = 0.9 * s.a + 0.1 * g;
  s.v = 0.999 * s.v + 0.001 * g * g;
}

Names state_names(const nn::Cell& optimizer) {
  Names names;
  for (const Parameter& parameter : optimizer.get_parameters()) names.push_back(parameter.name());
  std::ranges::sort(names);
  return names;
}

std::vector<double> rates_of(const optim::LearningRate& rate, int steps) {
  const Parameter w(number(0));
  optim::SGD optimizer({w}, rate);
  std::vector<double> rates;
  for (int step = 0; step < steps; ++step) {
    assign(w, 0);
    optimizer.compile_and_run(Tensors{number(-1)});
    rates.push_back(w.item<double>());
  }
  return rates;
}

}  // namespace

TEST_CASE("SGD") {
  check_rule([](const Parameters& p) { return optim::SGD(p); }, [](Scalar& s, double g) { s.w -= 0.1 * g; });
  check_rule(
      [](const Parameters& p) {
        return optim::SGD(p, 0.2, {.momentum = 0.8, .dampening = 0.3, .weight_decay = 0.1, .loss_scale = 4});
      },
      [](Scalar& s, double raw) {
        const double g = raw / 4 + 0.1 * s.w;
        s.a = s.t == 1 ? g : 0.8 * s.a + 0.7 * g;
        s.w -= 0.2 * s.a;
      },
      "gamma");
  check_rule([](const Parameters& p) { return optim::SGD(p, 0.2, {.momentum = 0.8, .nesterov = true}); },
             [](Scalar& s, double g) { s.w -= 0.2 * (g + 0.8 * (s.a = 0.8 * s.a + g)); });
  CHECK_FAILS(ValueError, "Nesterov", optim::SGD({Parameter(number(0))}, 0.1, {.nesterov = true}));
}

TEST_CASE("Momentum, whose decay skips gamma and beta") {
  const auto decaying = [](const Parameters& p) {
    return optim::Momentum(p, 0.2, 0.9, {.weight_decay = 0.1});
  };
  check_rule(decaying, [](Scalar& s, double g) { s.w -= 0.2 * (s.a = 0.9 * s.a + g + 0.1 * s.w); });
  check_rule(
      decaying, [](Scalar& s, double g) { s.w -= 0.2 * (s.a = 0.9 * s.a + g); }, "norm.beta");
  check_rule([](const Parameters& p) { return optim::Momentum(p, 0.2, 0.9, {.use_nesterov = true}); },
             [](Scalar& s, double g) { s.w -= 0.2 * (g + 0.9 * (s.a = 0.9 * s.a + g)); });
  CHECK_FAILS(ValueError, "momentum", optim::Momentum({Parameter(number(0))}, 0.1, -1));
}

TEST_CASE("Adam, AdamWeightDecay and AdamW") {
  check_rule([](const Parameters& p) { return optim::Adam(p, 0.01, {.eps = 0.01, .weight_decay = 0.1}); },
             [](Scalar& s, double g) {
               move_averages(s, g + 0.1 * s.w);
               s.w -= 0.01 * std::sqrt(1 - std::pow(0.999, s.t)) / (1 - std::pow(0.9, s.t)) * s.a /
                      (std::sqrt(s.v) + 0.01);
             });
  check_rule([](const Parameters& p) { return optim::AdamWeightDecay(p, 0.01, {.weight_decay = 0.1}); },
             [](Scalar& s, double g) {
               move_averages(s, g);
               s.w -= 0.01 * (s.a / (std::sqrt(s.v) + 1e-6) + 0.1 * s.w);
             });
  for (const bool skip_unused : {false, true}) {
    check_rule(
        [=](const Parameters& p) { return optim::AdamW(p, 0.1, {.eps = 0.01, .skip_unused = skip_unused}); },
        [](Scalar& s, double g) {
          move_averages(s, g);
          s.w -=
              0.1 * (s.a / (1 - std::pow(0.9, s.t)) / (std::sqrt(s.v / (1 - std::pow(0.999, s.t))) + 0.01) +
                     0.01 * s.w);
        },
        "gamma");
  }
}

TEST_CASE("the state of each optimizer has MindSpore's names") {
  const Parameters p{Parameter(number(0), "w")};
  CHECK(state_names(optim::Momentum(p, 0.1, 0.9)) ==
        Names{"global_step", "learning_rate", "moments.w", "momentum"});
  CHECK(state_names(optim::SGD(p, 0.1, {.momentum = 0.9})) ==
        Names{"accum.w", "global_step", "learning_rate", "stat.w"});
  CHECK(state_names(optim::Adam(p)) ==
        Names{"beta1_power", "beta2_power", "global_step", "learning_rate", "moment1.w", "moment2.w"});
  CHECK(state_names(optim::AdamWeightDecay(p)) ==
        Names{"adam_m.w", "adam_v.w", "global_step", "learning_rate"});
}

TEST_CASE("groups have their own rate and decay") {
  const Parameter a(number(1), "a");
  const Parameter gamma(number(1), "gamma");
  optim::Momentum optimizer({{.params = {a}, .learning_rate = 0.5, .weight_decay = 0}, {.params = {gamma}}},
                            0.25, 0, {.weight_decay = 1});
  optimizer.compile_and_run(Tensors{number(1), number(1)});
  CHECK_SAME({a, gamma}, {number(0.5), number(0.5)});
  optimizer.set_learning_rate(0, 1);
  optimizer.compile_and_run(Tensors{number(1), number(1)});
  CHECK_SAME({a, gamma}, {number(0), number(0.5)});
  CHECK(optimizer.compilations() == 1);

  CHECK_FAILS(ValueError, "each parameter once", optim::SGD(Parameters{a, a}));
  CHECK_FAILS(ValueError, "no parameters", optim::SGD(Parameters()));
  CHECK_FAILS(ValueError, "got 1 gradients", optimizer(Tensors{number(1)}));
}

TEST_CASE("a learning rate is a value, a list that must not run out, or a schedule") {
  const auto check = [](const optim::LearningRate& rate, const std::vector<double>& expected) {
    CHECK_CLOSE(values(rates_of(rate, static_cast<int>(expected.size()))), values(expected));
  };
  check(std::vector{0.3, 0.1}, {0.3, 0.1});
  check(optim::cosine_decay(1, 3, 0.2), {1, 0.8, 0.4, 0.2, 0.2});
  check(optim::polynomial_decay(1, 2, 0.2, 2), {1, 0.4, 0.2, 0.2});
  check(optim::exponential_decay(1, 0.25, 2), {1, 0.5, 0.25});
  check(optim::with_warmup(optim::exponential_decay(1, 0.25, 2, true), 2), {0.5, 1, 0.25, 0.25});
  check([](const Tensor& step) { return 1 / (step + 1); }, {1, 0.5});
  CHECK_FAILS(RuntimeError, "ends after 2 updates", rates_of(std::vector{0.3, 0.1}, 3));
  CHECK_FAILS(ValueError, "not negative", optim::LearningRate(-1));
}
