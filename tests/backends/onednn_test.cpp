#include <set>

#include "support/gradients.hpp"

namespace {

using T = const Tensor&;

bool lacks_onednn() { return std::ranges::count(backend_names(), "onednn") == 0; }

std::set<std::string> operators_on_onednn(const Function& function, const Tensors& inputs,
                                          const std::string& backend) {
  std::set<std::string> names;
  for (const PlanStep& step :
       compile(trace(function, ports_for(inputs)), {.backend = backend}).plan(inputs).steps) {
    if (step.backend == "onednn") names.insert(step.op);
  }
  return names;
}

Tensor network(T x, T filters, T gamma) {
  const Tensor y = conv(x, filters, {.bias = gamma, .pads = {1}});
  const Moments batch = channel_moments(y);
  const Tensor pooled = avg_pool(max_pool(batch_norm(y, gamma, gamma, batch.mean, batch.variance), {2}), {2});
  const Tensor rows = layer_norm(mean(pooled, {2, 3}), gamma, gamma);
  return softmax(gelu(matmul(rows, select(select(filters, 3, 0), 2, 0))));
}

}  // namespace

TEST_CASE("onednn takes a network's layers and their gradients, and leaves float32 to simd" *
          doctest::skip(lacks_onednn())) {
  Generator random(1);
  const Tensors inputs{random.normal({2, 16, 8, 8}), random.normal({16, 16, 3, 3}), random.normal({16})};
  const Function gradient = gradient_of(network, true);
  CHECK(operators_on_onednn(gradient, inputs, "onednn") ==
        std::set<std::string>{"avg_pool", "avg_pool_gradient", "channel_moments", "channel_sums", "conv",
                              "conv_transpose", "conv_weight_gradient", "layer_norm", "layer_norm_gradient",
                              "matmul", "max_pool", "max_pool_gradient"});
  CHECK(operators_on_onednn(gradient, inputs, "").empty());
  CHECK(operators_on_onednn([](T x, T w) { return conv(x, w); },
                            {ones({1, 16, 4, 4, 4}), ones({16, 16, 3, 3, 3})}, "")
            .contains("conv"));
}

TEST_CASE("onednn fuses what follows a product, and keeps NaN" * doctest::skip(lacks_onednn())) {
  const Tensor weight = ones({2, 2});
  const Tensors inputs{values({1, 2, not_a_number, 0, -4, 1}, {3, 2})};
  const CompiledGraph model = compile(trace(
                                          [&](T x) {
                                            return clamp(matmul(x, weight) + values({0, 1}) + x, 0, 5);
                                          },
                                          ports_for(inputs)),
                                      {.backend = "onednn"});
  CHECK(model.plan(inputs).steps.size() == 1);
  CHECK_SAME(model.run(inputs)[0], values({4, 5, not_a_number, not_a_number, 0, 0}, {3, 2}));
}
