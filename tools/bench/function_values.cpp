// The engine's side of function_reference.py. Usage: function_values GIVEN RESULTS
// GIVEN has "NAME/x0", "NAME/x1"... and perhaps "NAME/weights.*". With "NAME/dy0"... the gradients follow the
// results, and all are computed compiled too. RESULTS gets "NAME/eager0"... and "NAME/compiled0"...
#include <fmt/format.h>

#include <engine/engine.hpp>
#include <iostream>

using namespace engine;

namespace {

using T = const Tensor&;
using Functions = std::map<std::string, Function>;

Functions indexing() {
  const auto changed = [](void (*change)(Tensor&, T, T)) {
    return [=](T x, T y, T where) {
      Tensor copy = x * 1;
      change(copy, y, where);
      return copy;
    };
  };
  return {
      {"slices",
       [](T x) {
         return Tensors{x[1], x[{ellipsis, -1}], x[{Slice(1), new_axis, Slice({}, -1, 2)}]};
       }},
      {"index tensors",
       [](T x, T i, T j) {
         return Tensors{x[i], x[{Slice(), i, j}], x[{i, Slice(), j}]};
       }},
      {"mask", [](T x, T mask) { return Tensor(x[mask]); }},
      {"assign to slice", changed([](Tensor& x, T y, T) {
         x[{Slice(1, 3), 0}] = y;
       })},
      {"assign to mask", changed([](Tensor& x, T y, T mask) { x[mask] = y; })},
      {"add to rows", changed([](Tensor& x, T y, T rows) { x[rows] += y; })},
      {"compound", changed([](Tensor& x, T y, T) { (((x += y) *= y) -= 2) /= 3; })},
      {"masked_fill", [](T x, T mask) { return masked_fill(x, mask, -3); }},
      {"triangles",
       [](T x) {
         return Tensors{tril(x), triu(x, 1), tril(x, -2), diagonal(x, 1), diagonal(x, -1)};
       }},
      {"nonzero", [](T x) { return nonzero(x); }},
  };
}

Functions arithmetic() {
  return {
      {"creation",
       [](T x, T i) {
         return Tensors{zeros_like(x),      ones_like(x),     full_like(x, 7), eye(3, 5),
                        linspace(-1, 2, 7), arange(9, 1, -3), one_hot(i, 5)};
       }},
      {"meshgrid",
       [](T a, T b) {
         return meshgrid({a, b});
       }},
      {"roots and logarithms",
       [](T x) {
         return Tensors{rsqrt(x), log2(x), log10(x)};
       }},
      {"of two",
       [](T a, T b) {
         return Tensors{atan2(a, b), hypot(a, b), logaddexp(a, b), copysign(a, b)};
       }},
      {"hard",
       [](T x) {
         return Tensors{hard_sigmoid(x), hard_swish(x), trunc(x)};
       }},
      {"tests",
       [](T a, T b, T i) {
         return Tensors{is_close(a, b), is_inf(a), (a > 0) & ~(b > 1), (a > 0) ^ (b > 1), ~i | 6};
       }},
      {"statistics",
       [](T x) {
         return Tensors{var(x),  var(x, {1}, true, 0), stddev(x, {0, 2}), logsumexp(x * 50, {1}),
                        diff(x), sort(x, 1, true)};
       }},
      {"searchsorted",
       [](T a, T x) {
         return Tensors{searchsorted(a, x), searchsorted(a, x, true)};
       }},
      {"unique",
       [](T x) {
         const Unique found = unique(x);
         return Tensors{found.values, found.inverse, found.counts};
       }},
      {"movement",
       [](T x) {
         return Tensors{move_axis(x, 0, 2), unstack(x, 1)[2], tile(x, {2, 1, 1, 3}),
                        repeat_interleave(x, 2, 1), roll(x, -7, 2)};
       }},
      {"borders",
       [](T x) {
         const auto with = [&](Border border) { return pad(x, {0, 2, 1}, {0, 0, 3}, border); };
         return Tensors{with(Border::edge), with(Border::wrap), with(Border::reflect)};
       }},
      {"einsum",
       [](T a, T b) {
         return Tensors{einsum("bij,bjk->bik", {a, b}), einsum("...ij,...jk", {a, b}), einsum("bii->b", {b}),
                        einsum("bij,bjk,bik->", {a, b, a})};
       }},
      {"interpolate",
       [](T x) {
         Tensors all;
         for (const Interpolation mode : {Interpolation::nearest, Interpolation::nearest_exact,
                                          Interpolation::linear, Interpolation::cubic}) {
           all.push_back(interpolate(x, {.size = {4, 13}, .mode = mode}));
           all.push_back(interpolate(x, {.scale_factor = {1.5}, .mode = mode}));
           if (mode < Interpolation::linear) continue;
           all.push_back(interpolate(x, {.size = {4, 13}, .mode = mode, .align_corners = true}));
           all.push_back(interpolate(x, {.size = {3, 4}, .mode = mode, .antialias = true}));
         }
         return all;
       }},
      {"adaptive pooling",
       [](T x) {
         return Tensors{adaptive_avg_pool(x, {3, 4}), adaptive_max_pool(x, {2, 11})};
       }},
      {"group_norm", [](T x, T gamma, T beta) { return group_norm(x, 2, gamma, beta); }},
  };
}

/// Where a factorisation's signs are free, the results are products in which they cancel.
Functions linear_algebra() {
  using namespace linalg;
  const Function of_qr = [](T a) { return Tensors{abs(qr(a).q), abs(qr(a).r)}; };
  const Function of_svd = [](T a) {
    const auto [u, s, vh] = svd(a);
    return Tensors{abs(u), s, abs(vh), matmul(u, vh), pinv(a), matrix_rank(a)};
  };
  return {
      {"solve",
       [](T a, T b) {
         return Tensors{solve(a, b),     inverse(a),         det(a),
                        slogdet(a).sign, slogdet(a).log_abs, matrix_power(a, -3)};
       }},
      {"symmetric",
       [](T x) {
         const Tensor a = matmul(x, x, {.transpose_b = true});
         return Tensors{cholesky(a), eigh(a).values, abs(eigh(a).vectors)};
       }},
      {"qr, tall", of_qr},
      {"qr, wide", of_qr},
      {"svd, tall", of_svd},
      {"svd, wide", of_svd},
      {"norms",
       [](T a, T b) {
         return Tensors{vector_norm(a), vector_norm(a, 3, {0}), vector_norm(a, INFINITY, {1}), cross(a, b)};
       }},
  };
}

Functions losses() {
  using namespace nn;
  return {
      {"cross entropy",
       [](T x, T labels, T shares) {
         const Tensor weight = linspace(0.5, 2, 5, x.dtype());
         return Tensors{
             CrossEntropyLoss()(x, labels),
             CrossEntropyLoss({.weight = weight, .label_smoothing = 0.2})(x, labels),
             CrossEntropyLoss({.reduction = Reduction::none, .axis = -1})(move_axis(x, 1, -1), labels),
             CrossEntropyLoss({.weight = weight, .label_smoothing = 0.1})(x, softmax(shares, 1)),
             NLLLoss({.weight = weight, .reduction = Reduction::sum})(x, labels)};
       }},
      {"divergence and Huber",
       [](T a, T b) {
         return Tensors{KLDivLoss()(log_softmax(a), softmax(b)), KLDivLoss({Reduction::sum, true})(a, b),
                        HuberLoss(Reduction::mean, 0.7)(a, b)};
       }},
      {"CTC",
       [](T x, T targets, T steps, T lengths) {
         return Tensors{CTCLoss({.zero_infinity = true})(log_softmax(x), targets, steps, lengths),
                        CTCLoss({0, Reduction::none, true})(log_softmax(x), targets, steps, lengths)};
       }},
      {"top 2 of 4 experts",
       [](T x, T scores, T weights) {
         std::vector<Function> experts;
         for (const Tensor& weight : unstack(weights))
           experts.emplace_back([=](T rows) { return tanh(matmul(rows, weight)); });
         const auto [shares, chosen] = top_k(softmax(scores), 2);
         return Tensors{call(switch_layer(chosen, shares, experts), x),
                        call(switch_layer(argmax(scores, -1), experts), x)};
       }},
  };
}

std::map<std::string, Held<nn::Cell>> layers() {
  using namespace nn;
  const ConvLayerOptions padded{.stride = {2}, .pad_mode = PadMode::pad, .padding = {1}, .has_bias = true};
  return {
      {"Conv3d", Conv3d(4, 6, 3, padded)},
      {"ConvTranspose1d", ConvTranspose1d(4, 6, 3, padded, 1)},
      {"ConvTranspose3d", ConvTranspose3d(4, 6, 3, padded, 1)},
      {"pools of volumes", SequentialCell(MaxPool3d(2, 1), AvgPool3d(2, 1), AdaptiveAvgPool3d(2))},
      {"InstanceNorm", SequentialCell(Upsample({.scale_factor = {2}}), InstanceNorm(4, {.affine = true}))},
      {"TransformerDecoderLayer",
       TransformerDecoderLayer(8, 2,
                               {.dim_feedforward = 12, .dropout = 0, .batch_first = true, .causal = true})}};
}

/// The weight after a step on each of the gradients.
template <class Optimizer, class Options>
Function steps_of(const Options& options) {
  return [=](T start, T gradients) {
    const Parameter weight(start, "weight");
    Optimizer optimizer(Parameters{weight}, 0.125, options);
    for (const Tensor& gradient : unstack(gradients)) optimizer(Tensors{gradient});
    return Tensor(weight).clone();
  };
}

Functions training() {
  using namespace train;
  const Function scored = [](T logits, T labels) {
    Tensors all;
    const auto add = [&](Metric&& metric) {
      for (const std::int64_t half : {0, 1}) metric.update(logits[half], labels[half]);
      all.push_back(Tensor::scalar(metric.eval()));
    };
    for (const Average average : {Average::macro, Average::weighted, Average::micro}) {
      const ScoreOptions options{.average = average, .multi_label = labels.rank() == 3};
      add(train::Precision(options));
      add(Recall(options));
      add(F1(options));
      add(AUC(options));
    }
    return all;
  };
  return {{"RMSProp", steps_of<optim::RMSProp>(optim::RmsPropOptions{})},
          {"RMSProp, centred", steps_of<optim::RMSProp>(optim::RmsPropOptions{
                                   .momentum = 0.9, .centered = true, .weight_decay = 0.1})},
          {"Adagrad", steps_of<optim::Adagrad>(
                          optim::AdagradOptions{.initial_accumulator_value = 0.5, .weight_decay = 0.1})},
          {"metrics", scored},
          {"metrics, several labels", scored},
          {"image transforms", [](T image) {
             Generator random(0);
             return Tensors{vision::resize(10)(image, random),
                            vision::resize(30, 9, Interpolation::cubic)(image, random),
                            vision::center_crop(12)(image, random),
                            vision::center_crop(24)(image, random),
                            vision::random_flip(1)(image, random),
                            vision::normalize()(image, random)};
           }}};
}

Tensors numbered(const NamedTensors& given, const std::string& stem) {
  Tensors all;
  while (given.contains(stem + std::to_string(all.size())))
    all.push_back(given.at(stem + std::to_string(all.size())));
  return all;
}

/// The results, and then the gradients of the floating inputs.
Function with_gradients(const Function& function, const Tensors& seeds) {
  return Function::variadic([=](const Values& inputs) {
    const Function listed = Function::variadic([&](const Values& given) {
      const Value result = function.invoke(given);
      return result.is_tensor() ? Tensors{result.tensor()} : result.as<Tensors>();
    });
    if (seeds.empty()) return listed.invoke(inputs).as<Tensors>();
    const Linearized linearized = vjp(listed, inputs);
    auto all = linearized.output.as<Tensors>();
    for (const Tensor& gradient : linearized.linear(seeds).as<Tensors>()) {
      if (is_floating(gradient.dtype())) all.push_back(gradient);
    }
    return all;
  });
}

void run(const std::string& name, const Function& function, const NamedTensors& given,
         NamedTensors& results) {
  const Tensors inputs = numbered(given, name + "/x");
  const Tensors seeds = numbered(given, name + "/dy");
  const Function whole = with_gradients(function, seeds);
  const auto keep = [&](const char* way, const Tensors& all) {
    for (std::size_t i = 0; i < all.size(); ++i)
      results.emplace(fmt::format("{}/{}{}", name, way, i), all[i].clone());
  };
  keep("eager", whole.invoke(Values(inputs.begin(), inputs.end())).as<Tensors>());
  if (seeds.empty()) return;
  std::vector<Port> ports;
  for (const Tensor& input : inputs) ports.push_back({fmt::format("x{}", ports.size()), input.type()});
  keep("compiled", compile(trace(whole, ports)).run(inputs));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw ValueError("usage: function_values GIVEN RESULTS");
  const NamedTensors given = load_tensors(argv[1]);
  Functions table;
  for (Functions part : {indexing(), arithmetic(), linear_algebra(), losses(), training()}) table.merge(part);
  for (const auto& [name, layer] : layers()) {
    table.emplace(name,
                  Function::variadic([cell = layer](const Values& inputs) { return cell->invoke(inputs); }));
    if (!layer->get_parameters().empty())
      train::load_pretrained(*layer, given, {.prefix = name + "/weights"});
  }
  NamedTensors results;
  for (const auto& [name, function] : table) {
    try {
      run(name, function, given, results);
    } catch (const Error& error) {
      std::cerr << name << ": " << error.what() << '\n';
    }
  }
  save_tensors(results, argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
