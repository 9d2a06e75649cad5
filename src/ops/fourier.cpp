#include "engine/ops/fourier.hpp"
#include <complex>
#include <unsupported/Eigen/FFT>
#include "engine/ops/elementwise.hpp"

#include "core/fail.hpp"
#include "ops/batching.hpp"
#include "ops/families.hpp"

namespace engine {
namespace detail {
namespace {

Shapes fft_shape(const OpCall& call) {
  if (call.shape().size() < 2 || differ(call.shape().back(), 2)) fail("the input must be [..., length, 2]");
  return same_shape(call);
}

Kernel fft_kernel(KernelRequest& request) {
  const Operand& x = request.inputs[0];
  const std::int64_t length = x.sizes[x.sizes.size() - 2];
  // It keeps its factors from run to run, and serves one run at a time.
  struct Transform {
    std::mutex mutex;
    Eigen::FFT<double> transform;
  };
  const auto run = [shared = std::make_shared<Transform>(), length, count = x.count(), dtype = x.dtype,
                    sign = request.attribute(attr::inverse) ? -1 : 1](const KernelArgs& args) {
    const std::unique_lock lock(shared->mutex, std::try_to_lock);
    Eigen::FFT<double> spare;
    Eigen::FFT<double>& transform = lock ? shared->transform : spare;
    auto* in = static_cast<std::complex<double>*>(args.scratch);
    std::complex<double>* out = length == 1 ? in : in + length;
    dispatch_floating(dtype, [&]<class T>() {
      for (std::int64_t row = 0; row < count; row += 2 * length) {
        const T* from = args.input<T>(0) + row;
        for (std::int64_t i = 0; i < length; ++i)
          in[i] = {convert<double>(from[2 * i]), sign * convert<double>(from[2 * i + 1])};
        if (length > 1) transform.fwd(out, in, length);
        for (std::int64_t i = 0; i < length; ++i) {
          args.output<T>()[row + 2 * i] = convert<T>(out[i].real());
          args.output<T>()[row + 2 * i + 1] = convert<T>(sign * out[i].imag());
        }
      }
    });
  };
  return {run, 4 * length * size_of(DType::float64)};
}

}  // namespace

Ops fourier_ops() {
  return {{.name = "fft",
           .summary = "the unscaled Fourier transform of [..., length, 2], or its inverse",
           .attributes = {defaulted(attr::inverse, false)},
           .precision = Precision::high,
           .dtypes = same_dtype<Accepts::floats>,
           .shapes = fft_shape,
           .reference = fft_kernel,
           .gradient = per_input({[](G g) { return fft(g.dy(), !g.attribute(attr::inverse)); }}),
           .batch = batch_broadcasting}};
}

}  // namespace detail

using namespace detail;

Tensor fft(const Located<Tensor>& x, bool inverse) {
  return apply_one(builtin(op::fft), {as_floating(x)}, {attr::inverse(inverse)});
}

}  // namespace engine
