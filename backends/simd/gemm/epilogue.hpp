#pragma once

#include "ops/layout.hpp"
#include "simd/elementwise/chain.hpp"

namespace engine::simd {

/// Sees the output, whose axes the caller has laid out in `order`, as `planes` of `rows` by `columns`, and
/// the inputs of the steps after the first likewise.
std::optional<detail::Walk> epilogue_walk(KernelRequest& request, const Ints& order, const Ints& planes,
                                          Index rows, Index columns, bool planes_inside_rows = false);
/// The same for a matmul. With one B for the whole batch, `layout` makes the batch just more rows.
std::optional<detail::Walk> matmul_walk(KernelRequest& request, detail::MatmulLayout& layout);

/// The value of a step's input, or NaN unless it is one constant number.
float constant_number(const KernelRequest& request, std::size_t input);
/// Those of a ReLU, or of a clamp to constant numbers.
std::optional<std::pair<float, float>> clamp_bounds(const KernelRequest& request, const Step& step);

struct EpilogueOptions {
  bool planes_inside_rows = false;  // as for a convolution's groups: the order is [rows, planes, columns]
  bool uses_registers = true;       // without it, `finish` is empty
};

/// The elementwise steps after a matmul or convolution. A leading bias, residual and clamp are applied in
/// registers; whatever follows runs as a chain while the block just written is still in the cache.
class Epilogue {
 public:
  static std::optional<Epilogue> make(const KernelRequest& request, const detail::Walk& walk,
                                      bool uses_registers = true);
  /// With the `epilogue_walk` of these.
  static std::optional<Epilogue> make(KernelRequest& request, const Ints& order, const Ints& planes,
                                      Index rows, Index columns, const EpilogueOptions& options = {});

  Index output_stride() const { return output_.row_stride; }
  float* output(const KernelArgs& args, Index plane) const {
    return args.output<float>() + plane_offset(output_, plane);
  }

  /// For the plane's first row and column.
  Finish finish(const KernelArgs& args, Index plane) const {
    const auto start = [&](const std::optional<Addend>& addend) {
      return addend ? args.input<float>(addend->operand) + plane_offset(*addend, plane) : nullptr;
    };
    return finish_.with(start(bias_), start(residual_));
  }

  /// Runs the steps that `finish` does not cover.
  void run_rest(const KernelArgs& args, const Rectangle& area) const {
    if (rest_) rest_->run(args, area);
  }

 private:
  struct Addend {
    std::size_t operand = 0;
    Index row_stride = 0;
  };

  Index plane_offset(const Addend& addend, Index plane) const {
    return plane == 0 ? 0 : walk_.plane_offset(addend.operand, plane);
  }
  bool absorb(const KernelRequest& request, std::size_t step);

  detail::Walk walk_;
  Addend output_;
  std::optional<Addend> bias_;
  std::optional<Addend> residual_;
  Finish finish_;
  std::optional<Chain> rest_;
};

/// `finish` as seen from a later row and column.
inline Finish advanced(const Finish& finish, Index row, Index column) {
  return finish.with(
      finish.bias != nullptr ? finish.bias + column : nullptr,
      finish.residual != nullptr ? finish.residual + row * finish.residual_stride + column : nullptr);
}

}  // namespace engine::simd
