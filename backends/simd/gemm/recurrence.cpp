// All the steps of an LSTM or GRU in one kernel. Each thread keeps the same panels of the weight from step to
// step, so they stay in its cache.
#include <fmt/core.h>

#include "engine/core/parallel.hpp"
#include "ops/families.hpp"
#include "simd/fusions.hpp"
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

/// False if it has no kernel.
bool lay_out_recurrence(std::span<Operand> inputs) {
  const DType last = inputs.back().dtype;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i != Recurrence::weight) inputs[i].require_contiguous();
  }
  return last == DType::float32 || last == DType::int32 || last == DType::int64;
}

/// The first or second half of a list.
template <class List>
auto half_of(List& list, std::size_t which) {
  return std::span(list).subspan(which * list.size() / 2, list.size() / 2);
}

constexpr AttributeKey<bool> has_cell_key{"has_cell"};

}  // namespace

std::optional<Kernel> prepare_recurrence(KernelRequest& request) {
  if (!lay_out_recurrence(request.inputs)) return std::nullopt;
  const Recurrence recurrence(request);
  return Kernel{recurrence, recurrence.scratch_bytes()};
}

// ---- Both directions at once

const Op& bidirectional_op() {
  static constexpr auto single = [](const Attributes& attributes) -> const Op& {
    return builtin(attributes.get(has_cell_key) ? op::lstm : op::gru);
  };
  static constexpr auto twice = [](const auto& list) {
    auto both = list;
    for (const auto& item : list) both.push_back(item);
    return both;
  };
  static const Op* const fused =
      new Op{.name = "bidirectional",
             .inputs = {8, 12},
             .attributes = {required(has_cell_key)},
             .dtypes =
                 [](const OpCall& call) {
                   return twice(single(call.attributes).dtypes({half_of(call.inputs, 0), call.attributes}));
                 },
             .shapes =
                 [](const OpCall& call) {
                   return twice(single(call.attributes).shapes({half_of(call.inputs, 0), call.attributes}));
                 },
             .decompose =
                 [](const Tensors& inputs, const Attributes& attributes) {
                   Tensors results;
                   for (const std::size_t i : {0, 1})
                     std::ranges::copy(
                         engine::apply(single(attributes), half_of(inputs, i), {attr::reverse(i == 1)}),
                         std::back_inserter(results));
                   return results;
                 },
             .flops_per_element = [](const OpCall& call) { return 4 * call.shape(Recurrence::weight)[0]; }};
  return *fused;
}

bool pair_directions(Rewriter& rewriter, Node& node) {
  if (!node.is_any({op::lstm, op::gru}) || !node.attributes.get(attr::reverse) ||
      rewriter.ir().type(node.outputs[0]).dtype != DType::float32)
    return false;
  // The forward direction comes just before, apart from this one's projection and views.
  const Node* forward = rewriter.latest(node.op->id, 32);
  if (forward == nullptr || forward->attributes.get(attr::reverse) ||
      rewriter.ir().types(forward->inputs) != rewriter.ir().types(node.inputs) ||
      std::ranges::any_of(forward->outputs, [&](ValueId output) {
        return rewriter.is_used_earlier(output) || std::ranges::count(node.inputs, output) > 0;
      }))
    return false;
  const Node first = rewriter.take_producer(forward->outputs[0]);
  node.attributes = {has_cell_key(node.is(op::lstm))};
  node.op = &bidirectional_op();
  node.inputs.insert(node.inputs.begin(), first.inputs.begin(), first.inputs.end());
  node.outputs.insert(node.outputs.begin(), first.outputs.begin(), first.outputs.end());
  return false;
}

/// Each direction gets half of the threads, if their caches then still hold its weight.
std::optional<Kernel> prepare_bidirectional(KernelRequest& request) {
  const int half = request.threads / 2;
  const bool side_by_side =
      request.inputs[Recurrence::weight].count() <= half * second_level_cache_floats() &&
      threads_for(request.inputs[Recurrence::projected].count() * 16, 2) == 2;
  std::vector<Recurrence> directions;
  for (const std::size_t i : {0, 1}) {
    const std::span inputs = half_of(request.inputs, i);
    const std::span outputs = half_of(request.outputs, i);
    if (!lay_out_recurrence(inputs)) return std::nullopt;
    directions.emplace_back(KernelRequest{{{&builtin(op::lstm), {attr::reverse(i == 1)}, {}}},
                                          {inputs.begin(), inputs.end()},
                                          {outputs.begin(), outputs.end()},
                                          side_by_side ? half : request.threads,
                                          request.weights});
  }
  const Index bytes = round_up(std::max(directions[0].scratch_bytes(), directions[1].scratch_bytes()), 64);
  const auto run = [=, inputs = request.inputs.size() / 2,
                    outputs = request.outputs.size() / 2](const KernelArgs& args) {
    parallel_for(side_by_side ? 2 : 1, 2, [&](Index i, int) {
      directions[i]({args.inputs + i * inputs, args.outputs + i * outputs,
                     static_cast<std::byte*>(args.scratch) + i * bytes});
    });
  };
  return Kernel{run, 2 * bytes};
}

}  // namespace engine::simd
