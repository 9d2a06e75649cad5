#include "support/testing.hpp"

using T = const Tensor&;

TEST_CASE("clamp, clip and clip_by_value with numbers and tensors as bounds") {
  for (const DType dtype : {DType::int64, DType::float32}) {
    const Tensor x = values({1, 25, 5, 7, 4, 11, 6, 21}, {2, 4}, dtype);
    const Tensor expected = values({5, 20, 5, 7, 5, 11, 6, 20}, {2, 4}, dtype);
    check_every_way([](T a) { return std::tuple(clamp(a, 5, 20), clip(a, 5, 20), clip_by_value(a, 5, 20)); },
                    {x}, {expected, expected, expected});
    check_every_way([](T a, T low, T high) { return clamp(a, low, high); },
                    {x, values({2, 4, 6, 8}), values({10, 12, 14, 18})},
                    {values({2, 12, 6, 8, 4, 11, 6, 18}, {2, 4}, dtype)});
  }
  CHECK_SAME(clip_by_value(Tensors{values({1, 9}), values({5})}, {}, 4),
             Tensors{values({1, 4}), values({4})});
}

TEST_CASE("clamp at the edges") {
  check_every_way([](T x) { return clamp(x, 0); }, {values({-1, 0.5, 1}, DType::float16)},
                  {values({0, 0.5, 1}, DType::float16)});
  check_every_way([](T x) { return clamp(x, 2, 1); }, {values({-2, 0, 6, 1})}, {values({1, 1, 1, 1})});
  check_every_way([](T x) { return clamp(x, 0, 1); }, {values({not_a_number, -1, 2, inf})},
                  {values({not_a_number, 0, 1, 1})});
  check_every_way([](T x) { return clamp(x, {}, 0); }, {values({-inf, 1})}, {values({-inf, 0})});
  constexpr std::int64_t big = (std::int64_t{1} << 53) + 1;
  check_every_way([](T x) { return clamp(x, {}, big + 2); }, {Tensor::from({big})}, {Tensor::from({big})});
  CHECK_SAME(clamp(values({0, 3}, DType::int32), 1.9, 2.9), values({1, 2}, DType::int32));
  CHECK_SAME(clamp(values({0, 200}, DType::uint8), -1, 300), values({0, 200}, DType::uint8));
}

TEST_CASE("clamp rejects what it cannot mean") {
  CHECK_FAILS(ValueError, "at least one bound", clamp(ones({2}), {}, {}));
  CHECK_FAILS(ValueError, "at least one bound", clip_by_value(Tensors(), {}, {}));
  CHECK_FAILS(ValueError, "bool", clamp(ones({2}, DType::boolean), 0, 1));
  CHECK_FAILS(ValueError, "bool", clamp(ones({2}), false));
  CHECK_FAILS(ValueError, "does not broadcast to [2]", clamp(ones({2}), ones({3, 2})));
}

TEST_CASE("clamp_ changes its argument, eagerly and compiled") {
  const Tensor base = values({-5, 5, -6, 6}, {2, 2});
  clamp_(select(base, 1, 0), -1, 1);
  CHECK_SAME(base, values({-1, 5, -1, 6}, {2, 2}));

  const auto function = [](T x) {
    const Tensor before = x * 2;
    clamp_(x, 0, 1);
    const Tensor inner = call([](T a) { return a + 10; }, x);
    clamp_(inner, {}, 10.5);
    return std::pair(before, inner);
  };
  for (const Function& variant : {Function(function), Function([&](T x) { return compile(function)(x); })}) {
    const Tensor x = values({-1, 0.25, 3});
    CHECK_SAME(call_eagerly(variant, {x}), Tensors{values({-2, 0.5, 6}), values({10, 10.25, 10.5})});
    CHECK_SAME(x, values({0, 0.25, 1}));
  }
}

TEST_CASE("a traced clamp_ that an alias would miss is an error") {
  const Tensor captured = ones({2});
  const std::vector<Function> aliased{
      [](T x) { return clamp_(slice(x, 0, 0, 1), 0); },
      [](T x) {
        return Tensors{transpose(x), clamp_(x, 0)};
      },
      [](T x) { return call([](T a) { return clamp_(a, 0); }, x); },
      [](T x) { return clamp_(call([](T a) { return a; }, x), 0); },
      [](T x) { return call([&] { return clamp_(x, 0); }); },
      [&](T) { return clamp_(captured, 0); },
  };
  for (std::size_t i = 0; i < aliased.size(); ++i) {
    CAPTURE(i);
    CHECK_FAILS(RuntimeError, "in place", compile(aliased[i])(ones({2})));
  }
}

TEST_CASE("clip_by_norm") {
  const auto clipped = [](double limit, double p) {
    return [=](T a, T b) { return clip_by_norm(Tensors{a, b}, limit, {.norm_type = p}); };
  };
  check_every_way(clipped(1, 2), {values({3}), values({-4})}, {values({0.6}), values({-0.8})});
  check_every_way(clipped(9, 2), {values({3}), values({-4})}, {values({3}), values({-4})}, 0);
  check_every_way(clipped(3.5, 1), {values({3}), values({-4})}, {values({1.5}), values({-2})});
  check_every_way(clipped(1, -1), {values({3}), values({-6})}, {values({1.5}), values({-3})});
  check_every_way(clipped(2, inf), {values({}), values({3, -4})}, {values({}), values({1.5, -2})});
  check_every_way(clipped(1, 2), {values({0, 0}), values({0})}, {values({0, 0}), values({0})});
  check_every_way(clipped(1, 2), {values({not_a_number}), values({4})},
                  {values({not_a_number}), values({4})});
  check_every_way(clipped(1, 2), {values({inf}), values({4})}, {values({not_a_number}), values({0})});
  check_every_way([](T x) { return clip_by_norm(x, 1); }, {values({300}, DType::float16)},
                  {values({1}, DType::float16)});
  CHECK(clip_by_norm(Tensors(), 1).empty());

  const auto strict = [](T x) { return clip_by_norm(x, 1, {.error_if_nonfinite = true}); };
  CHECK_CLOSE(compile(strict)(values({2})), values({1}));
  CHECK_FAILS(RuntimeError, "not finite", strict(values({inf})));
  CHECK_FAILS(RuntimeError, "not finite", compile(strict)(values({not_a_number})));
  for (const double p : {0.0, -inf})
    CHECK_FAILS(ValueError, "norm_type", clip_by_norm(ones({1}), 1, {.norm_type = p}));
  CHECK_FAILS(TypeError, "floating", clip_by_norm(ones({1}, DType::int32), 1));
}

TEST_CASE("clip_by_global_norm") {
  const auto clipped = [](double limit) {
    return [=](T a, T b) { return clip_by_global_norm({a, b}, limit); };
  };
  const Tensors inputs{values({2, 3, 1, 2}, {2, 2}), values({1, 4, 3, 1}, {2, 2})};
  check_every_way(clipped(1), inputs,
                  {values({0.298142403, 0.447213590, 0.149071202, 0.298142403}, {2, 2}),
                   values({0.149071202, 0.596284807, 0.447213590, 0.149071202}, {2, 2})},
                  1e-7);
  check_every_way(clipped(7), inputs, inputs, 0);
  check_every_way(clipped(1), {values({inf, 4}), values({1, -2})},
                  {values({not_a_number, 0}), values({0, 0})});
  check_every_way(clipped(1), {values({not_a_number}), values({5})}, {values({not_a_number}), values({5})});
  check_every_way(clipped(5), {values({300}, DType::float16), values({400})},
                  {values({3}, DType::float16), values({4})});
  CHECK(clip_by_global_norm({}).empty());
  CHECK_FAILS(ValueError, "positive", clip_by_global_norm(inputs, 0));
}
