#include <array>

#include "eigen/kernels.hpp"
#include "engine/core/parallel.hpp"
#include "ops/layout.hpp"

namespace engine::eigen {
namespace {

using namespace detail;
using Index = std::int64_t;

template <class Real>
using Chunk = Eigen::Map<Eigen::Array<Real, Eigen::Dynamic, 1>, Eigen::Aligned16>;

/// Leaves its result in `a`.
template <class Real>
using Formula = void (*)(Chunk<Real>& a, const Chunk<Real>& b);

/// Only formulas for which Eigen treats NaN, infinity and tiny values as the reference does.
template <class Real>
Formula<Real> find_formula(op::Id id) {
  using A = Chunk<Real>&;
  using B = const Chunk<Real>&;
  if (id == op::add) return [](A a, B b) { a += b; };
  if (id == op::sub) return [](A a, B b) { a -= b; };
  if (id == op::mul) return [](A a, B b) { a *= b; };
  if (id == op::div) return [](A a, B b) { a /= b; };
  if (id == op::relu) return [](A a, B) { a = (a < 0).select(0, a); };
  if (id == op::exp) return [](A a, B) { a = a.exp(); };
  if (id == op::sigmoid) return [](A a, B) { a = (1 + (-a).exp()).inverse(); };
  if (id == op::silu) return [](A a, B) { a /= 1 + (-a).exp(); };
  return nullptr;
}

template <class T>
std::optional<Kernel> elementwise_kernel(KernelRequest& request) {
  using Real = Computed<T>;
  const Formula<Real> formula = find_formula<Real>(request.op().id);
  if (formula == nullptr) return std::nullopt;
  follow_input_layout(request);
  const std::size_t inputs = request.inputs.size();
  const Index count = request.outputs[0].count();
  return Kernel{[=, walk = elementwise_walk(request),
                 threads = threads_for(count, request.threads)](const KernelArgs& args) {
    parallel_ranges(threads, count, [&](Index begin, Index end) {
      constexpr Index chunk = 256;
      alignas(64) std::array<std::array<Real, chunk>, 2> values;
      for (Index length = 0; begin < end; begin += length) {
        length = std::min({chunk, walk.columns() - begin % walk.columns(), end - begin});
        for (std::size_t i = 0; i < inputs; ++i) {
          const Stored<T>* in =
              args.input<Stored<T>>(i) + offset_at(begin, walk.sizes, walk.strides[i], walk.sizes.size());
          for (Index j = 0, stride = walk.column_stride(i); j < length; ++j)
            values[i][j] = static_cast<Real>(in[j * stride]);
        }
        Chunk<Real> result(values[0].data(), length);
        formula(result, Chunk<Real>(values[1].data(), length));
        std::transform(result.begin(), result.end(), args.output<Stored<T>>() + begin,
                       [](Real value) { return static_cast<Stored<T>>(value); });
      }
    });
  }};
}

}  // namespace

std::optional<Kernel> prepare_elementwise(KernelRequest& request) {
  // For a handful of elements the plain loop is quicker.
  if (request.outputs[0].count() < 4) return std::nullopt;
  return dispatch_floating(request.steps[0].dtype, [&]<class T>() { return elementwise_kernel<T>(request); });
}

}  // namespace engine::eigen
