// The functions that are composed of operators. `tools/dev reference functions` has more cases, from PyTorch.
#include <cmath>
#include <numbers>

#include "support/gradients.hpp"

TEST_CASE("new tensors, triangles and repetitions") {
  const Function all = [](const Tensor& x, const Tensor& classes) {
    return Tensors{full_like(x, 7),   eye(2, 3),
                   linspace(1, 2, 3), one_hot(classes, 3),
                   tril(x),           triu(x, 1),
                   diagonal(x),       masked_fill(x, x > 2, 0),
                   tile(x[0], {2}),   repeat_interleave(x[0], 2, 0),
                   roll(x, 1, 0)};
  };
  check_every_way(all, {values({1, 2, 3, 4}, {2, 2}), values({2}, DType::int64)},
                  {full({2, 2}, 7.0), values({1, 0, 0, 0, 1, 0}, {2, 3}), values({1, 1.5, 2}),
                   values({0, 0, 1}, {1, 3}), values({1, 0, 3, 4}, {2, 2}), values({0, 2, 0, 0}, {2, 2}),
                   values({1, 4}), values({1, 2, 0, 0}, {2, 2}), values({1, 2, 1, 2}), values({1, 1, 2, 2}),
                   values({3, 4, 1, 2}, {2, 2})});
  CHECK_FAILS(Error, "", one_hot(values({3}, DType::int64), 3));
}

TEST_CASE("statistics neither cancel nor overflow") {
  CHECK_CLOSE(var(values({10001, 10002, 10003})), number(1));
  CHECK_CLOSE(stddev(values({1, 3}), {}, false, 0), number(1));
  CHECK_CLOSE(logsumexp(values({1000, 1000, -inf, -inf}, {2, 2}), {1}),
              values({1000 + std::numbers::ln2, -inf}));
  CHECK_CLOSE(hypot(number(3e30), 4e30), number(5e30));
  CHECK(allclose(values({1, inf}), values({1.000001, inf})));
  CHECK_FALSE(allclose(values({not_a_number}), values({not_a_number})));
}

TEST_CASE("borders and resizing") {
  const Tensor x = values({1, 2, 3});
  CHECK_SAME(pad(x, {1}, {3}, Border::edge), values({1, 1, 2, 3, 3, 3, 3}));
  CHECK_SAME(pad(x, {1}, {3}, Border::wrap), values({3, 1, 2, 3, 1, 2, 3}));
  CHECK_SAME(pad(x, {1}, {3}, Border::reflect), values({2, 1, 2, 3, 2, 1, 2}));
  CHECK_SAME(pad(x, {1}, {3}, Border::symmetric), values({1, 1, 2, 3, 3, 2, 1}));
  CHECK_CLOSE(interpolate(x, {.size = {6}, .mode = Interpolation::linear}),
              values({1, 1.25, 1.75, 2.25, 2.75, 3}));
  CHECK_CLOSE(interpolate(x, {.size = {5}, .mode = Interpolation::linear, .align_corners = true}),
              values({1, 1.5, 2, 2.5, 3}));
  CHECK_CLOSE(adaptive_avg_pool(reshape(x, {1, 1, 3}), {2}), values({1.5, 2.5}, {1, 1, 2}));
}

TEST_CASE("einsum is a sum of products, and names a bad equation") {
  const Tensor a = values({1, 2, 3, 4}, {2, 2});
  CHECK_SAME(einsum("ij,jk", {a, a}), values({7, 10, 15, 22}, {2, 2}));
  CHECK_SAME(einsum("ii", {a}), number(5));
  CHECK_SAME(einsum("...j,...j->...", {a, a}), values({5, 25}));
  CHECK_FAILS(Error, "einsum", einsum("ij,jk->il", {a, a}));
}

TEST_CASE("the composed functions have second derivatives") {
  const Function all = [](const Tensor& x) {
    return Tensors{var(x, {1}),
                   logsumexp(x, {0}),
                   rsqrt(x),
                   atan2(x, 1 - x),
                   pad(x, {0, 0, 2}, {1, 0, 1}, Border::reflect),
                   interpolate(x, {.size = {7}, .mode = Interpolation::cubic}),
                   einsum("aij,akj->ik", {x, x}),
                   group_norm(x, 2)};
  };
  check_derivatives(all, {Generator(1).uniform({2, 4, 3}, 0.5, 2, DType::float64)});
}
