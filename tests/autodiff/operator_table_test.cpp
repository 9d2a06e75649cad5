// Runs the operator table through the transforms.
#include "ops/operator_table.hpp"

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
        CHECK_CLOSE(call_eagerly(vmap(function, {axes}), both), expected, 1e-11);
      }
    }
  }
}
