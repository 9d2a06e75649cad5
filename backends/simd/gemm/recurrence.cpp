// All the steps of an LSTM or GRU in one kernel. Each thread keeps the same panels of the weight from step to
// step, so they stay in its cache.
#include <fmt/core.h>

#include "engine/core/parallel.hpp"
#include "simd/gemm/gemm.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

class Recurrence {
 public:
  enum Role : std::uint8_t { projected, weight, bias, first_state };

  explicit Recurrence(const KernelRequest& request)
      : states_(request.outputs.size() - 1),
        cell_(states_ == 2 ? microkernels().lstm_cell : microkernels().gru_cell),
        steps_(request.inputs[projected].sizes[0]),
        is_reversed_(request.attribute(attr::reverse)),
        gemm_(product_shape(request)),
        threads_(threads_for(gemm_.packed_floats() * gemm_.shape().rows / 4, request.threads)) {
    if (request.inputs.size() > first_state + states_) length_dtype_ = request.inputs.back().dtype;
    const Tensor& constant = request.inputs[weight].constant;
    if (!constant.defined()) return;
    packed_ = request.weights->get(constant, fmt::format("recurrent panels of {}", gemm_.panel_width()), [&] {
      Tensor packed = Tensor::empty({gemm_.packed_floats()});
      pack(static_cast<const float*>(constant.data()), static_cast<float*>(packed.data()));
      return packed;
    });
  }

  Index scratch_bytes() const {
    return (gate_floats() + (packed_.defined() ? 0 : gemm_.packed_floats())) * Index{sizeof(float)};
  }

  void operator()(const KernelArgs& args) const {
    const Index batch = gemm_.shape().rows;
    const Index width = gemm_.shape().columns;
    const Index size = gemm_.shape().depth();
    auto* gates = static_cast<float*>(args.scratch);
    float* packed = packed_.defined() ? static_cast<float*>(packed_.data()) : gates + gate_floats();
    if (!packed_.defined()) pack(args.input<float>(weight), packed);
    for (std::size_t i = 0; i < states_; ++i)
      std::copy_n(args.input<float>(first_state + i), batch * size, args.output<float>(1 + i));
    float* h = args.output<float>(1);
    float* c = args.output<float>(states_);

    for (Index step = 0; step < steps_; ++step) {
      // A single thread turns round after each step, to begin with the panels that it has just used.
      const bool goes_back = threads_ == 1 && step % 2 == 1;
      parallel_ranges(threads_, gemm_.panels(), [&](Index begin, Index end) {
        for (Index panel = begin; panel < end; ++panel)
          gemm_.multiply({h, packed, nullptr, gates, {.bias = args.input<float>(bias)}}, 0, batch,
                         goes_back ? end - 1 - panel : panel);
      });
      const Index time = is_reversed_ ? steps_ - 1 - step : step;
      parallel_for(threads_for(batch * width * 4, threads_), batch, [&](Index row, int) {
        float* output = args.output<float>() + (time * batch + row) * size;
        if (time >= length_of(args, row)) return void(std::fill_n(output, size, 0.0F));
        cell_(args.input<float>(projected) + (time * batch + row) * width, gates + row * width, size,
              h + row * size, c + row * size);
        std::copy_n(h + row * size, size, output);
      });
    }
  }

 private:
  static GemmShape product_shape(const KernelRequest& request) {
    const Operand& matrix = request.inputs[weight];
    return {.rows = request.inputs[projected].sizes[1],
            .columns = matrix.sizes[0],
            .segment_depth = matrix.sizes[1],
            .a = {.stride = matrix.sizes[1]},
            .b_depth_stride = matrix.strides[1],
            .b_column_stride = matrix.strides[0],
            .c_stride = matrix.sizes[0]};
  }

  Index gate_floats() const { return round_up(gemm_.shape().rows * gemm_.shape().columns, line_floats); }

  void pack(const float* matrix, float* packed) const {
    parallel_for(threads_, gemm_.panels(),
                 [&](Index panel, int) { gemm_.pack_panel(matrix, panel, packed); });
  }

  Index length_of(const KernelArgs& args, Index row) const {
    if (!length_dtype_) return steps_;
    return length_dtype_ == DType::int64 ? args.input<std::int64_t>(first_state + states_)[row]
                                         : args.input<std::int32_t>(first_state + states_)[row];
  }

  std::size_t states_;
  RecurrentCell cell_;
  Index steps_;
  bool is_reversed_;
  Gemm gemm_;
  int threads_;
  std::optional<DType> length_dtype_;
  Tensor packed_;
};

}  // namespace

std::optional<Kernel> prepare_recurrence(KernelRequest& request) {
  using enum Recurrence::Role;
  const DType last = request.inputs.back().dtype;
  if (last != DType::float32 && last != DType::int32 && last != DType::int64) return std::nullopt;
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    if (i != weight) request.inputs[i].require_contiguous();
  }
  const Recurrence recurrence(request);
  return Kernel{recurrence, recurrence.scratch_bytes()};
}

}  // namespace engine::simd
