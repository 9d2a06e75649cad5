#include "engine/graph/backend.hpp"

#include "eigen/kernels.hpp"

namespace engine::eigen {

using namespace detail;

namespace {

std::optional<Kernel> prepare(KernelRequest& request) {
  const DType dtype = request.steps[0].dtype;
  const auto has_that_dtype = [&](const Operand& input) { return input.dtype == dtype; };
  if (request.steps.size() > 1 || !is_floating(dtype) || !std::ranges::all_of(request.inputs, has_that_dtype))
    return std::nullopt;
  if (request.op().id == op::matmul) return prepare_matmul(request);
  if (request.op().id == op::conv) return prepare_conv(request);
  return request.op().kind == OpKind::elementwise ? prepare_elementwise(request) : std::nullopt;
}

}  // namespace
}  // namespace engine::eigen

engine::Backend engine_eigen_backend() {
  return {"eigen", "portable matmul, convolution and elementwise kernels for every float type", 10,
          engine::eigen::prepare};
}
