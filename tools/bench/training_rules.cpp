// The engine's side of mindspore_reference.py: applies the clipping functions, the optimizers and the loss
// scale's rule to the arrays of one file, and writes the results to another. Usage: training_rules IN OUT
#include <engine/engine.hpp>
#include <iostream>

using namespace engine;

namespace {

void add_clipping(const NamedTensors& in, NamedTensors& out) {
  const Tensors xs{in.at("x"), in.at("y")};
  const auto add = [&](const std::string& name, const Function& function) {
    const auto weighted = [&](const Tensor& x) { return function(x).tensor() * in.at("dy"); };
    out[name] = function(xs[0]);
    out[name + " gradient"] = grad(weighted)(xs[0]);
  };
  add("clamp", [](const Tensor& x) { return clamp(x, -0.5, 1); });
  add("clamp by tensors", [&](const Tensor& x) { return clamp(x, in.at("low"), in.at("high")); });
  add("clip_by_value", [](const Tensor& x) { return clip_by_value(x, -0.5, 1); });
  add("clip_by_global_norm", [&](const Tensor& x) { return clip_by_global_norm({x, xs[1]}, 2)[0]; });
  out["clip_by_norm"] = clip_by_norm(xs, 2)[0];
  out["clip_by_norm 4"] = clip_by_norm(xs, 2, {.norm_type = 4})[1];
  out["clip_by_norm inf"] = clip_by_norm(xs, 0.5, {.norm_type = std::numeric_limits<double>::infinity()})[0];
}

void add_optimizers(const NamedTensors& in, NamedTensors& out) {
  const Tensor gradients = in.at("gradients");  // [step, parameter, element]
  const auto add = [&](const std::string& name, const auto& make) {
    const Parameters weights{Parameter(select(in.at("weights"), 0, 0), "weight"),
                             Parameter(select(in.at("weights"), 0, 1), "gamma")};
    auto optimizer = make(weights);
    for (std::int64_t step = 0; step < gradients.dim(0).value(); ++step) {
      const Tensor both = select(gradients, 0, step);
      optimizer.compile_and_run(Tensors{select(both, 0, 0), select(both, 0, 1)});
    }
    out[name] = stack({weights[0], weights[1]});
  };
  using P = const Parameters&;
  using namespace optim;
  const std::vector<double> rates = in.at("rates").to_vector<double>();
  add("SGD", [](P p) { return SGD(p, 0.1, {.weight_decay = 0.05}); });
  add("SGD with dampening", [](P p) { return SGD(p, 0.1, {.momentum = 0.8, .dampening = 0.3}); });
  add("SGD with Nesterov",
      [](P p) { return SGD(p, 0.1, {.momentum = 0.8, .nesterov = true, .loss_scale = 4}); });
  add("Momentum", [&](P p) { return Momentum(p, rates, 0.9, {.weight_decay = 0.05, .loss_scale = 8}); });
  add("Momentum with Nesterov", [](P p) { return Momentum(p, 0.1, 0.9, {.use_nesterov = true}); });
  add("Momentum with groups", [](P p) {
    return Momentum({{{p[0]}, 0.3}, {{p[1]}, {}, 0.2}}, 0.1, 0.9, {.weight_decay = 0.05});
  });
  add("Adam", [](P p) { return Adam(p, 0.01, {.weight_decay = 0.05}); });
  add("AdamWeightDecay", [&](P p) { return AdamWeightDecay(p, rates, {.weight_decay = 0.05}); });
}

void add_loss_scale(const NamedTensors& in, NamedTensors& out) {
  const train::DynamicLossScaleManager manager(16, 2, 3);
  Tensors scales;
  for (const float overflow : in.at("overflows").to_vector<float>()) {
    manager.update(Tensor::scalar(overflow != 0));
    scales.push_back(manager.scale().clone());
  }
  out["DynamicLossScaleManager"] = out["DynamicLossScaleUpdateCell"] = stack(scales);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw ValueError("usage: training_rules IN OUT");
    NamedTensors results;
    for (const auto add : {add_clipping, add_optimizers, add_loss_scale}) add(load_tensors(argv[1]), results);
    save_tensors(results, argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
