// All the steps of an LSTM or GRU in one kernel, and all those of its gradient in another. Each thread reads
// the same panels of the weight from step to step, so they stay in its cache.
#include <fmt/core.h>

#include "engine/core/parallel.hpp"
#include "engine/ops/matmul.hpp"
#include "ops/families.hpp"
#include "ops/scan.hpp"
#include "simd/fusions.hpp"
#include "simd/gemm/gemm.hpp"
#include "simd/kernels.hpp"

namespace engine::simd {

using namespace detail;

namespace {

/// How many steps each sequence has: the last input says, if it holds integers.
class Lengths {
 public:
  explicit Lengths(const KernelRequest& request)
      : steps_(request.inputs[0].sizes[0]),
        input_(request.inputs.size() - 1),
        dtype_(request.inputs.back().dtype) {}

  Index of(const KernelArgs& args, Index row) const {
    if (dtype_ == DType::float32) return steps_;
    return dtype_ == DType::int64 ? args.input<std::int64_t>(input_)[row]
                                  : args.input<std::int32_t>(input_)[row];
  }

 private:
  Index steps_;
  std::size_t input_;
  DType dtype_;
};

void pack(const Gemm& gemm, int threads, const float* matrix, float* packed) {
  parallel_for(threads, gemm.panels(), [&](Index panel, int) { gemm.pack_panel(matrix, panel, packed); });
}

/// Some sequences, and the threads that take them through a step together.
struct Share {
  /// A single thread turns round after each step, to begin with the panels that it has just used.
  void multiply(const Gemm& gemm, Index step, const GemmOperands& operands) const {
    const bool goes_back = threads == 1 && step % 2 == 1;
    parallel_ranges(threads, gemm.panels(), [&](Index first, Index last) {
      for (Index panel = first; panel < last; ++panel)
        gemm.multiply(operands, begin, end, goes_back ? last - 1 - panel : panel);
    });
  }

  template <class Body>
  void for_each_row(Index width, const Body& body) const {
    parallel_for(threads_for((end - begin) * width * 4, threads), end - begin,
                 [&](Index row, int) { body(begin + row); });
  }

  Index begin;
  Index end;
  int threads;
};

/// With enough sequences each thread takes its own, and never waits for another.
template <class Body>
void share_out(const Gemm& gemm, int threads, const Body& body) {
  const Index rows = gemm.shape().rows;
  if (rows < Index{12} * threads) return body(Share{0, rows, threads});
  parallel_for(threads, threads, [&](Index i, int) {
    body(Share{rows * i / threads, rows * (i + 1) / threads, 1});
  });
}

class Recurrence {
 public:
  enum Role : std::uint8_t { projected, weight, bias, first_state };

  explicit Recurrence(const KernelRequest& request)
      : keeps_gates_(&request.op() == &recurrence_with_gates_op()),
        states_(request.outputs.size() - (keeps_gates_ ? 2 : 1)),
        cell_(states_ == 2 ? microkernels().lstm_cell : microkernels().gru_cell),
        steps_(request.inputs[projected].sizes[0]),
        is_reversed_(request.attribute(attr::reverse)),
        gemm_(product_shape(request)),
        threads_(threads_for(gemm_.packed_floats() * gemm_.shape().rows / 4, request.threads)),
        lengths_(request) {
    const Tensor& constant = request.inputs[weight].constant;
    if (!constant.defined()) return;
    packed_ = request.weights->get(constant, fmt::format("recurrent panels of {}", gemm_.panel_width()), [&] {
      Tensor packed = Tensor::empty({gemm_.packed_floats()});
      pack(gemm_, threads_, static_cast<const float*>(constant.data()), static_cast<float*>(packed.data()));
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
    auto* scratch = static_cast<float*>(args.scratch);
    float* packed = packed_.defined() ? static_cast<float*>(packed_.data()) : scratch + gate_floats();
    if (!packed_.defined()) pack(gemm_, threads_, args.input<float>(weight), packed);
    for (std::size_t i = 0; i < states_; ++i)
      std::copy_n(args.input<float>(first_state + i), batch * size, args.output<float>(1 + i));
    float* h = args.output<float>(1);
    float* c = args.output<float>(states_);

    share_out(gemm_, threads_, [&](const Share& share) {
      for (Index step = 0; step < steps_; ++step) {
        const Index time = is_reversed_ ? steps_ - 1 - step : step;
        float* gates = keeps_gates_ ? args.output<float>(1 + states_) + time * batch * width : scratch;
        share.multiply(gemm_, step, {h, packed, nullptr, gates, {.bias = args.input<float>(bias)}});
        share.for_each_row(width, [&](Index row) {
          float* output = args.output<float>() + (time * batch + row) * size;
          if (time >= lengths_.of(args, row)) return void(std::fill_n(output, size, 0.0F));
          cell_(args.input<float>(projected) + (time * batch + row) * width, gates + row * width, size,
                h + row * size, c + row * size);
          std::copy_n(h + row * size, size, output);
        });
      }
    });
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

  bool keeps_gates_;
  std::size_t states_;
  RecurrentCell cell_;
  Index steps_;
  bool is_reversed_;
  Gemm gemm_;
  int threads_;
  Lengths lengths_;
  Tensor packed_;
};

/// The way back through the steps. The gates of all steps are given, so only the product with the weight
/// waits for the step before.
class RecurrenceGradient {
 public:
  enum Role : std::uint8_t { from_input, weight, from_hidden, h, dy, first_state };

  explicit RecurrenceGradient(const KernelRequest& request)
      : has_cell_(request.steps[0].op->id == op::lstm_gradient),
        steps_(request.inputs[from_input].sizes[0]),
        is_reversed_(request.attribute(attr::reverse)),
        gemm_(product_shape(request)),
        threads_(threads_for(gemm_.packed_floats() * gemm_.shape().rows / 4, request.threads)),
        lengths_(request) {}

  Index scratch_bytes() const {
    return (gemm_.packed_floats() + (has_cell_ ? steps_ * state_floats() : 0)) * Index{sizeof(float)};
  }

  void operator()(const KernelArgs& args) const {
    const Index batch = gemm_.shape().rows;
    const Index width = gemm_.shape().depth();
    const Index size = gemm_.shape().columns;
    auto* packed = static_cast<float*>(args.scratch);
    pack(gemm_, threads_, args.input<float>(weight), packed);
    float* d_input = args.output<float>(0);
    float* d_hidden = args.output<float>(has_cell_ ? 0 : 1);
    float* dh = args.output<float>(has_cell_ ? 1 : 2);
    float* dc = args.output<float>(2);
    const float* before =
        has_cell_ ? replay_cells(args, packed + gemm_.packed_floats(), dh, dc) : args.input<float>(h);
    std::copy_n(args.input<float>(first_state + (has_cell_ ? 2 : 1)), state_floats(), dh);
    if (has_cell_) std::copy_n(args.input<float>(first_state + 3), state_floats(), dc);

    const auto cell = has_cell_ ? microkernels().lstm_cell_gradient : microkernels().gru_cell_gradient;
    share_out(gemm_, threads_, [&](const Share& share) {
      for (Index step = 0; step < steps_; ++step) {
        const Index time = is_reversed_ ? step : steps_ - 1 - step;
        share.for_each_row(width, [&](Index row) {
          const Index at = time * batch + row;
          if (time >= lengths_.of(args, row)) {
            for (float* gates : {d_input, d_hidden}) std::fill_n(gates + at * width, width, 0.0F);
            return;
          }
          cell({args.input<float>(from_input) + at * width, args.input<float>(from_hidden) + at * width,
                before + at * size, args.input<float>(dy) + at * size, size, dh + row * size, dc + row * size,
                d_input + at * width, d_hidden + at * width});
        });
        share.multiply(gemm_, step,
                       {.a = d_hidden + time * batch * width, .b = packed, .c = dh, .accumulates = true});
      }
    });
  }

 private:
  static GemmShape product_shape(const KernelRequest& request) {
    const Operand& matrix = request.inputs[weight];
    return {.rows = request.inputs[from_input].sizes[1],
            .columns = matrix.sizes[1],
            .segment_depth = matrix.sizes[0],
            .a = {.stride = matrix.sizes[0]},
            .b_depth_stride = matrix.strides[0],
            .b_column_stride = matrix.strides[1],
            .c_stride = matrix.sizes[1]};
  }

  Index state_floats() const { return gemm_.shape().rows * gemm_.shape().columns; }

  /// The c before each step, which the forward pass does not keep. The last two arguments are spare memory.
  const float* replay_cells(const KernelArgs& args, float* cells, float* outputs, float* states) const {
    const Index batch = gemm_.shape().rows;
    const Index width = gemm_.shape().depth();
    const Index size = gemm_.shape().columns;
    std::copy_n(args.input<float>(first_state + 1), state_floats(), states);
    parallel_for(threads_, batch, [&](Index row, int) {
      const Index length = std::min(steps_, lengths_.of(args, row));
      for (Index step = 0; step < length; ++step) {
        const Index at = (is_reversed_ ? length - 1 - step : step) * batch + row;
        std::copy_n(states + row * size, size, cells + at * size);
        microkernels().lstm_cell(args.input<float>(from_input) + at * width,
                                 args.input<float>(from_hidden) + at * width, size, outputs + row * size,
                                 states + row * size);
      }
    });
    return cells;
  }

  bool has_cell_;
  Index steps_;
  bool is_reversed_;
  Gemm gemm_;
  int threads_;
  Lengths lengths_;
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

const Op& single(const Attributes& attributes) {
  return builtin(attributes.get(has_cell_key) ? op::lstm : op::gru);
}

void keep_gates_in(Ir& ir, Block& block) {
  std::multimap<ValueId, Node*> forward;  // by projected input
  for (Node& node : block.nodes) {
    for (Block& nested : node.blocks) keep_gates_in(ir, nested);
    if (node.is_any({op::lstm, op::gru}) && ir.type(node.outputs[0]).dtype == DType::float32)
      forward.emplace(node.inputs[Recurrence::projected], &node);
    if (!node.is_any({op::lstm_gradient, op::gru_gradient}) || forward.count(node.inputs[0]) != 1) continue;
    Node& steps = *forward.find(node.inputs[0])->second;
    if (steps.inputs[Recurrence::weight] != node.inputs[RecurrenceGradient::weight]) continue;
    if (steps.op != &recurrence_with_gates_op()) {
      steps.attributes.set(has_cell_key, steps.is(op::lstm));
      steps.op = &recurrence_with_gates_op();
      steps.outputs.push_back(ir.add_value({{ir.type(node.inputs[0])}}));
    }
    node.inputs[RecurrenceGradient::from_hidden] = steps.outputs.back();
  }
}

}  // namespace

std::optional<Kernel> prepare_recurrence(KernelRequest& request) {
  if (!lay_out_recurrence(request.inputs)) return std::nullopt;
  const Recurrence recurrence(request);
  return Kernel{recurrence, recurrence.scratch_bytes()};
}

std::optional<Kernel> prepare_recurrence_gradient(KernelRequest& request) {
  if (!lay_out_recurrence(request.inputs)) return std::nullopt;
  const RecurrenceGradient gradient(request);
  return Kernel{gradient, gradient.scratch_bytes()};
}

// ---- For training

const Op& recurrence_with_gates_op() {
  static const Op* const fused =
      new Op{.name = "recurrence_with_gates",
             .inputs = {4, 6},
             .attributes = {required(has_cell_key), required(attr::reverse)},
             .dtypes =
                 [](const OpCall& call) {
                   return DTypes(single(call.attributes).dtypes(call).size() + 1, call.dtype());
                 },
             .shapes =
                 [](const OpCall& call) {
                   Shapes shapes = single(call.attributes).shapes(call);
                   shapes.push_back(call.shape(Recurrence::projected));
                   return shapes;
                 },
             .decompose =
                 [](const Tensors& inputs, const Attributes& attributes) {
                   const bool reverse = attributes.get(attr::reverse);
                   Tensors results = engine::apply(single(attributes), inputs, {attr::reverse(reverse)});
                   results.push_back(linear(states_before_steps(inputs, results[0], reverse),
                                            inputs[Recurrence::weight], inputs[Recurrence::bias]));
                   return results;
                 },
             .flops_per_element = builtin(op::lstm).flops_per_element};
  return *fused;
}

void keep_gates(Ir& graph) { keep_gates_in(graph, graph.main); }

// ---- Both directions at once

const Op& bidirectional_op() {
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
