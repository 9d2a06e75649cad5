// Runs the operator table through the transforms.
#include "ops/operator_table.hpp"

#include <map>
#include <set>
#include "support/gradients.hpp"

TEST_CASE("the operator table's first and second derivatives match finite differences") {
  for (const OperatorCase& test : operator_cases()) {
    CAPTURE(test.name);
    check_derivatives(test.function, make_inputs(test, DType::float64));
  }
}

TEST_CASE("vmap of the operator table, and of its gradients, is each example in turn") {
  for (const OperatorCase& test : operator_cases()) {
    CAPTURE(test.name);
    const Tensors first = make_inputs(test, DType::float64);
    const Tensors other = make_inputs(test, DType::float64, 12);
    // Bit i maps input i.
    for (const unsigned mapped : std::set{~0U, first.size() > 1 ? 1U : ~0U, first.size() > 1 ? ~1U : ~0U}) {
      CAPTURE(mapped);
      Tensors second = first;
      Tensors both = first;
      MappedAxes axes(first.size());
      for (std::size_t i = 0; i < first.size(); ++i) {
        if ((mapped >> i & 1) == 0) continue;
        second[i] = other[i];
        both[i] = stack({first[i], other[i]}, -1);
        axes[i] = -1;
      }
      for (const Function& function : {test.function, gradient_of(test.function)}) {
        Tensors expected = call_eagerly(function, first);
        const Tensors rest = call_eagerly(function, second);
        for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = stack({expected[i], rest[i]});
        CHECK_CLOSE(call_eagerly(vmap(function, {axes}), both), expected, Tolerance(1e-11, 1));
      }
    }
  }
}

TEST_CASE("each backend takes its part of the operator table's gradients") {
  // Otherwise a kernel could go untested by declining, since the reference then passes in its place.
  const std::map<std::string, std::set<std::string>> kernels{
      {"simd",
       {"attention_gradient", "channel_sums", "conv", "conv_weight_gradient", "gelu_slope", "interleave",
        "layer_norm_gradient", "matmul", "max_pool_gradient", "sum", "where"}},
      {"eigen", {"conv", "matmul", "mul"}},
      {"onednn",
       {"channel_sums", "conv_transpose", "conv_weight_gradient", "layer_norm_gradient", "matmul",
        "max_pool_gradient"}}};
  const std::set<std::string> left_by_simd{"gather", "scatter", "scatter_add", "unslice"};
  for (const std::string& backend : backend_names()) {
    if (!kernels.contains(backend)) continue;
    CAPTURE(backend);
    std::set<std::string> untaken = kernels.at(backend);
    for (const OperatorCase& test : operator_cases()) {
      CAPTURE(test.name);
      const Tensors inputs = make_inputs(test, DType::float32);
      const Graph graph = trace(gradient_of(test.function), ports_for(inputs));
      for (const PlanStep& step : compile(graph, {.threads = 1, .backend = backend}).plan(inputs).steps) {
        if (!step.origin.starts_with("the gradient of") || step.backend.empty()) continue;
        CAPTURE(step.op);
        if (step.backend == backend) untaken.erase(step.op);
        // A recurrent layer's loop has a counter and lengths.
        const bool is_bookkeeping = contains(step.description, "(int");
        if (backend == "simd" && contains(test.taken_by, backend) && !is_bookkeeping &&
            !left_by_simd.contains(step.op))
          CHECK(step.backend == backend);
      }
    }
    for (const std::string& op : untaken) FAIL_CHECK("it takes no ", op);
  }
}

namespace {

double norm_of(const Tensor& x) { return sqrt(sum(square(cast(x, DType::float64)))).item<double>(); }

/// Against float32 at the same rounded inputs. The error is taken over a whole gradient, whose small elements
/// may be differences of large terms.
void check_half_gradients(DType dtype, double tolerance) {
  for (const OperatorCase& test : operator_cases()) {
    // There the rounding of an inner value takes one element across the bound of a clamp.
    if (dtype == DType::bfloat16 && test.name == "a chain with a value of each kind") continue;
    CAPTURE(test.name);
    const Function gradient = gradient_of(test.function);
    const Tensors inputs = make_inputs(test, dtype);
    Tensors wide;
    for (const Tensor& input : inputs)
      wide.push_back(input.dtype() == dtype ? cast(input, DType::float32) : input);
    const Tensors expected = call_eagerly(gradient, wide);
    const Graph graph = trace(gradient, ports_for(inputs));
    for (const std::string& backend : backend_names()) {
      CAPTURE(backend);
      const EagerScope scope({.backend = backend});
      for (const Tensors& results :
           {call_eagerly(gradient, inputs), compile(graph, {.backend = backend}).run(inputs)}) {
        for (std::size_t i = 0; i < expected.size(); ++i) {
          CAPTURE(i);
          CHECK(results[i].type() == TensorType{dtype, expected[i].shape()});
          CHECK(norm_of(results[i] - expected[i]) <= tolerance * norm_of(expected[i]));
        }
      }
    }
  }
}

}  // namespace

// Each tolerance is eight units in the last place.
TEST_CASE("the operator table's gradients in float16") { check_half_gradients(DType::float16, 0x1p-7); }
TEST_CASE("the operator table's gradients in bfloat16") { check_half_gradients(DType::bfloat16, 0x1p-4); }
