// One row per behaviour of an operator. Sizes are chosen to leave partial vectors, tiles and panels.
#include "ops/operator_table.hpp"
#include <engine/ops/registry.hpp>

namespace {

using T = const Tensor&;
using Cases = std::vector<OperatorCase>;

const std::string both = "simd eigen";

Input positive(const Shape& shape) { return {shape, 0.25, 3}; }
Input small(const Shape& shape) { return {shape, -0.2, 0.2}; }
Input mask(const Shape& shape) { return {shape, 0, 2, DType::boolean}; }
Input indices(const Shape& shape, int size) { return {shape, -1.0 * size, 1.0 * size, DType::int64}; }
Input scalar(double low, double high) { return {Shape(), low, high}; }

void add_elementwise(Cases& cases) {
  using Unary = Tensor (*)(const Located<Tensor>&);
  for (const auto& [name, function] :
       std::initializer_list<std::pair<const char*, Unary>>{{"neg", neg},
                                                            {"abs", abs},
                                                            {"sign", sign},
                                                            {"floor", floor},
                                                            {"ceil", ceil},
                                                            {"round", round},
                                                            {"exp", exp},
                                                            {"sin", sin},
                                                            {"cos", cos},
                                                            {"erf", erf},
                                                            {"relu", relu},
                                                            {"relu6", relu6},
                                                            {"sigmoid", sigmoid},
                                                            {"tanh", tanh},
                                                            {"silu", silu},
                                                            {"softplus", softplus},
                                                            {"gelu", gelu},
                                                            {"gelu_tanh", gelu_tanh},
                                                            {"is_nan", is_nan},
                                                            {"is_finite", is_finite},
                                                            {"logical_not", logical_not}}) {
    cases.push_back({name, {{{7, 131}, -9, 9}}, function, "simd"});
  }
  using Binary = Tensor (*)(const Located<TensorLike>&, const TensorLike&);
  for (const auto& [name, function] :
       std::initializer_list<std::pair<const char*, Binary>>{{"add", add},
                                                             {"sub", sub},
                                                             {"mul", mul},
                                                             {"div", div},
                                                             {"trunc_div", trunc_div},
                                                             {"floor_div", floor_div},
                                                             {"mod", mod},
                                                             {"fmod", fmod},
                                                             {"maximum", maximum},
                                                             {"minimum", minimum},
                                                             {"equal", equal},
                                                             {"not_equal", not_equal},
                                                             {"less", less},
                                                             {"less_equal", less_equal},
                                                             {"greater", greater},
                                                             {"greater_equal", greater_equal}}) {
    cases.push_back({name, {{3, 1, 19}, positive({5, 1})}, function, "simd"});
  }
  cases.insert(
      cases.end(),
      {
          {"sqrt and log", {positive({37})}, [](T x) { return std::pair(sqrt(x), log(x)); }, "simd"},
          {"a chain with a value of each kind",
           {{19, 150}, {19, 1}, {150}, mask({19, 150}), {150, 19}},
           [](T x, T per_row, T per_column, T keeps, T turned) {
             const Tensor shared = per_column - x * per_row;
             return where(keeps, 2 / (sin(shared) + 3),
                          clamp(shared, slice(flip(transpose(turned), 1), 0, 0), 1)) -
                    shared;
           },
           "simd"},
          {"pow", {positive({4, 9}), {9}}, [](T a, T b) { return pow(a, b); }, "simd"},
          {"leaky_relu and elu",
           {{2, 5, 7}, {5, 1}},
           [](T x, T slope) { return std::pair(leaky_relu(x, slope), elu(x, slope)); },
           "simd"},
          {"logic",
           {mask({5, 33}), mask({33})},
           [](T a, T b) { return logical_xor(logical_and(a, b), logical_or(a, b)); },
           "simd"},
          {"where", {mask({6, 1}), {6, 21}, {21}}, [](T c, T a, T b) { return where(c, a, b); }, "simd"},
          {"cast",
           {{3, 17}},
           [](T x) {
             return std::tuple(cast(x, DType::int16), cast(cast(floor(x), DType::boolean), x.dtype()));
           }},
          {"clamp",
           {{3, 41}, scalar(-1, 0), {41}},
           [](T x, T low, T high) { return clamp(x, low, high); },
           "simd"},
          {"clamp between numbers", {{3, 141}}, [](T x) { return clamp(x * 3, 1, 4); }, "simd"},
          {"an affine map of each row",
           {{3, 291}, {3, 1}, {3, 1}, scalar(-1, 1)},
           [](T x, T centre, T gain, T shift) {
             return std::pair((x - centre) * gain + shift, relu(x * gain));
           },
           "simd"},
          {"a gate as in hard swish, and tests of each element",
           {{{3, 211}, -5, 5}},
           [](T x) {
             return std::tuple(x * clamp(x * 0.25, -0.5, 1), abs(x) == inf, cast(x, DType::boolean));
           },
           "simd"},
          {"scalars", {scalar(-2, 2), scalar(1, 2)}, [](T a, T b) { return relu(a * b - a); }},
          {"empty", {{0, 5}, {5}}, [](T a, T b) { return tanh(a + b); }},
          {"transposed operands",
           {{9, 4, 35}, {35, 4, 9}},
           [](T a, T b) { return transpose(a) * b + slice(b, 0, {}, {}, -1); },
           both},
          {"long chain over many tasks",
           {{3, 20011}, {20011}},
           [](T a, T b) {
             const Tensor t = tanh(a * b);
             return where(t > 0, t * t, sigmoid(a) - t) + 0.5;
           },
           both},
          {"many short rows", {{4001, 3}, {3}}, [](T a, T b) { return relu(a + b) * b; }, both},
      });
}

void add_special_functions(Cases& cases) {
  const Input bits{{3, 7}, -100, 100, DType::int32};
  cases.insert(cases.end(),
               {
                   {"trigonometry",
                    {{{3, 7}, -0.9, 0.9}},
                    [](T x) { return std::tuple(tan(x), asin(x), acos(x), atan(x), atanh(x)); }},
                   {"atan2",
                    {{3, 7}, {7}},
                    [](T y, T x) {
                      return apply_one(find_op("atan2"), {y, x});
                    }},
                   {"hyperbolic functions",
                    {{3, 7}, {{5}, 1.1, 4}},
                    [](T x, T y) { return std::tuple(sinh(x), cosh(x), asinh(x), acosh(y)); }},
                   {"expm1 and log1p", {{{23}, -0.9, 2}}, [](T x) { return std::pair(expm1(x), log1p(x)); }},
                   {"bits",
                    {bits, bits, {{7}, -2, 35, DType::int32}},
                    [](T a, T b, T n) {
                      return std::tuple(bitwise_and(a, b), bitwise_or(a, b), bitwise_xor(a, b),
                                        shift_left(a, n), shift_right(a, n));
                    }},
                   {"bit_cast", {bits}, [](T x) { return bit_cast(x, DType::uint32); }},
                   {"fft",
                    {small({3, 8, 2}), small({15, 2})},
                    [](T x, T y) { return std::pair(fft(x), fft(y, true)); }},
               });
}

void add_orderings(Cases& cases) {
  cases.insert(
      cases.end(),
      {
          {"running results",
           {{{3, 5, 2}, -1, 1}},
           [](T x) { return std::tuple(cumsum(x, 1), cumprod(x, 1), logcumsumexp(x, -2)); }},
          {"running results of few and of many lines",
           {{{37, 3}, 0.9, 1.1}, {{2, 1100}, -1, 1}},
           [](T few, T many) {
             return std::tuple(cumsum(few, 0), cumsum(many, 0), cumprod(many, 0), argmax(many, 1));
           }},
          {"top_k and argsort",
           {{4, 9}},
           [](T x) { return std::tuple(top_k(x, 3).values, top_k(x, 2, 0, false).indices, argsort(x)); }},
          {"top_k of long rows", {{3, 700}}, [](T x) { return top_k(x, 9).indices; }},
          {"position_in and true_positions",
           {{{3, 5}, 0, 15}, mask({40})},
           [](T x, T is_chosen) {
             return std::pair(apply_one(find_op("position_in"), {arange(6) * 2, cast(x, DType::int64)}),
                              apply_one(find_op("true_positions"), {is_chosen}, {{"count", Dim(25)}}));
           }},
          {"non_max_suppression",
           {{{2, 30, 4}, 0, 4}, {2, 3, 30}, scalar(0.2, 0.4)},
           [](T boxes, T scores, T overlap) {
             return apply(find_op("non_max_suppression"), Tensors{boxes, scores, overlap}, {{"k", Dim(6)}});
           }},
          {"tree_ensemble",
           {{37, 2}, {5, 3}},
           [](T x, T leaves) {
             const Tensor thresholds = values({0.5, not_a_number, -1, not_a_number, not_a_number}, x.dtype());
             const Tensor links = values({1, 1, 0, 0, 0, 1, 0, 3, 0, 0, 2, 3, 0, 3, 4}, {5, 3}, DType::int32);
             return apply_one(find_op("tree_ensemble"),
                              {x, thresholds, links, values({0, 2, 1, 2}, {2, 2}, DType::int32), leaves},
                              {{"depth", std::int64_t{2}}});
           }},
          {"scatter_elements",
           {{3, 5}, indices({3, 4}, 5), {3, 4}},
           [](T x, T i, T updates) {
             Tensors results;
             for (const Scatter combine :
                  {Scatter::replace, Scatter::add, Scatter::multiply, Scatter::maximum, Scatter::minimum})
               results.push_back(scatter_elements(x, i, updates, 1, combine));
             return results;
           }},
          {"scatter_nd",
           {{3, 3, 2}, indices({5, 2}, 3), {5, 2}},
           [](T x, T i, T updates) { return scatter_nd(x, i, updates, Scatter::add); }},
      });
}

void add_reductions(Cases& cases) {
  using Reduce = Tensor (*)(const Located<Tensor>&, const Ints&, bool);
  for (const auto& [name, function] : std::initializer_list<std::pair<const char*, Reduce>>{
           {"sum", sum}, {"mean", mean}, {"amax", amax}, {"amin", amin}}) {
    const auto along_each = [reduce = function](T x) {
      return Tensors{reduce(x, {}, false),
                     reduce(x, {-1}, true),
                     reduce(x, {1}, false),
                     reduce(x, {0, 2}, true),
                     reduce(x, {0, 1}, false),
                     reduce(transpose(x, {1, 2, 0}), {0}, false),
                     reduce(slice(x, 2, 0, 1), {2}, false)};
    };
    cases.push_back({name, {small({3, 70, 261})}, along_each, "simd"});
  }
  cases.insert(
      cases.end(),
      {
          {"prod", {{3, 4, 2}}, [](T x) { return prod(x, {1}); }},
          {"any and all", {mask({4, 3})}, [](T x) { return std::pair(any(x, {1}), all(x, {0})); }},
          {"argmax and argmin", {{5, 7}}, [](T x) { return std::pair(argmax(x), argmin(x, 0, true)); }},
          {"reductions of nothing",
           {{2, 0}},
           [](T x) { return std::tuple(sum(x, {1}), amax(x, {1}), mean(x, {0})); }},
          {"softmax",
           {{{3, 5, 37}, -30, 30}},
           [](T x) { return std::tuple(softmax(x), softmax(x, 1), log_softmax(x), log_softmax(x, 0)); },
           "simd"},
          {"safe_softmax",
           {{9, 3}, mask({9, 3})},
           [](T x, T sees) { return apply_one(find_op("safe_softmax"), {where(sees, x, -inf)}); },
           "simd"},
          {"short rows",
           {{301, 3}},
           [](T x) {
             return std::tuple(softmax(x), log_softmax(x), sum(x, {1}), amax(x, {1}), argmax(x, 1));
           },
           "simd"},
          {"rotary",
           {{2, 3, 5, 38}, {5, 38}, {2, 1, 5, 38}},
           [](T x, T cosines, T sines) {
             return std::pair(apply_one(find_op("rotary"), {x, cosines, sines}),
                              apply_one(find_op("rotary"), {x, cosines, sines}, {{"interleaved", true}}));
           },
           "simd"},
          {"rotary on the start of each row",
           {{2, 3, 5, 38}, {5, 22}, {5, 22}},
           [](T x, T cosines, T sines) {
             return apply_one(find_op("rotary"), {x, cosines, sines});
           },
           "simd"},
          {"det",
           {{{2, 4, 4}, -1, 1}, {3, 2, 2}},
           [](T a, T b) {
             return std::pair(apply_one(find_op("det"), {a}), apply_one(find_op("det"), {b}));
           }},
          {"softmax of long rows", {{9, 5003}}, [](T x) { return softmax(x); }, "simd"},
          {"layer_norm",
           {{3, 5, 37}, {37}, {37}},
           [](T x, T gamma, T beta) { return layer_norm(x, gamma, beta); },
           "simd"},
          {"batch_norm with the batch's statistics",
           {{3, 21, 5, 7}, {21}, {21}},
           [](T x, T gamma, T beta) {
             const Moments batch = channel_moments(x);
             return batch_norm(x, gamma, beta, batch.mean, batch.variance);
           },
           "simd"},
          {"rms_norm and image_moments",
           {{2, 19, 23, 13}},
           [](T x) {
             const Tensors moments = engine::apply(find_op("image_moments"), {&x, 1});
             return std::tuple(apply_one(find_op("rms_norm"), {x}), moments[0], moments[1]);
           },
           "simd"},
          {"norm of everything",
           {small({130, 131})},
           [](T x) { return clip_by_global_norm({transpose(x)}); },
           "simd"},
          {"layer_norm over two axes",
           {{3, 5, 7}, {5, 7}, {7}},
           [](T x, T gamma, T beta) { return layer_norm(x, gamma, beta, 1, 1e-3); }},
          {"batch_norm",
           {{2, 5, 3, 7}, {5}, {5}, {5}, positive({5})},
           [](T x, T g, T b, T m, T v) { return batch_norm(x, g, b, m, v); },
           both},
      });
}

void add_movement(Cases& cases) {
  cases.insert(
      cases.end(),
      {
          {"reshape of a view",
           {{4, 6, 5}},
           [](T x) {
             return std::pair(reshape(transpose(x, {1, 0, 2}), {2, 3, -1}),
                              reshape(slice(x, 1, 0, 6, 2), {12, 5}));
           }},
          {"large transpose",
           {{3, 67, 129}},
           [](T x) {
             return std::pair(transpose(x), transpose(x, {1, 2, 0}));
           }},
          {"broadcast_to",
           {{3, 1}},
           [](T x) {
             return broadcast_to(x, {2, 3, 9});
           }},
          {"concat",
           {{2, 3, 4}, {2, 0, 4}, {4, 5, 2}},
           [](T a, T b, T c) {
             return concat({a, b, transpose(c)}, 1);
           }},
          {"stack and split",
           {{3, 7}},
           [](T x) {
             return split(stack({x, x * x}, -1), 1, {2, 0, 5});
           }},
          {"pad",
           {{2, 3, 4}, scalar(1, 2)},
           [](T x, T value) {
             return pad(x, {0, 2, 1}, {1, 0, 3}, value);
           }},
          {"gather", {{3, 7, 5}, indices({2, 4}, 7)}, [](T x, T i) { return gather(x, i, 1); }},
          {"gather of runs and of few columns",
           {{3, 50}},
           [](T x) {
             const Tensor runs = concat({arange(20) + 25, arange(3) * 2, arange(17) - 17, arange(2)});
             return std::pair(gather(x, runs, 1), gather(x, arange(3) * -7, 1));
           }},
          {"gather from other layouts",
           {{7, 7, 1, 19}, indices({2, 4}, 7)},
           [](T x, T i) {
             return std::tuple(gather(transpose(x, {2, 3, 0, 1}), i, -1), gather(transpose(x), i, 3),
                               gather(slice(x, 3, 1, {}, 2), select(i, 0, 0)));
           }},
          {"shuffled and repeated channels",
           {{2, 5, 3, 70}},
           [](T pixels) {
             const Tensor x = transpose(pixels, {0, 3, 1, 2});
             return std::pair(reshape(swap_axes(reshape(x, {2, 2, 35, 5, 3}), 1, 2), x.shape()),
                              reshape(broadcast_to(unsqueeze(x, {3}), {2, 70, 5, 2, 3}), {2, 70, 10, 3}));
           },
           "simd"},
          {"weighted_gather",
           {{2, 7, 21}, indices({3, 19}, 7), {3, 19}},
           [](T x, T i, T weights) {
             const auto along = [&](T table, std::int64_t axis) {
               return apply_one(find_op("weighted_gather"), {table, i, weights}, {{"axis", axis}});
             };
             return std::tuple(along(x, 1), along(x, 2), along(transpose(x, {0, 2, 1}), 2));
           },
           "simd"},
          {"gather_elements",
           {{3, 7}, indices({2, 9}, 7)},
           [](T x, T i) { return gather_elements(x, i, -1); }},
          {"gather_nd", {{2, 4, 4, 3}, indices({2, 5, 2}, 4)}, [](T x, T i) { return gather_nd(x, i, 1); }},
          {"arange and sizes",
           {{2, 5}},
           [](T x) { return std::pair(x + arange(x.dim(1), x.dtype()), sizes_as_tensor(x.shape())); }},
      });
}

void add_products(Cases& cases) {
  const auto product = [](T a, T b) { return matmul(a, b); };
  const auto dense = [](T x, T w, T b) { return linear(x, w, b); };
  cases.insert(
      cases.end(),
      {
          {"matmul", {{13, 37}, small({37, 83})}, product, both},
          {"matmul, deep", {small({7, 1301}), small({1301, 70})}, product, both},
          {"matmul, tall", {{797, 19}, small({19, 33})}, product, both},
          {"matmul, depth 1", {{5, 1}, {1, 17}}, product, both},
          {"matmul, broadcast batches", {{2, 1, 5, 9}, {3, 9, 7}}, product, both},
          {"matmul, one B for the batch", {{3, 11, 9}, {9, 65}}, product, both},
          {"matmul, one A for the batch", {{4, 9}, {3, 9, 6}}, product, both},
          {"vector times matrix", {{301}, small({301, 131})}, product, both},
          {"vector times a matrix too large for one strip",
           {small({1, 1031}), small({1031, 139})},
           product,
           both},
          {"vector times long rows", {{19}, small({19, 803})}, product, both},
          {"matrix times vector", {small({531, 301}), {301}}, product, both},
          {"batch times vector", {{2, 5, 9}, {9}}, product, both},
          {"dot product", {{45}, small({45})}, product, both},
          {"matmul, transposed",
           {{2, 21, 10}, small({2, 35, 21})},
           [](T a, T b) {
             return matmul(a, b, {true, true});
           },
           both},
          {"matmul, transposed and wide enough to copy",
           {{3, 7}, small({3, 1030})},
           [](T a, T b) {
             return matmul(a, b, {true, false});
           },
           both},
          {"matmul of strided views",
           {{3, 8, 12}, {12, 20}},
           [](T a, T b) { return matmul(slice(a, 1, 6, 1, -2), slice(b, 1, 1, {}, 2)); },
           both},
          {"linear, one row", {{1, 67}, small({129, 67}), {129}}, dense, both},
          {"linear, one column", {{23, 67}, small({1, 67}), {1}}, dense, both},
          {"linear, residual and relu",
           {{2, 9, 64}, small({64, 64}), {64}},
           [](T x, T w, T b) { return relu(x + linear(x, w, b)); },
           both},
          {"linear and gelu",
           {{50, 600}, small({70, 600}), {70}},
           [](T x, T w, T b) { return gelu(linear(x * 0.25, w, b)); },
           both},
          {"matmul, scaled and masked",
           {{2, 3, 7, 5}, {2, 3, 5, 7}, {2, 1, 1, 7}},
           [](T a, T b, T m) { return matmul(a, b) * 0.25 + m; },
           both},
          {"matmul, addend per row",
           {{7, 5}, {5, 19}, {7, 1}},
           [](T a, T b, T c) { return clamp(matmul(a, b) + c, -1, 2); },
           both},
          {"matmul used twice by its epilogue",
           {{7, 5}, {5, 19}},
           [](T a, T b) {
             const Tensor y = matmul(a, b);
             return relu(y) - y;
           },
           both},
          {"attention",
           {{2, 3, 7, 9}, {2, 3, 11, 9}, {2, 3, 11, 5}},
           [](T q, T k, T v) { return attention(q, k, v); },
           both},
          {"attention, causal with shared keys",
           {{2, 135, 8}, {135, 8}, {1, 135, 70}},
           [](T q, T k, T v) { return attention(q, k, v, {.scale = 0.3, .causal = true}); },
           both},
          {"attention of grouped heads, after a cache and in a window",
           {{2, 4, 6, 8}, {2, 2, 15, 8}, {2, 2, 15, 8}},
           [](T q, T k, T v) { return attention(q, k, v, {.causal = true, .cached = true, .window = 7}); },
           both},
          {"attention over several chunks of keys",
           {{2, 77, 5}, {2, 1100, 5}, {2, 1100, 3}, {77, 1100}},
           [](T q, T k, T v, T m) {
             return std::pair(attention(q, k, v, {.mask = m}),
                              attention(slice(k, 1, 0, 700), k, v, {.scale = -0.5, .causal = true}));
           },
           both},
          {"attention over several blocks of queries",
           {{3, 101, 5}, {3, 19, 5}, {1, 19, 7}, mask({101, 19})},
           [](T q, T k, T v, T m) { return attention(q, k, v, {.mask = m, .causal = true}); },
           both},
          {"a product with a strategy",
           {{4, 6}, {6, 3}},
           dist::shard([](T a, T b) { return matmul(a, b); }, {{1, 1}, {1, 1}}),
           both},
          {"attention of one query",
           {{3, 1, 21}, {3, 530, 21}, {3, 530, 32}},
           [](T q, T k, T v) {
             return std::pair(attention(q, k, v), attention(q, swap_axes(reshape(k, {3, 21, 530}), 1, 2), k));
           },
           both},
          {"attention, bool mask",
           {{2, 9, 4}, {2, 3, 4}, {2, 3, 4}, mask({9, 3})},
           [](T q, T k, T v, T m) { return attention(q, k, v, {.mask = m}); },
           both},
          {"attention, masks of other layouts and a negative scale",
           {{2, 9, 4}, {2, 21, 4}, {2, 21, 4}, {21, 9}, mask({9, 21})},
           [](T q, T k, T v, T m, T sees) {
             return std::tuple(
                 attention(q, k, v, {.mask = transpose(m)}), attention(q, k, v, {.scale = -0.5}),
                 attention(q, k, v, {.mask = logical_or(sees, arange(21) == 0), .causal = true}));
           },
           both},
          {"attention over split heads",
           {{2, 6, 24}, {2, 1, 1, 6}},
           [](T x, T m) {
             const Tensor heads = transpose(reshape(x, {2, 6, 3, 8}), {0, 2, 1, 3});
             return reshape(transpose(attention(heads, heads, heads, {.mask = m}), {0, 2, 1, 3}), {2, 6, 24});
           },
           both},
      });
}

void add_recurrent(Cases& cases) {
  cases.insert(
      cases.end(),
      {
          {"lstm",
           {{4, 3, 5}, {3, 6}, {3, 6}, small({24, 5}), small({24, 6}), small({24})},
           [](T x, T h, T c, T from_x, T from_h, T bias) {
             const RecurrentResult last = lstm(x, h, c, {from_x, from_h, bias, bias});
             return std::tuple(last.output, last.h, last.c);
           },
           both},
          {"lstm, wide enough for threads",
           {{2, 2, 3}, {2, 131}, small({524, 3}), {{524, 131}, -0.05, 0.05}},
           [](T x, T h, T from_x, T from_h) {
             return lstm(x, h, h, {from_x, from_h}).output;
           },
           both},
          {"lstm and gru in both directions",
           {{9, 2, 3}, {2, 33}, small({132, 3}), {{132, 33}, -0.1, 0.1}, {{2}, 5, 10, DType::int32}},
           [](T x, T h, T from_x, T from_h, T lengths) {
             const RecurrentResult forth = lstm(x, h, h, {from_x, from_h}, {false, lengths});
             const RecurrentResult back = lstm(x, -h, h, {from_x * 2, -from_h}, {true, lengths});
             const RecurrentWeights weights{slice(from_x, 0, 0, 99), slice(from_h, 0, 0, 99)};
             const Tensor first = gru(x, h, weights).output;
             const Tensor second = gru(x, h, weights, {true}).output;
             return std::tuple(concat({forth.output, back.output}, 2), back.h, forth.c, first - second);
           },
           both},
          {"gru, reversed and of uneven lengths",
           {{4, 3, 5}, {3, 6}, small({18, 5}), small({18, 6}), small({18}), {{3}, 0, 5, DType::int32}},
           [](T x, T h, T from_x, T from_h, T bias, T lengths) {
             const RecurrentResult last = gru(x, h, {from_x, from_h, {}, bias}, {true, lengths});
             return std::pair(last.output, last.h);
           },
           both},
      });
}

void add_windows(Cases& cases) {
  const auto with = [](const ConvOptions& options) {
    return [options](T x, T w) { return conv(x, w, options); };
  };
  const auto pools = [](const Ints& kernel, const PoolOptions& options) {
    return [=](T x) {
      return std::tuple(max_pool(x, kernel, options), avg_pool(x, kernel, options),
                        avg_pool(x, kernel, options, true));
    };
  };
  cases.insert(cases.end(), {
                                {"conv, pointwise", {{2, 19, 5, 7}, small({70, 19, 1, 1})}, with({}), both},
                                {"conv, pointwise with a stride",
                                 {{1, 8, 9, 7}, small({5, 8, 1, 1})},
                                 with({.strides = {2}}),
                                 both},
                                {"conv, 3x3",
                                 {{2, 5, 11, 9}, small({21, 5, 3, 3})},
                                 with({.pads = {1}}),
                                 both},
                                {"conv, deep",
                                 {small({1, 190, 4, 5}), small({9, 190, 3, 3})},
                                 with({.pads = {1}}),
                                 both},
                                // With constant weights these are large enough for it, with 4x4 and 2x2
                                // patches.
                                {"Winograd on a wide image",
                                 {small({2, 35, 21, 18}), small({123, 35, 3, 3})},
                                 with({.pads = {1, 0, 2, 1}}),
                                 both},
                                {"Winograd on a small image",
                                 {small({1, 70, 9, 7}), small({128, 70, 3, 3})},
                                 with({.pads = {1}}),
                                 both},
                                {"Winograd with bias, residual and more",
                                 {small({1, 61, 15, 19}), small({61, 61, 3, 3}), {61}},
                                 [](T x, T w, T b) {
                                   return tanh(relu(conv(x, w, {.bias = b, .pads = {1}}) + x));
                                 },
                                 both},
                                {"conv, 7x7 stem",
                                 {{1, 3, 33, 29}, small({17, 3, 7, 7})},
                                 with({.strides = {2}, .pads = {3}}),
                                 both},
                                {"conv, uneven everything",
                                 {{2, 6, 12, 13}, small({10, 3, 2, 3})},
                                 with({.strides = {2, 1},
                                       .pads = {0, 3, 2, 1},
                                       .dilations = {3, 2},
                                       .groups = 2}),
                                 both},
                                {"conv, same",
                                 {{1, 4, 7, 8}, small({3, 4, 2, 4})},
                                 with({.strides = {2, 3}, .pad_mode = PadMode::same_lower}),
                                 both},
                                {"conv, depthwise",
                                 {{2, 115, 7, 6}, {115, 1, 3, 3}},
                                 with({.pads = {1}, .groups = 115}),
                                 both},
                                {"conv, depthwise, strided and dilated",
                                 {{1, 9, 13, 11}, small({9, 1, 5, 3})},
                                 with({.strides = {2}, .pads = {5}, .dilations = {2}, .groups = 9}),
                                 both},
                                {"conv, depthwise 5x5 and 7x7", {{1, 37, 9, 19}, small({37, 1, 5, 5}), small({37, 1, 7, 7})},
 [](T x, T five, T seven) { return std::pair(conv(x, five, {.strides = {2}, .pads = {2}, .groups = 37}), conv(x, seven, {.pads = {3}, .groups = 37}) + x); }, both},
{"conv, few filters", {{2, 21, 6, 19}, small({3, 21, 3, 3}), {3}},
 [](T x, T w, T b) { return std::pair(tanh(conv(x, w, {.bias = b, .pads = {1}})), relu(conv(x, slice(w, 0, 0, 1), {.strides = {2}, .dilations = {2}}))); }, both},
{"conv, depthwise, dilated on wide rows", {{1, 19, 5, 23}, small({19, 1, 3, 3})},
 [](T x, T w) { return std::pair(relu(conv(x, w, {.pads = {2}, .dilations = {2}, .groups = 19}) + x), conv(x, w, {.pads = {1, 4, 1, 1}, .dilations = {1, 3}, .groups = 19})); }, "simd"},
{"conv, 3-D along the depth alone", {{2, 5, 6, 3, 4}, small({7, 5, 3, 1, 1})}, with({.strides = {2, 1, 1}, .pads = {1, 0, 0}}), "simd"},
{"conv, on a low image whose first and last taps are mostly padding", {{1, 180, 3, 7}, {{21, 180, 3, 3}, -0.05, 0.05}, {21}},
 [](T x, T w, T b) { return std::pair(relu(conv(x, w, {.bias = b, .strides = {2, 1}, .pads = {1}})), conv(x, w, {.strides = {1, 2}, .pads = {3, 1}})); }, both},
{"Winograd on each of two large groups", {small({1, 66, 12, 13}), small({70, 33, 3, 3})}, with({.pads = {1}, .groups = 2}), both},
{"conv, two filters per channel",
                                 {{1, 3, 5, 5}, {6, 1, 3, 3}},
                                 with({.groups = 3}),
                                 both},
                                {"conv, 1-D",
                                 {{2, 5, 31}, small({7, 5, 4})},
                                 with({.strides = {3}, .pads = {2, 1}}),
                                 both},
                                {"conv, 3-D",
                                 {{1, 3, 4, 5, 6}, small({4, 3, 2, 3, 2})},
                                 with({.pads = {1}}),
                                 both},
                                {"conv, 3-D and depthwise",
                                 {{1, 5, 4, 5, 6}, small({5, 1, 3, 3, 3})},
                                 with({.strides = {2, 1, 1}, .pads = {1}, .groups = 5}),
                                 "simd"},
                                {"conv, depthwise with few channels",
                                 {{2, 2, 9, 37}, small({2, 1, 3, 5})},
                                 with({.strides = {1, 2}, .pads = {1, 2, 0, 1}, .groups = 2}),
                                 "simd"},
                                {"conv, several filters for each channel",
                                 {{1, 9, 6, 7}, small({27, 1, 3, 3})},
                                 with({.pads = {1}, .groups = 9}),
                                 "simd"},
                                {"conv, dilated so far that most taps meet the padding",
 {{2, 64, 7, 6}, small({6, 32, 3, 3})}, with({.pads = {5, 4, 4, 3}, .dilations = {5, 3}, .groups = 2}), "simd"},
{"conv, dilated beyond the image",
                                 {{1, 18, 6, 7}, small({20, 18, 3, 3})},
                                 with({.pads = {6}, .dilations = {6}}),
                                 "simd"},
                                {"conv of no images", {{0, 3, 5, 5}, {2, 3, 3, 3}}, with({})},
                                {"conv, bias, residual and relu6",
                                 {{2, 18, 6, 5}, small({18, 9, 3, 3}), {18}},
                                 [](T x, T w, T b) {
                                   return relu6(conv(x, w, {.bias = b, .pads = {1}, .groups = 2}) + x);
                                 },
                                 both},
                                {"conv, gated per image",
                                 {{3, 6, 4, 5}, small({7, 6, 1, 1}), {3, 7, 1, 1}},
                                 [](T x, T w, T gate) { return silu(conv(x, w)) * gate; },
                                 both},
                                {"a stack that stays channels-last",
                                 {{1, 3, 40, 37}, small({20, 3, 3, 3}), small({20, 1, 3, 3}), {20}},
                                 [](T x, T w, T depthwise, T b) {
                                   const Tensor h = max_pool(relu(conv(x, w)), {2});
                                   return mean(concat({h, silu(conv(h, depthwise,
                                                                    {.bias = b, .pads = {1}, .groups = 20}) +
                                                               h)},
                                                      1),
                                               {2, 3});
                                 },
                                 both},
                                {"pooling",
                                 {{2, 83, 9, 10}},
                                 pools({3}, {.strides = {2}, .pads = {1}}),
                                 "simd"},
                                {"pooling, ceil and dilated",
                                 {{1, 5, 10, 9}},
                                 pools({3, 2}, {.strides = {2, 3},
                                                .pads = {1, 0},
                                                .dilations = {1, 2},
                                                .ceil_mode = true}),
                                 "simd"},
                                {"pooling, 1-D same",
                                 {{2, 3, 11}},
                                 pools({4}, {.strides = {3}, .pad_mode = PadMode::same}),
                                 "simd"},
                                {"pooling, without overlap", {{2, 19, 7, 8}}, pools({2}, {}), "simd"},
                                {"pooling after an activation", {{2, 19, 6, 8}},
 [](T x) { return std::pair(max_pool(tanh(x), {2}), max_pool(sin(x), {2}, {.strides = {3}})); }, "simd"},
{"conv_transpose",
                                 {{2, 6, 5, 4}, small({6, 9, 3, 4}), {18}},
                                 [](T x, T w, T b) {
                                   return conv_transpose(x, w,
                                                         {.bias = b,
                                                          .strides = {2, 3},
                                                          .pads = {1, 0, 0, 2},
                                                          .dilations = {1, 2},
                                                          .groups = 2},
                                                         {1, 2});
                                 },
                                 both},
{"pooling, a window larger than the input", {{2, 19, 2, 7}},
 [](T x) {
   Attributes window{{"kernel", Ints{3}}, {"strides", Ints{3}}, {"may_overhang", true}};
   Tensors results{apply_one(find_op("max_pool"), {x}, window), apply_one(find_op("avg_pool"), {x}, window)};
   window.set("count_padding", true);
   results.push_back(apply_one(find_op("avg_pool"), {x}, window));
   return results;
 }, "simd"},
                                {"pooling, 3-D", {{1, 2, 4, 5, 4}}, pools({2}, {})},
{"pooling of one channel", {{2, 1, 7, 39}}, pools({3}, {.strides = {2}, .pads = {1}}), "simd"},
                            });
}

/// Finite differences cannot confirm a gradient that passes straight through, so these give only levels.
void add_quantization(Cases& cases) {
  const auto levels = [](const Shape& shape, DType dtype) {
    return Input(shape, dtype == DType::int8 ? -128 : 0, dtype == DType::int8 ? 128 : 256, dtype);
  };
  cases.insert(
      cases.end(),
      {
          {"quantize per channel",
           {{{3, 19, 21}, -90, 90}, positive({19}), levels({19}, DType::uint8)},
           [](T x, T scale, T zero_point) {
             return quantize(x, {scale, zero_point, 1});
           },
           "simd"},
          {"quantize in blocks",
           {{{5, 37}, -9, 9}, positive({5, 3})},
           [](T x, T scale) { return quantize(x, {.scale = scale, .axis = 1, .block_size = 16, .bits = 4}); },
           "simd"},
          {"dynamic quantisation",
           {{{7, 131}, -2, 9}},
           [](T x) {
             const Tensors found = engine::apply(find_op("dynamic_quantization"), Tensors{x});
             return std::pair(quantize(x, {found[0], found[1]}), found[1]);
           },
           "simd"},
          {"dequantize",
           {positive({}), levels({7, 131}, DType::int8), levels({}, DType::int8)},
           [](T scale, T q, T zero_point) {
             return dequantize(q, {scale, zero_point});
           },
           "simd"},
          {"dequantize 4-bit blocks",
           {positive({5, 3}), levels({5, 20}, DType::uint8), {{5, 3}, 0, 16, DType::uint8}},
           [](T scale, T bytes, T zero_point) {
             return dequantize(unpack_4bit(bytes), {scale, zero_point, 1, 16});
           }},
          {"integer_matmul",
           {levels({2, 7, 37}, DType::uint8), levels({37, 19}, DType::int8), levels({}, DType::uint8),
            levels({19}, DType::int8)},
           [](T a, T b, T a_zero, T b_zero) {
             return apply_one(find_op("integer_matmul"), {a, b, a_zero, b_zero});
           }},
          {"integer_conv",
           {levels({2, 6, 7, 5}, DType::uint8), levels({10, 3, 3, 2}, DType::uint8), levels({}, DType::uint8),
            levels({}, DType::uint8)},
           [](T x, T w, T x_zero, T w_zero) {
             return apply_one(find_op("integer_conv"), {x, w, x_zero, w_zero},
                              {{"groups", std::int64_t{2}}, {"pads", Ints{1}}});
           }},
      });
}

}  // namespace

std::vector<OperatorCase> operator_cases() {
  Cases cases;
  for (const auto add_family : {add_elementwise, add_special_functions, add_orderings, add_reductions,
                                add_movement, add_products, add_recurrent, add_windows, add_quantization})
    add_family(cases);
  return cases;
}

Tensors make_inputs(const OperatorCase& test, DType dtype, std::uint64_t seed) {
  Generator random(seed);
  Tensors inputs;
  for (const Input& input : test.inputs)
    inputs.push_back(random.uniform(input.shape, input.low, input.high, input.dtype.value_or(dtype)));
  return inputs;
}
